"""Models of the tokenizers library: its wrapper, and the recipes that put them on the engine."""
