"""The error in time alone: the differences in space are exact for each of these solutions."""

import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Dirichlet, Grid, Neumann, Operator, TimeFunction, cos, runge_kutta, sin

ORDERS = [2, 3, 4]


def check_order(report, order, counts, errors):
    observed = observed_order(1 / counts, errors)
    report(order=observed, error=errors[-1])
    assert observed == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize("order", ORDERS)
def test_coupled_nonlinear_system(order, report):
    """In polar form, r' = r (1 - r^2), and the angle grows at the rate 1 + t."""
    grid = Grid(shape=(5,), dtype=np.float64)
    u, v = (TimeFunction(name=name, grid=grid) for name in "uv")
    growth, spin = 1 - u**2 - v**2, 1 + grid.time
    op = Operator(runge_kutta({u: growth * u - spin * v, v: growth * v + spin * u}, order))
    start, counts, errors = np.linspace(0.2, 1.2, 5), np.array([40, 80, 160]), []
    exact = np.exp(4j) / np.sqrt(1 + (start**-2 - 1) * np.exp(-4))
    for steps in counts:
        u.latest_step = v.latest_step = 0
        u.latest, v.latest = start, 0
        op.advance(steps, dt=2 / steps)
        errors.append(relative_error(u.latest + 1j * v.latest, exact))
    check_order(report, order, counts, errors)


@pytest.mark.parametrize("order", ORDERS)
def test_boundaries_that_change_in_time(order, report):
    """u = (1 + x + x^2) sin(3t + 1), with a given value at one end and a slope at the other."""
    grid = Grid(shape=(7,), dtype=np.float64)
    (x,), phase = grid.coordinates, 3 * grid.time + 1
    bc = {grid.dimensions[0]: (Dirichlet(sin(phase)), Neumann(3 * sin(phase)))}
    u = TimeFunction(name="u", grid=grid, space_order=2, bc=bc)
    source = 3 * (1 + x + x**2) * cos(phase) - 0.2 * sin(phase)
    op = Operator(runge_kutta({u: 0.1 * u.dx2 + source}, order))
    shape, counts, errors = np.polyval([1, 1, 1], *positions(grid)), np.array([80, 160, 320]), []
    for steps in counts:
        u.latest_step, u.latest = 0, shape * np.sin(1)
        op.advance(steps, dt=1 / steps)
        errors.append(relative_error(u.latest, shape * np.sin(4)))
    check_order(report, order, counts, errors)
