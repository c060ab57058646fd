"""The steady flow in a square whose lid slides, at a Reynolds number of 100.

The reference values are those of U. Ghia, K. N. Ghia and C. T. Shin, "High-Re solutions for
incompressible flow using the Navier-Stokes equations and a multigrid method", Journal of
Computational Physics 48 (1982), 387-411, tables I and II.
"""

import numpy as np

from stencilgen import (
    CELL,
    Dirichlet,
    Eq,
    Grid,
    Neumann,
    Operator,
    SparseFunction,
    TimeFunction,
)

# The horizontal velocity at heights on the vertical centre line.
GHIA_U = {
    0.0547: -0.03717, 0.0625: -0.04192, 0.0703: -0.04775, 0.1016: -0.06434, 0.1719: -0.10150,
    0.2813: -0.15662, 0.4531: -0.21090, 0.5000: -0.20581, 0.6172: -0.13641, 0.7344: 0.00332,
    0.8516: 0.23151, 0.9531: 0.68717, 0.9609: 0.73722, 0.9688: 0.78871, 0.9766: 0.84123,
}  # fmt: skip
# The vertical velocity along the horizontal one.
GHIA_V = {
    0.0625: 0.09233, 0.0703: 0.10091, 0.0781: 0.10890, 0.0938: 0.12317, 0.1563: 0.16077,
    0.2266: 0.17507, 0.2344: 0.17527, 0.5000: 0.05454, 0.8047: -0.24533, 0.8594: -0.22445,
    0.9063: -0.16914, 0.9453: -0.10313, 0.9531: -0.08864, 0.9609: -0.07391, 0.9688: -0.05906,
}  # fmt: skip
CELLS, VISCOSITY, DT = 48, 0.01, 0.005


def steady_flow():
    """By artificial compressibility on a marker-and-cell grid."""
    grid = Grid(shape=(CELLS + 1, CELLS + 1), dtype=np.float64)
    (x, y), step, options = grid.dimensions, grid.time_dim.spacing, {"grid": grid, "space_order": 2}
    lid = {x: Dirichlet(0), y: (Dirichlet(0), Dirichlet(1))}
    u = TimeFunction(name="u", staggered=y, bc=lid, **options)
    v = TimeFunction(name="v", staggered=x, bc=Dirichlet(0), **options)
    p = TimeFunction(name="p", staggered=CELL, bc=Neumann(0), **options)

    def momentum(w, push):
        return Eq(w.forward, w + step * (VISCOSITY * w.laplace - u * w.dxc - v * w.dyc - push))

    continuity = Eq(p.forward, p - step * (u.forward.dx + v.forward.dy))
    op, history = Operator([momentum(u, p.dx), momentum(v, p.dy), continuity]), [u.latest.copy()]

    def is_steady(taken):
        history.append(u.latest.copy())
        return np.abs(history[-1] - history[-2]).max() < 1e-5

    op.advance(20000, dt=DT, callback=is_steady, every=200)
    assert u.latest_step < 20000
    return u, v


def deviation(field, points, reference):
    probe = SparseFunction(name="probe", grid=field.grid, npoint=len(points), coordinates=points)
    Operator(probe.interpolate(field)).advance(1)
    return np.abs(probe.data - list(reference.values())).max()


def test_centre_lines_match_ghia(report):
    u, v = steady_flow()
    across = deviation(u, [(0.5, y) for y in GHIA_U], GHIA_U)
    upward = deviation(v, [(x, 0.5) for x in GHIA_V], GHIA_V)
    report(u_deviation=across, v_deviation=upward, steps=u.latest_step)
    assert max(across, upward) < 0.01  # Of the speed of the lid.
