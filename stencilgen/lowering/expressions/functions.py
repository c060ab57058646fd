"""The functions of sympy that an equation may use, in terms of the operations of the IR.

The helpers at the end undo those simplifications of sympy's that would take a value out of range.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import sympy

from stencilgen.dsl.expressions.differentiable import FieldAccess
from stencilgen.dsl.expressions.parentheses import Parentheses
from stencilgen.exceptions import Unsupported
from stencilgen.ir.algebra import add, apply, compare, divide, mul, negative, number, select
from stencilgen.ir.evaluation import LIBRARY
from stencilgen.ir.expr import (
    BOOL,
    DOUBLE,
    INT,
    SINGLE,
    Expr,
    Op,
)
from stencilgen.lowering.expressions.integers import applied
from stencilgen.lowering.expressions.promotion import quotient, unify

Translate = Callable[[Any], Expr]
_LIBRARY_NAMES = {name: name for name in LIBRARY} | {"gamma": "tgamma", "loggamma": "lgamma"}
_LEAST_SHIFT = 12  # A factor within exp(12) of 1 costs too little range to be worth a rounding.
_RECIPROCALS = {
    "csc": "sin",
    "sec": "cos",
    "cot": "tan",
    "csch": "sinh",
    "sech": "cosh",
    "coth": "tanh",
}
_OF_RECIPROCAL = {f"a{name}": f"a{inverse}" for name, inverse in _RECIPROCALS.items()}


class LargestSize(sympy.Expr):
    """The greatest absolute value of real operands, for the formulas that lowering writes itself.

    Unlike `Max` and `Abs`, it is never simplified, which for long operands is very slow.
    """

    is_commutative = is_nonnegative = True
    is_number = False


def function_value(expr: Any, translate: Translate) -> Expr:
    """Lower a call of a function. `translate` lowers its operands."""
    name, args = type(expr).__name__, expr.args
    if isinstance(expr, LargestSize):
        sizes = (apply("abs", value) for value in unify(list(map(translate, args)), real=True))
        return reduce(lambda a, b: apply("max", a, b), sizes)
    is_of_c = name in LIBRARY and expr.func.__module__ == "sympy.codegen.cfunctions"
    if not (is_of_c or getattr(sympy, name, None) is expr.func):
        name = ""  # A user's function that only shares the name.
    match name:
        case "Min" | "Max" | "Mod" | "Abs" | "sign":
            operands = unify([translate(arg) for arg in args])
            if len(operands) == 1:
                return applied(name.lower(), *operands)
            return reduce(lambda a, b: applied(name.lower(), a, b), operands)
        case "re" | "conjugate":
            return translate(args[0])
        case "im":
            return number(0)
        case "arg":
            return principal_angle(*unify([translate(args[0]), number(0)], real=True))
        case "floor":
            return _floor(args[0], translate)
        case "ceiling":
            return negative(_floor(-args[0], translate))
        case "frac":
            return translate(args[0] - sympy.floor(args[0]))
        case "Heaviside" | "KroneckerDelta":
            return translate(expr.rewrite(sympy.Piecewise, deep=False))
        case "sinc":
            return _sinc(*unify([translate(args[0])], real=True))
        case "log" if len(args) == 2:
            top, bottom = (apply("log", *unify([translate(arg)], real=True)) for arg in args)
            return quotient([top], [bottom])
        case "polygamma" if args[0] == 0:
            return apply("digamma", *unify([translate(args[1])], real=True))
        case "besselj" | "bessely" if translate(args[0]).dtype.kind == "f":
            raise Unsupported(
                f"The order of `{expr}` must be an integer. Give its Constants and Functions an "
                "integer `dtype`."
            )
        case _ if name in _LIBRARY_NAMES:
            return apply(_LIBRARY_NAMES[name], *unify([translate(arg) for arg in args], real=True))
        case _ if name in _RECIPROCALS:
            reciprocal = apply(_RECIPROCALS[name], *unify([translate(args[0])], real=True))
            return quotient([], [reciprocal])
        case _ if name in _OF_RECIPROCAL:
            return apply(_OF_RECIPROCAL[name], quotient([], [translate(args[0])]))
    if expr is sympy.zoo:
        raise Unsupported(
            "An equation divides by a literal zero, or takes its logarithm. Look for a term that "
            "cancels, or a zero in `subs`."
        )
    if expr.is_number and expr.is_real and not expr.has(FieldAccess):
        return number(float(expr), DOUBLE)
    raise Unsupported(
        f"`{expr}` cannot be computed in an Operator. Write it with elementary functions "
        "of fields, or put its values in a Function."
    )


def _sinc(x: Expr) -> Expr:
    """Near zero it is Taylor's series, since the slope of `sin(x)/x` cancels to nothing there."""
    square = mul(x, x)
    series: Expr = number(0, x.dtype)
    for power in reversed(range(8 if x.dtype == DOUBLE else 5)):
        coefficient = Fraction((-1) ** power, math.factorial(2 * power + 1))
        series = add(mul(series, square), number(coefficient, x.dtype))
    is_small = compare("<", apply("abs", x), number(0.5, x.dtype))
    return select(
        is_small, series, divide(apply("sin", x), select(is_small, number(1, x.dtype), x))
    )


