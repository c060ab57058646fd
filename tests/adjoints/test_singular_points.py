"""Gradients where a link of the chain rule is infinite, though the whole is not; and at ties."""

import numpy as np
import pytest
import sympy
from helpers import field, unit_grid
from numpy.testing import assert_allclose

import stencilgen as sg
from stencilgen import Constant, Eq, Max, Min, Operator, Piecewise, exp, sqrt

NOTHING, NEGATIVE = Constant(name="nothing", value=0), Constant(name="negative", value=-1)
# A formula, the point, and its slope there.
SLOPES = [
    (lambda p: p**1.5, 0, 0),
    (lambda p: p**2.5 + p, 0, 1),
    (lambda p: p ** (7 / 3), 0, 0),
    (lambda p: p * sg.cbrt(p), 0, 0),
    (lambda p: p**NOTHING, 0, 0),
    (lambda p: NOTHING * sqrt(p) + p, 0, 1),
    (lambda p: p * sqrt(p**2 + p**4) + 2 * p, 0, 2),
    (lambda p: sg.cos(sqrt(p)), 0, -0.5),
    (lambda p: p**2 * sg.atan2(p, 2 * p + p**3), 0, 0),
    (lambda p: (1 - p) * sg.acos(p), 1, 0),
    (lambda p: 1 / (1 + exp(-p)), -100, 0),
    (lambda p: 1 / sg.cosh(p) ** 2, 200, 0),
    (lambda p: sg.tanh(exp(p)), 100, 0),
    (lambda p: exp(-1 / p), 0, 0),
    (lambda p: 2 / (1 / p + 1 / (p + 3)), 0, 2),
    (lambda p: sg.atan(2 / p), 0, -0.5),
    (lambda p: 1e25 * sg.asinh(p), 1e25, 1),
    (lambda p: sqrt(Max(p, 0)), -1, 0),
    (lambda p: Piecewise((sg.log(p), p > 0), (3 * p, True)), 0, 3),
    (lambda p: Piecewise((sqrt(NEGATIVE) * p, NEGATIVE > 0), (3 * p, True)), 1, 3),
    (lambda p: Max(p, 0) + Min(p, 0), 0, 1),
    (lambda p: Max(p, 0) - Min(p, 0) - sg.Abs(p), 0, 0),
    (lambda p: Max(p**2, 2 - p) + Min(2 - p, p**2), 1, 1),
]


def both_ways(op, outputs, wrt, seeds):
    """The gradient for these cotangents, and the outputs' tangents when all inputs grow alike."""
    _, pullback = sg.vjp(op, outputs=outputs, wrt=wrt)
    ones = [np.ones_like(f.data) for f in wrt]
    return pullback(seeds), sg.jvp(op, outputs=outputs, wrt=wrt, tangents=ones)[1]


@pytest.mark.parametrize("language", ["numpy", None])
def test_finite_slopes(language):
    grid = unit_grid(3, dtype=np.float32)
    inputs = [field(f"p{n}", grid, at) for n, (_, at, _) in enumerate(SLOPES)]
    outputs = [field(f"out{n}", grid) for n in range(len(SLOPES))]
    values = [formula(p) for p, (formula, _, _) in zip(inputs, SLOPES, strict=True)]
    op = Operator(list(map(Eq, outputs, values)), language=language)
    for found in both_ways(op, outputs, inputs, [np.ones(3, np.float32)] * len(SLOPES)):
        expected = [slope for _, _, slope in SLOPES]
        assert_allclose([own[1] for own in found], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_values_and_slopes_in_extreme_units(size):
    grid = unit_grid(3, dtype=np.float32)
    a, b = field("a", grid, 3 * size), field("b", grid, 4 * size)
    outputs = [field("magnitude", grid), field("square", grid)]
    formulas = [sg.Abs(a + sympy.I * b) / size, (a / size) ** 2]
    op = Operator(list(map(Eq, outputs, formulas)), language="numpy")
    values, pullback = sg.vjp(op, outputs=outputs, wrt=[a])
    assert_allclose(values, [[5] * 3, [9] * 3], rtol=1e-6)
    assert_allclose(pullback([np.ones(3, np.float32)] * 2)[0], (3 / 5 + 6) / size, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e200, 1e-200, Constant(name="unit", value=1e200)])
def test_constants_whose_product_leaves_float64_are_refused(unit):
    grid = unit_grid(3)
    a, square = field("a", grid, getattr(unit, "data", unit)), field("square", grid)
    op = Operator(Eq(square, (a / unit) ** 2), language="numpy")
    with pytest.raises(sg.Unsupported, match="beyond the range of float64"):
        both_ways(op, [square], [a], [np.ones(3)])


def test_an_infinite_slope_stays_infinite():
    grid = unit_grid(3)
    p, out = field("p", grid), field("out", grid)
    op = Operator(Eq(out, exp(sqrt(p))), language="numpy")
    with pytest.warns(RuntimeWarning, match="infinity"):
        (gradient,), (tangent,) = both_ways(op, [out], [p], [np.ones(3)])
    assert np.isposinf([gradient, tangent]).all()


