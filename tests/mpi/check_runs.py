"""Programs on split grids, against the interpreter on one rank."""

import signal
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI

import stencilgen as sg
from stencilgen import Eq, Function, Grid, Inc, Operator, SparseTimeFunction, TimeFunction
from stencilgen.runtime import execution
from stencilgen.runtime.mpi.runner import CollectiveRunner

from .twins import Twin, assert_close, whole

WORLD = MPI.COMM_WORLD
SHAPE, STEPS = (37, 31), 7
PROGRAMS = {}


def program(function):
    """It takes a grid, and gives equations."""
    PROGRAMS[function.__name__] = function
    return function


def noisy(field, seed=0):
    field.data[...] = np.random.default_rng(seed).uniform(1, 2, field.shape_global)
    return field


def wave(grid, name="u", **options):
    return noisy(TimeFunction(name, grid, **{"space_order": 4} | options))


def points(grid, name, **options):
    """On each node and between each two along a diagonal, and so on and across all borders."""
    places = np.linspace(-0.01, 1.01, 103)[:, None] * grid.extent
    places = np.vstack([places, np.arange(31.0)[:, None] * grid.spacing])
    return noisy(
        SparseTimeFunction(name, grid, len(places), STEPS + 3, coordinates=places, **options)
    )


@program
def acoustic(grid):
    u, m = wave(grid, time_order=2), noisy(Function("m", grid, space_order=4), 1)
    src, rec = points(grid, "src"), points(grid, "rec", interpolation="sinc", r=3)
    step = Eq(u.forward, 2 * u - u.backward + (sg.sin(m) * u).laplace / 9, subdomain=grid.interior)
    return [step, src.inject(u.forward, src * m), rec.interpolate(u.forward)]


@program
def elastic(grid):
    v = sg.VectorTimeFunction(name="v", grid=grid, space_order=4)
    tau = sg.TensorTimeFunction(name="tau", grid=grid, space_order=4)
    src, rec = points(grid, "src"), points(grid, "rec")
    strain = sg.grad(v.forward) + sg.grad(v.forward).transpose(inner=False)
    steps = [Eq(v.forward, v + sg.div(tau) / 9), Eq(tau.forward, tau + strain / 9)]
    return [*steps, src.inject(tau.forward[0, 1], src), rec.interpolate(v[0])]


@program
def walls(grid):
    x, y = grid.dimensions
    bc = {x: (sg.Dirichlet(grid.coordinates[1]), sg.Robin(1, 2, 3)), y: sg.Neumann(0.5)}
    u, k = wave(grid, bc=bc), noisy(Function("k", grid), 1)
    return Eq(u.forward, u + ((k * u.dx).dx + u.dxdy) / 9)


@program
def coefficients_beyond_walls(grid):
    x, y = grid.dimensions
    u = wave(grid, bc={x: sg.Neumann(0), y: sg.Neumann(0.5)})
    k, m = (
        noisy(Function(name, grid, space_order=4, staggered=d)) for name, d in (("k", x), ("m", y))
    )
    m.data_with_halo[:2] = 3  # Only one rank holds these, and all must leave that side alone.
    return Eq(u.forward, u + ((k * u.dx).dx + (m * u.dy).dy + (m * u.dy).dx) / 9)


@program
def sources_in_a_box(grid):
    grid = Grid((12, 11, 13), comm=grid.comm, topology=(1, 1, "*"), dtype=grid.dtype)
    x, y, z = grid.dimensions
    bc = {x: sg.Dirichlet(0), y: sg.Neumann(0), z: sg.Robin(1, 2)}
    u = TimeFunction("u", grid, space_order=2, bc=bc)
    places = np.random.default_rng(0).uniform(0, 1, (9, 3))
    src = sg.SparseFunction("src", grid, 9, places, interpolation="sinc", r=2)
    return [Eq(u.forward, u + u.laplace / 999), src.inject(u.forward, 1)]


@program
def torus(grid):
    grid = Grid(grid.shape, grid.extent, comm=grid.comm, periodic=True, dtype=grid.dtype)
    u, k, src = wave(grid), noisy(Function("k", grid), 1), points(grid, "src")
    step = Eq(u.forward, u + ((k * u.dy).dy + u.dxdy) / 9)
    return [step, src.inject(u.forward, src), points(grid, "rec").interpolate(u)]


