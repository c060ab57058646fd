"""u_t + u u_x = nu u_xx."""

import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Dirichlet, Grid, Operator, TimeFunction, runge_kutta, tanh

VISCOSITY = 0.1


def burgers(u):
    return Operator(runge_kutta({u: VISCOSITY * u.dx2 - (u**2 / 2).dxc}, order=3))


def test_steep_periodic_wave(report):
    def exact(x, time):
        """By the Cole-Hopf transform of 1.2 + exp(-nu t) cos(x)."""
        decay = np.exp(-VISCOSITY * time)
        return 2 * VISCOSITY * decay * np.sin(x) / (1.2 + decay * np.cos(x))

    cells, errors = np.array([128, 192]), []
    for n in cells:
        grid = Grid(shape=(n,), extent=(2 * np.pi,), periodic=True, dtype=np.float64)
        u = TimeFunction(name="u", grid=grid, space_order=4)
        u.latest = exact(*positions(grid), 0)
        burgers(u).advance(400, dt=1 / 400)
        errors.append(relative_error(u.latest, exact(*positions(grid), 1)))
    order = observed_order(1 / cells, errors)
    report(order=order, error=errors[-1])
    assert order == pytest.approx(4, abs=0.1)


def test_shock_leaves_through_a_boundary(report):
    def exact(x, time, tanh):
        return 1 - tanh((x - 0.5 - time) / (2 * VISCOSITY))

    cells, errors = np.array([40, 80]), []
    for n in cells:
        grid = Grid(shape=(n + 1,), dtype=np.float64)
        bc = Dirichlet(exact(*grid.coordinates, grid.time, tanh))
        u = TimeFunction(name="u", grid=grid, space_order=2, bc=bc)
        u.latest = exact(*positions(grid), 0, np.tanh)
        burgers(u).advance(800, dt=0.5 / 800)
        errors.append(relative_error(u.latest, exact(*positions(grid), 0.5, np.tanh)))
    order = observed_order(1 / cells, errors)
    report(order=order, error=errors[-1])
    assert order == pytest.approx(2, abs=0.05)
