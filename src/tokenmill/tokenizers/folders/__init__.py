"""A model's folder, read as transformers' `AutoTokenizer` reads it."""
