"""With the default ghost points, neither heat nor a wave grows in a medium that varies."""

import numpy as np
import pytest
from helpers import observed_order

from stencilgen import (
    CELL,
    Dimension,
    Dirichlet,
    Eq,
    Function,
    Grid,
    Neumann,
    Operator,
    Robin,
    SparseFunction,
    TimeFunction,
    div,
    exp,
    grad,
)

PLACES = pytest.mark.parametrize("staggered", [None, CELL], ids=["nodes", "cells"])
WALLS = {
    "dirichlet": Dirichlet(1),
    "neumann": Neumann(1),
    "robin": Robin(5, 1, 1),
    "stiff robin": Robin(500, 1, 1),
}


def stepped_matrix(
    rate, medium, walls, staggered, space_order, is_wave=True, has_source=False, grid=None
):
    """The matrix and the offset of `rate(u, k)`, with the ghosts that it has in a time step."""
    size = len(medium)
    grid = grid or Grid(shape=(size,), dtype=np.float64)
    (x,) = grid.dimensions
    options = {"grid": grid, "space_order": space_order, "staggered": staggered}
    axes = {"dimensions": (grid.stepping_dim, Dimension("column"), x), "shape": (3, size + 1, size)}
    u = TimeFunction(name="u", bc={x: walls}, time_order=2, **axes, **options)
    k = Function(name="k", **options)
    u.data[1], k.data[:] = np.eye(size + 1, size), medium
    step = Eq(u.forward, rate(u, k) - (u.backward if is_wave else 0))
    injection = []
    if has_source:
        source = SparseFunction("source", grid, 1, [(0.01,)], interpolation="sinc")
        injection = source.inject(u.forward, source)
    Operator([step, injection], language="numpy").apply(time_m=1, time_M=1)
    is_held = isinstance(walls[0], Dirichlet)
    free = slice(-1) if staggered else slice(1, -1) if is_held else slice(None)
    offset = u.data[2, -1]
    points = (np.arange(size) + 0.5 * bool(staggered)) / (size - 1)
    return (u.data[2, :-1] - offset).T[free, free], offset[free], points[free]


def white_noise(contrast):
    return contrast ** -np.random.default_rng(3).random(20)


def assert_symmetric_in_a_norm(matrix):
    """Then so is the sum over several axes, times any positive coefficient."""
    norm = np.cumprod([1, *(np.diag(matrix, 1) / np.diag(matrix, -1))])
    weighted = norm[:, None] * matrix
    assert norm.min() > 0
    assert abs(weighted - weighted.T).max() < 1e-11 * abs(weighted).max()
    assert np.linalg.eigvalsh(weighted).max() < 1e-11 * abs(weighted).max()


@PLACES
@pytest.mark.parametrize(
    "kind, space_order", [*((k, 4) for k in WALLS), ("dirichlet", 8), ("robin", 8)]
)
def test_a_wave_keeps_its_energy_at_any_velocity(kind, space_order, staggered):
    medium, walls = white_noise(10), [WALLS[kind]] * 2
    matrix, _, _ = stepped_matrix(lambda u, k: k * u.dx2, medium, walls, staggered, space_order)
    assert_symmetric_in_a_norm(matrix)


@PLACES
def test_a_wave_with_a_source_keeps_its_energy_too(staggered):
    options = white_noise(10), [WALLS["robin"]] * 2, staggered, 8
    matrix, _, _ = stepped_matrix(lambda u, k: k * u.dx2, *options, has_source=True)
    assert_symmetric_in_a_norm(matrix)


@PLACES
@pytest.mark.parametrize("is_wave", [True, False], ids=["wave", "heat"])
@pytest.mark.parametrize("kind, space_order", [*((k, 4) for k in WALLS), ("robin", 2)])
def test_nothing_grows_with_a_rough_coefficient_inside_the_derivative(
    kind, space_order, is_wave, staggered
):
    options = white_noise(1000), [WALLS[kind]] * 2, staggered, space_order, is_wave
    matrix, _, _ = stepped_matrix(lambda u, k: (k * u.dx).dx, *options)
    norm = np.ones(len(matrix))
    if kind != "dirichlet" and not staggered:
        norm[[0, -1]] = 0.5
    weighted = norm[:, None] * matrix
    assert abs(weighted - weighted.T).max() < 1e-12 * abs(weighted).max()
    assert np.linalg.eigvalsh(weighted).max() < 1e-12 * abs(weighted).max()


UNEVEN = {
    "stretched": Grid(nodes=(np.expm1(np.linspace(0, 0.7, 20)),), dtype=np.float64),
    "pipe": Grid(shape=(20,), origin=(0.3,), geometry="axisymmetric", dtype=np.float64),
}


@PLACES
@pytest.mark.parametrize("kind", ["neumann", "stiff robin"])
@pytest.mark.parametrize("grid", UNEVEN)
def test_no_wave_grows_on_an_uneven_axis(grid, kind, staggered):
    options = white_noise(100), [WALLS[kind]] * 2, staggered, 4
    matrix, _, _ = stepped_matrix(lambda u, k: div(k * grad(u)), *options, grid=UNEVEN[grid])
    squares = np.linalg.eigvals(matrix)
    assert max(squares.real.max(), abs(squares.imag).max()) < 1e-12 * abs(squares).max()


