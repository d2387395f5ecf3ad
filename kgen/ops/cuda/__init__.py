"""The ops on a GPU: arrays, packed arguments and launches. Importing this needs no CUDA."""
