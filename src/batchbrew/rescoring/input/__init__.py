"""Reads and checks a search's matches, and gathers those of each spectrum in one partition."""
