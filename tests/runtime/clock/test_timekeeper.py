"""`latest_time`, changes of `dt`, and Operators that share a step."""

import pickle
import random

import numpy as np
import pytest
from helpers import field, noise, unit_grid
from numpy.testing import assert_allclose, assert_array_equal

from stencilgen import (
    Buffer,
    ConditionalDimension,
    Constant,
    Dirichlet,
    Eq,
    Function,
    Grid,
    InvalidArgument,
    Neumann,
    Operator,
    Solve,
    SparseTimeFunction,
    SubDimension,
    TimeDimension,
    TimeFunction,
    VectorTimeFunction,
    assign,
    runge_kutta,
    solve,
    vjp,
)

GRID = unit_grid(5)
DT, TIME, (X,) = GRID.time_dim.spacing, GRID.time, GRID.dimensions


def timed(name="u", **options):
    return TimeFunction(name=name, grid=GRID, space_order=2, **options)


def operator(*equations, language="numpy"):
    return Operator(equations, language=language)


@pytest.mark.parametrize("language", ["numpy", "openmp"])
def test_any_sequence_of_steps_keeps_the_time(language):
    """Both schemes are exact for these polynomials in time, whatever the steps."""
    u, wave, wall = timed(), timed("wave", time_order=2), timed("wall", bc=Dirichlet(TIME))
    falling = Eq(wave.forward, solve(wave.dt2 - 2, wave.forward))
    op = operator(runge_kutta({u: 4 * TIME**3}), falling, Eq(wall.forward, wall), language=language)
    for seed in range(8):
        draw = random.Random(seed)
        time, dt = draw.uniform(-1, 1), 0.1
        for own, step in ((u, 1), (wall, 1), (wave, 1)):
            own.latest_step, own.latest_time = step, time
        u.latest, wave.data[0], wave.latest = time**4, (time - dt) ** 2, time**2
        for _ in range(6):
            n, every = draw.randint(1, 5), draw.randint(1, 3)
            op.advance(n, draw.choice([None, lambda _: None]), every, dt=dt)
            time, dt = time + n * dt, draw.choice([dt, 0.1, draw.uniform(0.03, 0.2)])
            assert_allclose([u.latest_time, wave.latest_time, wall.latest[0]], time, atol=1e-13)
            assert_allclose([u.latest[2], wave.latest[2]], [time**4, time**2], atol=1e-11)


def test_apply_carries_the_clock_on_only_from_where_the_fields_stand():
    u = timed()
    op = operator(Eq(u.forward, u * 0 + TIME), Eq(field("f", GRID), u))
    op.apply(time_M=9, dt=0.1)
    op.apply(time_m=10, time_M=12, dt=0.5)
    assert (u.latest[0], u.latest_time) == pytest.approx((2, 2.5))
    assert op.arguments(time_m=13, time_M=13, dt=1)["o_time"] == pytest.approx(2.5 - 13)
    op.apply(time_M=3, dt=0.5)
    assert (u.latest[0], u.latest_time) == (1.5, 2)
    op.apply(time_M=0, dt=0.5, o_time=7)
    assert (u.latest[0], u.latest_time) == (7, 7.5)


def test_the_clock_is_set_copied_and_left_alone():
    grid = Grid((3, 3), dtype=np.float64)
    v = VectorTimeFunction(name="v", grid=grid)
    op = operator(Eq(v.forward, v))
    assert v.latest_time == 0
    v.latest_time, v.latest_step = 3, 40
    op.advance(2, dt=0.25)
    op.advance(5)  # With no `dt`, no time passes.
    assign(v[0], 1, language="numpy")
    assert v.latest_time == pickle.loads(pickle.dumps(v[0])).latest_time == 3.5
    v.latest_step = 8
    op.advance(1, dt=0.5)
    assert v.latest_time == 4.5
    with pytest.raises(InvalidArgument, match="`latest_time` of `v_x`"):
        v.latest_time = np.nan


