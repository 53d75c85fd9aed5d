"""Peptide matches as search engines write them."""
