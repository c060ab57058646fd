import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Constant, Eq, Grid, Operator, TimeFunction, solve

DIFFUSIVITY = 0.5


def decayed_mode(shape, dtype, steps, dt):
    """The lowest mode of a box with cold walls: at the start, and after the steps."""
    grid = Grid(shape=shape, dtype=dtype)
    u = TimeFunction(name="u", grid=grid, space_order=2)
    mode = np.prod(np.sin(np.pi * np.array(positions(grid))), axis=0)
    u.data[0] = mode
    step = solve(u.dt - Constant(name="a", value=DIFFUSIVITY) * u.laplace, u.forward)
    Operator(Eq(u.forward, step, subdomain=grid.interior))(time_M=steps - 1, dt=dt)
    return mode, u.data[steps % 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(41,), (33, 41), (21, 25, 29)])
def test_mode_decays_at_the_rate_of_the_scheme(shape, dtype, report):
    steps, dt, h = 200, 2e-4, 1 / (np.array(shape) - 1)
    mode, found = decayed_mode(shape, dtype, steps, dt)
    rate = DIFFUSIVITY * np.sum((2 * np.sin(np.pi * h / 2) / h) ** 2)
    error = relative_error(found, mode * (1 - rate * dt) ** steps)
    report(error=error)
    assert error < steps * np.finfo(dtype).eps


def test_decay_converges_to_the_exponential(report):
    cells, errors, duration = np.array([16, 32, 64]), [], 0.1
    for n in cells:
        steps = n * n // 2
        mode, found = decayed_mode((n + 1, n + 1), np.float64, steps, duration / steps)
        errors.append(relative_error(found, mode * np.exp(-2 * np.pi**2 * DIFFUSIVITY * duration)))
    report(order=observed_order(1 / cells, errors), error=errors[-1])
    assert errors[-1] < 1e-4
    assert observed_order(1 / cells, errors) == pytest.approx(2, abs=0.05)
