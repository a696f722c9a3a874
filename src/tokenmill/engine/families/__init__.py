"""Recognising a model file as one that the engine reproduces exactly."""
