"""Splits a complex expression into two real ones, so that nothing later meets a complex number.

    z*exp(I*a)  ->  (re(z)*cos(a) - im(z)*sin(a), re(z)*sin(a) + im(z)*cos(a))

A `Pair` is a real and an imaginary part. Quotients and magnitudes scale their operands first, so
that they overflow only where the result does.
"""

from functools import cache
from typing import Any

import sympy
from sympy import cos, cosh, exp, sin, sinh

from stencilgen.dsl.expressions.differentiable import FieldAccess
from stencilgen.dsl.expressions.parentheses import Parentheses, without_kept_zeros
from stencilgen.dsl.expressions.search import nodes
from stencilgen.dsl.symbols import Constant
from stencilgen.exceptions import InvalidOperator, Unsupported

Pair = tuple[Any, Any]
_ZERO = sympy.S.Zero


class ComplexPart(sympy.Expr):
    """The real (0) or imaginary (1) part of a complex field or Constant."""

    is_commutative = True
    is_number = False
    is_real = True


class Scale(sympy.Expr):
    """A power of two that brings both parts of a complex value to where they can be squared."""

    is_commutative = is_positive = True
    is_number = False


class Magnitude(sympy.Expr):
    """`sqrt(a**2 + b**2)`, without overflow in the squares, as C's `hypot`."""

    is_commutative = is_nonnegative = True
    is_number = False

    def _eval_power(self, exponent: Any) -> Any:
        """An even power needs no scaling: it overflows only if the squares do."""
        if exponent.is_Integer and exponent > 0 and exponent % 2 == 0:
            return Parentheses(sympy.Add(*(Parentheses(a) ** 2 for a in self.args))) ** (
                exponent / 2
            )
        return None

    def scaled(self) -> Any:
        """Its formula, in terms of a Scale."""
        (a, b), scale = _scaled(self.args)
        return sympy.sqrt(a**2 + b**2) / scale


class Argument(sympy.Expr):
    """The angle of `a + I*b`. On the negative real axis it is pi, whichever sign that zero has."""

    is_commutative = is_real = True
    is_number = False


def _scaled(z: Pair) -> tuple[Pair, Any]:
    scale = Scale(*z)
    real, imaginary = (Parentheses(Parentheses(part) * scale) for part in z)
    return (real, imaginary), scale


def _is_literal(z: Pair) -> bool:
    return bool(z[0].is_number and z[1].is_number)


def _magnitude(z: Pair) -> Any:
    if z[0] == 0 or z[1] == 0:
        return sympy.Abs(z[0] + z[1], evaluate=_is_literal(z))
    return sympy.sqrt(z[0] ** 2 + z[1] ** 2) if _is_literal(z) else Magnitude(*z)


def _is_complex_leaf(node: Any) -> bool:
    owner = node.function if isinstance(node, FieldAccess) else node
    return node is sympy.I or (isinstance(node, FieldAccess | Constant) and owner.is_complex_valued)


def is_complex(expr: Any) -> bool:
    """Whether anything in `expr` is complex, though its value may be real."""
    return any(map(_is_complex_leaf, nodes(expr)))


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _inverse(z: Pair) -> Pair:
    if z[0] == 0:
        return _ZERO, -1 / z[1]
    if z[1] == 0:
        return 1 / z[0], _ZERO
    (a, b), scale = _scaled(z)
    size = a**2 + b**2
    real, imaginary = (Parentheses(Parentheses(part / size) * scale) for part in (a, b))
    return real, -imaginary


def _exp(z: Pair) -> Pair:
    return exp(z[0]) * cos(z[1]), exp(z[0]) * sin(z[1])


def _argument(z: Pair) -> Any:
    return sympy.atan2(z[1], z[0]) if _is_literal(z) else Argument(*z)


def _log(z: Pair) -> Pair:
    return sympy.log(_magnitude(z)), _argument(z)


def _complex_power(z: Pair, w: Pair) -> Pair:
    """`z**w`, as `exp(w*log(z))`. As in NumPy, `0**0` is 1 and `0**w` is 0 for a positive `w`."""
    is_zero = sympy.Eq(z[0], 0) & sympy.Eq(z[1], 0)
    vanishes, is_one = is_zero & (w[0] > 0), is_zero & sympy.Eq(w[0], 0) & sympy.Eq(w[1], 0)
    general = (sympy.nan, sympy.nan) if is_zero is sympy.true else _exp(_times(w, _log(z)))
    real, imaginary = (
        sympy.Piecewise((0, vanishes), (one, is_one), (part, True))
        for one, part in zip((1, 0), general, strict=True)
    )
    return real, imaginary


