"""Cuts texts into passages that fit a token budget. `Tokenizer.passages` and the kind of row both use it."""
