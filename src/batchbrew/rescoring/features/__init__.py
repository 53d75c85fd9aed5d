"""What a model sees of a match."""
