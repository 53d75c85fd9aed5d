"""Spectra with known truth to a rule for cutting lists."""
