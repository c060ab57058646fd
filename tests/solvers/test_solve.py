"""Solve, against exact solutions and against matrices that are written out by hand.

The tests of steps and errors run on the interpreter, which needs no build.
"""

import pickle

import numpy as np
import pytest
import scipy.sparse as sparse
from scipy.sparse.linalg import spsolve

from stencilgen import (
    CELL,
    NODE,
    Constant,
    Dirichlet,
    Eq,
    Function,
    Grid,
    InvalidArgument,
    InvalidOperator,
    InvalidType,
    Neumann,
    NotConverged,
    Operator,
    Robin,
    Solve,
    Symbol,
    TempFunction,
    TimeFunction,
    Unsupported,
    VectorFunction,
    VectorTimeFunction,
    cos,
    diffusion,
    div,
    evaluate,
    exp,
    grad,
    runge_kutta,
    sin,
    switchconfig,
)

PI = np.pi


@pytest.fixture
def interpreted():
    with switchconfig(language="numpy", platform="cpu64"):
        yield


def grid_of(*shape, **options):
    return Grid(shape=shape, **{"dtype": np.float64} | options)


def field(name, grid, values=0, kind=Function, **options):
    made = kind(name=name, grid=grid, **{"space_order": 2} | options)
    made.data[...] = values
    return made


def nodes(grid):
    lines = (h * np.arange(n) for n, h in zip(grid.shape, grid.spacing, strict=True))
    return np.meshgrid(*lines, indexing="ij")


def solved(equation, unknown, **options):
    Operator(solve := Solve(equation, unknown, **options)).apply()
    return solve


# Poisson's equation


MEDIA = {
    "smooth": lambda xs: 10.5 + 9.5 * np.prod([np.sin(2 * PI * x) for x in xs], 0),
    "inclusion": lambda xs: 1 + 19.0 * (sum((x - 0.45) ** 2 for x in xs) < 0.07),
    "checkers": lambda xs: 1 + 19.0 * (sum(np.floor(5.3 * x) for x in xs) % 2),
}


def divergence_of_flux(k, p, spacing):
    """At the inner points, with the mean of `k` between each two."""
    total = 0
    for axis, h in enumerate(spacing):
        k_along, p_along = np.moveaxis(k, axis, 0), np.moveaxis(p, axis, 0)
        flux = (k_along[1:] + k_along[:-1]) / 2 * np.diff(p_along, axis=0)
        inner = (slice(None), *[slice(1, -1)] * (p.ndim - 1))
        total = total + np.moveaxis(np.diff(flux, axis=0)[inner], 0, axis) / h**2
    return total


@pytest.mark.parametrize(
    "shapes",
    [[(1000,)], [(65, 65), (257, 257), (200, 37), (3, 4)], [(33, 33, 33), (20, 41, 9)]],
    ids=["1-D", "2-D", "3-D"],
)
def test_a_twentyfold_coefficient_takes_at_most_twelve_iterations(shapes):
    op = None
    for shape in shapes:
        grid = grid_of(*shape)
        p, k, b = field("p", grid, bc=Dirichlet(0)), field("k", grid), field("b", grid, 1)
        if op is None:  # The same Operator serves the other shapes.
            op = Operator(solve := Solve(Eq(div(k * grad(p)), b), p))
        for medium in MEDIA.values():
            p.data[:], k.data[:] = 0, medium(nodes(grid))
            op.apply(p=p, k=k, b=b)
            residual = np.sqrt(np.mean((divergence_of_flux(k.data, p.data, grid.spacing) - 1) ** 2))
            assert residual <= 1e-8 and solve.iterations <= 12
            assert solve.residual == pytest.approx(residual, abs=1e-10)
        op.apply(p=p, k=k, b=b)
        assert solve.iterations == 0  # It starts from the present value.


def test_a_float32_field_gets_the_rounded_solution_on_a_tiny_domain():
    grid = grid_of(48, 30, extent=(1e-6, 2e-6), periodic=True, dtype=np.float32)
    X, Y = nodes(grid)
    mode = np.sin(2e6 * PI * X) * np.cos(2e6 * PI * Y)
    eigenvalue = sum(4 * np.sin(1e6 * PI * h) ** 2 / h**2 for h in grid.spacing)
    p, b = field("p", grid, 7), field("b", grid, -eigenvalue * mode)
    assert solved(Eq(p.laplace, b), p).iterations <= 10
    assert np.abs(p.data - mode).max() < 3e-7


