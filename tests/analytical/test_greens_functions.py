"""u_tt / c^2 - laplace(u) = ricker(t) delta(x), recorded before any echo of the walls is back."""

import numpy as np
import pytest
from helpers import relative_error

from stencilgen import Eq, Grid, Operator, SparseTimeFunction, TimeFunction, solve

SPEED, FREQUENCY, SPACING = 1.5, 0.01, 10.0  # In km/s, kHz and m.


def ricker(time):
    phase = (np.pi * (FREQUENCY * time - 1.3)) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


def exact_3d(distance, times):
    return ricker(times - distance / SPEED) / (4 * np.pi * distance)


def exact_2d(distance, times):
    """The convolution with 1 / (2 pi sqrt(t^2 - r^2/c^2)), made smooth by t = cosh(s) r/c."""
    s, ds = np.linspace(0, 4, 2001, retstep=True)
    integrand = ricker(times[:, None] - np.cosh(s) * distance / SPEED)
    return (integrand.sum(axis=1) - integrand[:, 0] / 2) * ds / (2 * np.pi)


def trace_errors(exact, half_width, origin, offsets, times, dtype, spacing=SPACING):
    rank, dt = len(origin), times[1]
    shape = (round(2 * half_width / spacing) + 1,) * rank
    grid = Grid(shape, extent=(2 * half_width,) * rank, origin=(-half_width,) * rank, dtype=dtype)
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=8)
    options = {"grid": grid, "nt": len(times)}
    src = SparseTimeFunction(name="src", npoint=1, coordinates=[origin], **options)
    rec = SparseTimeFunction(name="rec", npoint=len(offsets), **options)
    src.data[:, 0], rec.coordinates.data[:] = ricker(times), np.add(origin, offsets)
    step = Eq(u.forward, solve(u.dt2 - SPEED**2 * u.laplace, u.forward))
    strength = (SPEED * grid.time_dim.spacing) ** 2 / grid.volume_cell
    op = Operator([step, src.inject(u.forward, src * strength), rec.interpolate(u)])
    op(time_m=0, time_M=len(times) - 1, dt=dt)
    distances = np.linalg.norm(offsets, axis=1)
    return [relative_error(rec.data[:, i], exact(r, times)) for i, r in enumerate(distances)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_line_source(dtype, report):
    offsets, times = [(200, 0), (-150, 250), (0, -100)], np.arange(0, 480, 0.5)
    error = max(trace_errors(exact_2d, 600.0, (0, 0), offsets, times, dtype))
    report(error=error)
    assert error < 2e-3


def test_point_source(report):
    offsets, times = [(100, 0, 0), (-60, 80, 50), (0, 0, -120)], np.arange(0, 320, 1.0)
    error = max(trace_errors(exact_3d, 320.0, (0, 0, 0), offsets, times, np.float32))
    report(error=error)
    assert error < 3e-3


def test_points_between_nodes_converge_with_second_order(report):
    errors, times = [], np.arange(0, 400, 0.25)
    for h in (SPACING, SPACING / 2):
        origin, offsets = (0.3 * h, 0.6 * h), [(200, 0), (-100, 150)]
        errors.append(max(trace_errors(exact_2d, 500.0, origin, offsets, times, np.float64, h)))
    report(order=np.log2(errors[0] / errors[1]), error=errors[1])
    assert errors[1] < 0.02
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.1)
