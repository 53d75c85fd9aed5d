"""Paths, sources and their bytes."""
