"""C, with or without OpenMP."""
