"""Periodic axes, and mirrors with zero values, keep the order of the scheme."""

import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Dirichlet, Eq, Function, Grid, Neumann, Operator, TimeFunction, solve

CELLS = np.array([32, 48])


def check_order(report, space_order, errors):
    order = observed_order(1 / CELLS, errors)
    report(order=order, error=errors[-1])
    assert order == pytest.approx(space_order, rel=0.03)


def standing_wave_error(grid, bc, space_order, mode, omega):
    """Against the solution that is exact in space and discrete in time."""
    steps, dt = 100, 0.003
    turn = 2 * np.arcsin(omega * dt / 2)
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=space_order, bc=bc)
    u.data[0], u.latest = mode * np.cos(turn), mode
    Operator(Eq(u.forward, solve(u.dt2 - u.laplace, u.forward))).advance(steps, dt=dt)
    return np.abs(u.latest - mode * np.cos(steps * turn)).max()


def test_wave_on_a_torus(report):
    space_order, errors = 8, []
    for n in CELLS:
        grid = Grid(shape=(n, n), periodic=True, dtype=np.float64)
        x, y = positions(grid)
        mode, omega = np.sin(2 * np.pi * (x - 2 * y) + 1), 2 * np.pi * np.sqrt(5)
        errors.append(standing_wave_error(grid, None, space_order, mode, omega))
    check_order(report, space_order, errors)


@pytest.mark.parametrize("space_order", [4, 8])
def test_wave_between_a_free_surface_and_a_rigid_floor(space_order, report):
    errors = []
    for n in CELLS:
        grid = Grid(shape=(n, n + 1), periodic=(True, False), dtype=np.float64)
        x, depth = positions(grid)
        bc = {grid.dimensions[1]: (Dirichlet(0), Neumann(0))}
        mode, omega = np.cos(2 * np.pi * x) * np.sin(3.5 * np.pi * depth), np.pi * np.hypot(2, 3.5)
        errors.append(standing_wave_error(grid, bc, space_order, mode, omega))
    check_order(report, space_order, errors)


@pytest.mark.parametrize("space_order", [4, 8])
def test_nested_and_cross_derivatives_up_to_the_corners(space_order, report):
    errors = []
    for n in 2 * CELLS:
        grid = Grid(shape=(n + 1, n + 1), extent=(np.pi, np.pi), dtype=np.float64)
        x, y = positions(grid)
        bc = dict(zip(grid.dimensions, (Neumann(0), Dirichlet(0)), strict=True))
        u = Function(name="u", grid=grid, space_order=space_order, bc=bc)
        k, out = (Function(name=name, grid=grid, space_order=space_order) for name in ("k", "out"))
        u.data[:], k.data[:] = np.cos(4 * x) * np.sin(3 * y), 2 + np.cos(x)
        Operator(Eq(out, (k * u.dx).dx + u.dxdy)).apply()
        along_x = (4 * np.sin(x) * np.sin(4 * x) - 16 * k.data * np.cos(4 * x)) * np.sin(3 * y)
        errors.append(relative_error(out.data, along_x - 12 * np.sin(4 * x) * np.cos(3 * y)))
    check_order(report, space_order, errors)
