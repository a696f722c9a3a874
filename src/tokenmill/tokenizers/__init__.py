"""Every tokenizer behind one contract."""
