"""`advance(until=...)` with a number for `dt`."""

import pickle

import numpy as np
import pytest
from helpers import field, noise, unit_grid
from numpy.testing import assert_allclose, assert_array_equal

from stencilgen import (
    Constant,
    Eq,
    Grid,
    Inc,
    InvalidArgument,
    InvalidType,
    Operator,
    SparseTimeFunction,
    TimeDimension,
    TimeFunction,
    runge_kutta,
    solve,
)

GRID = unit_grid(5)
DT, TIME, (X,) = GRID.time_dim.spacing, GRID.time, GRID.dimensions


def timed(name="u", **options):
    return TimeFunction(name=name, grid=GRID, space_order=2, **options)


def operator(*equations, **options):
    return Operator(equations, **{"language": "numpy"} | options)


@pytest.mark.parametrize("language", ["numpy", "openmp"])
def test_the_last_step_is_shortened_to_land_on_the_time(language):
    u = timed()
    op, u.latest = operator(Eq(u.forward, u - DT * u), language=language), 1
    assert op.advance(until=1, dt=0.3).steps == 4
    assert u.latest_time == 1 and u.latest[0] == pytest.approx(0.7**3 * 0.9, rel=1e-14)
    for end in np.linspace(1, 2, 8) ** 2:
        op.advance(until=end, dt=0.07)
        assert u.latest_time == pickle.loads(pickle.dumps(u)).latest_time == end


@pytest.mark.parametrize("dt", [1e-3, np.float32(1e-3)])
def test_rounding_adds_no_step(dt):
    u = timed()
    op = operator(runge_kutta({u: 2 * TIME}, 2))
    assert [op.advance(until=k * 0.007, dt=dt).steps for k in (1, 2, 3, 3)] == [7, 7, 7, 0]
    assert u.latest[0] == pytest.approx(0.021**2, rel=1e-13)


def test_a_callback_or_a_count_can_end_the_run_sooner():
    u, before, after, seen = timed(), field("before", GRID), field("after", GRID), []
    op = operator(Inc(before, 1), Eq(u.forward, u + DT), Inc(after, 1))
    op.advance(until=1, dt=0.125 + 1 / 64, every=3, callback=lambda n: seen.append(n))
    assert (seen, u.latest_step, before.data[0], after.data[0]) == ([3, 6], 8, 1, 1)
    op.advance(2, until=9, dt=1)
    op.advance(until=9, dt=1, callback=lambda _: u.latest_time >= 5)
    assert u.latest_time == u.latest[0] == 5


def test_a_callback_that_does_nothing_keeps_the_bits():
    u, results = timed(), []
    op = operator(runge_kutta({u: TIME * u.dx2}, 2))
    for callback in (None, lambda _: None):
        u.latest_step, u.latest_time, u.latest = 0, 0.1, noise(5)
        op.advance(until=0.73, dt=0.1, callback=callback)
        results.append(u.latest.copy())
    assert_array_equal(*results)


def test_a_step_that_a_callback_changes_still_lands():
    dt = Constant("dt", 0.5)
    u = TimeFunction("u", Grid((3,), time_dimension=TimeDimension("time", spacing=dt)))
    op = operator(Eq(u.forward, u + dt))
    assert op.advance(until=1.125, callback=lambda _: setattr(dt, "data", 0.25)).steps == 4
    assert u.latest_time == u.latest[0] == 1.125


def test_backward_steps_run_down_to_the_time():
    u = timed()
    u.latest_step, u.latest_time = 10, 1
    operator(Eq(u.backward, u + DT)).advance(until=0.25, dt=0.5)
    assert (u.latest_step, u.latest_time, u.latest[0]) == (8, 0.25, 0.75)


def test_the_time_is_that_of_latest_whichever_level_a_step_writes():
    u = timed()
    operator(Eq(u, u.backward + DT)).advance(until=1, dt=0.375)
    assert (u.latest_step, u.latest_time, u.latest[0]) == (3, 1, 1)


