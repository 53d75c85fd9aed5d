"""Files and frames to canonical tables, and back."""
