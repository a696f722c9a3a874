"""Helpers for Arrow and NumPy arrays, and the flat batches of texts and tokens."""
