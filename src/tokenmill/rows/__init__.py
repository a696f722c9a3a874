"""Training examples from tokens: markers, windows, pairs, packing and labels."""
