"""What a spectrum is of: its ion, its adducts and, for a standard, its structure."""