def test_backward_steps_snapshots_and_a_step_that_a_callback_changes():
    dt = Constant("dt", 0.5)
    grid = Grid((3,), time_dimension=TimeDimension("time", spacing=dt), dtype=np.float64)
    every = ConditionalDimension("every", parent=grid.time_dim, factor=2)
    u, snaps = TimeFunction("u", grid), TimeFunction("snaps", grid, time_dim=every, save=4)
    op = operator(Eq(u.forward, u + dt), Eq(snaps, grid.time))
    op.advance(6, lambda _: setattr(dt, "data", dt.data / 2), every=2)
    assert_array_equal(snaps.data[:3, 0], [0, 1, 1.5])
    assert (u.latest[0], u.latest_time, snaps.latest_time) == (1.75, 1.75, 1.5)
    operator(Eq(u.backward, u - dt)).advance(4)
    assert u.latest[0] == u.latest_time == 1.5


def test_times_in_doubt_are_refused():
    u, v = timed(), timed("v")
    u.latest_time, v.latest_time = 1, 2
    with pytest.raises(InvalidArgument, match=r"`u` at 1\.0 and `v` at 2\.0"):
        operator(Eq(u.forward, u + TIME), Eq(v.forward, v)).advance(1, dt=1)
    with pytest.raises(InvalidArgument, match=r"Write `grid\.time`"):
        operator(Eq(u.forward, u + GRID.time_dim * DT)).advance(1, dt=1)


def test_an_adjoint_sees_the_clock():
    u, c = timed(), Constant("c", 1.0)
    u.latest_time = 10
    _, pullback = vjp(operator(Eq(u.forward, u + c * TIME)), [u], [c], time_M=1, dt=1)
    assert u.latest[0] == 21 and u.latest_time == 12
    assert pullback([np.array([np.ones(5), np.zeros(5)])])[0] == 5 * 21


def test_adams_bashforth_keeps_its_order_when_the_step_changes():
    u, rate = timed(), timed("rate")
    op = operator(Eq(rate, 2 * TIME), Eq(u.forward, u + DT * (3 * rate - rate.backward) / 2))
    u.latest_step, rate.latest_step = 0, -1
    rate.latest = -0.2
    op.advance(10, dt=0.1)
    op.advance(4, dt=0.25)
    assert_allclose(u.latest, 2**2)


@pytest.mark.parametrize(
    ("save", "dt", "words"),
    [(9, 0.5, "saved levels"), (Buffer(2), 0.5, "3 time levels"), (None, -1, "interpolated")],
)
def test_levels_that_cannot_follow_the_step_are_refused(save, dt, words):
    u = timed(time_order=2, save=save)
    op = operator(Eq(u.forward, 2 * u - u.backward + DT**2))
    op.advance(2, dt=1)
    with pytest.raises(InvalidArgument, match=words):
        op.advance(1, dt=dt)
    u.latest_step = u.latest_step
    op.advance(1, dt=dt)
    assert u.latest_time == 3 + dt
    with pytest.raises(InvalidArgument, match="lie"):
        op.apply(time_m=4, time_M=4, dt=0.1)


@pytest.mark.parametrize("is_timed", [False, True])
def test_a_level_that_is_copied_by_hand_is_refused_another_step(is_timed):
    u, old = timed(), timed("old") if is_timed else Function(name="old", grid=GRID)
    op = operator(Eq(u.forward, 2 * u - old + DT**2), Eq(old.forward if is_timed else old, u))
    op.advance(2, dt=1)
    for count, arguments in ((1, {"dt": 0.5}), (None, {"until": 3.5, "dt": 1})):
        with pytest.raises(InvalidArgument, match="`old` holds"):
            op.advance(count, **arguments)
    u.latest_step = u.latest_step
    op.advance(1, dt=0.5)
    assert u.latest_time == 2.5


def test_a_new_start_is_not_interpolated_with_the_levels_of_the_last_run():
    u = timed(time_order=2)
    op = operator(Eq(u.forward, 2 * u - u.backward + DT**2))
    op.advance(2, dt=1)
    u.latest = 0
    with pytest.raises(InvalidArgument, match="once `latest` has been set"):
        op.advance(1, dt=0.5)