def with_shift_in_exponent(
    coefficient: Any, factors: tuple[Any, ...]
) -> tuple[Any, tuple[Any, ...]]:
    """Put `8e-40*exp(x)` together again. sympy makes it of `exp(x - 90.0)`, and it overflows."""
    powers = [factor for factor in factors if isinstance(factor, sympy.exp)]
    if not (powers and coefficient.is_Float and coefficient):
        return coefficient, factors
    shift = round(sympy.log(abs(coefficient)))
    if abs(shift) < _LEAST_SHIFT:
        return coefficient, factors
    others = tuple(factor for factor in factors if factor is not powers[0])
    shifted = sympy.exp(sympy.Add(powers[0].exp, shift), evaluate=False)
    return (coefficient / sympy.exp(shift)).evalf(20), (shifted, *others)


def with_ratios_restored(factors: tuple[Any, ...]) -> list[Any]:
    """`p**4/q**4` as `(p/q)**4`, for expressions that have no written form, as under `floor`."""
    restored = list(factors)
    powers = [f for f in factors if f.is_Pow and f.exp.is_Integer and f.has(FieldAccess)]
    for top in (power for power in powers if power.exp > 1):
        bottom = next((f for f in powers if f.exp == -top.exp and f in restored), None)
        if bottom is not None:
            ratio = Parentheses(sympy.Mul(top.base, sympy.Pow(bottom.base, -1)))
            restored[restored.index(top)] = sympy.Pow(ratio, top.exp)
            restored.remove(bottom)
    return restored


def _floor(expr: Any, translate: Translate) -> Expr:
    top, bottom = unify([translate(part) for part in expr.as_numer_denom()])
    if top.dtype != INT:
        return apply("floor", *unify([_divided(expr, translate)], real=True))
    return top if bottom is number(1) else applied("floordiv", top, bottom)


def _divided(expr: Any, translate: Translate) -> Expr:
    """Lower the operand of `floor` with true divisions, so that a whole value does not fall short.

    sympy writes `(f + 1)/49` as a sum, which needs its common denominator back. `x + f/h` must not
    get one, since `x*h/h` may be less than `x`.
    """
    factors = sympy.Mul.make_args(expr)
    if with_ratios_restored(factors) != list(factors):
        return translate(expr)
    parts = expr.as_numer_denom()
    if not parts[1].is_Number:
        if expr.is_Add:
            return add(*unify([_divided(term, translate) for term in expr.args]))
        parts = sympy.fraction(expr)
    top, bottom = map(translate, parts)
    return top if bottom is number(1) else divide(*unify([top, bottom], real=True))


def principal_angle(real: Expr, imaginary: Expr) -> Expr:
    """The argument of a complex value, which is pi on the whole of the negative real axis.

    `atan2` goes by the sign of the zero there, which sympy and the C compiler do not keep. The
    root of `1 - z` would then be `-1j` at `z = 2`, and an evanescent wave would grow.
    """
    angle = apply("atan2", imaginary, real)
    is_on_the_cut = Op("and", (compare("==", imaginary, 0), compare("<", angle, 0)), BOOL)
    return select(is_on_the_cut, add(angle, number(2 * math.pi, angle.dtype)), angle)


def scale_for_squares(a: Expr, b: Expr) -> Expr:
    """A power of two that scales the larger of two reals so that its square stays in range."""
    edge, step = (2**50, 2**80) if a.dtype == SINGLE else (2**500, 2**600)
    larger = apply("max", apply("abs", a), apply("abs", b))
    is_large = compare(">", larger, number(edge, a.dtype))
    is_small = compare("<", larger, number(Fraction(1, edge), a.dtype))
    up, down = number(step, a.dtype), number(Fraction(1, step), a.dtype)
    return select(is_large, down, select(is_small, up, number(1, a.dtype)))