class TestProblems:
    def test_advection_is_solved_as_a_direct_method_does(self):
        grid, n = grid_of(34, 34), 32
        p, h = field("p", grid, bc=Dirichlet(0)), grid.spacing[0]
        assert solved(Eq(p.dxc - 0.005 * p.laplace, 1), p, rtol=1e-11).iterations <= 25
        second = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (n, n)) / h**2
        first = sparse.diags([-1.0, 1.0], [-1, 1], (n, n)) / (2 * h)
        matrix = sparse.kronsum(-0.005 * second, first - 0.005 * second, "csc")
        assert np.allclose(p.data[1:-1, 1:-1].ravel(), spsolve(matrix, np.ones(n * n)), atol=1e-9)

    def test_a_few_wavelengths_of_helmholtzs_equation_are_solved(self):
        grid = grid_of(49, 49)
        X, Y = nodes(grid)
        p, exact = field("p", grid, bc=Dirichlet(0)), X * (1 - X) * Y * (1 - Y)
        b = field("b", grid, 600 * exact - 2 * X * (1 - X) - 2 * Y * (1 - Y))
        assert solved(Eq(p.laplace + 600 * p, b), p).iterations <= 40
        assert np.allclose(p.data, exact, atol=1e-7)

    def test_thin_cells_are_coarsened_first(self):
        p = field("p", grid_of(33, 33, extent=(1, 0.02)), bc=Dirichlet(0))
        assert solved(Eq(p.laplace, 1), p).iterations <= 10

    def test_a_stretched_axisymmetric_grid_converges_as_fast(self):
        line = np.linspace(-1, 1, 41)
        r, z = np.linspace(0, 1, 33), np.tanh(2 * line) / np.tanh(2)
        grid = Grid(nodes=(r, z), geometry="axisymmetric", dtype=np.float64)
        (_, Z), walls = grid.coordinates, (Neumann(0), Neumann(2))
        p = field("p", grid, bc=dict(zip(grid.dimensions, [walls, Neumann(0)], strict=True)))
        assert solved(Eq(diffusion(1 + Z**2, p), 4 + 4 * Z**2), p, rtol=1e-9).iterations <= 14
        assert np.allclose(p.data, r[:, None] ** 2 - 0.5, atol=1e-3)

    def test_a_plate_bends_as_its_mode_does(self):
        grid = grid_of(33, 33)
        mode, h = np.prod(np.sin(PI * np.array(nodes(grid))), 0), grid.spacing[0]
        w, load = field("w", grid, bc=Dirichlet(0)), field("load", grid, mode)
        assert solved(Eq(w.laplace.laplace, load), w).iterations <= 25
        assert np.allclose(w.data * (8 * np.sin(PI * h / 2) ** 2 / h**2) ** 2, mode, atol=1e-7)

    def test_a_centred_difference_of_a_centred_difference_is_preconditioned(self):
        grid = grid_of(32, 32, periodic=True)
        p = field("p", grid)
        u = field("u", grid, np.random.default_rng(0).random(grid.shape))
        assert solved(Eq(p.dxc.dxc + p.dyc.dyc, u.dxc), p).iterations <= 30

        def centred(values, axis):
            return 16 * (np.roll(values, -1, axis) - np.roll(values, 1, axis))

        left = sum(centred(centred(p.data, axis), axis) for axis in (0, 1))
        assert np.allclose(left, centred(u.data, 0), atol=1e-5)

    def test_points_outside_a_subdomain_and_in_a_halo_are_boundary_values(self):
        grid = grid_of(20, 15)
        X, Y = nodes(grid)
        p = field("p", grid, X * Y)
        p.data[1:-1, 1:-1] = 5
        solved(Eq(p.laplace, 0, subdomain=grid.interior), p, rtol=1e-12)
        assert np.allclose(p.data, X * Y, atol=1e-10)
        p.data_with_halo[:], p.data[:] = 3, 0
        op = Operator(Solve(p.laplace, p, rtol=1e-12))
        op.apply()
        assert np.allclose(p.data, 3, atol=1e-10)
        bare, with_halo = np.ones(p.shape), np.full(p.shape_with_halo, 2.0)
        op.apply(p=bare)
        op.apply(p=with_halo)
        assert not bare.any() and np.allclose(with_halo, 2, atol=1e-10)

    def test_a_mask_may_fix_the_values_around_a_disc(self):
        grid = grid_of(65, 65)
        squares = sum((line - 0.5) ** 2 for line in nodes(grid))
        p, exact = field("p", grid, bc=Dirichlet(0.5)), field("exact", grid, squares)
        inside = field("inside", grid, squares < 0.16)
        equation = inside * (p.laplace - 4) + (1 - inside) * (p - exact)
        assert solved(equation, p, rtol=1e-10).iterations <= 15
        assert np.allclose(p.data[1:-1, 1:-1], squares[1:-1, 1:-1], atol=1e-7)

    def test_a_mask_gives_the_same_solution_in_any_unit_of_length(self):
        solutions = []
        for length in (1, 1e-6, 1e6):
            grid = grid_of(17, 17, extent=(length, length))
            p, free = field("p", grid, bc=Neumann(0)), field("free", grid, 1)
            free.data[6:10, 6:10] = 0
            solved(free * (p.laplace + 1 / p.dimensions[0].spacing ** 2) + (1 - free) * (p - 1), p)
            solutions.append(np.array(p.data))
        assert np.allclose(solutions, solutions[0], rtol=1e-6) and solutions[0].max() > 10

    def test_a_floating_conductor_has_its_value_or_is_refused(self):
        grid = grid_of(41)
        (x,) = grid.dimensions
        p = field("p", grid, bc={x: (Dirichlet(1), Dirichlet(0))})
        k = field("k", grid, 1, staggered=x)
        op = Operator(Solve(diffusion(k, p), p))
        k.data[10:20] = k.data[30:] = 1e-9
        op.apply()
        assert np.allclose(p.data[20:30], 0.5, atol=1e-6)
        p.data[:], k.data[10:20], k.data[30:] = 0, 1e-14, 1e-14
        with pytest.raises(NotConverged, match="differ too much"):
            Operator(Solve(diffusion(k, p), p)).apply()

    @pytest.mark.parametrize("kind", [TimeFunction, Function])
    def test_a_small_change_of_a_large_value_is_not_lost(self, kind):
        grid, dt = grid_of(41), 1e-5
        bump = 1e-3 * np.sin(PI * grid.nodes[0])
        u, old = field("u", grid, 300 + bump, kind, bc=Dirichlet(300)), field("old", grid)
        if kind is TimeFunction:
            Operator(Solve(u.dt - u.forward.laplace, u.forward)).advance(1, dt=dt)
        else:
            Operator([Eq(old, u), Solve((u - old) / dt - u.laplace, u)]).apply()
        change = (u.latest if kind is TimeFunction else u.data) - (300 + bump)
        assert np.allclose(change, -(PI**2) * dt * bump, rtol=2e-3, atol=1e-12)

    def test_sources_that_all_but_cancel_are_solved_for_as_far_as_rounding_allows(self):
        grid = grid_of(41)
        wave = 1e-11 * np.sin(PI * grid.nodes[0])
        p, inflow = field("p", grid, bc=Dirichlet(0)), field("inflow", grid, 1 + wave)
        solved((p + field("datum", grid, 1, bc=Neumann(0))).dx2 + inflow - 1, p)
        assert np.allclose(p.data, wave / PI**2, rtol=0, atol=1e-14)

    def test_a_wall_may_be_held_in_part(self):
        grid = grid_of(21, 17)
        (x, y), (X, Y) = grid.dimensions, grid.coordinates
        held = field("held", grid, np.arange(17) < 8)
        exact = X**2 - Y**2
        bc = {x: (Robin(held, 1 - held, held * exact), Dirichlet(exact)), y: Dirichlet(exact)}
        p = field("p", grid, bc=bc)
        solved(p.laplace, p, rtol=1e-12)
        assert np.allclose(p.data, nodes(grid)[0] ** 2 - nodes(grid)[1] ** 2, atol=1e-10)

    @pytest.mark.parametrize("staggered", [None, CELL])
    def test_insulated_walls_give_the_solution_whose_mean_is_zero(self, staggered):
        grid = grid_of(25, 18)
        (X, Y), half = grid.coordinates, 0.5 * (staggered is CELL)
        p = field("p", grid, 4, bc=Neumann(0), staggered=staggered)
        assert solved(Eq(p.laplace, cos(PI * X) * cos(PI * Y)), p, rtol=1e-10).iterations <= 12
        lines = zip(nodes(grid), grid.spacing, strict=True)
        mode = np.prod([np.cos(PI * (x + half * h)) for x, h in lines], 0)
        eigenvalue = sum(4 * np.sin(PI * h / 2) ** 2 / h**2 for h in grid.spacing)
        assert np.allclose(p.data, -mode / eigenvalue, atol=1e-9)

    def test_a_null_space_comes_and_goes_with_a_constant(self):
        grid = grid_of(20, 20, periodic=True)
        mass = Constant(name="mass", value=0, dtype=np.float64)
        p, b = field("p", grid), field("b", grid, np.sin(2 * PI * nodes(grid)[0]) + 1e-3)
        op = Operator(Solve(Eq(mass * p - p.laplace, b), p, rtol=1e-10))
        for value, mean in [(0, 0), (1e-2, 0.1), (0, 0)]:
            op.apply(mass=value)
            assert p.data.mean() == pytest.approx(mean, abs=1e-7)

    def test_rounding_noise_is_no_imbalance(self):
        grid = grid_of(16, 16, periodic=True)
        p, b = (
            field("p", grid),
            field("b", grid, np.random.default_rng(1).normal(0, 1e-17, 256).reshape(16, 16)),
        )
        solved(Eq(p.laplace, b), p)
        assert np.abs(p.data).max() < 1e-17

    @pytest.mark.parametrize(("of_k", "of_b"), [(1e-70, 1e-90), (1e45, 1e100), (1, 1e-45)])
    def test_sizes_beyond_the_range_of_float32_are_solved_for(self, of_k, of_b):
        grid = grid_of(20, 20)
        mode, h = np.prod(np.sin(PI * np.array(nodes(grid))), 0), grid.spacing[0]
        p, k = field("p", grid, bc=Dirichlet(0)), field("k", grid, of_k)
        solved(Eq(div(k * grad(p)), field("b", grid, of_b * mode)), p, rtol=1e-11)
        assert np.allclose(p.data * of_k / of_b * 8 * np.sin(PI * h / 2) ** 2 / h**2, -mode)


