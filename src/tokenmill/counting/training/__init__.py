"""Subword training from word counts."""
