"""Conversations to training rows, through the model's own chat template."""