@pytest.mark.parametrize("form", ["plain", "helper", "split"])
def test_fields_that_leapfrog_are_refused_another_step_until_the_user_has_seen_to_them(form):
    v, p, part, flux = timed("v", staggered=X), timed("p"), timed("part"), field("flux", GRID)
    second = {
        "plain": [Eq(p.forward, p + DT * v.forward.dx)],
        "helper": [Eq(flux, v.forward.dx), Eq(p.forward, p + DT * flux)],
        "split": [Eq(part.forward, part + DT * v.forward.dx), Eq(p.forward, part.forward)],
    }
    op = operator(Eq(v.forward, v + DT * p.dx), *second[form])
    op.advance(2, dt=0.1)
    with pytest.raises(InvalidArgument, match="`v` and `p` leapfrog"):
        op.advance(1, dt=0.2)
    with pytest.raises(InvalidArgument, match="leapfrog"):
        op.apply(time_m=2, time_M=2, dt=0.2)
    v.latest[:] -= 1
    op.advance(1, dt=0.2)
    v.latest_step = v.latest_step
    op.advance(1, dt=0.3)
    assert p.latest_time == pytest.approx(0.7)
    op.apply(time_M=1, dt=0.5)


def test_fields_that_do_not_leapfrog_take_any_step():
    u, v = timed(), timed("v")
    one_way = [Eq(v.forward, v + DT * v.dx2), Eq(u.forward, u + DT * v.forward.dx)]
    pointwise = [Eq(v.forward, v - DT * u + v.dx2), Eq(u.forward, u + DT * v.forward)]
    for op in (operator(*one_way), operator(*pointwise), operator(runge_kutta({u: v, v: u.dx2}))):
        u.latest_time = v.latest_time = 0
        op.advance(1, dt=1)
        op.advance(1, dt=2)
        assert u.latest_time == 3


# What is set through `latest`


@pytest.mark.parametrize("save", [None, Buffer(4), 12])
@pytest.mark.parametrize("time_order", [1, 2])
@pytest.mark.parametrize("way", ["assigned", "view"])
def test_edges_hold_at_every_level(save, time_order, way):
    u = timed(save=save, time_order=time_order)
    old = u.backward if time_order == 2 else u
    op = operator(Eq(u.forward, old + u.dx2 / 4, subdomain=GRID.interior))
    before, now = np.zeros(5), np.zeros(5)
    for n, edge in ((1, 1), (3, None), (1, 5), (1, None), (4, None)):
        if edge and way == "view":
            u.latest[0] = now[0] = edge
        elif edge:
            u.latest = now = np.r_[edge, now[1:]]
        op.advance(n)
        for _ in range(n):
            inside = (before if time_order == 2 else now)[1:-1] + np.diff(now, 2) / 4
            before, now = now, np.r_[now[0], inside, 0]
        assert_allclose(u.latest, now)


def test_looking_at_latest_changes_nothing():
    u, results = timed(), []
    for callback in (None, lambda _: u.latest.sum()):
        u.latest_step, u.data = 0, noise((2, 5))
        operator(Eq(u.forward, u + u.dx2 / 4, subdomain=GRID.interior)).advance(5, callback)
        results.append(u.data.copy())
    assert_array_equal(*results)


def test_saved_edges_of_the_users_own_are_kept():
    u = timed(save=4)
    u.data[:, 0], u.latest = range(4), 7
    operator(Eq(u.forward, u, subdomain=GRID.interior)).advance(3)
    assert_array_equal(u.data[:, 0], [7, 1, 2, 3])


def test_apply_starts_from_what_was_set():
    u = timed()
    op = operator(Eq(u.forward, u + 1))
    u.latest[:] = 10
    op.apply(time_m=3, time_M=4)
    assert u.latest[0] == 12
    u.latest = 100
    op.apply(time_M=2)
    assert u.latest[0] == 103


@pytest.mark.parametrize(
    "write",
    [
        lambda view: view.__setitem__(2, 7),
        lambda view: view[1:][1:2].fill(7),
        lambda view: np.copyto(view[2:], 7),
        lambda view: np.add(view, 4, out=view),
    ],
)
def test_a_second_shot_starts_from_a_part_of_latest(write):
    u = timed()
    op = operator(Eq(u.forward, u + 1))
    op.apply(time_M=2)
    write(u.latest)
    op.apply(time_M=2)
    assert u.latest[2] == 10


def test_a_second_shot_starts_from_data_after_a_look_at_latest():
    u = timed()
    op = operator(Eq(u.forward, u + 1))
    op.apply(time_M=2)
    for own in (u.latest.copy(), 2 * u.latest, pickle.loads(pickle.dumps(u.latest))):
        assert type(own) is np.ndarray
    u.latest.astype(np.float32)[:] = u.latest[[0, 1]][0] = 9
    u.data[:] = [[100], [0]]
    op.apply(time_M=2)
    assert u.latest[2] == 103


