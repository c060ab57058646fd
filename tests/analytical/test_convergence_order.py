"""The error on a sine falls with the space order's power of the spacing."""

import numpy as np
import pytest
from helpers import computed_together, observed_order, relative_error, unit_grid

from stencilgen import Eq, Function, Operator, TimeFunction, solve

ORDERS = range(2, 17, 2)


def wavenumbers(order):
    """Radians a point: small enough for the leading error term, large enough for float64.

    They are binary fractions, so that the positions of the samples are not rounded.
    """
    return np.array([16, 13]) / (64 if order <= 8 else 32)


def check_order(report, order, errors):
    # The error is of the form sin(kh/2)^order, whose slope is this much below the order.
    kh = wavenumbers(order)
    report(order=observed_order(kh, errors), error=errors[-1])
    assert order * (1 - kh[0] ** 2 / 10) - 0.02 < observed_order(kh, errors) < order + 0.02


@pytest.mark.parametrize("order", ORDERS)
def test_first_and_second_derivatives(order, report):
    grid = unit_grid(64)
    f = Function(name="f", grid=grid, space_order=order)
    first, second = [], []
    for h in wavenumbers(order):
        f.data_with_halo[:] = np.sin(h * np.arange(-order, 64 + order))
        x = h * np.arange(64)
        dx, dx2 = computed_together([f.dxc, f.dx2], grid, "openmp", h_x=h)
        first.append(relative_error(dx, np.cos(x)))
        second.append(relative_error(dx2, -np.sin(x)))
    check_order(report, order, first)
    check_order(report, order, second)


@pytest.mark.parametrize("order", ORDERS)
def test_wave_equation(order, report):
    """Against the solution that is exact in space and discrete in time, away from the ends."""
    steps, dt = 40, 0.1
    margin = steps * order // 2
    grid = unit_grid(2 * margin + 64)
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=order)
    op = Operator(Eq(u.forward, solve(u.dt2 - u.dx2, u.forward)))
    turn, errors = 2 * np.arcsin(dt / 2), []
    for h in wavenumbers(order):
        mode = np.sin(h * np.arange(grid.shape[0]))
        u.data[0], u.data[1] = mode, mode * np.cos(turn)
        op(time_M=steps - 1, dt=dt, h_x=h)
        exact = mode * np.cos(steps * turn)
        errors.append(relative_error(u.data[steps % 3, margin:-margin], exact[margin:-margin]))
    check_order(report, order, errors)
