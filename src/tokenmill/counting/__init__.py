"""Counting tokens in bounded memory, and building vocabularies and tokenizers from the counts."""
