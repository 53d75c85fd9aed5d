"""Peptide-spectrum matches to q-values and PEPs."""
