"""The compiled tokenizing engine."""
