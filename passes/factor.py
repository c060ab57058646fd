"""Take common factors out of sums, then make each product's constant part one factor.

c*f[x - 1] - c*f[x + 1] + 2*g[x]*h    =>    c*(f[x - 1] - f[x + 1]) + (2*h)*g[x]
"""

from collections import Counter
from dataclasses import dataclass

from stencilgen.ir.algebra import Value, add, cast, factors_of, mul, number, rewrite
from stencilgen.ir.expr import DOUBLE, Expr, Number, Op, Type
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.traversal import map_values


@dataclass(frozen=True)
class _Term:
    """A product, with its sign apart and the size of its literal among the factors."""

    sign: int
    factors: tuple[Expr, ...]

    @staticmethod
    def of(value: Expr) -> "_Term":
        literal: Value = 1
        factors: list[Expr] = []
        pending = list(factors_of(value))
        while pending:
            factor = pending.pop(0)
            if isinstance(factor, Number):
                literal *= factor.value
            elif len(inner := factors_of(factor)) > 1 and any(f.is_uniform for f in inner):
                pending[:0] = inner
            else:
                factors.append(factor)
        size = [] if literal in (1, -1) else [number(max(literal, -literal), value.dtype)]
        return _Term(-1 if literal < 0 else 1, (*size, *factors))

    def without(self, factor: Expr, sign: int) -> "_Term":
        position = self.factors.index(factor)
        return _Term(self.sign * sign, self.factors[:position] + self.factors[position + 1 :])

    @property
    def offers(self) -> list[Expr]:
        """The factors that may be taken out. In `u + c*u`, rounding `1 + c` would bias a step."""
        varying = sum(not factor.is_uniform for factor in self.factors)
        return [f for f in dict.fromkeys(self.factors) if varying > (not f.is_uniform)]

    def product(self, dtype: Type) -> Expr:
        return mul(number(self.sign, dtype), *self.factors)


def factor_sums(kernel: Kernel) -> Kernel:
    return map_values(kernel, lambda value: rewrite(rewrite(value, _factored), _gathered))


def _is_real(node: Expr, name: str) -> bool:
    is_op = isinstance(node, Op) and node.name == name
    return is_op and node.dtype.kind == "f" and bool(node.arrays)


def _factored(node: Expr) -> Expr:
    if not _is_real(node, "add"):
        return node
    return _sum([_Term.of(term) for term in node.args], node.dtype)


def _sum(terms: list[_Term], dtype: Type) -> Expr:
    while ranked := Counter(f for term in terms for f in term.offers).most_common(1):
        common, count = ranked[0]
        if count < 2:
            break
        sharing = [term for term in terms if common in term.offers]
        sign = max(term.sign for term in sharing)
        inner = _sum([term.without(common, sign) for term in sharing], dtype)
        position = terms.index(sharing[0])
        terms = [term for term in terms if common not in term.offers]
        terms.insert(position, _Term.of(mul(sign, common, inner)))
    return add(*(term.product(dtype) for term in sorted(terms, key=lambda term: -term.sign)))


def _gathered(node: Expr) -> Expr:
    if not _is_real(node, "mul"):
        return node
    term = _Term.of(node)
    uniform = [factor for factor in term.factors if factor.is_uniform]
    if len(uniform) < 2:
        return term.product(node.dtype)
    # Round the product once, and not each of its factors.
    wide = (f.args[0] if isinstance(f, Op) and f.name == "cast" else f for f in uniform)
    constant = cast(mul(*(cast(factor, DOUBLE) for factor in wide)), node.dtype)
    varying = (factor for factor in term.factors if not factor.is_uniform)
    return _Term(term.sign, (constant, *varying)).product(node.dtype)
