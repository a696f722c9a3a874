"""Passages for retrieval, as a kind of row."""
