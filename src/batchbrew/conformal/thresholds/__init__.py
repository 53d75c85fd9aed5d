"""The score up to which a spectrum keeps its candidates."""
