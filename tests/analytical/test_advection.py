import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Eq, Grid, Operator, TimeFunction, solve


def pulse(*offsets):
    return np.exp(-sum(offset**2 for offset in offsets) / 0.06**2)


def test_upwind_at_courant_one_is_an_exact_shift(report):
    grid = Grid(shape=(201,), dtype=np.float64)
    (x,) = positions(grid)
    u = TimeFunction(name="u", grid=grid)
    u.data[0] = pulse(x - 0.4)
    Operator(Eq(u.forward, solve(u.dt + 2 * u.dxl, u.forward)))(time_M=59, dt=grid.spacing[0] / 2)
    error = relative_error(u.data[0], pulse(x - 0.7))
    report(error=error)
    assert error < 1e-13


def test_leapfrog_carries_a_pulse_with_second_order_in_time(report):
    grid = Grid(shape=(121, 101), dtype=np.float64)
    x, y = positions(grid)
    vx, vy, duration = 1.0, -0.5, 0.24

    def exact(time):
        return pulse(x - 0.35 - vx * time, y - 0.6 - vy * time)

    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=12)
    op = Operator(Eq(u.forward, solve(u.dtc + vx * u.dx + vy * u.dy, u.forward)))
    counts, errors = np.array([120, 240, 480]), []
    for steps in counts:
        u.data[0], u.data[1] = exact(0), exact(duration / steps)
        op(time_m=1, time_M=steps - 1, dt=duration / steps)
        errors.append(relative_error(u.data[steps % 3], exact(duration)))
    report(order=observed_order(1 / counts, errors), error=errors[-1])
    assert errors[-1] < 5e-4
    assert observed_order(1 / counts, errors) == pytest.approx(2, abs=0.05)
