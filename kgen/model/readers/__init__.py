"""Each reader turns one format of file into a graph."""
