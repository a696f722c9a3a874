"""Compiling with Numba, and the cache of compiled code. Only this package knows Numba's insides."""
