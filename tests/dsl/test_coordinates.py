"""`grid.coordinates` and `grid.time`."""

import numpy as np
import pytest
import sympy
from helpers import computed, computed_together, field, positions, run
from numpy.testing import assert_allclose, assert_array_equal

from stencilgen import (
    CELL,
    ConditionalDimension,
    Constant,
    Eq,
    Grid,
    InvalidArgument,
    Operator,
    Piecewise,
    SparseFunction,
    TimeFunction,
    VectorFunction,
    runge_kutta,
    sin,
    sqrt,
)


@pytest.fixture
def grid():
    return Grid(shape=(5, 4), extent=(2.0, 3.0), origin=(-1.0, 10.0), dtype=np.float64)


def test_values(grid):
    (x, y), (px, py) = grid.coordinates, positions(grid)
    found = computed_together([x, sin(x * y), Piecewise((y, x > 0), (0, True))], grid)
    assert_allclose(found, [px, np.sin(px * py), py * (px > 0)])


def test_periodic_axis_stops_short_of_its_extent():
    grid = Grid(shape=(4,), periodic=True)
    assert_array_equal(computed(grid.coordinates[0], grid), [0, 0.25, 0.5, 0.75])


def test_float32_is_rounded_last():
    grid = Grid(shape=(5,), origin=(1e8,), dtype=np.float32)
    assert_array_equal(computed(grid.coordinates[0] - 1e8, grid), [0, 0.25, 0.5, 0.75, 1])


def test_follow_a_staggered_left_side(grid):
    (x, y), (px, py) = grid.coordinates, positions(grid)
    cells, v = field("cells", grid, staggered=CELL), VectorFunction(name="v", grid=grid)
    behind = field("behind", grid, staggered=-grid.dimensions[0])
    run([Eq(cells, x * y), Eq(v, sympy.Matrix([x + y, x + y])), Eq(behind, x)])
    assert_allclose(cells.data, (px + 0.25) * (py + 0.5))
    assert_allclose([v[0].data, v[1].data], [px + 0.25 + py, px + py + 0.5])
    assert_allclose(behind.data, px - 0.25)


def test_move_with_the_points_of_a_derivative(grid):
    (x, _), (px, _) = grid.coordinates, positions(grid)
    one = field("one", grid, space_order=2)
    between = field("between", grid, space_order=2, staggered=grid.dimensions[0])
    one.data_with_halo[:] = between.data_with_halo[:] = 1
    moved = x.shift(grid.dimensions[0], grid.dimensions[0].spacing)
    found = computed_together([(x**2 * one).dxc, (x**2 * between).dx, moved], grid)
    assert_allclose(found, [2 * px, 2 * px, px + 0.5], atol=1e-14)


def test_sympy_differentiates_by_them_exactly(grid):
    (x, y), (px, py) = grid.coordinates, positions(grid)
    found = computed_together([sin(x * y).diff(x), sympy.diff(x**3 * y, x, 2, y)], grid)
    assert_allclose(found, [py * np.cos(px * py), 6 * px])
    assert sympy.diff(x, field("f", grid)) == 0


def test_on_a_subdomain_and_within_bounds(grid):
    (x, y), (px, py) = grid.coordinates, positions(grid)
    inner, whole = field("inner", grid.interior), field("whole", grid)
    run(Eq(inner, x * y))
    run(Eq(whole, x * y), x_m=2)
    assert_allclose(inner.data, (px * py)[1:-1, 1:-1])
    assert_allclose(whole.data, px * py * (px >= 0))


def test_on_a_subsampled_grid():
    fine = Grid(shape=(9,), origin=(2.0,), dtype=np.float64)
    every_other = ConditionalDimension("every_other", parent=fine.dimensions[0], factor=2)
    coarse = Grid(shape=(5,), origin=(2.0,), dimensions=(every_other,), dtype=np.float64)
    out = field("out", coarse)
    run(Eq(out, field("one", fine, 1) * coarse.coordinates[0]))
    assert_allclose(out.data, [2, 2.25, 2.5, 2.75, 3])


def test_follow_the_grid_of_an_override_and_baked_spacings(grid):
    other = Grid(shape=(3, 3), origin=(5.0, 6.0), dtype=np.float64)
    f, g = field("f", grid), field("g", other)
    run(Eq(f, grid.coordinates[1]), f=g)
    Operator(Eq(f, grid.coordinates[1]), subs=grid.spacing_map, language="numpy").apply()
    assert_allclose(g.data, positions(other)[1])
    assert_allclose(f.data, positions(grid)[1])


