import numpy as np
import pytest
import sympy
from helpers import computed, computed_together, field, noise, run, shifted, unit_grid
from numpy.testing import assert_allclose

from stencilgen import (
    Abs,
    Conj,
    Constant,
    Dimension,
    Eq,
    Function,
    Imag,
    Inc,
    Max,
    Operator,
    Real,
    SparseFunction,
    StencilgenError,
    TimeFunction,
    arg,
    cos,
    exp,
    inner,
    log,
    norm,
    solve,
    sqrt,
    sumall,
)

both = pytest.mark.parametrize("language", ["numpy", "openmp"])
GRID = unit_grid(9)
Z, W = (noise(9, seed) - 1 + 1j * (noise(9, seed + 1) - 1) for seed in (0, 2))


def complex_field(name, values=0, dtype=np.complex128):
    return field(name, GRID, values, dtype=dtype, space_order=2)


@both
@pytest.mark.parametrize(("dtype", "rtol"), [(np.complex64, 1e-5), (np.complex128, 1e-13)])
def test_arithmetic_and_functions(dtype, rtol, language):
    z, w = complex_field("z", Z, dtype), complex_field("w", W, dtype)
    pairs = [
        (z * w + 2j, Z * W + 2j),
        (z / w - sympy.I * z, Z / W - 1j * Z),
        (z**3 + w**-2, Z**3 + W**-2),
        (Conj(z * w), np.conj(Z * W)),
        (exp(z) + cos(w), np.exp(Z) + np.cos(W)),
        (sqrt(z) * log(w), np.sqrt(Z) * np.log(W)),
        (z.dx2, shifted(Z, 1) - 2 * Z + shifted(Z, -1)),
    ]
    expressions, expected = zip(*pairs, strict=True)
    assert_allclose(computed_together(expressions, GRID, language, dtype), expected, rtol=rtol)


@both
@pytest.mark.parametrize(("dtype", "rtol"), [(np.complex64, 1e-5), (np.complex128, 1e-13)])
def test_tangents_near_and_far_from_the_axes(dtype, rtol, language):
    values = np.array([*Z[:5], 50 + 1j, -400 - 2j, 1 + 50j, 2 - 400j], dtype)
    z, exact = complex_field("z", values, dtype), values.astype(np.complex128)
    found = computed_together([sympy.tan(z), sympy.tanh(z)], GRID, language, dtype)
    assert_allclose(found, [np.tan(exact), np.tanh(exact)], rtol=rtol)


@both
def test_real_parts_go_into_real_fields(language):
    z = complex_field("z", Z)
    found = computed_together([Real(z), Imag(z * z), Abs(z), arg(z)], GRID, language)
    assert_allclose(found, [Z.real, (Z * Z).imag, abs(Z), np.angle(Z)])


def test_real_fields_make_a_phase():
    angle = field("angle", GRID, noise(9))
    assert_allclose(computed(exp(1j * angle), GRID, dtype=np.complex128), np.exp(1j * angle.data))


def test_complex_constant_can_be_overridden():
    c, z = Constant("c", 1j), complex_field("z", Z)
    op = Operator(Eq(z, c * z), language="numpy")
    op.apply()
    op.apply(c=2 - 1j)
    assert_allclose(z.data, (2 - 1j) * 1j * Z)


def test_schroedinger_steps():
    psi = TimeFunction(name="psi", grid=GRID, space_order=2, dtype=np.complex128)
    psi.data[0] = expected = Z
    step = Eq(psi.forward, solve(sympy.I * psi.dt + psi.laplace, psi.forward))
    run(step, time_M=3, dt=0.05)
    for _ in range(4):
        expected = expected + 0.05j * (shifted(expected, 1) - 2 * expected + shifted(expected, -1))
    assert_allclose(psi.data[0], expected)


@both
def test_fourier_transform_as_a_sum(language):
    k, (x,) = Dimension("k"), GRID.dimensions
    spectrum = Function("spectrum", dimensions=(k,), shape=(9,), dtype=np.complex128)
    run(Inc(spectrum, complex_field("z", Z) * exp(-2j * sympy.pi * k * x / 9)), language)
    assert_allclose(spectrum.data, np.fft.fft(Z))


