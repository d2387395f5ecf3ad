"""From a matrix file to files of C."""
