"""From a spec to a loaded function: target, compiler, cache, loader and threads."""
