"""What users call. An op checks, dispatches, compiles and packs once, then only launches."""
