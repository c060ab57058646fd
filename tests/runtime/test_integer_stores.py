"""A NaN that is stored in an integer field is reported, whichever step it happened in."""

import numpy as np
import pytest
from helpers import field, unit_grid
from numpy.testing import assert_array_equal

import stencilgen as sg
from stencilgen import Eq, NonFinite, Operator, TimeFunction, switchconfig
from stencilgen.types import Scalar

TARGETS = pytest.mark.parametrize(
    ("language", "platform"),
    [("numpy", None), ("C", None), ("openmp", None), ("cuda", "emulator"), ("openacc", "emulator")],
)
GRID = unit_grid(5, 37, dtype=np.float32)


def ones(levels):
    f = TimeFunction(name="f", grid=GRID, save=levels)
    f.data[:] = 1
    return f


@TARGETS
def test_a_nan_in_an_early_step(language, platform):
    f, count = ones(1000), TimeFunction(name="count", grid=GRID, dtype=np.uint8)
    other = TimeFunction(name="other", grid=GRID, dtype=np.int16)
    equations = [Eq(other.forward, other + 1.5), Eq(count.forward, count + f)]
    op = Operator(equations, language=language, platform=platform)
    f.data[2, 3, 20] = np.nan
    with pytest.warns(RuntimeWarning, match="`count` was given NaN, or a real beyond uint8"):
        op.apply(time_M=9)
    expected = np.full(GRID.shape, 10)
    expected[3, 20] = 7  # It has started again from 0.
    assert_array_equal(count.latest, expected)

    with switchconfig(nonfinite="error"):
        op.apply(time_m=10, time_M=19)  # Nothing is left over from the run before.
        f.data[30, 0, 0] = np.inf
        with pytest.raises(NonFinite, match=r"`count` was given NaN.*has been stopped"):
            op.apply(time_m=20, time_M=998)
    assert 30 <= count.latest_step <= 30 + 130


def test_a_repeated_call_reports_only_its_own_steps():
    f, count = ones(5), TimeFunction(name="count", grid=GRID, dtype=np.int32)
    f.data[2, 0, 0] = 3e9
    op = Operator(Eq(count.forward, f))
    op.advance(2)
    with pytest.warns(RuntimeWarning, match="beyond int32"):
        op.advance(2)
    op.apply(time_m=0, time_M=1)
    with switchconfig(nonfinite="ignore"):
        op.advance(2)
    assert (count.latest == 1).all()


def scanned(f, count):
    return Eq(count.forward, sg.cumsum(f, GRID.dimensions[1]))


def injected(f, count):
    return sg.SparseFunction("points", GRID, 1, coordinates=[(3, 20)]).inject(count.forward, f)


def interpolated(f, count):
    traces = sg.SparseTimeFunction("count", GRID, 1, 4, coordinates=[(3, 20)], dtype=np.uint8)
    return traces.interpolate(f)


def through_a_temporary(f, count):
    rounded = sg.TempFunction(name="count", grid=GRID, dtype=np.uint8)
    return [Eq(rounded, f), Eq(TimeFunction(name="u", grid=GRID).forward, rounded)]


def in_another_layout(f, count):
    return Eq(count.func(layout=sg.Layout(lambda x, y: (y, x))).forward, f)


def on_a_wall(f, count):
    walled = count.func(bc=sg.Dirichlet(f[GRID.time_dim, 3, 20]))
    return Eq(walled.forward, walled)


@pytest.mark.parametrize("language", ["numpy", None])
@pytest.mark.parametrize(
    "equations",
    [scanned, injected, interpolated, through_a_temporary, in_another_layout, on_a_wall],
)
def test_each_kind_of_store(equations, language):
    f, count = ones(4), TimeFunction(name="count", grid=GRID, dtype=np.uint8)
    op = Operator(equations(f, count), language=language)
    with switchconfig(nonfinite="error"):
        op.apply(time_M=2)
        f.data[1, 3, 20] = np.nan
        with pytest.raises(NonFinite, match="`count` was given NaN"):
            op.apply(time_M=2)


def test_a_scan_of_reals_into_integers_keeps_its_digits():
    f, total = field("f", GRID, 2**24 - 1), field("total", GRID, dtype=np.int64)
    Operator(Eq(total, sg.cumsum(f, GRID.dimensions[1]))).apply()
    assert_array_equal(total.data[0], (2**24 - 1) * np.arange(1, 38))


def test_a_nan_that_a_condition_leaves_out_is_not_reported():
    f, count = field("f", GRID, 4), field("count", GRID, dtype=np.uint8)
    f.data[3, 21] = np.nan
    known = sg.ConditionalDimension("known", parent=GRID.dimensions[1], condition=f > 0)
    trace = sg.SparseFunction("trace", GRID, 1, coordinates=[(3, 20.5)], dtype=np.uint8)
    equations = [Eq(count, f, implicit_dims=known), trace.interpolate(f, implicit_dims=known)]
    with switchconfig(nonfinite="error"):
        Operator(equations).apply()
    assert count.data.sum() == 4 * (5 * 37 - 1) and trace.data[0] == 2


def test_a_run_that_is_interrupted_tells_what_it_has_seen(monkeypatch):
    f, count = ones(4), TimeFunction(name="count", grid=GRID, dtype=np.uint8)
    f.data[0, 0, 0] = np.nan

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr("stencilgen.interrupts.deliver", interrupt)
    with pytest.warns(RuntimeWarning, match="was interrupted"), pytest.raises(KeyboardInterrupt):
        Operator(Eq(count.forward, f), language="numpy").apply(time_M=2)


def test_the_row_stays_in_simd_lanes_and_other_programs_get_no_flag():
    f, count = field("f", GRID), field("count", GRID, dtype=np.uint8)
    assert "omp simd reduction(|:has_misfit)" in str(Operator(Eq(count, f), language="C"))
    assert "misfit" not in str(Operator([Eq(f, count / 2), Eq(count, count + 1)], language="C"))


@pytest.mark.parametrize("language", ["numpy", None])
def test_a_nan_in_an_integer_scalar(language):
    f, out, n = field("f", GRID, 2.5), field("out", GRID), Scalar(name="n", dtype=np.int32)
    op = Operator([Eq(n, f), Eq(out, n)], language=language)
    op.apply()
    assert_array_equal(out.data, 2)
    f.data[3, 20] = np.nan
    with pytest.warns(RuntimeWarning, match="`n` was given NaN, or a real beyond int32"):
        op.apply()
