"""Compiling, loading and running C on this machine."""
