"""Long sums in single precision, whose terms a plain `+=` would round away."""

import numpy as np
import pytest
from helpers import field, run, unit_grid
from numpy.testing import assert_allclose

import stencilgen as sg
from stencilgen import Eq, Function, Inc, Operator, TimeFunction

TENTH, K = np.float32(0.1), sg.Dimension("k")
LANGUAGES = pytest.mark.parametrize("language", ["numpy", None])


def listed(name, values):
    return Function(
        name=name, dimensions=(K,), shape=values.shape, dtype=values.dtype, initializer=values
    )


def crowd(grid, count, **options):
    """So many points, in turn on two nodes."""
    places = np.repeat(4.0 + np.arange(count)[:, None] % 2, grid.dim, axis=1)
    points = sg.SparseFunction(name="p", grid=grid, npoint=count, coordinates=places, **options)
    points.data[:] = TENTH
    return points


@LANGUAGES
def test_sums_into_computed_indices_and_crowded_cells(language):
    count, line = 1000 if language else 100_000, unit_grid(10, dtype=np.float32)
    terms, bins = listed("terms", np.full(count, TENTH)), listed("bins", 4 + np.arange(count) % 2)
    looked_up, computed, injected = (field(name, line, 1) for name in "abc")
    spectrum, waves = (field(name, line, 1, dtype=np.complex64) for name in "de")
    points = crowd(line, count)
    equations = [
        Inc(looked_up[bins], terms),
        Inc(computed[4 + K % 2], terms),
        Inc(spectrum[bins], terms * (1 + 1j)),
        points.inject(injected, points),
        points.inject(waves, points * (1 + 1j)),
    ]
    run(equations, language)
    expected = np.isin(np.arange(10), [4, 5]) * count / 20
    assert_allclose([looked_up.data, computed.data, injected.data], [1 + expected] * 3, rtol=2e-7)
    assert_allclose([spectrum.data, waves.data], [1 + expected * (1 + 1j)] * 2, rtol=2e-7)


@LANGUAGES
def test_crowded_sinc_points_in_three_dimensions(language):
    grid = unit_grid(10, 10, 10, dtype=np.float32)
    total, points = (
        field("total", grid, space_order=4),
        crowd(grid, 4000, interpolation="sinc", r=2),
    )
    run(points.inject(total, points), language)
    assert_allclose([total.data[4, 4, 4], total.data[5, 5, 5]], 200, rtol=3e-7)


@pytest.mark.parametrize(("language", "steps"), [("numpy", 200), (None, 2000), (None, 10)])
def test_sums_over_time(language, steps):
    grid = unit_grid(6, dtype=np.float32)
    u = TimeFunction(name="u", grid=grid)
    u.data[:] = TENTH
    image, twice, watched, later, seen = (field(name, grid, 1) for name in "abcde")
    spectrum, total = (
        field("spectrum", grid, 1, dtype=np.complex64),
        listed("total", np.ones(1, np.float32)),
    )
    binned = listed("binned", np.ones(2, np.float32))
    equations = [
        Eq(u.forward, u),
        Inc(image, u),
        Inc(twice, u / 2),
        Inc(twice, u / 2, subdomain=grid.interior),
        Inc(spectrum, u * 1j),
        Inc(total[0], u / 6),
        Inc(binned[field("bins", grid, 0, dtype=np.int32)], u / 6),
        Inc(watched, u),
        Eq(seen, watched, implicit_dims=grid.time_dim),
        Inc(later, u),
        Eq(later, -later),
    ]
    run(equations, language, time_M=steps - 1)
    found = [
        image.data[2],
        twice.data[2],
        total.data[0],
        binned.data[0],
        seen.data[2],
        -later.data[2],
    ]
    assert_allclose(found, 1 + steps / 10, rtol=1e-6)
    assert_allclose(twice.data[0], 1 + steps / 20, rtol=1e-6)
    assert_allclose(spectrum.data, 1 + steps * 0.1j, rtol=1e-6)


def test_the_gradient_of_a_sum_over_time():
    grid = unit_grid(4, dtype=np.float32)
    u, gain, image = TimeFunction(name="u", grid=grid), field("gain", grid, 2), field("image", grid)
    u.data[:] = 0.5
    spectrum = field("spectrum", grid, dtype=np.complex64)
    equations = [Eq(u.forward, u), Inc(spectrum, 1j * gain * u), Inc(image, gain * u)]
    op = Operator([*equations, Inc(image, sg.Imag(spectrum))], language="numpy")
    (value,), pullback = sg.vjp(op, outputs=[image], wrt=[gain, image], time_M=199)
    assert_allclose([value, *pullback([np.ones(4, np.float32)])], [[400] * 4, [200] * 4, [1] * 4])


