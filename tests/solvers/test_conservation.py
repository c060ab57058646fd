"""`diffusion` and `advection`: what they conserve, their orders, and Sod's shock tube."""

import numpy as np
import pytest

from stencilgen import (
    CELL,
    NODE,
    Abs,
    Dirichlet,
    Eq,
    Function,
    Grid,
    InvalidArgument,
    Neumann,
    Operator,
    TimeFunction,
    VectorFunction,
    advection,
    cos,
    diffusion,
    evaluate,
    exp,
    integral,
    runge_kutta,
    sin,
    sqrt,
    switchconfig,
)

NODES = np.expm1(np.linspace(0, 1, 12)) / np.expm1(1)
GRIDS = {
    "walls": {"shape": (12, 9)},
    "periodic": {"shape": (12, 9), "periodic": True},
    "stretched": {"nodes": (NODES, NODES[::-1].max() - NODES[::-1])},
    "axisymmetric": {"nodes": (NODES, NODES), "geometry": "axisymmetric"},
    "spherical": {"shape": (12,), "geometry": "spherical"},
}


@pytest.fixture(autouse=True)
def interpreted():
    with switchconfig(language="numpy"):
        yield


def noise(name, grid, **options):
    f = Function(name=name, grid=grid, **options)
    f.data = np.random.default_rng(len(name)).uniform(0.5, 2, grid.shape)
    return f


def closed_box(kind, place, order):
    grid = Grid(**GRIDS[kind], dtype=np.float64)
    place = -grid.dimensions[0] if place == "below" else place
    bc = None if kind == "periodic" else Neumann(0)
    return grid, noise("u", grid, staggered=place, space_order=order, bc=bc)


def assert_conserves(u, rate):
    change = u.func(name="change", bc=None)
    change.data = evaluate(rate)
    assert abs(evaluate(integral(change))) < 1e-14 * np.abs(change.data).max()


@pytest.mark.parametrize(("place", "order"), [(NODE, 2), (CELL, 2), (NODE, 4), ("below", 4)])
@pytest.mark.parametrize("kind", GRIDS)
def test_diffusion_conserves(kind, place, order):
    grid, u = closed_box(kind, place, order)
    on_faces = noise("faces", grid, staggered=grid.dimensions[0])
    assert_conserves(u, diffusion(noise("kk", grid) * on_faces + exp(grid.coordinates[0]) + u, u))


@pytest.mark.parametrize(
    ("place", "order", "scheme"), [(NODE, 2, "upwind"), (CELL, 2, "weno5"), (NODE, 4, "weno5")]
)
@pytest.mark.parametrize("kind", GRIDS)
def test_advection_conserves_where_no_flow_crosses_the_walls(kind, place, order, scheme):
    grid, u = closed_box(kind, place, order)
    velocity = [X * (1 - X) * exp(X) for X in grid.coordinates]
    assert_conserves(u, advection(velocity, u, scheme))


def test_a_split_flux_does_not_leak_through_a_closed_wall():
    grid = Grid(shape=(12,), dtype=np.float64)
    (X,), u = grid.coordinates, noise("u", grid, bc=Neumann(0))
    assert_conserves(u, advection(X * (1 - X) * exp(X), u, "upwind", speed=3))


def test_a_flux_through_a_wall_changes_the_integral_by_just_that():
    grid = Grid(shape=(9,), extent=(2,), geometry="spherical", dtype=np.float64)
    for place in (NODE, CELL):
        u = noise("u", grid, staggered=place, bc=Neumann(3))
        assert np.isclose(evaluate(integral(diffusion(5, u))), 5 * 3 * 4 * np.pi * 2**2)


def error_of(rate_and_exact, cells, **options):
    grid = Grid(shape=(cells,), extent=(2 * np.pi,), periodic=True, dtype=np.float64)
    (X,), u = grid.coordinates, Function(name="u", grid=grid, **options)
    u.data = evaluate(formula := exp(sin(X)), at=u)
    found, exact = rate_and_exact(u, formula, X)
    return np.abs(evaluate(found) - evaluate(exact, at=u)).max()


@pytest.mark.parametrize("k_place", [NODE, CELL], ids=["k on nodes", "k on faces"])
@pytest.mark.parametrize("order", [2, 4, 6])
def test_order_of_diffusion(order, k_place, report):
    def problem(u, formula, X):
        k = Function(name="k", grid=u.grid, staggered=k_place)
        k.data = evaluate(2 + cos(X), at=k)
        return diffusion(k, u), ((2 + cos(X)) * formula.diff(X)).diff(X)

    coarse, fine = (error_of(problem, cells, space_order=order) for cells in (48, 96))
    report(order=np.log2(coarse / fine), error=fine)
    assert np.log2(coarse / fine) > order - 0.15


