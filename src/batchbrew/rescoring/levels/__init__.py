"""Competition, rollups, and their q-values."""