def test_at_sparse_points(grid):
    x, y = grid.coordinates
    points = SparseFunction(name="s", grid=grid, npoint=1, coordinates=[[0.2, 11.5]])
    run(points.interpolate(x * y))
    assert_allclose(points.data, 0.2 * 11.5)


def test_time_is_that_of_the_step(grid):
    u = TimeFunction(name="u", grid=grid, save=4)
    run(Eq(u.forward, grid.time**2), dt=0.5)
    assert_array_equal(u.data[:, 0, 0], [0, 0, 0.25, 1])
    with pytest.raises(InvalidArgument, match="`dt`"):
        run(Eq(u.forward, grid.time))


def test_time_moves_with_a_derivative(grid):
    one, u = (TimeFunction(name=name, grid=grid, save=4) for name in ("one", "u"))
    one.data[:] = 1
    run(Eq(u, (grid.time**2 * one).dt), dt=0.5)
    assert_allclose(u.data[:3, 0, 0], [0.5, 1.5, 2.5])


@pytest.mark.parametrize("language", ["numpy", None])
def test_both_ends_are_exact(language):
    def fields_on(size, origin, extent):
        grid = Grid((size,), extent=(extent,), origin=(origin,), dtype=np.float64)
        return {name: field(name, grid, 1) for name in ("position", "root", "inside")}

    position, root, inside = fields_on(5, 0, 1).values()
    (x,), low, high = position.grid.coordinates, Constant(name="low"), Constant(name="high")
    equations = [
        Eq(position, x),
        Eq(root, root * sqrt((high - x) * (x - low))),
        Eq(inside, Piecewise((inside, x < high), (0, True))),
    ]
    op = Operator(equations, language=language)
    for size, origin, extent in [(38, 0, 0.3), (50, 0, 1), (50, -1, 1), (12, 0.1, 0.7)]:
        given, ends = fields_on(size, origin, extent), [origin, origin + extent]
        op.apply(low=ends[0], high=ends[1], **given)
        assert given["position"].grid.nodes[0][[0, -1]].tolist() == ends
        assert given["position"].data[[0, -1]].tolist() == ends
        assert given["root"].data[[0, -1]].tolist() == [0, 0]
        assert given["inside"].data[-2:].tolist() == [1, 0]


def test_even_nodes_end_where_they_were_given():
    grid = Grid(nodes=np.linspace(0, 0.3, 38), dtype=np.float64)
    assert grid.nodes[0][-1] == computed(grid.coordinates[0], grid)[-1] == 0.3


def test_a_formula_has_its_exact_derivative_by_the_time(grid):
    t, (x, _), u = grid.time, grid.coordinates, TimeFunction(name="u", grid=grid, time_order=2)
    steady = field("steady", grid)
    assert sin(2 * t).diff(t) == sympy.diff(sin(2 * t), t) == 2 * sympy.cos(2 * t)
    assert (steady * sin(t)).diff(t, 2) == -steady * sin(t)
    assert (x**2 * sin(t)).diff(x, (t, 1)) == 2 * x * sympy.cos(t)
    assert (steady.dx * t).diff(t) == steady.dx
    assert steady.diff(t) == 0
    assert u.diff(t, t) == u.dt2


@pytest.mark.parametrize("has_helper", [False, True])
def test_a_time_derivative_of_a_formula_keeps_the_order_of_runge_kutta(grid, has_helper):
    u, helper, rate = TimeFunction(name="u", grid=grid), field("helper", grid), sin(grid.time).dt
    step = [Eq(helper, rate), runge_kutta({u: helper})] if has_helper else runge_kutta({u: rate})
    Operator(step, language="numpy").advance(10, dt=0.1)
    assert_allclose(u.latest, np.sin(1), rtol=1e-7)


def test_a_jump_in_a_rate_is_not_differentiated_away(grid):
    u, switch = TimeFunction(name="u", grid=grid), Piecewise((1, grid.time > 0.52), (0, True))
    Operator(runge_kutta({u: switch.dt}, order=2), language="numpy").advance(10, dt=0.1)
    assert_allclose(u.latest, 1)
