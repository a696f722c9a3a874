"""Pre-tokenizers as data: any chain of splits becomes one pair of tables, from which the safe cuts follow too."""
