"""Compilation, caching and calling of Numba kernels."""
