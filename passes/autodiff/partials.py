"""The partial derivatives of each operation, and where they are sure to be finite.

`chain_rule.py` joins derivatives that may be infinite with `chain`, a product in which zero wins.
That costs a comparison. A program that only adds, multiplies and takes harmonic means, as most wave
equations do, has no such derivative, and its time loops get ordinary products back:

    for time: m_bar[x] += chain(tape[t, x], u_bar[x])    =>    ... += tape[t, x]*u_bar[x]
"""

import math
from collections.abc import Callable, Iterable

from stencilgen.ir.algebra import (
    add,
    apply,
    divide,
    factors_of,
    mul,
    negative,
    number,
    rewrite,
    subtract,
)
from stencilgen.ir.evaluation import COMPARISONS
from stencilgen.ir.expr import HALF, SINGLE, Access, Expr, Op, Stencil, Type, walk
from stencilgen.ir.nodes import Body, Expression, Iteration, Node, Sweep
from stencilgen.ir.traversal import find, transform, with_children, with_values

# These have a finite value at some point where their slope is infinite, or has no limit.
STEEP = {"sqrt", "cbrt", "pow", "asin", "acos", "acosh", "atan2"}


def widened(dtype: Type) -> Type:
    """The type of a derivative. That of float16 is float32."""
    return SINGLE if dtype == HALF else dtype


def partial(node: Op, position: int) -> Expr:
    """The derivative of an operation with respect to its operand at a position."""
    x, y, one = node.args[0], node.args[-1], number(1, widened(node.dtype))

    def reciprocal(value: Expr) -> Expr:
        return divide(one, value)

    def bell() -> Expr:
        height = number(2 / math.sqrt(math.pi), node.dtype)
        return mul(height, apply("exp", negative(mul(x, x))))

    def over_squares(top: Expr) -> Expr:
        """`top / (x**2 + y**2)`, without squares that might leave the range."""
        length = apply("hypot", x, y)
        return divide(divide(top, length), length)

    def bessel_slope() -> Expr:
        below, above = (apply(node.name, add(x, step), y) for step in (-1, 1))
        return mul(number(0.5, node.dtype), subtract(below, above))

    def times_log(base: int, value: Expr) -> Expr:
        return mul(number(math.log(base), node.dtype), value)

    def cosine_of_asin() -> Expr:
        return apply("sqrt", mul(subtract(one, x), add(one, x)))

    def slope_of_tanh() -> Expr:
        """`1 - tanh(x)**2` would cancel to zero where the function saturates."""
        sech = reciprocal(apply("cosh", x))
        return mul(sech, sech)

    rules: dict[tuple[str, int], Callable[[], Expr]] = {
        ("div", 0): lambda: reciprocal(y),
        ("div", 1): lambda: mul(-1, node, reciprocal(y)),
        ("pow", 0): lambda: _slope_of_power(x, y),
        # A power of zero is zero for any exponent nearby.
        ("pow", 1): lambda: apply("chain", node, apply("log", apply("nonzero", x, one))),
        ("mod", 0): lambda: one,
        ("mod", 1): lambda: negative(apply("floor", divide(x, y))),
        ("atan2", 0): lambda: over_squares(y),
        ("atan2", 1): lambda: negative(over_squares(x)),
        ("abs", 0): lambda: apply("sign", x),
        ("sqrt", 0): lambda: reciprocal(mul(2, node)),
        ("cbrt", 0): lambda: reciprocal(mul(3, node, node)),
        ("exp", 0): lambda: node,
        ("log", 0): lambda: reciprocal(x),
        ("sin", 0): lambda: apply("cos", x),
        ("cos", 0): lambda: negative(apply("sin", x)),
        ("tan", 0): lambda: add(one, mul(node, node)),
        ("sinh", 0): lambda: apply("cosh", x),
        ("cosh", 0): lambda: apply("sinh", x),
        ("tanh", 0): slope_of_tanh,
        ("asin", 0): lambda: reciprocal(cosine_of_asin()),
        ("acos", 0): lambda: negative(reciprocal(cosine_of_asin())),
        ("atan", 0): lambda: reciprocal(add(one, mul(x, x))),
        ("asinh", 0): lambda: reciprocal(apply("hypot", x, one)),
        ("acosh", 0): lambda: reciprocal(mul(apply("sqrt", add(x, -1)), apply("sqrt", add(x, 1)))),
        ("atanh", 0): lambda: reciprocal(subtract(one, mul(x, x))),
        ("hypot", 0): lambda: divide(x, apply("nonzero", node, one)),
        ("hypot", 1): lambda: divide(y, apply("nonzero", node, one)),
        ("expm1", 0): lambda: apply("exp", x),
        ("exp2", 0): lambda: times_log(2, node),
        ("log1p", 0): lambda: reciprocal(add(x, 1)),
        ("log2", 0): lambda: reciprocal(times_log(2, x)),
        ("log10", 0): lambda: reciprocal(times_log(10, x)),
        ("tgamma", 0): lambda: mul(node, apply("digamma", x)),
        ("lgamma", 0): lambda: apply("digamma", x),
        ("besselj", 1): bessel_slope,
        ("bessely", 1): bessel_slope,
        ("erf", 0): bell,
        ("erfc", 0): lambda: negative(bell()),
    }
    if node.name == "mul":
        return mul(one, *node.args[:position], *node.args[position + 1 :])
    return one if node.name in ("add", "cast", "nonzero") else rules[node.name, position]()


