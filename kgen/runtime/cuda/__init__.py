"""Compiling, loading and launching CUDA."""
