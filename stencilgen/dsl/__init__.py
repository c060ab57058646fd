"""What users write: grids, fields, derivatives, equations and sparse points, all in sympy."""