class TestBalance:
    """Between insulated walls the sources must add up to what flows through those."""

    @pytest.fixture
    def problem(self):
        grid = grid_of(49, 41)
        (x, y), b = grid.dimensions, field("b", grid)
        low, high = (Constant(name=name, dtype=np.float64) for name in ("low", "high"))
        p = field("p", grid, bc={x: (Neumann(low), Neumann(high)), y: Neumann(0)})
        solve = Solve(Eq(p.laplace, b), p)
        op = Operator(solve)

        def run(sources, low=0, high=0):
            b.data[:] = sources
            op.apply(low=low, high=high)
            return solve

        return run, *nodes(grid)

    def test_an_error_of_the_grid_is_subtracted_and_reported(self, problem):
        run, X, Y = problem
        solve = run(9 * np.exp(3 * X), low=-3, high=3 * np.exp(3))
        assert solve.imbalance == pytest.approx(9 * (np.exp(3) - 1) / 4 / 48**2, rel=1e-3)
        assert run(((X - 0.4) ** 2 + (Y - 0.5) ** 2 < 0.09) - 0.09 * PI).imbalance
        bump = np.exp(-30 * ((X - 0.4) ** 2 + Y**2))
        assert run(bump - bump.mean()).imbalance

    def test_a_small_real_imbalance_is_an_error(self, problem):
        run, X, Y = problem
        wells = np.zeros(X.shape)
        wells[10, 10], wells[30, 25] = 1, -0.99
        for arguments in [(np.cos(PI * X) * np.cos(PI * Y) + 1e-3,), (wells,), (0, -1, 1.01)]:
            with pytest.raises(NotConverged, match=r"out by 0\.\d+%.*`remove_mean=True`"):
                run(*arguments)

    @pytest.mark.usefixtures("interpreted")
    def test_any_mean_is_removed_on_request(self):
        grid = grid_of(8, spacing=(1,), periodic=True)
        wave = np.cos(PI * np.arange(8) / 2)
        p, b = field("p", grid), field("b", grid, wave + 5)
        assert solved(Eq(p.laplace, b), p, remove_mean=True).imbalance == pytest.approx(5)
        assert np.allclose(p.data, -wave / 2)