@pytest.mark.parametrize("language", ["numpy", "openmp"])
def test_a_field_that_is_only_read_stays_at_its_latest(language):
    u, wind = timed(), timed("wind", time_order=2)
    op = operator(Eq(u.forward, u + wind), language=language)
    wind.latest[:] = 1
    op.apply(time_M=4)
    wind.latest[:] = 10
    op.apply(time_m=5, time_M=8)
    assert u.latest[0] == 45
    operator(Eq(wind.forward, 2 * wind - wind.backward + 1)).advance(2)
    levels = wind.data.copy()
    op.advance(7)
    assert u.latest[0] == 45 + 7 * 33
    assert_array_equal(wind.data, levels)


# Two Operators for one step


def test_later_operators_finish_the_step_of_the_first():
    u, src = timed(), SparseTimeFunction("src", GRID, 1, 4, coordinates=[[2]])
    src.data[:, 0] = [1, 10, 100, 1000]
    parts = [
        Eq(u.forward, u + DT * TIME, subdomain=GRID.interior),
        Eq(u.forward, u.forward / 2 + TIME),
        src.inject(u.forward, src),
        Eq(u[GRID.stepping_dim + 1, 0], 3),
    ]
    twin = timed("twin")
    whole, operators = operator(*parts), list(map(operator, parts))
    for dt in (0.5, 0.5, 0.25, 1):
        whole.advance(1, dt=dt, u=twin)
        for part in operators:
            part.advance(1, dt=dt)
    assert (u.latest_step, u.latest_time) == (4, 2.25)
    assert_allclose(u.latest[:-1], twin.latest[:-1])


def test_operators_on_separate_regions_share_their_steps():
    u = timed(time_order=2)
    u.data[0], u.latest = 1, 2
    sides = SubDimension.left("left", X, 2), SubDimension.right("right", X, 3)
    operators = [operator(Eq(u.forward, u + u.backward).subs(X, side)) for side in sides]
    for part in operators * 4:
        part.advance(1, dt=1)
    assert (u.latest_step, u.latest_time) == (5, 5)
    assert_array_equal(u.latest, 13)


def test_a_step_after_an_operator_that_only_sets_values_is_a_new_one():
    u = timed()
    operator(Eq(u[GRID.stepping_dim, 0], 1)).apply(time_M=1)
    u.latest[1:] = 5
    operator(Eq(u.forward, u + 1, subdomain=GRID.interior)).advance(1)
    assert_array_equal(u.latest, [1, 6, 6, 6, 5])
    u.latest = 0
    operator(Eq(u.forward, u + 1)).apply(time_m=1, time_M=1)
    assert_array_equal(u.latest, 1)


def test_a_change_in_place_is_one_of_latest():
    u = timed()
    u.latest, double = 1, operator(Eq(u, 2 * u))
    double.advance(1)
    double.advance(1)
    assert (u.latest_step, u.latest[0]) == (0, 4)
    with pytest.raises(InvalidArgument, match="in place"):
        double.advance(2)


@pytest.mark.parametrize(
    "turns",
    [
        [(0, 1, 1), (1, 1, 1)],
        [(1, 1, 1), (0, 1, 1), (2, 1, 1)],
        [(0, 1, 0.5), (1, 1, 1), (0, 1, 0.5)],
        [(1, 1, 0.5), (2, 1, 0.5), (0, 1, 1), (2, 1, 0.5), (1, 1, 0.5)],
        [(0, 1, 0.5), (1, 1, 0.5), (1, 1, 0.5), (0, 1, 0.5)],
        [(1, 1, 1), (0, 4, 0.25)],
        [(1, 1, 1), (0, 1, 0.5), (0, 1, 0.5)],
    ],
    ids=[
        "Lie",
        "three parts",
        "Strang",
        "Strang in three",
        "there and back",
        "sub-cycled",
        "two calls",
    ],
)
def test_the_parts_of_a_split_step_count_it_once(turns):
    """Each turn is a part, its number of steps, and their length as a share of the whole step."""
    u, now = timed(bc=Neumann(0)), 0
    parts = runge_kutta({u: 2 * TIME}), runge_kutta({u: 3 * TIME**2}), Eq(u.forward, u + DT * u.dx2)
    operators = list(map(operator, parts))
    for dt in (0.1, 0.1, 0.4, 0.2):
        for part, count, share in turns:
            operators[part].advance(count, dt=share * dt)
        now += dt
        assert (u.latest_time, u.latest[0]) == pytest.approx((now, now**2 + now**3))


