"""The structures to search, and the candidates among them for each spectrum."""