@LANGUAGES
def test_a_callback_sees_the_whole_sum_and_may_change_it(language):
    grid = unit_grid(4, dtype=np.float32)
    u, image, watched, seen = TimeFunction(name="u", grid=grid), *(field(n, grid) for n in "abc")
    u.data[:] = TENTH
    equations = [Eq(u.forward, u), Inc(image, u), Inc(watched, u)]
    op = Operator([*equations, Eq(seen, watched, implicit_dims=grid.time_dim)], language=language)
    op.advance(192)
    undisturbed, image.data[:], watched.data[:] = image.data.copy(), 0, 0

    def look_and_reset(taken):
        assert_allclose([image.data[0], watched.data[0]], taken / 10, rtol=1e-6)
        if taken == 100:
            image.data[1] = watched.data[1] = 0

    op.advance(192, look_and_reset, every=10)
    assert image.data[0] == undisturbed[0]
    assert_allclose([image.data[1], watched.data[1]], 9.2, rtol=1e-6)


def tenths(shape):
    """A field of 0.1, an index field of 1, and a table of bins."""
    grid = sg.Grid(shape=shape)
    f, k = sg.Function(name="f", grid=grid), sg.Function(name="k", grid=grid, dtype=np.int32)
    f.data[:], k.data[:] = 0.1, 1
    return f, k, sg.Function(name="bins", dimensions=(sg.Dimension("i"),), shape=(3,))


def test_the_boxes_of_a_set_share_one_wide_sum():
    f, k, bins = tenths((40, 3))
    first, zero = np.arange(40, dtype=np.int32), np.zeros(40, np.int32)
    rows = sg.SubDomainSet(N=40, bounds=(first, 39 - first, zero, zero), grid=f.grid)
    bins.data[1] = 2**23  # Each box adds less than half of the last place.
    sg.Operator(sg.Inc(bins[k], f, subdomain=rows), language="numpy").apply()
    assert bins.data[1] == 2**23 + 12


def test_several_sums_into_computed_indices_are_accurate_over_time():
    f, k, bins = tenths((2, 2))
    time = f.grid.time_dim
    sums = [sg.Inc(bins[k + shift], f, implicit_dims=time) for shift in (0, -1)]
    sg.Operator(sums, language="C").apply(time_M=99_999)
    # Between two spills, each bin takes 256 terms in float32.
    assert_allclose(bins.data, [40_000, 40_000, 0], rtol=256 * 2.0**-25)


def sinc_sources(size, count=4000, **options):
    """A field that adds up the sources, which are still spread evenly, and its equations."""
    grid = sg.Grid(shape=(size,) * 3, spacing=(1, 1, 1))
    u = sg.TimeFunction(name="u", grid=grid, **options)
    places = np.random.default_rng(0).integers(0, size, (count, 3))
    sources = sg.SparseTimeFunction("s", grid, count, 9, coordinates=places, interpolation="sinc")
    sources.data[:] = 0.1
    return u, sources, [sg.Eq(u.forward, u), sources.inject(u.forward, sources)]


@pytest.mark.parametrize("size", [9, 33], ids=["all over", "in a cluster"])
def test_dense_sinc_sources_in_a_time_loop(size):
    u, sources, equations = sinc_sources(size)
    sources.coordinates.data[:] = 4
    sg.Operator(equations, language="C")(time_M=0)
    assert_allclose(u.latest[4, 4, 4], 400, rtol=2e-7)


def test_sources_that_gather_after_the_operator_is_made():
    u, sources, equations = sinc_sources(33)
    op, spread = Operator(equations), sources.coordinates.data.copy()
    usual_size = op.workspace_size(time_M=0)
    op.advance(1)
    u.data[:], sources.coordinates.data[:] = 0, 4
    op.advance(1)
    assert_allclose(u.latest[4, 4, 4], 400, rtol=2e-7)

    sources.coordinates.data[:] = spread
    assert op.workspace_size(time_M=0) == usual_size < u.latest.nbytes
    others = sg.SparseTimeFunction("o", u.grid, 9000, 9, interpolation="sinc")
    others.data[:], others.coordinates.data[:] = 0.1, 20
    u.data[:] = 0
    op.advance(1, s=others)
    assert_allclose(u.latest[20, 20, 20], 900, rtol=2e-7)