def test_a_scheme_of_two_levels_stays_exact_for_a_parabola():
    u = timed(time_order=2)
    op, u.latest = operator(Eq(u.forward, solve(u.dt2 - 2, u.forward))), 0.1**2
    for end in (0.5 + 1e-5, 0.93, 0.96, 2):
        op.advance(until=end, dt=0.1)
        assert_allclose(u.latest, end**2, rtol=1e-12)


def test_fields_that_leapfrog_take_equal_steps():
    v, p, lengths = timed("v", staggered=X), timed("p"), timed("lengths", save=9)
    steps = Eq(v.forward, v + DT * p.dx), Eq(p.forward, p + DT * v.forward.dx), Eq(lengths, DT)
    operator(*steps).advance(until=1, dt=0.3)
    assert_array_equal(lengths.data[:5, 0], [0.25] * 4 + [0])


def test_a_step_that_cannot_be_shortened_is_refused_before_the_run():
    u, saved, c = timed(), timed("saved", time_order=2, save=9), field("c", GRID)
    for words, op in {
        "`subs` has fixed": operator(Eq(u.forward, u + DT), subs={DT: 0.3}),
        "do not use `dt`": operator(Eq(u.forward, u + 0.3)),
        "before the time loop": operator(Eq(c, DT), Eq(u.forward, u + c)),
        "cannot be interpolated": operator(Eq(saved.forward, saved.backward + DT)),
    }.items():
        with pytest.raises(InvalidArgument, match=rf"{words}.* until 0\.9 or 1\.2"):
            op.advance(until=1, dt=0.3)
    assert not (u.data.any() or saved.data.any() or c.data.any())
    assert op.advance(until=1.2, dt=0.3).steps == 3


def test_bad_arguments_are_refused():
    u = timed()
    op, u.latest_time = operator(Eq(u.forward, u + DT)), 2
    for words, keywords in {
        "stands at the time 2": {"until": 1, "dt": 0.1},
        "needs a value for `dt`": {"until": 3},
        "cannot be zero": {"until": 3, "dt": 0},
        "must be finite": {"until": np.inf, "dt": 1},
        "takes no `o_time`": {"until": 3, "dt": 1, "o_time": 1},
    }.items():
        with pytest.raises(InvalidArgument, match=words):
            op.advance(**keywords)
    with pytest.raises(InvalidType, match="a number of steps, or a time"):
        op.advance(dt=1)
    assert not u.data.any()


def test_a_constant_named_until_can_still_be_given():
    u = timed()
    operator(Eq(u.forward, u + Constant("until"))).advance(2, until=3)
    assert u.latest[0] == 6


@pytest.mark.parametrize("is_source", [True, False])
def test_no_step_is_shortened_beside_a_trace(is_source):
    """Each shorter step would use up a whole sample, and the trace would run ahead of the time."""
    u = timed()
    trace = SparseTimeFunction(name="trace", grid=GRID, npoint=1, nt=9, coordinates=[(2,)])
    transfer = trace.inject(u.forward, trace) if is_source else trace.interpolate(u)
    op = operator(Eq(u.forward, u + DT), transfer)
    with pytest.raises(InvalidArgument, match=r"`trace` has a sample .* Run until 0.5 or 0.75"):
        op.advance(until=0.6, dt=0.25)
    assert op.advance(until=0.75, dt=0.25).steps == 3
    assert_allclose(u.latest, 0.75)


def test_a_callback_may_not_change_a_step_that_a_coefficient_was_computed_from():
    u, kept, step = timed(), field("kept", GRID), Constant(name="step", value=0.5)
    op, u.latest = operator(Eq(kept, 1 - DT), Eq(u.forward, kept * u)), 1

    def shorten(taken):
        step.data = 0.25

    with pytest.raises(InvalidArgument, match="Call `advance` again"):
        op.advance(3, dt=step, callback=shorten)
    op.advance(2, dt=step, callback=shorten)
    assert u.latest_time == 1
    assert_allclose(u.latest, 0.5 * 0.75**2)
