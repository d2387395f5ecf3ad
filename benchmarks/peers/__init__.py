"""Other libraries, each set up at its best. They are imported late, in the process that times them."""