def test_complex_points():
    z, out = complex_field("z", Z), complex_field("out")
    probe = SparseFunction("probe", GRID, 1, [(2.25,)], dtype=np.complex128)
    run(probe.interpolate(z) + probe.inject(out, 1j * probe))
    value = 0.75 * Z[2] + 0.25 * Z[3]
    assert_allclose(probe.data, [value])
    assert_allclose(out.data, 1j * value * np.array([0, 0, 0.75, 0.25, 0, 0, 0, 0, 0]))


def test_reductions():
    z, w = complex_field("z", Z), complex_field("w", W)
    assert_allclose([norm(z), sumall(z), inner(z, w)], [np.linalg.norm(Z), Z.sum(), Z @ W])


def test_imaginary_part_is_not_dropped_silently():
    with pytest.raises(StencilgenError, match="amplitude"):
        run(Eq(field("amplitude", GRID), complex_field("z", Z)))


@both
def test_zero_to_a_complex_power(language):
    bases, exponents = np.where(np.arange(9) < 4, 0, Z), np.array([0, 2, 1 + 1j, 0.5 - 2j, *W[4:]])
    z, w = complex_field("z", bases), complex_field("w", exponents)
    powers = [z**w, z ** (2 + sympy.I), 2**w, 0 ** (w + 1), z ** (w.dx + 9)]
    found = computed_together(powers, GRID, language, np.complex128)
    assert_allclose(found[:3], [bases**exponents, bases ** (2 + 1j), 2**exponents], rtol=1e-13)
    assert not found[3].any() and not found[4][:4].any()


def test_adding_0j_gives_the_complex_root_of_a_real_field():
    """As in NumPy, where it is how the wavenumber of an evanescent wave is written."""
    grid, values = unit_grid(3), np.array([-4.0, 1.0, 9.0])
    a = field("a", grid, values, space_order=2)
    found = computed(sqrt(a - 2 + 0j) + log(0j + a), grid, dtype=np.complex128)
    assert_allclose(found, np.sqrt(values - 2 + 0j) + np.log(values + 0j))
    assert_allclose(computed(Abs((a + 0j) ** 0.5), grid), [2, 1, 3])
    assert_allclose(computed(2 * (a + 0j), grid), 2 * values)
    assert_allclose(computed((2 * a + 0j).dx, grid)[:2], [10, 16])


def test_so_does_any_complex_number_on_the_real_axis():
    grid, values = unit_grid(3, dtype=np.float64), np.array([-4.0, 1, 9])
    a, z = field("a", grid, values), values + 0j
    roots = [sqrt(a * (1 + 0j)), sqrt(a / (4 + 0j)), sqrt(a - (2 + 0j)), a ** (0.5 + 0j)]
    found = computed_together(roots, grid, dtype=np.complex128)
    assert_allclose(found, np.sqrt([z, z / 4, z - 2, z]))
    reals = [(2 + 0j) * a, a / (2 + 0j), Max(a * (1 + 0j), 0), a ** (2 + 0j)]
    assert_allclose(computed_together(reals, grid), [2 * values, values / 2, [0, 1, 9], values**2])


@pytest.mark.parametrize("language", ["numpy", None])
def test_the_negative_real_axis_has_the_angle_pi(language):
    """However its zero imaginary part came about. With the other root, a wave would grow."""
    grid, values = unit_grid(3), np.array([2.0, 5.0, 10.0])
    a, z = field("a", grid, 1 - values), field("z", grid, values, dtype=np.complex128)
    formulas = [sqrt(1 - z), sqrt(a + 0j), log(1 - z), arg(-z), arg(a)]
    root, logarithm = 1j * np.sqrt(values - 1), np.log(values - 1) + 1j * np.pi
    expected = [root, root, logarithm, np.full(3, np.pi), np.full(3, np.pi)]
    assert_allclose(computed_together(formulas, grid, language, np.complex128), expected)
