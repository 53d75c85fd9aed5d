"""Candidate lists in one form. Only this package tells arrays from tables."""
