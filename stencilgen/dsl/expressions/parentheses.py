"""Remembers the order in which arithmetic was written, which sympy forgets.

| Written | sympy's form | In float32, that |
|---|---|---|
| `(p / q)**4` | `p**4 / q**4` | overflows for stresses in Pa |
| `1e-19 * n * n` | `1e-19 * n**2` | overflows for the density of a plasma |
| `exp(x - 90.0)` | `8e-40 * exp(x)` | is zero times infinity |
| `10 * (T - 273)` | `10*T - 2730` | loses digits near 273 |
| `sqrt(1 - r/0.3)` | `sqrt(1 - 3.33*r)` | is NaN at 0.3 |

An expression stays in sympy's form, so that it compares, prints and simplifies as usual. Beside
that it carries its *written form*, in which `Parentheses` keep sympy from rearranging. An Operator
computes the written form. Algorithms of sympy, such as `expand`, return expressions without one.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import sympy
from sympy.core.function import Application
from sympy.core.relational import Relational

from stencilgen.dsl.serialization import Serialisable
from stencilgen.pickles import Entries

# Longer sums and deeper chains are left flat: each level of nesting takes room on Python's stack.
_MOST_TERMS, _DEEPEST = 4, 12
# The lowering makes these exact for whole values by looking at sympy's form of their operands.
_ROUNDING = (sympy.floor, sympy.ceiling, sympy.frac, sympy.Mod)
_LOGIC = Relational | sympy.And | sympy.Or | sympy.Not | sympy.Tuple


class Parentheses(Serialisable, sympy.UnevaluatedExpr):
    """Its operand is computed by itself, before it meets anything else."""

    is_commutative = True

    def _eval_is_real(self) -> bool | None:
        return _is_real_arithmetic(self.args[0]) or None

    _eval_is_extended_real = _eval_is_real

    def _description(self) -> Entries:
        return {"operand": self.args[0]}

    @classmethod
    def _from_description(cls, description: Entries) -> Any:
        return cls(description["operand"])

    def _sympystr(self, printer: Any) -> str:
        return f"({printer._print(self.args[0])})"


KEPT_ZERO = Parentheses(0)  # The imaginary part of `a + 0j`, which sympy cannot drop.


def without_kept_zeros(expr: Any) -> Any:
    while expr.has(KEPT_ZERO):  # Parentheses around one become one themselves.
        expr = expr.xreplace({KEPT_ZERO: sympy.S.Zero})
    return expr


def _is_real_arithmetic(node: Any) -> bool:
    """Whether it only combines reals. sympy would deduce every other fact about each part too."""
    if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer):
        return all(map(_is_real_arithmetic, node.args))
    return bool(node.is_real)


def is_arithmetic(node: Any) -> bool:
    """Whether it is a kind of node that may look different in a written form."""
    return isinstance(node, sympy.Add | sympy.Mul | sympy.Pow | Application | Parentheses)


def _own_form(expr: Any) -> Any:
    """The written form that this very node carries, or None."""
    return getattr(expr, "_written_form", None) if hasattr(type(expr), "_written_form") else None


def differs_as_written(expr: Any) -> bool:
    """Whether this very node carries a written form that is not sympy's."""
    form = _own_form(expr)
    return form is not None and form != expr


def written_form(expr: Any) -> Any:
    """`expr` as it was written. A node with no such form is searched for parts that have one."""

    @cache
    def visit(node: Any) -> Any:
        if (own := _own_form(node)) is not None:
            return own
        if isinstance(node, _ROUNDING) or not (is_arithmetic(node) or isinstance(node, _LOGIC)):
            return node
        args = tuple(map(visit, node.args))
        return node if args == node.args else node.func(*args)

    own = _own_form(expr)
    return visit(expr) if own is None else own


def in_parentheses(form: Any) -> Any:
    """`form` in Parentheses, if it reads real or complex fields.

    Other arithmetic is exact or in float64, so its order does not matter.
    """
    return Parentheses(form) if _depth(form) < _DEEPEST and _reads_reals(form) else form


def _depth(form: Any) -> int:
    """How deep parentheses lie directly inside each other in `form`."""
    inner = (arg.args[0] for arg in form.args if isinstance(arg, Parentheses))
    return max((1 + _depth(operand) for operand in inner), default=0)


def _reads_reals(form: Any) -> bool:
    def is_real_field(node: Any) -> bool:
        is_field = node.is_symbol and not node.is_Symbol and hasattr(node, "function")
        return is_field and np.dtype(node.function.dtype).kind in "fc"

    return _holds(form, is_real_field)