@pytest.mark.parametrize(
    ("scheme", "velocity", "order"),
    [
        ("upwind", "formula", 1),
        ("weno5", "constant", 5),
        ("weno5", "formula", 5),
        ("weno5", "faces of order 6", 5),
        ("weno5", "faces of order 2", 2),
    ],
)
def test_order_of_advection(scheme, velocity, order, report):
    def problem(u, formula, X):
        v = exact = -2 if velocity == "constant" else 0.5 + cos(X)  # It changes its sign.
        if velocity.startswith("faces"):
            v = VectorFunction(name="v", grid=u.grid, space_order=int(velocity[-1]))
            v[0].data = evaluate(exact, at=v[0])
        return advection(v, u, scheme), (exact * formula).diff(X)

    coarse, fine = (error_of(problem, cells) for cells in (96, 192))
    report(order=np.log2(coarse / fine), error=fine)
    assert np.log2(coarse / fine) > order - 0.15


def test_a_flow_without_divergence_keeps_a_constant():
    grid = Grid(shape=(9, 8), periodic=True, dtype=np.float64)
    stream, v = noise("stream", grid, staggered=CELL), VectorFunction(name="v", grid=grid)
    Operator([Eq(v[0], stream.dy), Eq(v[1], -stream.dx)]).apply()
    u = Function(name="u", grid=grid, initializer=3)
    assert np.abs(evaluate(advection(v, u))).max() < 1e-11


def test_a_result_is_averaged_to_a_left_side_on_other_points():
    grid = Grid(shape=(8,), periodic=True, dtype=np.float64)
    u, cells = noise("u", grid), Function(name="cells", grid=grid, staggered=CELL)
    for rate in (diffusion(2, u), advection(1, u)):
        own = evaluate(rate)
        assert np.allclose(evaluate(rate, at=cells), (own + np.roll(own, -1)) / 2)


@pytest.mark.parametrize("height", [1e-26, 1, 1e30])
def test_weno_carries_a_jump_without_ringing_in_any_units(height):
    grid = Grid(shape=(100,), periodic=True)
    u = TimeFunction(name="u", grid=grid)
    u.latest[20:50] = height
    start = u.latest / height
    Operator(runge_kutta({u: -advection(1, u)}, order=3), language="C").advance(250, dt=0.004)
    assert u.latest.min() / height > -2e-3 and u.latest.max() / height < 1.002
    assert np.abs(u.latest / height - start).mean() < 0.035


def test_a_layered_medium_at_order_4_keeps_a_positive_diffusivity():
    grid = Grid(shape=(21,), dtype=np.float64)
    k, u = (
        Function(name="k", grid=grid),
        TimeFunction(name="u", grid=grid, space_order=4, bc=Dirichlet(0)),
    )
    k.data[:], k.data[10:] = 0.01, 1
    u.latest = np.random.default_rng(0).random(21)
    Operator(Eq(u.forward, u + 5e-4 * diffusion(k, u))).advance(400)
    assert np.abs(u.latest).max() < 1


def sod_density(x):
    """The exact solution at t = 0.2, from the known state between the waves."""
    sound, velocity, left, right, shock = np.sqrt(1.4), 0.927453, 0.426319, 0.265574, 1.752156
    speed = (x - 0.5) / 0.2
    fan = np.clip((sound - 0.2 * speed) / (1.2 * sound), left**0.2, 1) ** 5
    return np.select([speed < velocity, speed < shock], [fan, right], 0.125)


def test_sods_shock_tube(report):
    grid = Grid(shape=(201,), dtype=np.float64)
    rho, m, E = (
        TimeFunction(name=name, grid=grid, space_order=2, staggered=CELL, bc=Neumann(0))
        for name in ("rho", "m", "E")
    )
    x = evaluate(grid.coordinates[0], at=rho)
    rho.latest, E.latest = np.where(x < 0.5, 1, 0.125), np.where(x < 0.5, 2.5, 0.25)
    v = m / rho
    p = 0.4 * (E - m * v / 2)
    speed = Abs(v) + sqrt(1.4 * p / rho)
    rates = {
        rho: -advection(v, rho, speed=speed),
        m: -advection(v, m, speed=speed) - p.dxc,
        E: -advection(v, E + p, speed=speed),
    }
    Operator(runge_kutta(rates, order=3), language="C").advance(200, dt=1e-3)
    error = np.abs(rho.latest - sod_density(x))[:-1].mean()
    report(error=error)
    assert error <= 4e-3
    assert np.allclose(evaluate([integral(rho), integral(E)]), (0.5625, 1.375), rtol=1e-13)


def test_arguments_that_do_not_fit_are_refused():
    u = Function(name="u", grid=Grid(shape=(5, 5)))
    with pytest.raises(InvalidArgument, match="each of 2 axes"):
        advection(1, u)
    with pytest.raises(InvalidArgument, match="scheme"):
        advection((1, 1), u, "weno3")
    with pytest.raises(InvalidArgument, match="even"):
        diffusion(1, u, order=3)