def _slope_of_power(base: Expr, exponent: Expr) -> Expr:
    """By the base. `base**0` has no slope, even where the base is zero."""
    lowered = apply("pow", base, add(exponent, -1))
    if not exponent.symbols and not exponent.arrays:
        return mul(exponent, lowered)
    return apply("chain", exponent, lowered)


# Where derivatives are finite

_ALWAYS_FINITE = {"add", "mul", "cast", "real", "imag", "sin", "cos", "abs", "and", "or", "not"}
_ALWAYS_FINITE |= {"select", "min", "max"} | COMPARISONS.keys()


def stays_finite(nodes: Iterable[Expr]) -> bool:
    """Whether these operations, and their slopes, are finite wherever the fields are."""
    return all(
        node.name in _ALWAYS_FINITE or (node.name == "div" and node.args[1].is_uniform)
        for node in nodes
        if isinstance(node, Op) and not node.is_uniform
    )


def needs_chains(body: Body) -> bool:
    """Whether some derivative of a program may be infinite.

    Those of a harmonic mean are not, since `differentiable_form` moves them off its poles.
    """
    values = [statement.value for statement in find(Expression, body)]
    outside_means = set(values)
    for node in reversed(list(walk(values))):
        if _is_harmonic_mean(node):
            outside_means.discard(node)
        elif node in outside_means:
            outside_means.update(node.args)
    return not stays_finite(node for node in outside_means if node.dtype.kind == "f")


def _is_harmonic_mean(node: Expr) -> bool:
    """Whether it is `1/stencil(1/f)`, with any number of stencils."""
    if not _is_reciprocal(node) or not isinstance(node.args[1], Stencil):
        return False
    averaged: Expr = node.args[1]
    while isinstance(averaged, Stencil):
        averaged = averaged.operand
    return _is_reciprocal(averaged) and isinstance(averaged.args[1], Access)


def _is_reciprocal(node: Expr) -> bool:
    return isinstance(node, Op) and node.name == "div" and node.args[0].is_uniform


def with_plain_products(body: Body) -> Body:
    """With an ordinary product for each `chain` in a time loop, other than at sparse points."""

    def plain(sweep: Sweep) -> list[Node]:
        if sweep.points:
            return [sweep]
        statements = (
            with_values(s, lambda value: rewrite(value, _plain_product)) for s in sweep.body
        )
        return [with_children(sweep, statements)]

    def in_loop(loop: Iteration) -> list[Node]:
        return [with_children(loop, transform(loop.body, Sweep, plain))]

    return transform(body, Iteration, in_loop)


def _plain_product(node: Expr) -> Expr:
    if isinstance(node, Op) and node.name == "chain":
        return mul(*factors_of(node.args[0]), node.args[1])
    return node