# Time


def heat(grid=None, **options):
    """`u = t + x(1 - x)` solves it, and so does the scheme."""
    grid = grid or grid_of(17)
    (X,) = grid.coordinates
    u = field("u", grid, kind=TimeFunction, bc=Dirichlet(grid.time + X * (1 - X)), **options)
    (x,) = nodes(grid)
    u.latest = x * (1 - x)
    return u, Solve(Eq(u.dt, u.forward.laplace + 3), u.forward, rtol=1e-12), x * (1 - x)


@pytest.mark.usefixtures("interpreted")
class TestSteps:
    def test_the_clock_goes_on_through_runs_callbacks_and_pickles(self):
        u, solve, start = heat()
        op, seen = Operator(solve), []
        assert op.apply(time_M=2, dt=0.5).steps == 3
        op.advance(4, dt=0.25, callback=lambda _: seen.append(u.latest[0]), every=2)
        op, u, solve = pickle.loads(pickle.dumps((op, u, solve)))
        op.advance(until=3.2, dt=0.5)
        assert seen == [2, 2.5] and (u.latest_step, u.latest_time) == (9, 3.2)
        assert np.allclose(u.latest, start + 3.2, atol=1e-10) and solve.iterations > 0

    def test_a_saved_field_gets_every_level(self):
        u, solve, start = heat(save=4)
        Operator(solve).apply(dt=0.5)
        assert np.allclose(u.data, start + 0.5 * np.arange(4)[:, None], atol=1e-10)

    def test_equations_around_it_run_in_their_order(self):
        grid = grid_of(5, extent=(4,))
        u, p = field("u", grid, kind=TimeFunction), field("p", grid, bc=Dirichlet(0))
        b, calls = TempFunction(name="b", grid=grid), field("calls", grid)
        equations = [
            Eq(calls, calls + 1),
            Eq(b, -2 - 0 * u, implicit_dims=grid.time_dim),
            Solve(Eq(p.laplace, b), p),  # It has no time, but stands between steps.
            Eq(u.forward, u + p + b),
            Eq(calls, calls + 10 * p),
        ]
        op = Operator(equations)
        op.advance(3, callback=lambda _: None)
        assert np.allclose(u.latest, [-6, 3, 6, 3, -6]) and np.allclose(calls.data, 1 + 10 * p.data)
        assert [f.name for f in op.writes] == ["calls", "p", "u"]

    def test_the_matrix_follows_a_coefficient_that_changes(self):
        grid = grid_of(24, 24)
        mode = np.prod(np.sin(PI * np.array(nodes(grid))), 0)
        u = field("u", grid, mode, kind=TimeFunction, bc=Dirichlet(0))
        solve = Solve(Eq(u.dt, 10 ** (grid.time - 3) * u.forward.laplace), u.forward)
        Operator(solve).advance(5, dt=1)
        rates = 8 * 23**2 * np.sin(PI / 46) ** 2 * 10.0 ** np.arange(-3, 2)
        assert np.allclose(u.latest * np.prod(1 + rates), mode, atol=1e-6)
        assert solve.iterations <= 10

    def test_each_component_of_a_vector_is_solved_for(self):
        grid = grid_of(8, 8, periodic=True)
        v = VectorTimeFunction(name="v", grid=grid, space_order=2)
        wave = np.cos(2 * PI * nodes(grid)[0])
        v.latest = (wave, 2 * wave)
        Operator(Solve(Eq(v.dt, v.forward.laplace), v.forward)).advance(1, dt=0.1)
        factor = 1 + 0.1 * 256 * np.sin(PI / 8) ** 2
        assert np.allclose(np.array(v.latest) * factor, [wave, 2 * wave])

    def test_runge_kutta_solves_again_in_each_stage(self):
        grid = grid_of(9, extent=(8,))
        mode, rate = np.sin(PI * np.arange(9) / 8), 1 / (4 * np.sin(PI / 16) ** 2)
        w, psi = field("w", grid, mode, kind=TimeFunction), field("psi", grid, bc=Dirichlet(0))
        stream = Solve(Eq(psi.laplace, w), psi, rtol=1e-12)
        Operator([stream, runge_kutta({w: psi}, order=3)]).advance(2, dt=0.05)
        z = -0.05 * rate
        assert np.allclose(w.latest, (1 + z + z**2 / 2 + z**3 / 6) ** 2 * mode, atol=1e-10)

    def test_it_can_be_read_and_explained(self):
        _, solve, _ = heat()
        op = Operator(solve)
        op.advance(1, dt=1)
        assert "Kernel_u_matrix" in str(op) and "conjugate gradients" in op.explain()
        with pytest.raises(Unsupported, match="several kernels"):
            op.iet()


