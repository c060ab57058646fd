"""On stretched and radial axes nothing grows, and a source at the centre has its whole strength."""

import numpy as np
import pytest
import sympy
from helpers import observed_order
from scipy.sparse.linalg import spsolve
from scipy.special import erfc, exp1, j1, jn_zeros

from stencilgen import (
    CELL,
    NODE,
    Dimension,
    Dirichlet,
    Eq,
    Function,
    Grid,
    Neumann,
    Operator,
    Robin,
    Solve,
    SparseFunction,
    TimeFunction,
    VectorFunction,
    diffusion,
    div,
    evaluate,
    grad,
    integral,
    linear_operator,
    solve,
    switchconfig,
)

PLACES = pytest.mark.parametrize("place", [NODE, CELL], ids=["nodes", "cells"])
RADII = pytest.mark.parametrize("geometry", ["axisymmetric", "spherical"])
CELLS = 18
WIDTHS = {
    "even": np.ones(CELLS),
    "smooth": 1.08 ** np.arange(CELLS),
    "jumps": np.repeat([1, 4, 1], CELLS // 3),
    "random": np.random.default_rng(0).uniform(0.5, 1.5, CELLS),
    "Chebyshev": np.sin(np.pi * (np.arange(CELLS) + 0.5) / CELLS),
}


@pytest.fixture(autouse=True)
def interpreted():
    with switchconfig(language="numpy"):
        yield


def grid_of(widths, geometry="cartesian", start=0.0):
    nodes = start + np.append(0, np.cumsum(widths)) / np.sum(widths)
    return Grid(nodes=nodes, geometry=geometry, dtype=np.float64)


def columns_of(name, grid, **options):
    """A field with a copy for each of its points, and one more."""
    (size,) = grid.shape
    axes = (grid.stepping_dim, Dimension("column"), *grid.dimensions)
    shape = (3, size + 1, size)
    return TimeFunction(name=name, grid=grid, dimensions=axes, shape=shape, time_order=2, **options)


def one_step(u, equations):
    """The matrix and the offset by which the equations take `u` to `u.forward`."""
    u.data[1] = np.eye(*u.shape[1:])
    Operator(equations).apply(time_m=1, time_M=1)
    offset = np.array(u.data[2, -1])
    matrix = (u.data[2, :-1] - offset).T
    is_free = abs(matrix).sum(axis=0) > 0  # The others are set by a boundary.
    return matrix[np.ix_(is_free, is_free)], offset[is_free], is_free


def white_noise(name, grid, **options):
    k = Function(name=name, grid=grid, **options)
    k.data[:] = 10 ** np.random.default_rng(ord(name)).uniform(-1, 1, grid.shape)
    return k


def assert_conserves_energy(matrix):
    """It is symmetric and negative in a diagonal norm, and so is its sum with other axes."""
    norm = np.cumprod([1, *(np.diag(matrix, 1) / np.diag(matrix, -1))])
    assert norm.min() > 0
    scale = np.sqrt(abs(norm * np.diag(matrix)))
    weighted = norm[:, None] * matrix / np.outer(scale, scale)
    assert abs(weighted - weighted.T).max() < 1e-11
    assert np.linalg.eigvalsh(weighted).max() < 1e-11


RATES = {
    "laplace": lambda u, k: k * u.laplace,
    "div grad": lambda u, k: div(k * grad(u)),
    "diffusion": lambda u, k: diffusion(k, u),
}
WAVES = [
    # The rate, the widths, the geometry, the first node, the order, and the walls.
    ("div grad", "even", "spherical", 0, 4, (None, Neumann(0))),
    ("div grad", "smooth", "axisymmetric", 0, 8, (None, Dirichlet(0))),
    ("div grad", "random", "axisymmetric", 0.3, 4, (Robin(3, 1, 1), Neumann(1))),
    ("div grad", "jumps", "cartesian", 0, 8, (Dirichlet(1), Robin(3, 1, 1))),
    ("diffusion", "smooth", "cartesian", 0, 8, (Neumann(0), Neumann(1))),
    ("laplace", "even", "axisymmetric", 0, 8, (None, Robin(3, 1, 1))),
    ("laplace", "even", "axisymmetric", 0, 6, (Dirichlet(0), None)),
    ("laplace", "smooth", "spherical", 0, 4, (None, Neumann(0))),
    ("laplace", "random", "spherical", 0.3, 4, (Neumann(1), Dirichlet(1))),
    ("laplace", "Chebyshev", "cartesian", 0, 8, (None, None)),
]


@PLACES
@pytest.mark.parametrize(("rate", "widths", "geometry", "start", "order", "walls"), WAVES, ids=str)
def test_a_wave_keeps_its_energy_in_any_medium(rate, widths, geometry, start, order, walls, place):
    grid = grid_of(WIDTHS[widths], geometry, start)
    options = {"space_order": order, "staggered": place}
    u = columns_of("u", grid, bc={grid.dimensions[0]: walls}, **options)
    k = white_noise("k", grid, bc=Neumann(0) if rate == "div grad" else None, **options)
    matrix, _, _ = one_step(u, Eq(u.forward, RATES[rate](u, k) - u.backward))
    assert_conserves_energy(matrix)


def acoustics(grid, order, places, walls):
    """The matrix by which the pressure comes back to itself through the velocity."""
    (r,), (for_p, for_v) = grid.dimensions, places
    on_axis = Dirichlet(0) if grid.geometry != "cartesian" else walls[1]
    p = columns_of("p", grid, space_order=order, staggered=for_p, bc=walls[0])
    v = columns_of("v", grid, space_order=order, staggered=for_v, bc={r: (on_axis, walls[1])})
    b, k = white_noise("b", grid, staggered=for_v), white_noise("k", grid, staggered=for_p)
    steps = [Eq(v.forward, b * p.dxc if for_p == for_v and order == 2 else b * grad(p)[0])]
    outflow = v.forward.dxc if for_p == for_v and order == 2 else div(VectorFunction([v.forward]))
    return one_step(p, [*steps, Eq(p.forward, k * outflow)])[0]


RIGID, SOFT = (Neumann(0), Dirichlet(0)), (Dirichlet(0), Neumann(0))


@pytest.mark.parametrize("places", [(NODE, CELL), (CELL, NODE)], ids=["nodes", "cells"])
@pytest.mark.parametrize(
    ("widths", "geometry", "walls"),
    [
        ("random", "cartesian", RIGID),
        ("smooth", "axisymmetric", SOFT),
        ("even", "spherical", RIGID),
    ],
)
def test_staggered_acoustics_keeps_its_energy(widths, geometry, walls, places):
    assert_conserves_energy(acoustics(grid_of(WIDTHS[widths], geometry), 8, places, walls))


@pytest.mark.parametrize(
    ("widths", "geometry", "order"),
    [("random", "cartesian", 2), ("jumps", "cartesian", 4), ("smooth", "axisymmetric", 4)],
)
def test_no_wave_grows_with_both_fields_on_the_nodes(widths, geometry, order):
    matrix = acoustics(grid_of(WIDTHS[widths], geometry), order, (NODE, NODE), RIGID)
    squares = np.linalg.eigvals(matrix)
    assert max(squares.real.max(), abs(squares.imag).max()) < 1e-12 * abs(squares).max()


def test_a_beam_keeps_its_energy():
    grid = grid_of(WIDTHS["jumps"])
    u = columns_of("u", grid, space_order=8, bc=Dirichlet(0))
    matrix, _, _ = one_step(u, Eq(u.forward, -white_noise("k", grid) * u.dx4 - u.backward))
    assert_conserves_energy(matrix)


@pytest.mark.parametrize("widths", ["jumps", "Chebyshev"])
def test_no_heat_grows_on_rough_nodes(widths):
    grid = grid_of(WIDTHS[widths])
    u = columns_of("u", grid, space_order=8, bc=Dirichlet(1))
    matrix, _, _ = one_step(u, Eq(u.forward, white_noise("k", grid) * u.laplace))
    assert_conserves_energy(matrix)


@PLACES
def test_diffusion_conserves_the_integral_in_a_wave_too(place):
    grid = grid_of(WIDTHS["smooth"])
    options = {"space_order": 4, "staggered": place}
    u = TimeFunction(name="u", grid=grid, time_order=2, bc=Neumann(0), **options)
    u.data[:] = white_noise("u", grid).data
    before = evaluate(integral(u))
    rate = diffusion(white_noise("k", grid, **options), u)
    Operator(Eq(u.forward, 2 * u - u.backward + 1e-5 * rate)).advance(20)
    assert np.isclose(evaluate(integral(u)), before, rtol=1e-13)


def error_of_steady_wave(grid, rate, exact, walls, place):
    """That of the solution of `rate(u) - u = f`, with the weights and the ghosts of a wave."""
    (x,), (X,) = grid.dimensions, grid.coordinates
    power = ["cartesian", "axisymmetric", "spherical"].index(grid.geometry)
    u = columns_of("u", grid, space_order=4, staggered=place, bc={x: walls})
    medium = 2 + sympy.cos(sympy.pi * (X - grid.origin[0]))
    k = Function(name="k", grid=grid, space_order=4, staggered=place)
    k.data = evaluate(medium, at=k)
    matrix, offset, is_free = one_step(u, Eq(u.forward, RATES[rate](u, k) - u.backward))

    inner, outer = (1, medium) if rate == "laplace" else (medium, 1)
    flux = inner * exact.diff(X)
    right_side = outer * (flux.diff(X) + power * flux / X) - exact
    values, wanted = (
        sympy.lambdify("X", own.subs(X, sympy.Symbol("X")))(evaluate(X, at=k)[is_free] + 1e-30)
        for own in (exact, right_side)
    )
    return abs(np.linalg.solve(matrix - np.eye(len(matrix)), wanted - offset) - values).max()


@PLACES
@pytest.mark.parametrize("rate", ["laplace", "div grad"])
@pytest.mark.parametrize("geometry", ["cartesian", "axisymmetric", "spherical"])
def test_symmetric_weights_have_the_order_of_the_scheme(geometry, rate, place, report):
    """The solution vanishes at the outer wall, and is even about the first node."""
    errors = []
    for cells in (64, 128):
        grid = grid_of(np.exp((np.arange(cells) + 0.5) / cells), geometry)
        (X,) = grid.coordinates
        walls = (Neumann(0) if geometry == "cartesian" else None, Dirichlet(0))
        errors.append(error_of_steady_wave(grid, rate, sympy.exp(-30 * X**2), walls, place))
    report(order=observed_order([2, 1], errors), error=errors[-1])
    # Beside a centre, the error goes as `h**4 * log(h)`.
    assert observed_order([2, 1], errors) > (3.9 if geometry == "cartesian" else 3.4)
    assert errors[-1] < 3e-6


@PLACES
@pytest.mark.parametrize("rate", ["laplace", "div grad"])
def test_a_flux_through_a_curved_wall_drives_a_wave_to_second_order(rate, place, report):
    errors = []
    for cells in (32, 64):
        grid = grid_of(np.ones(cells), "spherical", 0.5)
        walls = Neumann(-np.exp(0.5)), Robin(2, 1, 3 * np.exp(1.5))
        errors.append(error_of_steady_wave(grid, rate, sympy.exp(*grid.coordinates), walls, place))
    report(order=observed_order([2, 1], errors), error=errors[-1])
    assert observed_order([2, 1], errors) > 1.8


@PLACES
def test_a_swirl_decays_in_its_bessel_mode(place, report):
    root, errors = jn_zeros(1, 1)[0], []
    for cells in (48, 96):
        grid = grid_of(np.ones(cells), "axisymmetric")
        (r,), (R,) = grid.dimensions, grid.coordinates
        u = columns_of("u", grid, space_order=4, staggered=place, bc={r: (Dirichlet(0),) * 2})
        matrix, _, is_free = one_step(u, Eq(u.forward, u.laplace))
        radii = evaluate(R, at=u)[0, is_free]
        mode = j1(root * radii)
        found = np.linalg.solve(matrix - np.diag(radii**-2), -(root**2) * mode)
        errors.append(abs(found - mode).max())
    report(order=observed_order([2, 1], errors), error=errors[-1])
    assert observed_order([2, 1], errors) > 2.8


def source_at_centre(grid):
    source = SparseFunction("source", grid, 1, [(0.0,)])
    source.data[:] = 1
    return source


@RADII
@PLACES
@pytest.mark.parametrize(("rate", "order"), [("laplace", 8), ("div grad", 4)])
def test_a_source_of_heat_at_the_centre(rate, order, place, geometry):
    grid, dt, steps = grid_of(np.ones(40), geometry), 5e-5, 200
    u = TimeFunction(name="u", grid=grid, space_order=order, staggered=place, bc=Neumann(0))
    source = source_at_centre(grid)
    step = Eq(u.forward, u + dt * RATES[rate](u, 1))
    Operator([step, source.inject(u.forward, source * dt / grid.volume_cell)]).advance(steps)

    radii = evaluate(*grid.coordinates, at=u)[4:10]
    scaled = radii / np.sqrt(4 * dt * steps)
    exact = erfc(scaled) / radii if geometry == "spherical" else exp1(scaled**2)
    assert np.allclose(u.latest[4:10], exact / (4 * np.pi), rtol=0.01)


def potential_of_unit_source(grid, radii):
    """Outside the source, and earthed at the last node."""
    outer = grid.nodes[0][-1]
    if grid.geometry == "cartesian":
        return outer - radii
    if grid.geometry == "axisymmetric":
        return np.log(outer / radii) / (2 * np.pi)
    return (1 / radii - 1 / outer) / (4 * np.pi)


@PLACES
@pytest.mark.parametrize(
    ("rate", "widths", "geometry", "start", "order", "node"),
    [
        ("laplace", [1] * 8 + [3] * 16, "cartesian", 0, 8, 8),
        ("laplace", [1] * 8 + [3] * 16, "cartesian", 0, 2, 8),
        ("div grad", [1] * 8 + [2] * 16, "axisymmetric", 0, 4, 8),
        ("laplace", [1] * 24, "spherical", 0, 4, 1),
        ("div grad", [1] * 24, "spherical", 0.1, 4, 0),
    ],
    ids=["jump", "jump at order 2", "radial jump", "beside the centre", "on an inner wall"],
)
def test_a_source_has_its_strength_anywhere(rate, widths, geometry, start, order, node, place):
    grid = grid_of(widths, geometry, start)
    walls = {grid.dimensions[0]: (Neumann(0), Dirichlet(0))}
    u = columns_of("u", grid, space_order=order, staggered=place, bc=walls)
    source = SparseFunction("source", grid, 1, [(grid.nodes[0][node],)], initializer=[1])
    step = Eq(u.forward, RATES[rate](u, 1))
    matrix, offset, is_free = one_step(
        u, [step, source.inject(u.forward, source / grid.volume_cell)]
    )
    radii = evaluate(*grid.coordinates, at=u)[0, is_free]
    steady = np.linalg.solve(matrix, -offset)
    assert np.isclose(steady[-8], potential_of_unit_source(grid, radii[-8]), rtol=3e-3)


@PLACES
@RADII
@pytest.mark.parametrize(("rate", "order"), [("laplace", 4), ("div grad", 8)])
def test_the_whole_flux_comes_out_of_a_thin_well(rate, order, geometry, place):
    grid = grid_of(np.ones(20), geometry, 0.005)  # Its radius is a tenth of a cell.
    area = 2 * np.pi * 0.005 if geometry == "axisymmetric" else 4 * np.pi * 0.005**2
    walls = {grid.dimensions[0]: (Neumann(1 / area), Dirichlet(0))}
    u = columns_of("u", grid, space_order=order, staggered=place, bc=walls)
    matrix, offset, is_free = one_step(u, Eq(u.forward, RATES[rate](u, 1)))
    radii = evaluate(*grid.coordinates, at=u)[0, is_free]
    steady = np.linalg.solve(matrix, -offset)
    assert np.isclose(steady[8], potential_of_unit_source(grid, radii[8]), rtol=1e-3)
    # The well shortens the stable step no more than the axis would.
    assert abs(np.linalg.eigvals(matrix)).max() * grid.spacing[0] ** 2 < 16


def test_a_source_that_is_stored_for_a_solve_has_its_strength():
    grid = grid_of([1] * 8 + [2] * 16)
    walls = {grid.dimensions[0]: (Neumann(0), Dirichlet(0))}
    u, density = Function(name="u", grid=grid, space_order=4, bc=walls), Function("density", grid)
    source = SparseFunction("source", grid, 1, [(grid.nodes[0][8],)], initializer=[1])
    charge = source.inject(density, source / grid.volume_cell)
    Operator([charge, Solve(u.laplace + density, u)], language="C").apply()
    assert np.allclose(u.data[14:], 1 - grid.nodes[0][14:], atol=1e-6)


def test_the_integral_of_a_source_is_its_strength():
    grid = grid_of(WIDTHS["smooth"])
    density = Function(name="density", grid=grid, space_order=4, bc=Neumann(0))
    source = SparseFunction("source", grid, 2, [(0.01,), (0.6,)], initializer=[1, 2])
    Operator(source.inject(density, source / grid.volume_cell)).apply()
    assert np.isclose(evaluate(integral(density)), 3, rtol=1e-13)


def by_solve(u, density):
    Operator(Solve(Eq(u.laplace, -density), u), language="C").apply()


def by_scipy(u, density):
    stencil = linear_operator(u.laplace, u)
    u.data[:] = spsolve(stencil.tosparse().tocsc(), stencil.right_side(-density.data))


def by_swapping(u, density):
    new = u.func(name="new")
    step = Operator(
        Eq(new, u + 0.25 * u.grid.spacing[0] ** 2 * (u.laplace + density)), language="C"
    )
    for _ in range(300):
        step.apply()
        step.apply(u=new, new=u)


def by_jacobi(u, density):
    level = TimeFunction(name="level", grid=u.grid, space_order=4, bc=Dirichlet(0))
    relaxed = 0.3 * level + 0.7 * solve(level.laplace + density, level)
    Operator(Eq(level.forward, relaxed), language="C").advance(600)
    u.data[:] = level.latest


@pytest.mark.parametrize("method", [by_solve, by_scipy, by_swapping, by_jacobi])
def test_the_potential_of_a_charge_in_an_earthed_sphere(method):
    grid = grid_of(np.ones(12), "spherical")
    u = Function(name="u", grid=grid, space_order=4, bc=Dirichlet(0))
    density, source = Function(name="density", grid=grid), source_at_centre(grid)
    Operator(source.inject(density, source / grid.volume_cell)).apply()
    method(u, density)
    assert np.allclose(u.data[4:], (1 / grid.nodes[0][4:] - 1) / (4 * np.pi), rtol=0, atol=2e-4)


@pytest.mark.parametrize("order_in_time", [1, 2], ids=["heat", "wave"])
def test_an_implicit_step_has_the_weights_of_an_explicit_one(order_in_time):
    grid = grid_of(WIDTHS["smooth"])
    options = {"grid": grid, "space_order": 4, "time_order": order_in_time, "bc": Neumann(0)}
    u, k = TimeFunction(name="u", **options), white_noise("k", grid)
    u.data[:] = start = white_noise("u", grid).data
    change = u.forward - u if order_in_time == 1 else u.forward - 2 * u + u.backward
    Operator(Solve(change - 1e-3 * k * u.forward.laplace, u.forward, 1e-12), language="C").advance(
        1
    )

    explicit = columns_of("explicit", grid, space_order=4, bc=Neumann(0))
    earlier = explicit.backward if order_in_time == 2 else 0
    matrix, _, _ = one_step(explicit, Eq(explicit.forward, k * explicit.laplace - earlier))
    wanted = np.linalg.solve(np.eye(len(matrix)) - 1e-3 * matrix, start)
    assert np.allclose(u.latest, wanted, rtol=1e-9)