def test_parts_may_run_until_the_same_time_or_in_a_callback():
    u = timed(bc=Neumann(0))
    implicit = operator(Solve(Eq((u.forward - u) / DT, u.forward.dx2), u.forward))
    adaptive = operator(runge_kutta({u: 2 * TIME}, rtol=1e-6))
    implicit.advance(until=1, dt=0.5)  # A spin-up.
    for end in (1.5, 2):
        implicit.advance(until=end, dt=0.3)
        adaptive.advance(until=end)
    assert (u.latest_time, u.latest[0]) == pytest.approx((2, 3))
    u.latest_time, driven = 2, operator(runge_kutta({u: 2 * TIME}))
    implicit.advance(4, dt=0.25, callback=lambda _: driven.advance(1, dt=0.25))
    assert (u.latest_time, u.latest[0]) == pytest.approx((3, 8))


def test_a_first_step_by_another_scheme_is_no_part_of_a_split_step():
    u = timed(bc=Neumann(0))
    rate = u.dx2 - 2 * u
    for first in (
        Eq(u.forward, solve(u.dt - rate, u.forward)),
        Solve(Eq((u.forward - u) / DT, u.forward.dx2), u.forward),
        runge_kutta({u: -2 * u}, 2),
    ):
        u.latest_time = 0
        operator(first).advance(1, dt=0.1)
        operator(runge_kutta({u: rate})).advance(1, dt=0.1)
        assert u.latest_time == pytest.approx(0.2)


def test_a_part_that_goes_on_alone_may_not_have_been_one():
    u = timed()
    operator(Eq(u.forward, u + DT)).advance(1, dt=1)
    decay = operator(Eq(u.forward, u - DT * u))
    for _ in range(3):
        decay.advance(1, dt=1)
    with pytest.raises(InvalidArgument, match="not known"):
        _ = u.latest_time


@pytest.mark.parametrize("strang", [False, True])
def test_the_parts_of_a_split_step_start_where_they_are_told(strang):
    u = timed()
    driven, still = operator(runge_kutta({u: 2 * TIME}, 2)), operator(runge_kutta({u: 1}, 2))
    for start, dt in ((0, 0.1), (0.1, 0.1), (0.2, 0.5), (0.7, 0.3)):
        parts = [(driven, start, dt), (still, start, dt)]
        if strang:
            parts = [(driven, start, dt / 2), (still, start, dt), (driven, start + dt / 2, dt / 2)]
        for op, u.latest_time, length in parts:
            op.advance(1, dt=length)
    assert (u.latest_time, u.latest[0]) == pytest.approx((1, 2))


def test_operators_that_alternate_go_on_from_where_they_are_told():
    u = timed()
    operators = [operator(runge_kutta({u: 2 * TIME}, order)) for order in (2, 3)]
    for step, op in enumerate(operators * 3):
        u.latest_time = step / 2
        op.advance(1, dt=0.5)
    assert (u.latest_time, u.latest[0]) == pytest.approx((3, 9))


def test_operators_that_follow_each_other_add_their_times_up():
    u = timed()
    on, off = operator(runge_kutta({u: 2 * TIME}, 2)), operator(Eq(u.forward, u))
    for op in (on, off, on):
        for _ in range(5):
            op.advance(1, dt=0.2)
    assert (u.latest_time, u.latest[0]) == pytest.approx((3, 1 + 5))


@pytest.mark.parametrize(
    "turns",
    [
        ((1, 1), (1, 1)),
        ((1, 1), (1, 2), (1, 1)),
        ((1, 2), (4, 1), (1, 2)),
        ((1, 1), (2, 1)),
        ((2, 3), (3, 2)),
        ((1, 2), (1, 3)),
    ],
)
def test_turns_that_may_or_may_not_split_a_step_leave_the_time_unknown(turns):
    u = timed()
    operators = [operator(Eq(u.forward, u + DT)) for _ in range(2)] * 2
    for op, (n, dt) in list(zip(operators, turns, strict=False)) * 6:
        op.advance(n, dt=dt)
    assert u.latest[0] == 6 * sum(n * dt for n, dt in turns)
    driven = operator(Eq(u.forward, u + TIME))
    for use in (lambda: u.latest_time, lambda: driven.advance(1, dt=1)):
        with pytest.raises(InvalidArgument, match=r"set `u\.latest_time`"):
            use()
    u.latest_time = 5
    driven.advance(1, dt=1)
    assert u.latest_time == 6


