"""Derivatives on a split grid equal those on one rank."""

import numpy as np
import pytest

import stencilgen as sg
from stencilgen import MPI, Constant, Eq, Function, Grid, Operator, TimeFunction

SHAPE, STEPS = (25, 14), 14


def noise(shape, seed=0):
    return np.random.default_rng(seed).uniform(1, 2, shape)


def assert_alike(derivatives):
    for split, alone in zip(derivatives(None), derivatives(MPI.COMM_SELF), strict=True):
        assert np.any(alone)
        np.testing.assert_allclose(split, alone, rtol=0, atol=1e-12 * np.abs(alone).max())


def shot(comm):
    grid = Grid(SHAPE, extent=(24, 13), dtype=np.float64, comm=comm)
    u = TimeFunction("u", grid, time_order=2, space_order=4)
    m = Function("m", grid, initializer=noise(SHAPE))
    source = sg.SparseTimeFunction("source", grid, npoint=2, nt=STEPS)
    traces = sg.SparseTimeFunction("traces", grid, npoint=7, nt=STEPS)
    source.coordinates.data[:], source.data[:] = [[8.5, 6.2], [12.5, 3]], noise((STEPS, 2))
    traces.coordinates.data[:] = np.linspace([1.3, 2.5], [22.7, 9.5], 7)
    step = Eq(u.forward, sg.solve(m * u.dt2 - u.laplace, u.forward))
    op = Operator([step, source.inject(u.forward, source / m), traces.interpolate(u)])
    return op, traces, [m, source]


def test_the_gradient_of_a_shot_from_checkpoints():
    def derivatives(comm):
        op, traces, wrt = shot(comm)
        with pytest.raises(sg.InvalidArgument, match="too small") as refusal:
            sg.vjp(op, [traces], wrt, dt=0.4, memory=0)
        least = int(str(refusal.value).split()[-2])
        values, pullback = sg.vjp(op, [traces], wrt, dt=0.4, memory=least + 12000)
        gradients = pullback([noise(traces.shape_global, 1)])
        return [*values, traces.data_gather(rank=None), *gradients]

    assert_alike(derivatives)


def test_a_rank_needs_memory_for_its_part_only(ranks):
    def least(comm):
        grid = Grid((900, 200), comm=comm)
        u, k = TimeFunction("u", grid, space_order=2), Function("k", grid)
        total = Function("total", dimensions=(sg.Dimension("i"),), shape=(1,))
        rate = Constant("rate", value=1)
        op = Operator([Eq(u.forward, u + rate * k * u.laplace), sg.Inc(total[0], u)])
        with pytest.raises(sg.InvalidArgument, match="too small") as refusal:
            sg.vjp(op, [total], [rate], time_M=50, memory=0)
        return int(str(refusal.value).split()[-2])

    split, alone = least(None), least(MPI.COMM_SELF)
    assert split < 1.3 * alone / ranks


def test_the_tangent_and_the_image_of_a_shot():
    def derivatives(comm):
        op, traces, (m, _) = shot(comm)
        u, image = next(f for f in op.writes if f.name == "u"), Function("image", m.grid)
        imaging = sg.Inc(image, u.dx * sg.adjoint(u))
        sg.vjp(op, [traces], [], imaging=imaging, dt=0.4)[1]([noise(traces.shape_global, 1)])
        changes = sg.jvp(op, [traces], [m], [noise(SHAPE, 3)], dt=0.4)[1]
        return [*changes, image.data_gather(rank=None)]

    assert_alike(derivatives)


@pytest.mark.parametrize("periodic", [False, True])
def test_derivatives_of_heat_flow_between_walls(periodic):
    def derivatives(comm):
        grid = Grid(SHAPE, extent=(24, 13), dtype=np.float64, comm=comm, periodic=(periodic, False))
        x, y = grid.dimensions
        walls = {y: sg.Dirichlet(1)} | ({} if periodic else {x: sg.Neumann(0)})
        u = TimeFunction("u", grid, space_order=2, bc=walls)
        k = Function("k", grid, space_order=2, initializer=noise(SHAPE))
        rate = Constant("rate", value=0.05, dtype=np.float64)
        u.data[0] = noise(SHAPE, 1)
        op = Operator(Eq(u.forward, u + rate * (sg.div(k * sg.grad(u)) - u**2)))
        _, pullback = sg.vjp(op, [u], [u, k, rate], time_M=3)
        gradients = pullback([noise(u.shape_global, 2)])
        return [*gradients, *sg.jvp(op, [u], [k], [noise(SHAPE, 3)], time_M=3)[1]]

    assert_alike(derivatives)


def test_the_gradient_of_a_cluster_of_sinc_receivers():
    u = TimeFunction("u", Grid((33,) * 3, spacing=(1, 1, 1)))
    traces = sg.SparseTimeFunction("traces", u.grid, 4000, 2, interpolation="sinc")
    traces.coordinates.data[::2], traces.coordinates.data[1::2] = 4, 22
    op = Operator([Eq(u.forward, u), traces.interpolate(u)])
    (gradient,) = sg.vjp(op, [traces], [u], time_M=0)[1]([np.full((2, 4000), 0.1, np.float32)])
    expected = np.zeros(u.shape_global)
    expected[0, 4, 4, 4] = expected[0, 22, 22, 22] = 200
    np.testing.assert_allclose(gradient, expected, rtol=2e-7)


def test_the_gradient_of_a_long_float32_sum_into_a_split_field():
    grid = Grid((128,))
    (x,), terms, sums = grid.dimensions, Function("terms", grid), Function("sums", grid)
    terms.data[:] = 0.5
    op = Operator(sg.Inc(sums[x // 64 * 127], terms**2))
    (values,), pullback = sg.vjp(op, [sums], [terms])
    (gradient,) = pullback([np.arange(1, 129, dtype=np.float32)])
    np.testing.assert_array_equal(values[[0, 1, 127]], [16, 0, 16])
    np.testing.assert_array_equal(gradient, np.repeat([1, 128], 64))
