"""Diffusion towards a manufactured solution, with boundary values that vary in space and time."""

import numpy as np
import pytest
import sympy
from helpers import observed_order, positions, relative_error

from stencilgen import (
    CELL,
    Dirichlet,
    Eq,
    Function,
    Grid,
    Neumann,
    Operator,
    Robin,
    TimeFunction,
)

X, Y, T = sympy.symbols("X Y T")
EXACT = sympy.sin(2 * X + 1 + 3 * T) * sympy.cos(Y - 2 * T) + X * Y
CONDUCTIVITY = (2 + X - Y / 2 + X * Y / 2) / 3
exact, conductivity = sympy.lambdify((X, Y, T), EXACT), sympy.lambdify((X, Y), CONDUCTIVITY)
CELLS, DURATION = np.array([32, 64]), 0.05

CONDITIONS = {
    "dirichlet": lambda value, slope, along: Dirichlet(value),
    "neumann": lambda value, slope, along: Neumann(slope),
    "robin": lambda value, slope, along: Robin(1 + along, 0.5, (1 + along) * value + slope / 2),
}


def on(grid, formula):
    return formula.subs(dict(zip((X, Y, T), (*grid.coordinates, grid.time), strict=True)))


def conditions(grid, kinds):
    """Those that EXACT meets, of a kind for each of the four walls."""
    walls = [(normal, along, sign) for normal, along in ((X, Y), (Y, X)) for sign in (-1, 1)]
    sides = [
        CONDITIONS[kind](on(grid, EXACT), on(grid, sign * EXACT.diff(normal)), on(grid, along))
        for kind, (normal, along, sign) in zip(kinds, walls, strict=True)
    ]
    return dict(zip(grid.dimensions, (sides[:2], sides[2:]), strict=True))


def fields(cells, kinds, staggered=None, space_order=2):
    """The solution at the start, the conductivity, and the positions of their points."""
    grid = Grid(shape=(cells + 1, cells + 1), dtype=np.float64)
    options = {"grid": grid, "space_order": space_order, "staggered": staggered}
    u = TimeFunction(name="u", bc=conditions(grid, kinds), **options)
    k = Function(name="k", **options)
    points = [axis + 0.5 / cells * bool(staggered) for axis in positions(grid)]
    u.latest, k.data[:] = exact(*points, 0), conductivity(*points)
    return u, k, points


def check_second_order(report, kinds, discrete, continuous, **options):
    u, k, _ = fields(CELLS[0], kinds, **options)
    rate = discrete(u, k) + on(u.grid, EXACT.diff(T) - continuous)
    op, errors = Operator(Eq(u.forward, u + u.time_dim.spacing * rate)), []
    k_is_used = k in op.parameters
    inside = (slice(-1 if options.get("staggered") else None),) * 2
    for cells in CELLS:
        u, k, points = fields(cells, kinds, **options)
        steps = cells * cells * 3 // 8
        op.advance(steps, dt=DURATION / steps, u=u, **({"k": k} if k_is_used else {}))
        errors.append(relative_error(u.latest[inside], exact(*points, DURATION)[inside]))
    order = observed_order(1 / CELLS, errors)
    report(order=order, error=errors[-1])
    assert errors[-1] < 2e-4
    assert order == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("staggered", [None, CELL], ids=["nodes", "cells"])
@pytest.mark.parametrize("kind", CONDITIONS)
def test_each_kind(kind, staggered, report):
    laplacian = EXACT.diff(X, 2) + EXACT.diff(Y, 2)
    check_second_order(report, [kind] * 4, lambda u, k: u.laplace, laplacian, staggered=staggered)


@pytest.mark.parametrize("staggered", [None, CELL], ids=["nodes", "cells"])
def test_corners_under_a_cross_derivative(staggered, report):
    def discrete(u, k):
        return u.laplace + u.dxc.dyc / 2

    continuous = EXACT.diff(X, 2) + EXACT.diff(Y, 2) + EXACT.diff(X, Y) / 2
    kinds = ["neumann", "dirichlet", "robin", "neumann"]
    check_second_order(report, kinds, discrete, continuous, staggered=staggered)


def nested(u, k):
    return (k * u.dx).dx + (k * u.dy).dy


def through_half_points(u, k):
    def along(d):
        flux = k.shift(d, d.spacing / 2) * u.diff(d, x0=d + d.spacing / 2)
        return flux.diff(d, x0=d - d.spacing / 2)

    return sum(map(along, u.grid.dimensions))


@pytest.mark.parametrize(
    ("discrete", "options"),
    [(nested, {"space_order": 4}), (through_half_points, {})],
    ids=["nested", "half_points"],
)
def test_varying_conductivity(discrete, options, report):
    continuous = sum((CONDUCTIVITY * EXACT.diff(axis)).diff(axis) for axis in (X, Y))
    kinds = ["neumann", "dirichlet", "robin", "neumann"]
    check_second_order(report, kinds, discrete, continuous, **options)
