"""Runs generated C outside Python: between guard pages, under sanitizers, or under qemu."""
