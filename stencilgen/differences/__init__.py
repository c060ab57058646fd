"""Offsets and weights of differences and interpolations. It imports no other layer."""
