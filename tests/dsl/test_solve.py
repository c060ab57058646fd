import numpy as np
import pytest
import sympy
from helpers import computed, field, noise, run, shifted, unit_grid
from numpy.testing import assert_allclose

from stencilgen import Constant, Eq, InvalidArgument, TimeFunction, sin, solve

GRID = unit_grid(7, 6)
DT = GRID.time_dim.spacing


def neighbours(values):
    return sum(shifted(values, k, axis) for k in (-1, 1) for axis in (0, 1))


def wave():
    u = TimeFunction(name="u", grid=GRID, time_order=2, space_order=2)
    u.data[:] = noise(u.shape)
    return u


def test_euler_step_from_an_expression_or_an_equation():
    u = TimeFunction(name="u", grid=GRID, space_order=2)
    for pde in (u.dt - u.laplace, Eq(u.dt, u.laplace), sympy.Eq(u.dt, u.laplace)):
        assert sympy.expand(solve(pde, u.forward) - (u + DT * u.laplace)) == 0


def test_damped_wave():
    u, m, damp = wave(), field("m", GRID, noise(GRID.shape, 1)), field("damp", GRID, 0.3)
    old, now, dt = u.data[0], u.data[1], 0.25
    inertia = m.data / dt**2
    force = neighbours(now) - 4 * now + inertia * (2 * now - old) + 0.3 * now / dt
    step = solve(m * u.dt2 - u.laplace + damp * u.dt, u.forward)
    assert_allclose(computed(step, GRID, time_m=1, time_M=1, dt=dt), force / (inertia + 0.3 / dt))


def test_backward_step_undoes_the_forward_one():
    u = wave()
    start, pde = u.data.copy(), u.dt2 - u.laplace
    run(Eq(u.forward, solve(pde, u.forward)), time_m=1, time_M=9, dt=0.5)
    run(Eq(u.backward, solve(pde, u.backward)), time_m=1, time_M=9, dt=0.5)
    assert_allclose(u.data[:2], start[:2], rtol=1e-12)


def test_known_levels_may_be_nonlinear():
    u = TimeFunction(name="u", grid=GRID)
    step = solve(u.dt + u * u.forward - sin(u), u.forward)
    assert sympy.simplify(step - (u + DT * sin(u)) / (1 + DT * u)) == 0


def test_other_field_may_be_at_the_new_level():
    u, v = wave(), wave()
    assert sympy.expand(solve(u.dt - v.forward.dx, u.forward) - (u + DT * v.forward.dx)) == 0


def test_relaxation_gives_a_jacobi_sweep():
    p, b = field("p", GRID, noise(GRID.shape), space_order=2), field("b", GRID, 2)
    assert_allclose(computed(solve(p.laplace - b, p), GRID), (neighbours(p.data) - 2) / 4)


def test_relaxation_in_pseudo_time_solves_poisson():
    p, b = TimeFunction(name="p", grid=GRID, space_order=2), field("b", GRID, noise(GRID.shape))
    run(Eq(p.forward, solve(p.laplace - b, p)), "openmp", time_M=399)
    assert_allclose(neighbours(p.data[0]) - 4 * p.data[0], b.data, rtol=1e-12)


def test_target_may_be_a_constant():
    c, f = Constant(name="c"), field("f", GRID)
    assert solve(c * f - 2, c) == 2 / f


@pytest.mark.parametrize(
    "pde, word",
    [
        (lambda u: u.dt - u.forward.laplace, "implicit"),
        (lambda u: u.dt2 - u.dt.dx2, "implicit"),
        (lambda u: u.forward**2 - u, "linear"),
        (lambda u: sin(u.forward) - u, "linear"),
        (lambda u: u.dt * u.dt2 - 1, "linear"),
        (lambda u: u.laplace, "does not occur"),
    ],
)
def test_what_is_not_explicit_is_refused(pde, word):
    u = wave()
    with pytest.raises(InvalidArgument, match=word):
        solve(pde(u), u.forward)


def test_target_must_be_a_field():
    u = wave()
    with pytest.raises(TypeError, match="target"):
        solve(u.dt - 1, 2 * u.forward)


@pytest.mark.parametrize("language", ["numpy", "openmp"])
def test_a_steady_background_stays_as_it_is_in_float32(language):
    """Air at rest. Multiplying it by `m/dt**2` and dividing again would round it ever further."""
    grid = unit_grid(16, dtype=np.float32, periodic=True)
    m, damp = field("m", grid, 1 / np.linspace(1.1, 2.6, 16) ** 2), field("damp", grid, 0.01)
    waves = [TimeFunction(name=f"p{n}", grid=grid, time_order=2, space_order=2) for n in range(5)]
    a, b, c, d, e = waves
    residuals = [
        m * a.dt2 - a.laplace,
        m * b.dt2 + damp * b.dt - b.laplace,
        Constant(name="mass", value=0.7) * c.dt2 + 0.013 * c.dtc - c.laplace,
        m * d.dt - d.laplace,
        m * e.dt2 + 0.013 * (e.forward - e.backward) / (2 * DT) - e.laplace,
    ]
    for p in waves:
        p.data[:] = 101325
    steps = [Eq(p.forward, solve(r, p.forward)) for p, r in zip(waves, residuals, strict=True)]
    run(steps, language, time_m=1, time_M=50, dt=0.03)
    for p in waves:
        assert (p.data == 101325).all()


def test_a_stiff_implicit_decay_keeps_its_digits():
    grid = unit_grid(4, dtype=np.float32)
    u, rate = TimeFunction(name="u", grid=grid), field("rate", grid, 1e9)
    u.data[0] = 1
    run(Eq(u.forward, solve(u.dt + rate * u.forward, u.forward)), time_M=0, dt=1)
    assert_allclose(u.data[1], 1e-9, rtol=1e-6)


def test_a_difference_in_time_inside_another_is_taken_at_its_own_levels():
    u, m = wave(), field("m", GRID, 3)
    step = solve(m * (u.dt.dtl(fd_order=1) + u.dt), u.forward)
    expected = (3 * u.data[1] - u.data[0]) / 2
    assert_allclose(computed(step, GRID, time_m=1, time_M=1, dt=1), expected)