@program
def ends_tied_by_hand(grid):
    u, (x, y), t = wave(grid), grid.dimensions, grid.stepping_dim
    near = sg.SubDimension.left("near", y, 2)
    return [
        Eq(u.forward, u + u.laplace / 9),
        Eq(u[t + 1, 0, y], u[t + 1, x.symbolic_max - 1, y]),
        Eq(u[t + 1, x, near], u[t + 1, x, near + 1]),
    ]


@program
def snapshots(grid):
    u, third = wave(grid), sg.ConditionalDimension("third", grid.time_dim, factor=3)
    halves = [sg.ConditionalDimension(f"{d}s", d, factor=2) for d in grid.dimensions]
    coarse = Grid((19, 16), dimensions=halves, comm=grid.comm, dtype=grid.dtype)
    small = TimeFunction("small", coarse, save=4, time_dim=third)
    saved = TimeFunction("saved", grid, save=4, time_dim=third, dtype=np.float16)
    return [Eq(u.backward, u + u.laplace / 9), Eq(saved, u.dx), Eq(small, u)]


@program
def on_subdomains(grid):
    class Corner(sg.SubDomain):
        def define(self, dimensions):
            return dict(zip(dimensions, [("middle", 17, 2), ("left", 16)], strict=True))

    u, part = wave(grid), Corner(grid=grid)
    psi = wave(part, "psi")
    return [
        Eq(psi.forward, psi.dx + u.dy, subdomain=part),
        Eq(u.forward, u + psi.forward.dy / 9, subdomain=part),
    ]


@program
def runge_kutta(grid):
    u = wave(grid, bc={grid.dimensions[0]: sg.Dirichlet(1)})
    return [
        eq.subs(grid.time_dim.spacing, 0.1) for eq in sg.runge_kutta({u: u.laplace - u * u.dy}, 3)
    ]


@program
def reductions(grid):
    u, y, time = wave(grid), grid.dimensions[1], grid.time_dim
    energy = Function("energy", dimensions=(time,), shape=(STEPS + 2,), dtype=grid.dtype)
    probe, largest = energy.func(name="probe"), energy.func(name="largest")
    column = sg.TempFunction("column", grid, dimensions=(y,))
    return [
        Eq(column, 0, implicit_dims=time),
        Inc(column, u**2),
        sg.ReduceMax(largest, 1 + u**2),
        Eq(probe, u[time, 30, 3] - u[time, 2, 29]),
        Eq(u.forward, (u + u.dx) / sg.sqrt(column) / largest + probe),
        Inc(energy, u.forward**2),
    ]


@program
def sums_of_halves(grid):
    u, src = wave(grid, dtype=np.float16), points(grid, "src")
    rows = Function("rows", grid, dimensions=grid.dimensions[:1], dtype=np.float16)
    total = Function("total", dimensions=(sg.Dimension("i"),), shape=(1,), dtype=np.float16)
    return [Eq(u.forward, u.dx2 / 9), src.inject(u.forward, src), Inc(rows, u), Inc(total[0], u)]


@program
def scans_and_temporaries(grid):
    grid = Grid(grid.shape, grid.extent, comm=grid.comm, topology=("*", 1), dtype=grid.dtype)
    u, y, flux = wave(grid), grid.dimensions[1], sg.TempFunction("flux", grid, space_order=4)
    return [Eq(flux, sg.cumsum(u.dx, y) + sg.sort(u, y)), Eq(u.forward, u + flux.dx / 9)]


@program
def far_indices(grid):
    (x, y), f, g = grid.dimensions, noisy(Function("f", grid)), Function("g", grid)
    where = Function(
        "where", grid, dtype=np.int32, initializer=np.arange(37 * 31).reshape(SHAPE) % 29
    )
    counts = Function("counts", dimensions=(sg.Dimension("bin"),), shape=(29,), dtype=np.int64)
    last, high = (
        Function("last", dimensions=(sg.Dimension("one"),), shape=(1,)),
        sg.ConditionalDimension("high", y, condition=f > 1.99),
    )
    return [
        Eq(last[0], 7, implicit_dims=(x, high)),
        Eq(g, f[36 - x, y] + f[where, y]),
        Inc(g[x, where], 1),
        Inc(counts[where], 1),
    ]