@pytest.mark.parametrize(("apart", "is_wide"), [(8, False), (7, True)])
def test_terms_are_counted_in_the_cells_where_two_clusters_overlap(apart, is_wide):
    _, sources, equations = sinc_sources(33, count=400)
    sources.coordinates.data[:] = 10.5  # Each point reaches four cells either way.
    sources.coordinates.data[::2, 2] += apart
    assert ("widen_u" in Operator(equations, language="C").explain()) == is_wide


def test_a_callback_that_moves_sources_while_an_image_is_summed():
    u, sources, equations = sinc_sources(33)
    image, spread = Function(name="image", grid=u.grid), sources.coordinates.data.copy()
    op = Operator([*equations, Inc(image, u.forward)])

    def move_to(places):
        return lambda _: np.copyto(sources.coordinates.data, places)

    with pytest.raises(sg.Unsupported, match="crowded the sparse points of `Kernel`"):
        op.advance(2, move_to(4))
    u.data[:] = image.data[:] = 0
    op.advance(2, move_to(spread))
    arrivals = (spread == 4).all(axis=1).sum()
    assert_allclose(image.data[4, 4, 4], 800 + arrivals / 10, rtol=2e-7)


def test_an_override_that_makes_a_short_sum_long():
    places, terms = listed("places", np.zeros(8, np.int32)), listed("terms", np.full(8, TENTH))
    bins = field("bins", unit_grid(2, dtype=np.float32))
    op = Operator(Inc(bins[places], terms))
    op.apply(places=np.arange(100_000, dtype=np.int32) % 2, terms=np.full(100_000, TENTH))
    assert_allclose(bins.data, 5000, rtol=2e-7)


def test_derivatives_of_clustered_sinc_points():
    u, points, equations = sinc_sources(33)
    points.coordinates.data[:] = 4
    tenths = points.data.copy()
    _, (change,) = sg.jvp(Operator(equations), [u], [points], [tenths], time_M=0)
    assert_allclose(change[1, 4, 4, 4], 400, rtol=2e-7)

    # The adjoint of an interpolation is an injection.
    recording = Operator([Eq(u.forward, u), points.interpolate(u)])
    (gradient,) = sg.vjp(recording, [points], [u], time_M=0)[1]([tenths])
    expected = np.zeros(u.shape)
    expected[0, 4, 4, 4] = 400
    assert_allclose(gradient, expected, rtol=2e-7)


@LANGUAGES
def test_the_gradient_of_a_table_that_is_looked_up_often(language):
    places = listed("places", np.arange(100_000, dtype=np.int32) % 2)
    table = field("table", unit_grid(2, dtype=np.float32))
    found = listed("found", np.zeros(100_000, np.float32))
    _, pullback = sg.vjp(Operator(Eq(found, table[places]), language=language), [found], [table])
    assert_allclose(pullback([np.full(100_000, TENTH)])[0], 5000, rtol=2e-7)


def test_the_gradient_of_a_long_sum_into_a_time_level():
    grid, k = sg.Grid((4,)), sg.Dimension("k")
    u = sg.TimeFunction(name="u", grid=grid)
    terms = sg.Function(name="terms", dimensions=(k,), shape=(100,))
    step = [Eq(u.forward, u), Inc(u[grid.stepping_dim + 1, k % 4], terms)]
    _, pullback = sg.vjp(Operator(step, language="numpy"), [u], [terms], time_M=1)
    np.testing.assert_array_equal(pullback([np.ones(u.shape, np.float32)])[0], 3)


def test_sums_into_bins_of_time():
    line, steps = unit_grid(4, dtype=np.float32), 100_000
    (x,), time, phase = line.dimensions, line.time_dim, sg.Dimension("phase")
    u = TimeFunction(name="u", grid=line)
    by_phase = Function(name="by_phase", grid=line, dimensions=(phase, x), shape=(4, 4))
    by_half = Function(name="by_half", dimensions=(K,), shape=(2,), dtype=np.float32)
    u.latest = TENTH
    sums = [Inc(by_phase[time % 4, x], u), Inc(by_half[time // (steps // 2)], u)]
    op, seen = Operator([Eq(u.forward, u), *sums]), []
    op.advance(steps, callback=lambda taken: seen.append(by_phase.data[0, 0]), every=steps // 2)
    assert_allclose(by_phase.data, TENTH * steps / 4, rtol=1e-6)
    assert_allclose(by_half.data, TENTH * steps * 2, rtol=1e-6)
    assert_allclose(seen[0], TENTH * steps / 8, rtol=1e-6)
