"""Adding runs to a finished result."""
