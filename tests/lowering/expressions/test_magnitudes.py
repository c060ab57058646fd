"""What is finite and accurate as written stays so, whatever sympy or a pass would make of it."""

import operator
import pickle

import numpy as np
import pytest
import sympy
from helpers import computed, computed_together, field, unit_grid
from numpy.testing import assert_allclose

import stencilgen as sg
from stencilgen import Constant, Eq, Operator, TimeFunction

SINGLE, DOUBLE = unit_grid(5, dtype=np.float32), unit_grid(5)
# Each takes the module that has its functions, and then its operands.
FORMULAS = [
    (lambda m, p, q: (p / q) ** 4, (2e9, 1e10)),
    (lambda m, p: (p / 1e8) ** 5, (2e7,)),
    (lambda m, p: (p / 1e8) ** 5.5, (2e8,)),
    (lambda m, r: (3.4e-10 / r) ** 12 - (3.4e-10 / r) ** 6, (3.0e-10,)),
    (lambda m, n: 1e-19 * n * n, (1e21,)),
    (lambda m, a, b, c, d: (a / b) * (c / d), (1e25, 2e25, 3e25, 4e25)),
    (lambda m, a, b, c: a / b / c, (1e-30, 2e-25, 3e-25)),
    (lambda m, a, b: (1e-25 * a) * (1e-25 * b), (1e25, 3e25)),
    (lambda m, x: m.exp(x - 90.0), (88,)),
    (lambda m, x: 3 * m.exp((x - 200) / 2.0), (201,)),
    (lambda m, a, b: m.sqrt(1e-30 * a / b), (1e30, 1e-20)),
    (lambda m, t: m.tanh(100.0 * (t - 273.125)), (273.128,)),
    (lambda m, p, q, r: (p - q) + r, (1e10, 1e10, 0.25)),
    (lambda m, p, q: m.cbrt(p) * m.cbrt(q) ** 2 * q, (-8, -27)),
]


def fields_of(values, grid=SINGLE, **options):
    return [field(f"f{n}", grid, value, **options) for n, value in enumerate(values)]


@pytest.mark.parametrize("language", ["numpy", None])
def test_formulas_in_si_units(language):
    values = [formula(sg, *fields_of(operands)) for formula, operands in FORMULAS]
    expected = [formula(np, *map(np.float32, operands)) for formula, operands in FORMULAS]
    found = computed_together(values, SINGLE, language)
    assert_allclose([own[0] for own in found], expected, rtol=3e-6)


@pytest.mark.parametrize("language", ["numpy", None])
@pytest.mark.parametrize("grid", [SINGLE, DOUBLE], ids=["float32", "float64"])
def test_what_cancels_exactly_as_written_does_so_in_an_operator(grid, language):
    """A reciprocal or a fused multiply-add would leave a rounding error, whose root may be NaN."""
    radii = (3, 13, 49, 0.3, 0.9, 2.3)
    zeros = []
    for r, radius in zip(fields_of(radii, grid), radii, strict=True):
        wall = Constant(name=f"wall_{r.name}", value=radius)
        zeros += [
            sg.sqrt(1 - (r / radius) ** 2),
            sg.acos(r / radius),
            (1 - r / wall) ** (1 / 7),
            sg.Piecewise((0, sympy.Eq(r / wall, 1)), (1, True)),
        ]
    a, b = (field(name, grid, [0.1, 0.3, 0.7, 1.1, 1.3]) for name in "ab")
    square = field("square", grid, a.data**2)
    zeros += [a * a - b * b, sg.sqrt(square - a**2), sg.sign(square - b**2)]
    assert not np.any(computed_together(zeros, grid, language))


def test_a_coordinate_that_equals_its_divisor_gives_one():
    grid = sg.Grid(shape=(2,), extent=(0.9,), dtype=np.float64)
    (position,) = grid.coordinates
    assert computed(sg.sqrt(1 - (position / 0.9) ** 2), grid).tolist() == [1, 0]


def test_parts_of_a_complex_quotient_of_real_fields():
    a, b = fields_of((3e25, 4e25))
    admittance = 1 / (a + sympy.I * b)
    found = computed_together([sg.re(admittance), sg.im(admittance), sg.Abs(admittance)], SINGLE)
    assert_allclose([own[0] for own in found], [1.2e-26, -1.6e-26, 2e-26], rtol=1e-6)


def random_formula(rng, dtype, depth):
    """An expression and NumPy's value, or None if that leaves the range or loses digits."""
    reach = 0.8 * np.log10(np.finfo(dtype).max)
    if depth == 0:
        value = dtype(10 ** rng.uniform(-reach, reach))
        kind = rng.choice(["field", "field", "field", "number", "Constant"])
        if kind == "field":
            return field("f", SINGLE if dtype is np.float32 else DOUBLE, value), value
        return float(value) if kind == "number" else Constant(name="c", value=float(value)), value
    while True:
        (a, x), (b, y) = (random_formula(rng, dtype, rng.integers(depth)) for _ in range(2))
        if not sympy.sympify(a).has(sg.Function) and not sympy.sympify(b).has(sg.Function):
            continue
        power = int(rng.choice([-3, -2, 2, 4, 5]))
        choices = [
            lambda m, a, b: a * b,
            lambda m, a, b: a / b,
            lambda m, a, b: a + b,
            lambda m, a, b, n=power: (a / b) ** n,
            lambda m, a, b, n=power: (a * b) ** n,
            lambda m, a, b: m.sqrt(a * b),
            lambda m, a, b: a * b * b,
        ]
        formula = choices[rng.integers(len(choices))]
        try:
            with np.errstate(all="raise"):
                value = formula(np, x, y)
        except FloatingPointError:
            continue
        if abs(np.log10(value)) < reach:
            return formula(sg, a, b), value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("language", ["numpy", None])
