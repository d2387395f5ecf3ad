"""One form for elementwise arithmetic and reductions along a row, traced from NumPy or parsed from text."""
