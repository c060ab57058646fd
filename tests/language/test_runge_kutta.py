"""`runge_kutta`, against the Butcher tableaus in NumPy."""

import numpy as np
import pytest
from helpers import field, noise, unit_grid
from numpy.testing import assert_allclose, assert_array_equal

from stencilgen import (
    Border,
    Buffer,
    ConditionalDimension,
    Dirichlet,
    Eq,
    Grid,
    InvalidArgument,
    InvalidOperator,
    InvalidType,
    Neumann,
    Operator,
    SparseTimeFunction,
    TimeFunction,
    VectorTimeFunction,
    div,
    grad,
    runge_kutta,
)

TABLEAUS = {
    2: ([[], [1]], [1 / 2, 1 / 2]),
    3: ([[], [1], [1 / 4, 1 / 4]], [1 / 6, 1 / 6, 2 / 3]),
    4: ([[], [1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
}
DT, STEPS = 0.1, 3


def integrated(rate, values, order=4, dt=DT):
    rows, weights = TABLEAUS[order]
    for step in range(STEPS):
        slopes = []
        for row in rows:
            stage = values + dt * sum(a * k for a, k in zip(row, slopes, strict=True))
            slopes.append(rate(stage, (step + sum(row)) * dt))
        values = values + dt * sum(b * k for b, k in zip(weights, slopes, strict=True))
    return values


def advance(equations, language="numpy", dt=DT, **arguments):
    Operator(equations, language=language).advance(STEPS, dt=dt, **arguments)


def started(name, grid, values, **options):
    u = TimeFunction(name=name, grid=grid, space_order=2, **options)
    u.data[:] = values
    return u


@pytest.mark.parametrize("order", TABLEAUS)
@pytest.mark.parametrize("save", [None, Buffer(1), STEPS + 1])
def test_coupled_system(order, save):
    grid, start = unit_grid(6), noise((2, 6))
    u = started("u", grid, start[0], bc=Neumann(0), save=save)
    v = started("v", grid, start[1], save=save)
    advance(runge_kutta({u: v * grid.time, v: u.dx2 - u * v}, order))

    def rate(values, time):
        u, v = values
        return np.array([v * time, np.diff(np.pad(u, 1, "reflect"), 2) - u * v])

    assert_allclose([u.latest, v.latest], integrated(rate, start, order))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision_with_a_negative_step(dtype):
    grid = Grid(shape=(8,), extent=(8.0,), periodic=True, dtype=dtype)
    u = started("u", grid, noise(8))
    advance(runge_kutta({u: u.dxc}), dt=-DT)
    expected = integrated(lambda u, time: (np.roll(u, -1) - np.roll(u, 1)) / 2, noise(8), dt=-DT)
    assert_allclose(u.latest, expected, rtol=1e-6)


def test_state_at_rest_does_not_drift():
    u = started("u", unit_grid(50, dtype=np.float32), noise(50))
    Operator(runge_kutta({u: 0}), language="numpy").advance(20, dt=DT)
    assert_array_equal(u.latest, noise(50).astype(np.float32))


def test_staggered_vector():
    grid = Grid(shape=(4, 5), extent=(4.0, 5.0), periodic=True, dtype=np.float64)
    p = started("p", grid, noise(grid.shape))
    v = VectorTimeFunction(name="v", grid=grid, space_order=2)
    advance(runge_kutta({p: div(v), v: grad(p)}, order=3))

    def rate(values, time):
        p, *v = values
        spread = sum(v[axis] - np.roll(v[axis], 1, axis) for axis in (0, 1))
        return np.array([spread, *(np.roll(p, -1, axis) - p for axis in (0, 1))])

    start = np.array([noise(grid.shape), *np.zeros((2, 4, 5))])
    assert_allclose([p.latest, v[0].latest, v[1].latest], integrated(rate, start, 3))


def test_boundary_value_follows_the_stages_of_another_field():
    grid, start = unit_grid(5), noise((2, 5))
    v = started("v", grid, start[1])
    u = started("u", grid, start[0], bc=Dirichlet(v + grid.time))
    advance(runge_kutta({u: u.dx2, v: -v}))

    def held(values, time):
        u, v = values
        return np.array([[v[0] + time, *u[1:-1], v[-1] + time], v])

    def rate(values, time):
        u, v = held(values, time)
        return np.array([np.pad(np.diff(u, 2), 1), -v])

    assert_allclose([u.latest, v.latest], held(integrated(rate, start), STEPS * DT))


def diffusion_within(mask):
    """The rate of an array of which only the points of `mask` move."""

    def rate(u, time):
        return mask * sum(np.roll(u, 1, i) - 2 * u + np.roll(u, -1, i) for i in range(u.ndim))

    return rate


@pytest.mark.parametrize("language", ["numpy", "openmp"])
def test_stages_see_a_halo_that_the_user_has_filled(language):
    u, start = started("u", unit_grid(4, 5), 0), noise((8, 9))
    u.data_with_halo[:] = start
    advance(runge_kutta({u: u.laplace}, order=2), language)
    expected = integrated(diffusion_within(np.pad(np.ones((4, 5)), 2)), start, 2)
    assert_allclose(u.latest, expected[2:-2, 2:-2])


@pytest.mark.parametrize("bounds", [(2, 5), (3, 7)])
def test_stages_see_the_field_outside_the_bounds_of_a_run(bounds):
    grid = Grid(shape=(8,), extent=(8.0,), periodic=True, dtype=np.float64)
    u, (first, last) = started("u", grid, noise(8)), bounds
    advance(runge_kutta({u: u.dx2}), x_m=first, x_M=last)
    mask = (first <= np.arange(8)) & (np.arange(8) <= last)
    assert_allclose(u.latest, integrated(diffusion_within(mask), noise(8)))


def test_subdomain():
    grid = unit_grid(5, 6)
    u = started("u", grid, noise(grid.shape))
    advance(runge_kutta({u: u.laplace}, subdomain=grid.interior))
    mask = np.pad(np.ones((3, 4)), 1)
    assert_allclose(u.latest, integrated(diffusion_within(mask), noise(grid.shape)))


def test_subdomain_of_several_boxes():
    grid = unit_grid(5, 6)
    u = started("u", grid, noise(grid.shape))
    advance(runge_kutta({u: u.laplace}, order=2, subdomain=Border(grid, 1)))
    mask = np.pad(1 - np.pad(np.ones((3, 4)), 1), 1)
    expected = integrated(diffusion_within(mask), np.pad(noise(grid.shape), 1), 2)
    assert_allclose(u.latest, expected[1:-1, 1:-1])


def test_field_on_a_subdomain():
    u = started("u", unit_grid(7).interior, noise(5))
    advance(runge_kutta({u: u.dx2}))
    expected = integrated(diffusion_within(np.pad(np.ones(5), 1)), np.pad(noise(5), 1))
    assert_allclose(u.latest, expected[1:-1])


def test_field_without_a_grid():
    dimensions = unit_grid(3).stepping_dim, *unit_grid(3).dimensions
    u = TimeFunction(name="u", dimensions=dimensions, shape=(2, 3), dtype=np.float64)
    u.latest = noise(3)
    advance(runge_kutta({u: -(u**2)}))
    assert_allclose(u.latest, integrated(lambda u, time: -(u**2), noise(3)))


@pytest.mark.parametrize("indexed", [False, True])
def test_saved_field_is_interpolated_between_its_levels(indexed):
    grid, levels = unit_grid(2), noise(STEPS + 1)
    u, forcing = started("u", grid, 1), started("forcing", grid, levels[:, None], save=STEPS + 1)
    advance(runge_kutta({u: u * (forcing[grid.time_dim, 0] if indexed else forcing)}))
    expected = integrated(lambda u, time: u * np.interp(time / DT, range(STEPS + 1), levels), 1.0)
    assert_allclose(u.latest, expected)


def test_ring_outside_the_system_is_frozen_during_a_step():
    grid = unit_grid(2)
    u, w = started("u", grid, 0), started("w", grid, 1)
    advance(runge_kutta({u: w}) + Eq(w.forward, 2 * w))
    assert_allclose(u.latest, DT * (1 + 2 + 4))


def test_with_sources_and_receivers():
    grid = unit_grid(3)
    u = started("u", grid, 0)
    options = {"grid": grid, "npoint": 1, "nt": STEPS, "coordinates": [[1.0]]}
    src, rec = (SparseTimeFunction(name=name, **options) for name in ("src", "rec"))
    src.data[0] = 1
    advance(runge_kutta({u: -u}, order=2) + src.inject(u.forward, src) + rec.interpolate(u.forward))
    assert_allclose(rec.data[:, 0], (1 - DT + DT**2 / 2) ** np.arange(STEPS))


def test_systems_that_are_refused():
    grid = unit_grid(4)
    u, v = started("u", grid, 0), VectorTimeFunction(name="v", grid=grid)
    for order in (1, 5):
        with pytest.raises(InvalidArgument, match="`order`"):
            runge_kutta({u: u}, order)
    for system in ({}, [Eq(u, u)]):
        with pytest.raises(InvalidType, match="takes a dict"):
            runge_kutta(system)
    for key in (u.forward, u.dt, field("u", grid)):
        with pytest.raises(InvalidType, match=r"steps TimeFunctions, and `.*u\("):
            runge_kutta({key: 1})
    for rate in (u.backward, u.dt, u.forward.dx):
        with pytest.raises(InvalidArgument, match=r"rate of `u`.*another time level"):
            runge_kutta({u: rate})
    with pytest.raises(InvalidArgument, match="`v_x` has two rates"):
        runge_kutta({v: 1, v[0]: 2})
    other = started("other", grid, 0)
    with pytest.raises(InvalidOperator, match="`u_stage1` is a stage of `u`"):
        Operator(runge_kutta({u: u.dx2}), subs={u: other, u.forward: other.forward})
    sampled = ConditionalDimension("sampled", parent=grid.time_dim, factor=2)
    with pytest.raises(InvalidArgument, match="`w` keeps only some steps"):
        runge_kutta({started("w", grid, 0, time_dim=sampled, save=3): 1})


@pytest.mark.parametrize("time_order", [2, 4, 6])
def test_step_is_one_level_at_any_time_order(time_order):
    u = TimeFunction(name="u", grid=unit_grid(2), time_order=time_order)
    u.latest = 1
    Operator(runge_kutta({u: -u}, order=2), language="numpy").advance(5, dt=0.5)
    assert_allclose(u.latest, (1 - 0.5 + 0.5**2 / 2) ** 5)
