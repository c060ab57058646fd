import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Eq, Grid, Operator, TimeFunction, solve

SPEED = 1.5


def membrane_error(cells, dtype):
    """The error of a clamped membrane's (2, 1) mode, after a period and an eighth."""
    grid = Grid(shape=(cells + 1, cells + 1), extent=(1.0, 2.0), dtype=dtype)
    x, y = positions(grid)
    mode = np.sin(2 * np.pi * x) * np.sin(np.pi * y / 2)
    omega = SPEED * np.hypot(2 * np.pi, np.pi / 2)
    steps = 3 * cells
    dt = 2.25 * np.pi / omega / steps
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=2)
    u.data[0], u.data[1] = mode, mode * np.cos(omega * dt)
    step = solve(u.dt2 - SPEED**2 * u.laplace, u.forward)
    Operator(Eq(u.forward, step, subdomain=grid.interior))(time_M=steps - 1, dt=dt)
    return relative_error(u.data[steps % 3], mode * np.cos(omega * steps * dt))


def test_membrane_converges_with_second_order(report):
    cells = np.array([20, 40, 80])
    errors = [membrane_error(n, np.float64) for n in cells]
    report(order=observed_order(1 / cells, errors), error=errors[-1])
    assert errors[-1] < 2e-3
    assert observed_order(1 / cells, errors) == pytest.approx(2, abs=0.05)


def test_float32_differs_only_by_round_off(report):
    """In a scheme of second order in time, round-off grows with the square of the steps."""
    single, double = (membrane_error(40, dtype) for dtype in (np.float32, np.float64))
    report(difference=abs(single - double))
    assert abs(single - double) < 120**2 / 2 * np.finfo(np.float32).eps / 2