@pytest.mark.filterwarnings("ignore:`(value|scaled)` holds NaN")
@pytest.mark.parametrize(
    ("function", "slope"), [(sqrt, 0.25), (sg.log, 0.25), (lambda p: 1 / p, -1 / 16)]
)
def test_cells_that_no_output_reads(function, slope):
    grid = unit_grid(5)
    p, gain = field("p", grid, [0, -1, 0, 4, 1]), field("gain", grid, 1)
    value, scaled = field("value", grid), field("scaled", grid)
    probe = sg.SparseFunction(name="probe", grid=grid, npoint=1, coordinates=[(3.5,)])
    equations = [Eq(value, function(p)), Eq(scaled, gain * value), probe.interpolate(scaled)]
    op = Operator(equations, language="numpy")
    (by_p, by_gain), (tangent,) = both_ways(op, [probe], [p, gain], [np.ones(1)])
    assert_allclose([*by_p[:4], *by_gain[:3]], [0, 0, 0, slope / 2, 0, 0, 0])
    assert_allclose(tangent, by_p.sum() + by_gain.sum())


def test_a_receiver_on_a_node_ignores_the_slope_of_its_neighbour():
    grid = unit_grid(3)
    p = field("p", grid, [0, 4, 0])
    probe = sg.SparseFunction(name="probe", grid=grid, npoint=1, coordinates=[(1,)])
    op = Operator(probe.interpolate(sqrt(p)), language="numpy")
    (gradient,), (tangent,) = both_ways(op, [probe], [p], [np.ones(1)])
    assert_allclose([*gradient, *tangent], [0, 0.25, 0, 0.25])


def test_a_speed_that_other_equations_compute_from_rest():
    grid = unit_grid(4)
    u, square, speed, drag = (field(name, grid) for name in ("u", "square", "speed", "drag"))
    u.data[:] = 0, 0, -1, 2
    equations = [Eq(square, u**2), Eq(speed, sqrt(square)), Eq(drag, speed * u + speed)]
    op = Operator(equations, language="numpy")
    for (found,) in both_ways(op, [drag], [u], [np.ones(4)]):
        assert_allclose(found, [0, 0, 1, 5])


def test_a_harmonic_mean_beside_a_fluid():
    grid = unit_grid(3)
    mu = field("mu", grid, [0, 2, 2], avg_mode="harmonic")
    out = field("out", grid, staggered=grid.dimensions[0])
    op = Operator(Eq(out, mu), language="numpy")
    (gradient,), (tangent,) = both_ways(op, [out], [mu], [np.array([1.0, 0, 0])])
    assert_allclose([*gradient, tangent[0]], [2, 0, 0, 2], atol=1e-12)


def test_the_points_that_tie_for_a_maximum_share_its_gradient():
    grid = unit_grid(4)
    p = field("p", grid, [3, 1, 3, 3])
    top = field("top", grid, dimensions=(sg.Dimension("i"),), shape=(1,))
    op = Operator([Eq(top[0], 0), sg.ReduceMax(top[0], p)], language="numpy")
    (gradient,), (tangent,) = both_ways(op, [top], [p], [np.ones(1)])
    assert gradient[1] == 0 and gradient.sum() == tangent[0] == 1


def test_operands_that_tie_get_equal_shares():
    grid = unit_grid(4)
    values = [[1, 1, 0, 1], [1, 0, 1, 0], [1, 1, 1, 0]]
    inputs, out = [field(f"p{n}", grid, own) for n, own in enumerate(values)], field("out", grid)
    op = Operator(Eq(out, Max(*inputs)), language="numpy")
    found, _ = both_ways(op, [out], inputs, [np.ones(4, out.dtype)])
    assert_allclose(found, values / np.sum(values, axis=0), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 5e-6), (np.float64, 2e-14)])
def test_small_slopes_do_not_cancel(dtype, rtol):
    points = np.array([1e-4, -0.01, 0.49, 0.51, -3, 10], dtype)
    grid, s = unit_grid(6, dtype=dtype), sympy.Symbol("s")
    inputs, outputs = ([field(f"{name}{n}", grid, points) for n in (0, 1)] for name in "pf")
    equations = [Eq(outputs[0], sg.tanh(inputs[0])), Eq(outputs[1], sg.sinc(inputs[1]))]
    op = Operator(equations, language="numpy")

    def exact(formula):
        return [float(formula.subs(s, sympy.Float(float(at), 40))) for at in points]

    slopes = [exact(formula.diff(s)) for formula in (sympy.tanh(s), sympy.sin(s) / s)]
    for found in both_ways(op, outputs, inputs, [np.ones(6, dtype)] * 2):
        assert_allclose(found, slopes, rtol=rtol)
    op.apply()
    assert_allclose(outputs[1].data, exact(sympy.sin(s) / s), rtol=2 * np.finfo(dtype).eps)
