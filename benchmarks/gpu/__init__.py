"""The checks and benchmarks of the CUDA kernels, which `make gpu` runs."""
