"""What is refused, and that all ranks hear of an error on one."""

import numpy as np
import pytest
from mpi4py import MPI

import stencilgen as sg
from stencilgen import Eq, Function, Grid, Operator, TimeFunction

WORLD = MPI.COMM_WORLD
IS_LAST = WORLD.rank == WORLD.size - 1


@pytest.fixture
def f():
    return Function("f", Grid((12, 12), topology=("*", 1)), space_order=2)


def test_what_cannot_be_split_is_refused_with_the_remedy(f, tmp_path):
    (x, y), g = f.dimensions, f.func(name="g")
    one = Function("one", dimensions=(sg.Dimension("i"),), shape=(1,))
    refused = {
        "recurrence along `x`.*`topology` with 1": Eq(f, f[x - 1, y] + 1),
        "whole lines.*`topology` with 1": Eq(g, sg.cumsum(f, x)),
        "order of points.*Use Inc": Eq(one[0], f),
        "`h` has a `layout`": Eq(f.func(name="h", layout=sg.Layout(lambda i, j: (j, i))), f),
    }
    for words, equation in refused.items():
        with pytest.raises(sg.Unsupported, match=words):
            Operator(equation)
    with pytest.raises(sg.Unsupported, match="'numpy' cannot"):
        Operator(Eq(g, f), language="numpy")
    with pytest.raises(sg.Unsupported, match="under MPI"):
        sg.linear_operator(Operator(Eq(g, f)), outputs=[g], wrt=[f])
    with pytest.raises(sg.Unsupported, match="cannot be exported"):
        Operator(Eq(g, f)).export(tmp_path)


def test_a_grid_of_one_rank_can_be_differentiated():
    f, g = (Function(name, grid) for grid in [Grid((4,), comm=MPI.COMM_SELF)] for name in "fg")
    f.data[:] = WORLD.rank
    assert (sg.vjp(Operator(Eq(g, f**2)), [g], [f])[1]([np.ones(4)])[0] == 2 * WORLD.rank).all()


def test_a_recurrence_along_a_whole_axis_runs(f):
    x, y = f.dimensions
    Operator(Eq(f, f[x, y - 1] + 1)).apply()
    assert np.array_equal(f.data_gather(rank=None)[-1], np.arange(1, 13))


def test_a_part_thinner_than_its_halo(f):
    wide = f.func(name="wide", space_order=16)
    with pytest.raises(sg.InvalidArgument, match=r"thinner than its halo\. Use fewer ranks"):
        Operator(Eq(f, wide.dx2)).apply()


def test_all_ranks_raise_what_one_does(f):
    c = sg.Constant("c", 1.0)
    op = Operator(Eq(f, f + 1 / c))
    with pytest.raises(sg.InvalidType, match="no argument `mistake`"):
        op.apply(**{"mistake": 1} if IS_LAST else {})
    with pytest.raises(
        sg.RankError, match=f"differ in `c`: rank 0 has 1.0, and rank {WORLD.size - 1} has 2.0"
    ):
        op.apply(c=1.0 + IS_LAST)
    assert sg.mmax(f) == 0
    f.data[-1, -1] = np.nan
    with sg.switchconfig(nonfinite="error"), pytest.raises(sg.NonFinite, match="`f` holds NaN"):
        op.apply()


def test_a_bad_index_on_one_rank_in_the_middle_of_a_run(f):
    u, where = TimeFunction("u", f.grid, space_order=2), f.func(name="where", dtype=np.int32)
    x = f.dimensions[0]
    where.data[-1] = 3
    op = Operator(Eq(u.forward, u.dx2 + f[x, where * f.grid.time_dim]))
    with pytest.raises(sg.OutOfBounds, match="lay outside `f`"):
        op.apply(time_M=9)
    op.apply(time_M=2)


def test_copies_that_differ(f):
    src = sg.SparseFunction("src", f.grid, 1, coordinates=[[0.5, 0.5]])
    src.coordinates.data[:] = IS_LAST
    with pytest.raises(sg.RankError, match="differ in the values of `src_coords`"):
        Operator(src.inject(f, src)).apply()


def test_calls_that_differ(f):
    with pytest.raises(sg.RankError, match="the same calls in the same order"):
        sg.norm(f) if IS_LAST else f.data_gather()


@pytest.mark.parametrize("row", [0, -1])
def test_a_nan_on_one_rank_stops_all_soon(row):
    u = sg.TimeFunction(name="u", grid=sg.Grid(shape=(24, 4), topology="x"), space_order=2)
    u.data[0, row, 0] = 1
    op = sg.Operator(sg.Eq(u.forward, 1.1 * u + 1e-30 * u.dx2))
    with sg.switchconfig(nonfinite="error"), pytest.raises(sg.NonFinite, match="time step"):
        op.apply(time_M=200_000)
    assert len(set(WORLD.allgather(u.latest_step))) == 1 and u.latest_step < 1350


def test_a_nan_in_a_narrow_field_on_one_rank_stops_all_soon():
    grid = sg.Grid(shape=(24, 4), topology="x")
    f, count = TimeFunction("f", grid, save=1000), TimeFunction("count", grid, dtype=np.uint8)
    f.data[3, -1, 0] = np.nan
    op = Operator(Eq(count.forward, f))
    with sg.switchconfig(nonfinite="error"):
        with pytest.raises(sg.NonFinite, match="`count` was given NaN"):
            op.apply(time_M=9)
        with pytest.raises(sg.NonFinite, match=r"`count` was given NaN.*has been stopped"):
            op.apply(time_M=998)
    assert len(set(WORLD.allgather(count.latest_step))) == 1 and count.latest_step < 135
