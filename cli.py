#!/usr/bin/env python3
"""Runs the `kgen` command from a checkout."""

from kgen.cli import main

if __name__ == "__main__":
    main(prog_name="kgen")
