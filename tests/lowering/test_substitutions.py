"""Numbers that `subs` fixes, of other kinds than a spacing."""

import numpy as np
import pytest
from helpers import field, unit_grid
from numpy.testing import assert_allclose, assert_array_equal

import stencilgen as sg
from stencilgen import Constant, Eq, InvalidArgument, InvalidType, Operator, TimeFunction

GRID = unit_grid(6)
(X,) = GRID.dimensions


@pytest.mark.parametrize(
    ("dtype", "fixed", "other"), [(np.complex128, 1 + 2j, 1 + 3j), (np.int64, 10**7, 10**7 + 1)]
)
def test_a_call_may_repeat_the_number_and_give_no_other(dtype, fixed, other):
    f, c = field("f", GRID, dtype=dtype), Constant(name="c", dtype=dtype)
    op = Operator(Eq(f, c), subs={c: fixed}, language="numpy")
    op.apply(c=fixed)
    assert_array_equal(f.data, fixed)
    assert op.arguments()["c"] == fixed
    with pytest.raises(InvalidArgument, match="`c` was fixed"):
        op.apply(c=other)


def test_the_factor_of_a_split():
    f, size, schedule = field("f", GRID), Constant(name="size", dtype=np.int32), sg.Schedule()
    schedule[f].split(X, size)
    Operator(Eq(f, X), subs={size: 4}, schedule=schedule).apply()
    assert_array_equal(f.data, range(6))


def test_the_size_of_a_periodic_axis():
    grid = unit_grid(6, periodic=True)
    (x,), f = grid.dimensions, field("f", grid)
    Operator(Eq(f[x + 1], x), subs={x.symbolic_size: 6}).apply()
    assert_array_equal(f.data, [5, 0, 1, 2, 3, 4])


@pytest.mark.parametrize("last", [1, 1.0])
def test_the_last_of_some_points(last):
    p = sg.SparseFunction(name="p", grid=GRID, npoint=3, coordinates=[[1], [2], [3]])
    subs = {p.dimensions[0].symbolic_max: last}
    Operator(p.interpolate(field("f", GRID, range(6))), subs=subs, language="numpy").apply()
    assert_array_equal(p.data, [1, 2, 0])


def test_a_bound_must_be_whole():
    with pytest.raises(InvalidType, match="`x_M` in `subs` must be an integer"):
        Operator(Eq(field("f", GRID), 1), subs={X.symbolic_max: 2.5})


def test_the_factor_of_snapshots_decides_how_far_a_run_goes():
    every = sg.ConditionalDimension("every", GRID.time_dim, factor=2)
    u, saved = (
        TimeFunction(name="u", grid=GRID),
        TimeFunction(name="saved", grid=GRID, save=4, time_dim=every),
    )
    equations = [Eq(u.forward, u + 1), Eq(saved, u)]
    Operator(equations, subs={every.symbolic_factor: 3}, language="numpy").apply()
    assert_array_equal(saved.data[:, 0], [0, 3, 6, 9])
    with pytest.raises(InvalidArgument, match=r"factor .* in `subs` must be at least 1"):
        Operator(equations, subs={every.symbolic_factor: 0})


@pytest.mark.parametrize("zero", [0, 0.0, np.float32(0)])
def test_a_spacing_cannot_be_zero(zero):
    f = field("f", GRID)
    with pytest.raises(InvalidArgument, match="`h_x` in `subs` is a spacing, and cannot be zero"):
        Operator(Eq(field("g", GRID), f.dx), subs={X.spacing: zero})


def test_constants_for_the_spacing_and_the_origin_reach_coordinates_walls_and_integrals():
    h, start = Constant(name="h", value=2), Constant(name="start", value=10)
    u = field("u", GRID, 2 * np.arange(6), space_order=2, bc=sg.Robin(0, 1, 1))
    position, slope, length = (field(name, GRID) for name in ("position", "slope", "length"))
    equations = [
        Eq(position, GRID.coordinates[0]),
        Eq(slope, u.dxc),
        Eq(length, sg.integral(field("one", GRID, 1))),
    ]
    subs = {X.spacing: h, GRID.origin_symbols[0]: start}
    Operator(equations, subs=subs, language="numpy").apply()
    assert_array_equal(position.data, [10, 12, 14, 16, 18, 20])
    assert_allclose(slope.data, [-1, 1, 1, 1, 1, 1])
    assert_allclose(length.data, 10)


def test_coordinates_refuse_a_spacing_that_is_replaced_by_itself():
    equation = Eq(field("f", GRID), GRID.coordinates[0])
    with pytest.raises(sg.Unsupported, match=r"`grid\.coordinates`.*`h_x=\.\.\.`"):
        Operator(equation, subs={X.spacing: 2 * X.spacing})


@pytest.mark.parametrize("language", ["numpy", None])
def test_a_formula_for_the_step_keeps_the_clock(language):
    u, dt = TimeFunction(name="u", grid=GRID), GRID.time_dim.spacing
    cfl, speed = Constant(name="cfl", value=0.5), Constant(name="speed", value=1)
    subs = {dt: cfl * X.spacing / speed}
    op = Operator(Eq(u.forward, GRID.time + dt), subs=subs, language=language)

    def speed_up(taken):
        speed.data = 4

    for _ in range(4):
        op.advance(1)
    speed.data = 2
    op.advance(1)
    assert u.latest[0] == u.latest_time == 2.25
    op.advance(2, cfl=1)
    assert u.latest[0] == u.latest_time == 3.25
    op.advance(3, callback=speed_up)
    assert u.latest[0] == u.latest_time == 3.75
    assert op.advance(until=4).steps == 2
    with pytest.raises(InvalidArgument, match=r"a formula, `cfl\*h_x/speed`"):
        op.advance(until=4.2)


@pytest.mark.parametrize("share", [0.5, Constant(name="share", value=0.5)])
def test_a_share_of_the_step_keeps_the_clock(share):
    u, dt = TimeFunction(name="u", grid=GRID), GRID.time_dim.spacing
    op = Operator(Eq(u.forward, GRID.time + dt), subs={dt: share * dt}, language="numpy")
    op.advance(2, dt=2)
    op.advance(2, dt=1)
    assert u.latest[0] == u.latest_time == 3
