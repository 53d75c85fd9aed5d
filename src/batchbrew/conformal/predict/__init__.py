"""A rule applied to new spectra: sets, q-values and molecules."""