def _holds(form: Any, test: Callable[[Any], bool]) -> bool:
    """Whether any node of `form` passes `test`. The indices of fields are not searched."""
    seen, stack = set(), [form]
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            if test(node):
                return True
            seen.add(id(node))
            if not node.is_symbol:
                stack += node.args
    return False


def written_operands(operator: str, operands: list[Any], result: Any) -> list[Any]:
    """The operands from which `operator` builds the written form of `result`.

    `operator` is "add", "sub", "mul", "truediv" or "pow". What sympy has cancelled stays cancelled,
    so that `r*u/r` is finite at `r = 0`.
    """
    first, second = operands
    if operator == "pow":
        return [_as_factor(first), written_form(second)]
    if operator in ("add", "sub"):
        count = sum(len(_terms(operand)) for operand in operands)
        return operands if len(_terms(result)) < count - 1 else list(map(_as_term, operands))
    if _cancel(first, second, divides=operator == "truediv"):
        return operands
    if operator == "truediv" and _has_inexact_reciprocal(second) and _is_pointwise(first):
        return [_as_factor(first, second), Parentheses(second)]
    return [_as_factor(first, second), _as_factor(second, first)]


def _has_inexact_reciprocal(divisor: Any) -> bool:
    """Whether it is a float that is no power of two. sympy would multiply by its reciprocal."""
    return bool(divisor.is_Float and divisor) and abs(math.frexp(divisor)[0]) != 0.5


def _terms(expr: Any) -> list[Any]:
    return [term for term in sympy.Add.make_args(expr) if not term.is_Number]


def _cancel(first: Any, second: Any, divides: bool) -> bool:
    """Whether a factor of one operand cancels against the other in their product or quotient."""

    def signs(expr: Any) -> dict[Any, bool]:
        powers = (f.args if f.is_Pow else (f, sympy.S.One) for f in sympy.Mul.make_args(expr))
        return {base: bool(n > 0) for base, n in powers if n.is_Number and not base.is_Number}

    left, right = signs(first), signs(second)
    return any((left[base] == right[base]) == divides for base in left.keys() & right.keys())


def _is_pointwise(total: Any) -> bool:
    """Whether a sum holds no derivative. Others stay open, so constants can join the weights."""
    return not _holds(total, lambda node: node.is_Derivative)


def _as_term(expr: Any) -> Any:
    """The written form of an operand of `+` or `-`. A short sum keeps its parentheses."""
    form = written_form(expr)
    is_short = expr.is_Add and len(expr.args) <= _MOST_TERMS
    return in_parentheses(form) if form.is_Add and is_short and _is_pointwise(expr) else form


def _as_factor(expr: Any, other: Any = None) -> Any:
    """The written form of an operand that is multiplied with `other`, or divided by it."""
    form = written_form(expr)
    if other is not None and other in (sympy.S.One, sympy.S.NegativeOne):
        return form
    meets_number = other is not None and other.is_Number
    # sympy would distribute the number over a sum. It also turns `exp(x - 90.0)` into a number
    # times `exp(x)`, which the lowering undoes, so a number that the user put there is kept apart.
    if meets_number and (isinstance(form, sympy.exp) or (form.is_Add and _is_pointwise(form))):
        return in_parentheses(form)
    is_product = form.is_Mul and (len(form.args) > 2 or form.args[0] is not sympy.S.NegativeOne)
    return in_parentheses(form) if is_product else form


def written_arguments(function: Any, arguments: list[Any]) -> list[Any]:
    """The arguments from which `function` builds the written form of its result."""
    if function in _ROUNDING:
        return arguments
    if function in (sympy.Abs, sympy.re, sympy.im) and arguments[0].has(sympy.I):
        return [in_parentheses(written_form(arguments[0]))]  # sympy would square the parts.
    if function in (sympy.sqrt, sympy.cbrt, sympy.root, sympy.Abs):
        return list(map(_as_factor, arguments))
    forms = list(map(written_form, arguments))
    if function is sympy.exp:
        return [in_parentheses(form) if form.is_Add else form for form in forms]
    return forms


def without_parentheses(form: Any, around: Any) -> Any:
    """`form`, without those of its parentheses that hold the expression `around`."""

    @cache
    def visit(node: Any) -> Any:
        if not is_arithmetic(node) or not node.has(around):
            return node
        args = map(visit, node.args)
        return next(args) if isinstance(node, Parentheses) else node.func(*args)

    return visit(form)
