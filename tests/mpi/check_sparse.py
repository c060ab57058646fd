"""Each rank holds only its own sparse values, between runs and during them."""

import pickle
from unittest import mock

import numpy as np
import pytest

import stencilgen as sg
from stencilgen import MPI, Eq, Function, Grid, Operator, SparseTimeFunction, TimeFunction
from stencilgen.runtime.mpi import sparse

WORLD = MPI.COMM_WORLD
STEPS = 6


def traces(count, comm=None, grid=None, name="rec"):
    """The points lie in no order, and so not in the part of the rank that owns their values."""
    grid = grid or Grid((120, 9), comm=comm, topology=("*", 1))
    places = np.random.default_rng(0).uniform(0, 1, (count, 2))
    rec = SparseTimeFunction(name, grid, count, STEPS, coordinates=places)
    rec.data[:] = np.arange(STEPS * count).reshape(STEPS, count)
    return rec


@pytest.mark.parametrize("count", [1, 7])
def test_the_points_are_dealt_out_and_indices_are_global(count):
    rec, whole = traces(count), traces(count, MPI.COMM_SELF)
    assert rec.npoint == count and rec.coordinates.data.shape == (count, 2)
    assert WORLD.allreduce(rec.nbytes) == whole.nbytes and rec.data.shape == rec.shape
    assert np.array_equal(rec.data, whole.data[rec.local_indices])
    for field in (rec, whole):
        field.data[:, -1] = -np.arange(STEPS)
    assert np.array_equal(pickle.loads(pickle.dumps(rec)).data_gather(rank=None), whole.data)
    assert rec.data.min() == sg.mmin(rec) == 1 - STEPS
    assert np.allclose([sg.norm(rec), sg.inner(rec, rec)], [sg.norm(whole), sg.inner(whole, whole)])


def shot(comm):
    rec = traces(300, comm)
    u, src = TimeFunction("u", rec.grid, space_order=2), traces(300, grid=rec.grid, name="src")
    step = [Eq(u.forward, u + 1e-5 * u.laplace), src.inject(u.forward, src), rec.interpolate(u)]
    return Operator(step), rec


def test_a_run_copies_only_the_points_in_the_part_of_a_rank(ranks):
    (op, rec), (alone, expected) = shot(None), shot(MPI.COMM_SELF)
    copies = op._caller.call({"time0_depth": 0}).arguments.sparse.values()
    assert len(copies) == 2 and all(len(copy.points) < 1.3 * 300 / ranks for copy in copies)
    with mock.patch.object(sparse, "_MOST_AT_ONCE", 700):
        op.advance(STEPS - 1, lambda _: None, every=3)
    alone.apply(time_M=STEPS - 2)
    assert np.array_equal(rec.data_gather(rank=None), expected.data)


def test_other_points_and_arrays_can_be_passed():
    results = []
    for comm in (None, MPI.COMM_SELF):
        op, rec = shot(comm)
        fewer = traces(2, grid=rec.grid)
        op.apply(rec=fewer, src=np.ones((STEPS, 300), np.float32))
        results.append(fewer.data_gather(rank=None))
    assert np.array_equal(*results)


def test_a_scan_along_the_points_is_refused_with_the_remedy():
    rec = traces(7)
    with pytest.raises(sg.Unsupported, match="a Function without a `grid`"):
        Operator(Eq(rec.func(name="sums"), sg.cumsum(rec, rec.point_dim)))
    whole = Function("whole", dimensions=rec.dimensions, shape=rec.shape_global)
    Operator(Eq(whole, rec)).apply()
    assert np.array_equal(whole.data, rec.data_gather(rank=None))


def test_a_cluster_of_sinc_sources_is_summed_in_double_precision():
    u = TimeFunction("u", Grid((33,) * 3, spacing=(1, 1, 1)))
    src = SparseTimeFunction("src", u.grid, 4000, 3, interpolation="sinc")
    op = Operator([Eq(u.forward, u), src.inject(u.forward, src)])
    src.data[:] = 0.1
    # One cluster lies on a single rank, and the other reaches across the middle.
    src.coordinates.data[::2], src.coordinates.data[1::2] = 4, 16.5
    op.apply(time_M=1)
    alone = TimeFunction("u", Grid((33,) * 3, spacing=(1, 1, 1), comm=MPI.COMM_SELF))
    one = SparseTimeFunction("src", alone.grid, 1, 3, interpolation="sinc")
    one.data[:], one.coordinates.data[:] = 400, 16.5
    Operator(one.inject(alone.forward, one)).apply(time_M=0)
    alone.data[1, 4, 4, 4] = 400
    np.testing.assert_allclose(u.data_gather(rank=None)[0], alone.data[1], rtol=3e-7)
