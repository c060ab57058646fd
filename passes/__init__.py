"""Transformations of the IET, one in each file. `pipeline.py` puts them in order."""
