"""What runs a stage over its items: threads, processes or Ray."""
