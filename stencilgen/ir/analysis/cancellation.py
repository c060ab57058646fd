"""Finds the sums that must come to exactly zero where their terms are equal.

| Sum | A rounding error in place of zero |
|---|---|
| `sqrt(m2 - m*m)`, `acos(a*b + c)` | may give NaN |
| `a*b - c > 0`, `sign(a*b - c)` | takes the other branch |
| `a*d - b*c`, a determinant or a discriminant | does either, in a later equation |
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from stencilgen.ir.algebra import factors_of
from stencilgen.ir.expr import Expr, Number, Op

_ROOTS = ("sqrt", "pow")  # They are NaN below zero.
_WITH_AN_EDGE = ("asin", "acos", "acosh", "sign", "<", "<=", ">", ">=", "==", "!=")


def sums_that_must_cancel(nodes: Iterable[Expr]) -> set[Expr]:
    """Those among `nodes`, which are all the subexpressions of a kernel."""
    found: set[Expr] = set()
    for node in nodes:
        if not isinstance(node, Op) or not node.arrays:
            continue
        if node.name in _ROOTS:
            found.update(total for total in _sums_in(node.args[:1]) if not _adds_squares(total))
        elif node.name in _WITH_AN_EDGE:
            found.update(_sums_in(node.args))
        elif node.name == "add" and _is_determinant(node):
            found.add(node)
    return found


def _sums_in(values: Iterable[Expr]) -> Iterator[Expr]:
    """The sums on which the signs of these values depend. That of a square depends on none."""
    seen, pending = set[Expr](), list(values)
    while pending:
        node = pending.pop()
        if node in seen or not isinstance(node, Op):
            continue
        seen.add(node)
        if node.name == "add":
            yield node
        if node.name == "mul":
            pending += _unpaired_factors(node)
        elif node.name in ("add", "div", "cast"):
            pending += node.args


def _adds_squares(total: Expr) -> bool:
    """Whether each term is a square, a constant or their product, and none is subtracted."""
    unpaired = (factor for term in total.args for factor in _unpaired_factors(term))
    return all(factor.is_uniform for factor in unpaired) and not any(map(_is_negated, total.args))


def _is_determinant(total: Expr) -> bool:
    """Whether it is the difference of two products, each of several values that vary."""
    if len(total.args) != 2 or _is_negated(total.args[0]) == _is_negated(total.args[1]):
        return False
    return all(sum(not f.is_uniform for f in _all_factors(term)) > 1 for term in total.args)


def _is_negated(term: Expr) -> bool:
    negatives = sum(isinstance(f, Number) and f.value < 0 for f in _all_factors(term))
    return negatives % 2 == 1


def _unpaired_factors(term: Expr) -> list[Expr]:
    return [factor for factor, count in Counter(_all_factors(term)).items() if count % 2]


def _all_factors(term: Expr) -> Iterator[Expr]:
    """The factors of a product, with those of the products in it."""
    for factor in factors_of(term):
        if factor is term:
            yield factor
        else:
            yield from _all_factors(factor)
