"""A stand-in for a GPU, on which the same generated source runs on the CPU."""