@program
def a_checked_index_that_moves_with_time(grid):
    (x, y), f, u = grid.dimensions, noisy(Function("f", grid), 1), wave(grid)
    high = sg.ConditionalDimension("high", y, condition=u > 1.5)
    return Eq(u.forward, f[(x + grid.time_dim) % 37, y], implicit_dims=high)


@program
def moving_points(grid):
    u, drift = wave(grid), points(grid, "drift")
    position = drift.coordinates[drift.point_dim, 0]
    return [drift.interpolate(u), Eq(position, position + drift), drift.inject(u.forward, drift)]


@program
def receivers_that_add_and_feed_back(grid):
    u, rec, echo = wave(grid), points(grid, "rec"), points(grid, "echo")
    level = noisy(Function("level", grid, dimensions=grid.dimensions[1:]))
    gains = Function("gains", dimensions=(rec.point_dim,), shape=(rec.npoint,), dtype=grid.dtype)
    mean = noisy(sg.SparseFunction("mean", grid, rec.npoint, rec.coordinates))
    return [
        Eq(u.forward, u + u.laplace / 9),
        rec.interpolate(u, increment=True),
        rec.interpolate(u.forward * noisy(gains), increment=True),
        mean.interpolate(level, increment=True, implicit_dims=grid.time_dim),
        echo.interpolate(u),
        echo.inject(u.forward, echo / 9),
    ]


@program
def traces_alone(grid):
    rec, observed = points(grid, "rec"), points(grid, "observed")
    one = SparseTimeFunction("one", grid, 1, STEPS + 3, initializer=3)
    time, p, residual = grid.time_dim, rec.point_dim, rec.func(name="residual")
    misfit = Function("misfit", dimensions=(sg.Dimension("i"),), shape=(1,), dtype=grid.dtype)
    return [
        Eq(residual, rec - observed[time - 1, rec.npoint - 1 - p] * one[time, 0]),
        Inc(misfit[0], residual**2),
        Eq(one.forward, one + 1),
    ]


@program
def points_on_a_field_that_is_whole(grid):
    grid = Grid(grid.shape, grid.extent, comm=grid.comm, topology=("*", 1), dtype=grid.dtype)
    level = noisy(Function("level", grid, dimensions=grid.dimensions[1:]))
    src, rec = points(grid, "src"), points(grid, "rec")
    return [src.inject(level, src), rec.interpolate(level, implicit_dims=grid.time_dim)]


def results(name, comm, settings=({},), **options):
    """What the program writes, under each setting of the knobs."""
    op = Operator(PROGRAMS[name](Grid(SHAPE, (36, 30), comm=comm, dtype=np.float64)), **options)
    times = {"time_m": 1, "time_M": STEPS} if op._program.clocks else {}
    start = {field: field.data_with_halo.copy() for field in op.writes}
    for tunables in settings:
        for field, values in start.items():
            field.data_with_halo = values
        op.apply(**times, **{k: v for k, v in tunables.items() if k in op.arguments(**times)})
        yield {field.name: whole(field) for field in op.writes}


def assert_agrees(name, *settings, **options):
    (expected,) = results(name, MPI.COMM_SELF, language="numpy")
    for result in results(name, None, ({}, *settings), **options):
        for field, found in result.items():
            assert_close(found, expected[field], field, 1e-3 if found.itemsize == 2 else 1e-12)


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", PROGRAMS)
def test_on_the_host(name):
    assert_agrees(name, {"time0_depth": 2, "nthreads": 2, "folding": 1})


@pytest.mark.parametrize(("language", "name"), [("cuda", "acoustic"), ("openacc", "reductions")])
def test_on_a_device(language, name):
    with sg.switchconfig(compiler=None):
        assert_agrees(name, language=language, platform="emulator")


def test_long_sums_into_a_split_field_keep_their_digits():
    grid, k = Grid((8, 6)), sg.Dimension("k")
    (x, _), terms = grid.dimensions, Function("terms", dimensions=(k,), shape=(200_000,))
    cells, rows = Function("cells", grid), Function("rows", grid, dimensions=(x,))
    terms.data[:] = 0.1
    Operator([Inc(cells[k % 8, 2], terms), Inc(rows[k % 8], terms)]).apply()
    sums = [whole(cells)[1:-1, 3], whole(rows)[1:-1]]  # Without their halos.
    np.testing.assert_allclose(sums, 2500, rtol=2e-7)


