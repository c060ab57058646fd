"""A run that turns NaN says so on a grid of any size, and as an error stops soon after."""

from contextlib import nullcontext

import numpy as np
import pytest
from helpers import field, unit_grid

from stencilgen import (
    Constant,
    Eq,
    Layout,
    NonFinite,
    Operator,
    TimeFunction,
    resident,
    switchconfig,
)
from stencilgen.runtime import nonfinite

LARGE = unit_grid(300, 300, dtype=np.float32)
TARGETS = [("numpy", None), ("openmp", None), ("cuda", "emulator"), ("openacc", "emulator")]


def heat():
    u, m = TimeFunction(name="u", grid=LARGE, space_order=2), field("m", LARGE, 0.1)
    gain = Constant(name="gain", value=1)
    return Operator(Eq(u.forward, u + gain * m * u.laplace), language="C"), u, m


@pytest.mark.parametrize("way", ["data", "array", "field", "constant"])
def test_a_nan_in_an_input_is_reported_by_the_next_short_run(way):
    op, _, m = heat()
    other = field("other", LARGE, np.nan)
    for _ in range(20):
        op.apply(time_M=0)
    if way == "data":
        m.data[5, 5] = np.nan
    given = {"array": {"m": other.data}, "field": {"m": other}, "constant": {"gain": np.nan}}
    with pytest.warns(RuntimeWarning, match="`u` holds NaN"):
        op.apply(time_M=0, **given.get(way, {}))


def test_a_nan_that_comes_through_an_old_view_is_reported():
    op, _, m = heat()
    view = m.data
    op.apply(time_M=0)
    view[5, 5] = np.nan
    with switchconfig(nonfinite="error"), pytest.raises(NonFinite):
        op.apply(time_M=0)
    with pytest.warns(RuntimeWarning, match="`u` holds NaN"):
        op.apply(time_M=399)


def test_a_loop_of_short_runs_seldom_scans_a_large_field(monkeypatch):
    op, u, _ = heat()
    scans = []
    monkeypatch.setattr(
        nonfinite, "is_plainly_finite", lambda values: not scans.append(values.size)
    )
    for _ in range(700):
        u.data[0, 0, 0] = 1
        op.apply(time_M=0)
    assert scans == [u.data_with_halo[0].size] * 10


@pytest.mark.parametrize(("language", "platform"), TARGETS)
@pytest.mark.parametrize("save", [None, 3002])
def test_an_error_stops_a_long_run_soon(language, platform, save):
    u = TimeFunction(name="u", grid=unit_grid(4, dtype=np.float32), save=save)
    u.data[0] = 1
    op = Operator(Eq(u.forward, 1.1 * u), language=language, platform=platform)
    with switchconfig(nonfinite="error"), pytest.raises(NonFinite, match="`u` holds") as stop:
        op.apply(time_M=3000)
    assert 931 <= u.latest_step < 1350  # 1.1**931 is too large for float32.
    assert f"step {u.latest_step - 1} of" in str(stop.value)
    assert np.isinf(u.latest).all()


@pytest.mark.parametrize(("language", "platform"), [("C", None), ("openacc", "emulator")])
@pytest.mark.parametrize("stays", [False, True])
def test_a_run_in_another_layout_stops_soon_and_not_for_its_padding(language, platform, stays):
    blocks = Layout(lambda i: divmod(i + 1, 4), pad=np.nan)
    u = TimeFunction(name="u", grid=unit_grid(5, dtype=np.float32), layout=blocks)
    u.latest = 1
    op = Operator(Eq(u.forward, 1.1 * u), language=language, platform=platform)
    scope = resident() if stays else nullcontext()
    with pytest.raises(NonFinite), switchconfig(nonfinite="error"), scope:
        op.advance(400)
        op.advance(3000)
    assert 931 <= u.latest_step < 1350 and np.isinf(u.latest).all()


@pytest.mark.parametrize("save", [None, 402])
def test_a_nan_that_the_run_will_overwrite_does_not_stop_it(save):
    grid = unit_grid(4, dtype=np.float32)
    u = TimeFunction(name="u", grid=grid, time_order=2, save=save)
    trace = TimeFunction(name="trace", grid=grid, save=402)
    u.data[2:], trace.data[1:-1] = np.nan, np.nan
    op = Operator([Eq(u.forward, u.backward + 2), Eq(trace, u)], language="C")
    with switchconfig(nonfinite="error"):
        op.apply()
    assert (u.latest == 400).all()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("grid", "language"), [(unit_grid(3, 3), "numpy"), (LARGE, "C")])
def test_a_nan_that_is_stored_in_an_integer_field_is_reported(dtype, grid, language):
    f, count = field("f", grid, 1.5), field("count", grid, dtype=dtype)
    op = Operator(Eq(count, 2 * f), language=language)
    op.apply()
    f.data[1, 1] = np.nan
    with pytest.warns(RuntimeWarning, match=r"`count` was given NaN.* its lowest integer"):
        op.apply()
    with switchconfig(nonfinite="error"), pytest.raises(NonFinite):
        op.apply()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_a_repeated_call_finds_any_one_value_that_it_passes_on(dtype):
    grid = unit_grid(3, 37)
    u, f = (TimeFunction(name=name, grid=grid, space_order=0, dtype=dtype) for name in "uf")
    op, view = Operator(Eq(u.forward, f)), f.data
    view[...] = np.finfo(dtype).max
    for step, place in enumerate([(0, 0), (1, 20), (2, 36)] * 2):
        op.apply(time_m=step, time_M=step)
        view[:, *place] = (np.nan, np.inf, -np.inf)[step // 2]
        with pytest.warns(RuntimeWarning, match="`u` holds NaN"):
            op.apply(time_m=step, time_M=step)
        view[:, *place] = u.data[...] = 1
