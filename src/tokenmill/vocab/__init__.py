"""Vocabularies: counting, building and training."""