def test_a_spin_up_is_no_split_step_and_does_not_hide_one():
    u = timed()
    outer, inner = (operator(Eq(u.forward, u + DT)) for _ in range(2))
    for op, n in ((outer, 7), (inner, 1), (outer, 1)):
        op.advance(n, dt=1)
    assert u.latest_time == 9
    inner.advance(1, dt=1)
    with pytest.raises(InvalidArgument, match="not known"):
        _ = u.latest_time


def test_parts_that_run_until_the_same_time_are_refused():
    u = timed()
    first, second = (operator(Eq(u.forward, u + DT)) for _ in range(2))
    first.advance(until=1, dt=0.25)
    assert second.advance(until=1, dt=0.25).steps == 0
    with pytest.raises(InvalidArgument, match=r"set `u\.latest_time`"):
        first.advance(until=2, dt=0.25)


def test_a_step_back_is_no_part_of_a_split_step():
    u = timed()
    ahead, back = operator(Eq(u.forward, u + TIME)), operator(Eq(u.backward, u))
    for op in (ahead, back, ahead, ahead):
        op.advance(1, dt=1)
    assert (u.latest_time, u.latest[0]) == (2, 1)


def test_splitting_that_has_read_a_time_in_doubt_is_refused():
    u, src = timed(), SparseTimeFunction("src", GRID, 1, 9)
    first, second = (operator(Eq(u.forward, u + DT * TIME)) for _ in range(2))
    with pytest.raises(InvalidArgument, match=r"set `u\.latest_time`"):
        for op in (first, second, first):
            op.advance(1, dt=1)
    u.latest = 0
    for time in range(3):
        for op in (first, second):
            u.latest_time = time
            op.advance(1, dt=1)
    assert (u.latest_time, u.latest[0]) == (3, 6)
    u.latest_step = 0
    driven = operator(Eq(u.forward, u), src.inject(u.forward, src))
    with pytest.raises(InvalidArgument, match="skip levels of `src`"):
        for op in (driven, operator(Eq(u.forward, u / 2)), driven):
            op.advance(1)


def test_a_coefficient_is_continued_from_what_was_set():
    u, k = timed(bc=Dirichlet(0)), timed("k")
    steady, twin = Function(name="steady", grid=GRID, space_order=2), u.func(name="twin")
    u.latest = twin.latest = noise(5)
    k.latest = steady.data = 1 + noise(5, 1)
    operator(Eq(u.forward, u + (k * u.dxc).dxc / 9)).advance(3)
    operator(Eq(twin.forward, twin + (steady * twin.dxc).dxc / 9)).advance(3)
    assert_allclose(u.latest, twin.latest)


@pytest.mark.parametrize("how", ["subs", "subs and Solve", "in the equation", "its name"])
def test_a_constant_that_stands_for_dt_keeps_the_clock(how):
    """The scheme is exact for `time**2`, if its levels follow the step."""
    u, step = timed(time_order=2), Constant(name="dt" if how == "its name" else "k", value=0.5)
    u.data[1] = 0.25
    falling = Eq(u.forward, solve(u.dt2 - 2, u.forward))
    if how == "subs":
        op = Operator(falling, subs={DT: step}, language="numpy")
    elif how == "subs and Solve":
        op = Operator(Solve(u.dt2 - 2, u.forward), subs={DT: step}, language="numpy")
    elif how == "in the equation":
        op = operator([falling.subs(DT, step), Eq(timed("now").forward, TIME.subs(DT, step))])
    else:
        op = operator(falling.subs(DT, step))
    op.advance(3)
    step.data = 0.25
    op.advance(4)
    assert u.latest_time == 3
    assert_allclose(u.latest, 9)
    op.advance(until=3.625)
    assert_allclose(u.latest, 3.625**2)


def test_time_goes_on_between_equations_that_have_numbers_for_dt():
    u = timed()
    operator(Eq(u.forward, 3 * TIME).subs(DT, 0.5)).advance(4)
    operator(Eq(u.forward, 3 * TIME).subs(DT, 0.25)).advance(5)
    assert_allclose(u.latest, 9)
    assert u.latest_time == 3.25
