"""Spectra, structures and candidate lists."""