@PLACES
def test_a_coefficient_that_changes_in_time_is_as_stable_as_a_steady_one(staggered):
    def changing(u, k):
        now = TimeFunction(name="now", grid=k.grid, space_order=4, staggered=staggered, save=2)
        now.data[1] = k.data
        return (now * u.dx).dx

    options = white_noise(1000), [WALLS["stiff robin"]] * 2, staggered, 4
    steady, _, _ = stepped_matrix(lambda u, k: (k * u.dx).dx, *options)
    assert abs(stepped_matrix(changing, *options)[0] - steady).max() < 1e-12 * abs(steady).max()


@PLACES
@pytest.mark.parametrize("space_order", [2, 4])
def test_a_symmetric_robin_wall_is_of_second_order(space_order, staggered, report):
    """exp(X) meets these conditions, and is the solution of `u - (k*u')' = f`."""
    walls, errors = [Robin(5, 1, 4), Robin(5, 1, 6 * np.e)], []
    for cells in (32, 64):
        medium = 1 + (np.arange(cells + 1) + 0.5 * bool(staggered)) / cells / 2
        options = medium, walls, staggered, space_order
        matrix, offset, X = stepped_matrix(lambda u, k: (k * u.dx).dx, *options)
        residual = matrix @ np.exp(X) + offset - (1.5 + X / 2) * np.exp(X)
        errors.append(abs(np.linalg.solve(np.eye(len(X)) - matrix, residual)).max())
    report(order=observed_order([2, 1], errors), error=errors[-1])
    assert observed_order([2, 1], errors) > 1.8


# The rate, what it gives for exp(X) with k = 1 + X/2, whether it drives a wave, and the order.
PROBLEMS = {
    "wave": (lambda u, k: k * u.dx2, lambda X: 1 + X / 2, True, 3),
    "uniform wave": (lambda u, k: u.dx2 + k, lambda X: 1 + (1 + X / 2) / np.exp(X), True, 4),
    "heat": (lambda u, k: k * u.dx2, lambda X: 1 + X / 2, False, 4),
    "conduction": (lambda u, k: (k * u.dx).dx, lambda X: 1.5 + X / 2, False, 4),
}


@pytest.mark.parametrize(
    "problem, staggered", [*((problem, None) for problem in PROBLEMS), ("wave", CELL)]
)
def test_the_order_between_dirichlet_walls(problem, staggered, report):
    rate, factor, is_wave, expected = PROBLEMS[problem]
    walls, errors = [Dirichlet(1), Dirichlet(np.e)], []
    for cells in (32, 64):
        medium = 1 + (np.arange(cells + 1) + 0.5 * bool(staggered)) / cells / 2
        matrix, offset, X = stepped_matrix(rate, medium, walls, staggered, 4, is_wave)
        residual = matrix @ np.exp(X) + offset - factor(X) * np.exp(X)
        errors.append([abs(residual).max(), abs(np.linalg.solve(matrix, residual)).max()])
    derivative, order = (observed_order([2, 1], found) for found in np.transpose(errors))
    report(derivative=derivative, order=order, error=errors[-1][1])
    assert derivative > expected - 2.2 and order > expected - 0.2


def anisotropic_wave(cells, space_order, walls):
    """The matrix and the offset of a wave with a mixed derivative, and the points of its grid."""
    grid = Grid(shape=(cells + 1, cells + 1), dtype=np.float64)
    size, (X, Y) = (cells + 1) ** 2, grid.coordinates
    axes = (grid.stepping_dim, Dimension("column"), *grid.dimensions)
    bc = dict.fromkeys(grid.dimensions, walls(exp(X + Y)))
    shape = (3, size + 1, *grid.shape)
    u = TimeFunction(
        "u", grid, space_order=space_order, time_order=2, dimensions=axes, shape=shape, bc=bc
    )
    u.data[1] = np.eye(size + 1, size).reshape(shape[1:])
    step = Eq(u.forward, u.laplace + 1.2 * u.dxc.dyc - u.backward)
    Operator(step, language="numpy").apply(time_m=1, time_M=1)
    columns = u.data[2].reshape(size + 1, size)
    return (columns[:-1] - columns[-1]).T, columns[-1], np.add.outer(*grid.nodes).ravel()


@pytest.mark.parametrize("space_order", [2, 4])
def test_an_anisotropic_wave_between_robin_walls(space_order):
    """exp(X + Y) meets these conditions. No frequency is complex, and the order is 2."""
    errors = []
    for cells in (10, 20):
        matrix, offset, X_plus_Y = anisotropic_wave(
            cells, space_order, lambda exact: (Robin(5, 1, 4 * exact), Robin(5, 1, 6 * exact))
        )
        squares = np.linalg.eigvals(matrix)
        assert max(squares.real.max(), abs(squares.imag).max()) < 1e-9 * abs(squares).max()
        exact = np.exp(X_plus_Y)
        errors.append(abs(np.linalg.solve(matrix, 3.2 * exact - offset) - exact).max())
    assert observed_order([2, 1], errors) > 1.8
