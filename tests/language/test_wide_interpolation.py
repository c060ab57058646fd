"""Sinc and precomputed interpolation."""

import numpy as np
import pytest
from helpers import field, noise, positions, run, unit_grid
from numpy.testing import assert_allclose, assert_array_equal

from stencilgen import (
    Eq,
    Operator,
    PrecomputedSparseFunction,
    PrecomputedSparseTimeFunction,
    SparseFunction,
    TimeFunction,
)

both = pytest.mark.parametrize("language", ["numpy", "openmp"])
GRID = unit_grid(25, 24)
WHERE = 9 + 3 * noise((6, 2))
WEIGHTS = noise((6, 2, 4), 1)


def sampled(f, where, **options):
    probes = SparseFunction("probes", f.grid, len(where), coordinates=where, **options)
    run(probes.interpolate(f))
    return probes.data


def precomputed(**place):
    return PrecomputedSparseFunction("p", GRID, 6, r=4, interpolation_coeffs=WEIGHTS, **place)


def weighted(values, weights=WEIGHTS):
    corners = zip(WHERE.astype(int) - 1, weights, strict=True)
    return [wx @ values[i : i + 4, j : j + 4] @ wy for (i, j), (wx, wy) in corners]


@pytest.mark.parametrize("r", [2, 4, 10])
def test_sinc_returns_the_value_at_a_grid_point(r):
    f = field("f", GRID, noise(GRID.shape))
    assert_array_equal(sampled(f, [(11, 12)], interpolation="sinc", r=r), f.data[11, 12])


def test_sinc_resolves_a_wave_of_five_points_that_linear_does_not():
    px, py = positions(GRID)
    f = field("f", GRID, np.cos(1.25 * px) * np.sin(1.25 * py))
    exact = np.cos(1.25 * WHERE[:, 0]) * np.sin(1.25 * WHERE[:, 1])
    choices = ({}, {"interpolation": "sinc"}, {"interpolation": "sinc", "r": 8})
    errors = [np.abs(sampled(f, WHERE, **options) - exact).max() for options in choices]
    assert errors[0] > 0.05
    assert errors[1] < 0.01
    assert errors[2] < 1e-3


@pytest.mark.parametrize(("r", "width"), [(None, 8), (3, 6)])
def test_sinc_spreads_over_r_points_on_each_side(r, width):
    f = field("f", unit_grid(20))
    run(SparseFunction("s", f.grid, 1, [(9.5,)], interpolation="sinc", r=r).inject(f, 1))
    assert_array_equal(f.data.nonzero()[0], 10 - width // 2 + np.arange(width))
    assert_allclose(f.data, f.data[::-1])


@both
@pytest.mark.parametrize(
    "make",
    [
        lambda: SparseFunction("p", GRID, 6, WHERE, interpolation="sinc"),
        lambda: precomputed(coordinates=WHERE),
    ],
    ids=["sinc", "precomputed"],
)
def test_injection_is_the_adjoint_of_interpolation(make, language):
    f, g = field("f", GRID, noise(GRID.shape)), field("g", GRID)
    points = make()
    points.data[:] = values = noise(6, 2)
    run(points.inject(g, points) + points.interpolate(f), language)
    assert values @ points.data == pytest.approx(np.vdot(f.data, g.data), rel=1e-12)


@pytest.mark.parametrize("place", [{"coordinates": WHERE}, {"gridpoints": WHERE.astype(int)}])
def test_precomputed_weights_start_one_point_below(place):
    f, points = field("f", GRID, noise(GRID.shape)), precomputed(**place)
    run(points.interpolate(f))
    assert_allclose(points.data, weighted(f.data))


def test_precomputed_weights_are_read_at_each_run():
    f, points = field("f", GRID, noise(GRID.shape)), precomputed(coordinates=WHERE)
    op = Operator(points.interpolate(f), language="numpy")
    op.apply()
    points.interpolation_coeffs.data[:] = WEIGHTS[::-1]
    op.apply()
    assert_allclose(points.data, weighted(f.data, WEIGHTS[::-1]))


def test_precomputed_traces():
    u = TimeFunction(name="u", grid=GRID)
    u.data[0] = start = noise(GRID.shape)
    traces = PrecomputedSparseTimeFunction(
        "traces", GRID, 6, nt=4, r=4, gridpoints=WHERE.astype(int), interpolation_coeffs=WEIGHTS
    )
    run([Eq(u.forward, 2 * u), traces.interpolate(u)], time_M=3)
    assert_allclose(traces.data, np.outer([1, 2, 4, 8], weighted(start)))
