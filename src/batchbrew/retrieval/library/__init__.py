"""Spectral library search by entropy similarity, with q-values and no decoys."""

from batchbrew.retrieval.library.search import search_library

__all__ = ["search_library"]
