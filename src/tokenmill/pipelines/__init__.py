"""Whole jobs, and the choice of runner."""
