"""q-values for the top hits."""
