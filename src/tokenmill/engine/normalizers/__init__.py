"""Normalisers that run on whole texts before they are cut. Each finds the few places that change, as `Patches`."""
