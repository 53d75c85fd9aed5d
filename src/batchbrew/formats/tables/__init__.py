"""Any table, from a file or a frame, as batches that know their origin."""