def test_random_formulas_of_extreme_magnitudes(dtype, language):
    rng = np.random.default_rng(1)
    values, expected = zip(*(random_formula(rng, dtype, 3) for _ in range(25)), strict=True)
    found = computed_together(values, SINGLE if dtype is np.float32 else DOUBLE, language)
    assert_allclose([own[0] for own in found], expected, rtol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("grid", "centre"), [(SINGLE, 50.0), (SINGLE, 200.5), (DOUBLE, 800.0)])
def test_an_exponential_that_sympy_has_split(grid, centre):
    (x,) = fields_of([centre + 45], grid)
    assert_allclose(computed(2 * sympy.exp(x - centre), grid), 2 * np.exp(45), rtol=1e-6)


def test_the_written_order_survives_what_is_done_to_an_equation():
    (x,), one = SINGLE.dimensions, Constant(name="one", value=1)
    p, q, other = fields_of([2e10, 1e10, 2e10], space_order=2)
    for own in (p, q, other):
        own.data_with_halo[:] = own.data[0]
    ratio, ramp = (p / q) ** 4, field("ramp", SINGLE, np.arange(5), space_order=2)
    u = TimeFunction(name="u", grid=SINGLE)
    forms = [
        sg.solve(u.dt - ratio, u.forward).subs(SINGLE.time_dim.spacing, 1).subs(u, 0),
        (ratio * ramp).dx,
        (ratio * ramp).dx.evaluate,
        ratio.subs(p, other),
        ratio.xreplace({p: other}).shift(x, 1),
        -abs(-ratio) * -one,
        sympy.Max(ratio, 0),
        sympy.expand(ratio),
        sg.floor(ratio + 0.5) % 17,
        sg.cast(ratio, np.int32),
        (ratio * sg.VectorFunction([ramp]))[0] / 2,
        sg.Piecewise((ratio, ratio > 0), (0, True)),
        sg.Real(ratio * (1 + 2j)),
        (sg.VectorFunction([ratio]) * 2)[0] / 2,
        pickle.loads(pickle.dumps(ratio)),
    ]
    assert_allclose([own[2] for own in computed_together(forms, SINGLE)], 16, rtol=1e-6)
    between = field("between", SINGLE, staggered=x)
    Operator([Eq(between, ratio), Eq(ramp, sg.cumsum(ratio, x))], language="numpy")()
    assert_allclose([between.data[2], ramp.data[0]], 16, rtol=1e-6)


def test_expressions_still_compare_and_cancel_as_in_sympy():
    r, u = fields_of([0, 3])
    assert (r / u) ** 4 == r**4 / u**4
    assert_allclose(computed(2 * r * u / r + r, SINGLE), 6)
    assert_allclose(computed((2 * u * u / r).subs(r, u) - u, SINGLE), 3)


@pytest.mark.parametrize("language", ["numpy", None])
def test_constants_may_come_to_any_size_between_calls(language):
    a, b = Constant(name="a"), Constant(name="b")
    f, g, linear, square = fields_of([1e30, 1e-30, 0, 0])
    op = Operator(
        [Eq(linear, a * b * f + g / a / b), Eq(square, (a * f) * (b * f))], language=language
    )
    for a.data, b.data in [(1e-12, 1e-12), (1e-34, 1e-10), (1e-20, 1e-3), (1e-12, 1e-12)] * 2:
        op()
        product = a.data * b.data
        assert_allclose(linear.data, product * 1e30 + 1e-30 / product, rtol=1e-6)
        assert_allclose(square.data, product * 1e60, rtol=1e-6)


def test_a_derivative_on_a_grid_of_nuclear_size():
    grid = sg.Grid(shape=(5,), spacing=(1e-22,))
    f = field("f", grid, 1e-20 * np.arange(5) ** 2, space_order=2)
    assert_allclose(computed(f.dx2, grid)[2], 2e24, rtol=1e-5)


def test_the_gradient_by_a_large_constant():
    c, (f, out) = Constant(name="c", value=1e20), fields_of([2e20, 0])
    op = Operator(Eq(out, 1e20 * (f / c) ** 3), language="numpy")
    by_f, by_c = sg.vjp(op, outputs=[out], wrt=[f, c])[1]([np.ones(5, np.float32)])
    assert_allclose([by_f[0], by_c], [12, -24 * 5], rtol=1e-5)


@pytest.mark.parametrize(("dtype", "reach"), [(np.complex64, 35), (np.complex128, 300)])
@pytest.mark.parametrize("language", ["numpy", None])
def test_complex_values_have_the_range_of_their_parts(dtype, reach, language):
    grid = unit_grid(9, dtype=dtype)
    sizes = 10.0 ** np.linspace(-reach, reach, 9)
    z, w = field("z", grid, (3 + 4j) * sizes), field("w", grid, (1 - 0.5j) * sizes)
    formulas = [
        lambda m, z, w: abs(z),
        lambda m, z, w: m.sqrt(z),
        lambda m, z, w: m.log(z),
        lambda m, z, w: 1 / z,
        lambda m, z, w: (z / w) ** 3,
        lambda m, z, w: abs(z / w) ** 2,
        lambda m, z, w: z / abs(z),
        lambda m, z, w: 1 / m.sqrt(w),
    ]
    found = computed_together([formula(sg, z, w) for formula in formulas], grid, language)
    expected = [formula(np, z.data.astype(complex), w.data.astype(complex)) for formula in formulas]
    assert_allclose(found, expected, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_pythons_equality_is_refused_as_a_condition(compare):
    (f,) = fields_of([3])
    with pytest.raises(sg.InvalidArgument, match="CondEq"):
        sg.Piecewise((1, compare(f, 3)), (0, True))
