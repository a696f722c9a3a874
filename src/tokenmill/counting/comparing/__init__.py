"""Figures by which to compare tokenizers on a corpus."""
