"""The one exit from sympy: equations become an IET, and arguments become its values."""
