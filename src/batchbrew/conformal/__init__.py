"""Ranked candidates to shortlists that hold the truth with a chosen probability."""