# Errors


@pytest.mark.usefixtures("interpreted")
class TestErrors:
    def test_an_equation_without_a_solution_is_an_error(self):
        p = field("p", grid_of(12, 12), 3, bc=Neumann(0))
        with pytest.raises(NotConverged, match=r"residual of 1 .* out by 100%. Subtract the mean"):
            solved(Eq(p.laplace, 1), p)
        assert np.all(p.data == 3)

    def test_too_few_iterations_are_an_error(self):
        p = field("p", grid_of(20, 20), bc=Dirichlet(0))
        with pytest.raises(NotConverged, match=r"residual of \S+ after 2 iterations.*`maxiter`"):
            solved(Eq(p.laplace, 1), p, maxiter=2)

    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    def test_it_recovers_from_values_that_are_not_finite(self):
        grid = grid_of(9, extent=(8,))
        p, k = field("p", grid, bc=Dirichlet(0)), field("k", grid, np.nan)
        op = Operator(Solve(Eq(k * p.laplace, -2), p))
        with pytest.raises(NotConverged, match="NaN or infinity"):
            op.apply()
        k.data[:] = 1
        op.apply()
        assert p.data[4] == pytest.approx(16)

    def test_equations_that_it_cannot_take_are_refused(self):
        grid = grid_of(6, 6)
        p, q, v = field("p", grid), field("q", grid), VectorTimeFunction(name="v", grid=grid)
        z = field("z", grid, dtype=np.complex128)
        for error, words, equation, unknown in [
            (InvalidArgument, "not linear in", Eq(p.laplace, exp(p)), p),
            (InvalidArgument, "not linear in", (p * p.dx).dx, p),
            (InvalidArgument, "does not occur", Eq(q.laplace, sin(q)), p),
            (InvalidType, "is for a Function", p.laplace, p.dx),
            (Unsupported, "one equation for one field", [p.laplace, q.laplace], [p, q]),
            (Unsupported, "each component alone", v.dt - grad(div(v.forward)), v.forward),
            (Unsupported, "tosparse", z.laplace, z),
        ]:
            with pytest.raises(error, match=words):
                Solve(equation, unknown)
        with pytest.raises(InvalidArgument, match="must be positive"):
            Solve(p.laplace, p, rtol=0)

    def test_operators_that_it_cannot_stand_in_are_refused(self):
        grid = grid_of(6)
        p, q, s = field("p", grid), field("q", grid), Symbol(name="s")
        with pytest.raises(Unsupported, match="Keep its value in a Function"):
            Operator([Eq(s, q), Solve(Eq(p.laplace, s), p)])
        with pytest.raises(Unsupported, match="takes no `x_m`"):
            Operator(Solve(Eq(p.laplace, q), p)).apply(x_m=1)
        with pytest.raises(InvalidOperator, match=r"`Solve\(equation, u\)`"):
            Operator(Eq(p.laplace, q))