def shot(comm=None, steps=40):
    grid = Grid((61, 41), (60, 40), comm=comm)
    u = TimeFunction("u", grid, space_order=2, time_order=2)
    src = SparseTimeFunction("src", grid, 1, steps + 2, coordinates=[[30.5, 20.5]], initializer=1)
    rec = SparseTimeFunction(
        "rec", grid, 9, steps + 2, coordinates=np.linspace([1, 1], [59, 39], 9)
    )
    step = Eq(u.forward, 2 * u - u.backward + u.laplace / 4)
    return Operator([step, src.inject(u.forward, src), rec.interpolate(u)]), u, rec


@pytest.fixture(scope="module")
def finished():
    op, u, rec = shot(MPI.COMM_SELF)
    op.apply()
    return u.data, rec.data


def assert_finished(u, rec, finished):
    np.testing.assert_array_equal(u.data_gather(rank=None), finished[0])
    assert np.array_equal(rec.data_gather(rank=None), finished[1])


def test_a_wave_from_rest_enters_the_other_ranks(finished):
    op, u, rec = shot()
    with mock.patch.object(execution, "_SHORT_RUN", 0):
        op.apply(time0_depth=4)
    assert_finished(u, rec, finished)


@pytest.mark.parametrize("depth", [0, 4])
def test_ctrl_c_on_one_rank_stops_all_at_one_step(depth, finished):
    (op, u, rec), pieces, agree = shot(), [], CollectiveRunner._agree

    def interrupted(self):
        pieces.append(0)
        if len(pieces) == 3 and WORLD.rank == WORLD.size - 1:
            signal.raise_signal(signal.SIGINT)
        agree(self)

    with (
        mock.patch.object(execution, "_SHORT_RUN", 0),
        mock.patch.object(CollectiveRunner, "_agree", interrupted),
    ):
        with (
            mock.patch("stencilgen.runtime.execution._MOST_GROWTH", 1),
            pytest.raises(KeyboardInterrupt) as stop,
        ):
            op.apply(time0_depth=depth, folding=1)
        assert len(set(WORLD.allgather(str(stop.value)))) == 1 and u.latest_step < 30
        op.resume()
    assert_finished(u, rec, finished)


def test_advance_with_a_callback_and_a_workspace(finished):
    (op, u, rec), norms = shot(), []
    room = np.full(op.workspace_size(), 0xFF, np.uint8)
    summary = op.advance(40, lambda _: norms.append(sg.norm(u)), every=10, workspace=room)
    assert_finished(u, rec, finished)
    assert len(norms) == 4 and (room != 0xFF).any()
    assert summary.total.traffic == WORLD.allreduce(sum(e.traffic for e in summary.values()))


def test_fields_stay_on_a_device_while_one_rank_looks_at_its_copy(finished):
    with sg.switchconfig(language="cuda", platform="emulator", compiler=None):
        op, u, rec = shot()
    with sg.resident():
        op.apply(time_M=20)
        assert WORLD.rank or op.input[1].data.all()
        op.apply(time_m=21)
        assert u.storage.replica
    assert_close(u.data_gather(rank=None), finished[0], "u", 1e-5)
    assert_close(rec.data_gather(rank=None), finished[1], "rec", 1e-5)


def test_overrides(finished):
    op, (_, u, rec) = shot()[0], shot()
    values = u.data.copy()
    op.apply(u=values, rec=rec)
    assert np.array_equal(values.whole(), finished[0])
    op.apply(u=u, rec=rec)
    assert_finished(u, rec, finished)
    with pytest.raises(sg.InvalidArgument, match="like this rank's"):
        op.apply(u=finished[0].copy())
    with pytest.raises(sg.InvalidArgument, match="same `comm` and `topology`"):
        op.apply(u=shot(MPI.COMM_SELF)[1])


def test_a_schedule():
    with sg.switchconfig(mpi=False):
        f = noisy(Function("f", Grid(SHAPE), space_order=2))
        equation, schedule = Eq(f.func(name="g"), f.laplace), sg.Schedule()
        outer, inner = schedule[equation].split(f.dimensions[0], 4)
        schedule[equation].bind(outer, "threads")
        schedule[equation].unroll(inner)
        op = Operator(equation, schedule=schedule)
    twin = Twin(op, {})
    op.apply(), twin.run(Operator.apply)
    twin.assert_agrees()
