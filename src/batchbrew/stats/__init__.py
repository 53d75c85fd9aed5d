"""Pure numerics on NumPy arrays."""