def test_an_emulated_device_takes_the_same_steps():
    results = []
    for options in ({"language": "numpy"}, {"language": "cuda", "platform": "emulator"}):
        grid = grid_of(16, 14)
        u = field("u", grid, np.cos(PI * nodes(grid)[0]), kind=TimeFunction, bc=Neumann(0))
        solve = Solve(Eq(u.dt, u.forward.laplace), u.forward)
        Operator(solve, **options).advance(2, dt=0.1)
        results.append((solve.iterations, u.latest))
    assert results[0][0] == results[1][0] and np.allclose(results[0][1], results[1][1], atol=1e-8)


@pytest.mark.parametrize("periodic", [True, False], ids=["periodic", "walls"])
def test_a_staggered_projection_of_order_4_is_exact(periodic):
    grid = Grid(shape=(12, 10), periodic=periodic, dtype=np.float64)
    axes = grid.dimensions
    slip = [{d: Dirichlet(0) if d == own else Neumann(0) for d in axes} for own in axes]
    options = {"grid": grid, "space_order": 4}
    v = VectorFunction(name="v", bc=None if periodic else slip, **options)
    p = Function(name="p", staggered=NODE, bc=None if periodic else Neumann(0), **options)
    for component in v:
        component.data[:] = np.random.default_rng(0).normal(size=grid.shape)
    before = abs(evaluate(div(v), at=p)).max()
    Operator([Solve(div(grad(p)) - div(v), p), Eq(v, v - grad(p))]).apply()
    assert abs(evaluate(div(v), at=p)).max() < 1e-6 * before
