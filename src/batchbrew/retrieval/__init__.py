"""Spectra and structures to a table of scored candidates."""