def _power(z: Pair, w: Pair) -> Pair:
    if w[1] != 0:
        return _complex_power(z, w)
    if z[1] == 0:
        return z[0] ** w[0], _ZERO
    if not w[0].is_Integer:
        size, angle = _magnitude(z) ** w[0], w[0] * _argument(z)
        return size * cos(angle), size * sin(angle)
    if w[0] < 0:
        return _inverse(_power(z, (-w[0], _ZERO)))
    if w[0] <= 1:
        return z if w[0] else (sympy.S.One, _ZERO)
    half = _power(z, (w[0] // 2, _ZERO))
    return _times(_times(half, half), _power(z, (w[0] % 2, _ZERO)))


def _tanh(a: Any, b: Any) -> Pair:
    """`tanh(a + i*b)`, written without sinh and cosh, which overflow where their ratio is 1."""
    real = sympy.tanh(a)
    size = cos(b) ** 2 + (real * sin(b)) ** 2
    return real / size, (1 - real**2) * sin(b) * cos(b) / size


_FUNCTIONS: dict[str, Any] = {
    "re": lambda a, b: (a, _ZERO),
    "im": lambda a, b: (b, _ZERO),
    "conjugate": lambda a, b: (a, -b),
    "Abs": lambda a, b: (_magnitude((a, b)), _ZERO),
    "arg": lambda a, b: (_argument((a, b)), _ZERO),
    "exp": lambda a, b: _exp((a, b)),
    "log": lambda a, b: _log((a, b)),
    "sin": lambda a, b: (sin(a) * cosh(b), cos(a) * sinh(b)),
    "cos": lambda a, b: (cos(a) * cosh(b), -sin(a) * sinh(b)),
    "sinh": lambda a, b: (sinh(a) * cos(b), cosh(a) * sin(b)),
    "cosh": lambda a, b: (cosh(a) * cos(b), sinh(a) * sin(b)),
    "tan": lambda a, b: _tanh(b, a)[::-1],
    "tanh": _tanh,
}


def real_and_imaginary(expr: Any) -> Pair:
    """The two parts of `expr`. Complex fields and Constants remain only in a ComplexPart."""

    @cache
    def split(node: Any) -> Pair:
        if node is sympy.I:
            return _ZERO, sympy.S.One
        if _is_complex_leaf(node):
            between = node._expanded() if isinstance(node, FieldAccess) else None
            if between is not None:
                return split(between)
            return ComplexPart(node, _ZERO), ComplexPart(node, sympy.S.One)
        if isinstance(node, FieldAccess | ComplexPart) or not node.args:
            return node, _ZERO
        parts = [split(arg) for arg in node.args]
        if all(part == (arg, 0) for part, arg in zip(parts, node.args, strict=True)):
            return node, _ZERO
        return _combined(node, parts, split)

    return split(expr)


def _combined(node: Any, parts: list[Pair], split: Any) -> Pair:
    """The two parts of `node`, given those of each of its operands."""
    name = type(node).__name__
    if node.is_Add:
        return sympy.Add(*(p[0] for p in parts)), sympy.Add(*(p[1] for p in parts))
    if node.is_Mul:
        result = (sympy.Mul(*(p[0] for p in parts if p[1] == 0)), _ZERO)
        whole = (sympy.S.One, _ZERO)
        for part in (p for p in parts if p[1] != 0):
            whole = _times(whole, part)
        return _times(result, whole)
    if node.is_Pow:
        return _power(*parts)
    if hasattr(type(node), "with_partial"):  # A Derivative, whose module imports this one.
        if is_complex(node.args[2]):
            return split(node._expanded())
        return node.of(parts[0][0]), node.of(parts[0][1])
    if isinstance(node, sympy.UnevaluatedExpr):
        real, imaginary = (part if part.is_Atom else node.func(part) for part in parts[0])
        return real, imaginary
    if isinstance(node, sympy.Piecewise):
        real, imaginary = (
            sympy.Piecewise(*((split(pair.expr)[k], split(pair.cond)[0]) for pair in node.args))
            for k in (0, 1)
        )
        return real, imaginary
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*parts[0])
    if isinstance(node, sympy.Tuple):
        return None, _ZERO  # Whatever holds it deals with its entries.
    if all(without_kept_zeros(imaginary) == 0 for _, imaginary in parts):
        return node.func(*(real for real, _ in parts)), _ZERO
    if isinstance(node, sympy.Eq | sympy.Ne):
        same = sympy.And(*(sympy.Eq(a, b) for a, b in zip(*parts, strict=True)))
        return (same if isinstance(node, sympy.Eq) else ~same), _ZERO
    error = InvalidOperator if node.is_Relational or name in ("Min", "Max") else Unsupported
    raise error(f"`{node}` cannot be computed for complex values. Use Real, Imag or Abs in it.")
