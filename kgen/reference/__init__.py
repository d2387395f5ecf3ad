"""The arithmetic in plain NumPy, to check kernels against. It imports nothing from the rest of kgen."""
