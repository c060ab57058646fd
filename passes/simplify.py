"""Algebraic simplification of the arithmetic in each stage. The passes run in this order:

| Pass | Before | After |
|---|---|---|
| `reduce_strength` | `pow(h, 7/3)` | `h*h*cbrt(h)` |
| `expand_stencils` | `stencil(f[x], x, {-1: -c, 1: c})` | `-c*f[x - 1] + c*f[x + 1]` |
| `factor_sums` | `-c*f[x - 1] + c*f[x + 1]` | `c*(f[x + 1] - f[x - 1])` |
| `contract_products` | `a*b + c` | `fma(a, b, c)` |
| `decode_fields` | `float32((w & 15) - 8)` | two operations on bits and a sum |
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from stencilgen import limits
from stencilgen.ir.algebra import (
    Value,
    add,
    apply,
    cast,
    compare,
    divide,
    factors_of,
    mul,
    number,
    rebuild,
    rewrite,
    select,
    shift,
)
from stencilgen.ir.analysis.cancellation import sums_that_must_cancel
from stencilgen.ir.analysis.constants import Factors, are_moderate, symbols_of
from stencilgen.ir.expr import (
    DOUBLE,
    SINGLE,
    UINT32,
    Access,
    Expr,
    Number,
    Op,
    Stencil,
    Type,
    once_per_node,
    walk,
)
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Expression
from stencilgen.ir.traversal import find, map_values, subexpressions

_HIGHEST_POWER = 8  # That is multiplied out beside a root.
_WIDEST_RATIO = 64  # Of two weights, if they are scaled up. That much of float32's range is lost.
_POWER, _ITS_BITS = 2**23, 0x4B000000  # The float32 whose last place is worth 1.


def reduce_strength(kernel: Kernel) -> Kernel:
    """Strength reduction: powers in thirds and quarters become roots, which cost less.

    Also, a Piecewise with a constant branch is made in the type to which it is converted, so that
    its row needs no vectors of another type; and the two sides of a quotient share a reciprocal.
    """
    return map_values(kernel, lambda value: rewrite(value, _cheaper))


def _cheaper(node: Expr) -> Expr:
    match node:
        case Op("pow", (base, Number(exponent))) if base.arrays and 0 < exponent < _HIGHEST_POWER:
            return _by_roots(base, Fraction(exponent)) or node
        case Op("cast", (Op("select", (test, then, otherwise)),)) if test.arrays:
            if node.dtype in (SINGLE, DOUBLE) and (then.is_uniform or otherwise.is_uniform):
                branches = (_cheaper(cast(branch, node.dtype)) for branch in (then, otherwise))
                return select(test, *branches)
        case Op("div", (Op("add"), Op("add"))) if node.dtype in (SINGLE, DOUBLE):
            return _with_one_reciprocal(node)
    return node


def _with_one_reciprocal(quotient: Expr) -> Expr:
    """`(a/q + b)/(c/q + d)` as `(a*r + b)/(c*r + d)`, where `r = 1/q`.

    Solving `u.dt2/vp**2 + damp*u.dt = ...` gives that form, and its three divisions would limit
    the speed of a row. Other divisions are left alone, since they may be meant to be exact.
    """

    def divisor_of(term: Expr) -> Expr | None:
        is_division = isinstance(term, Op) and term.name == "div"
        return term.args[1] if is_division and not term.args[1].is_uniform else None

    top, bottom = ({divisor_of(term) for term in side.args} for side in quotient.args)
    shared = (top & bottom) - {None}

    def multiplied(term: Expr) -> Expr:
        if divisor_of(term) not in shared:
            return term
        return mul(term.args[0], divide(number(1, term.dtype), term.args[1]))

    if not shared:
        return quotient
    return divide(*(add(*map(multiplied, side.args)) for side in quotient.args))


def _by_roots(base: Expr, exponent: Fraction) -> Expr | None:
    """No partial product leaves the range unless the power does: all lie between that and 1."""
    meant = exponent.limit_denominator(4)
    if meant.denominator < 3 or not math.isclose(meant, exponent, rel_tol=2**-51):
        return None
    whole, parts = divmod(meant.numerator, meant.denominator)
    if meant.denominator == 4:
        root = apply("sqrt", apply("sqrt", base))
    else:  # A power of a negative number is NaN, though it has a cube root.
        root = select(compare("<", base, 0), number(math.nan, base.dtype), apply("cbrt", base))
    return mul(*[base] * whole, *[root] * parts)


def expand_stencils(kernel: Kernel) -> Kernel:
    """Write each stencil out as a sum."""
    return map_values(kernel, lambda value: rewrite(_within_limit(value), written_out))


def _within_limit(value: Expr) -> Expr:
    """Refuse a value that would have too many terms.

    Each level of nested stencils is written out at every offset that those above it read.
    """
    nodes = list(walk([value]))
    stencils = [node for node in nodes if isinstance(node, Stencil)]
    if len(stencils) < 2 or all(isinstance(node.operand, Access) for node in stencils):
        return value
    axes, terms = list({node.axis for node in stencils}), 0
    places: dict[Expr, set[tuple[int, ...]]] = defaultdict(set, {value: {(0,) * len(axes)}})
    for node in reversed(nodes):
        own = places.pop(node, set())
        if own and isinstance(node, Stencil):
            terms += len(own) * len(node.offsets)
            limits.TERMS.check(terms, "The number of terms in nested derivatives, written out,")
            i = axes.index(node.axis)
            own = {(*at[:i], at[i] + k, *at[i + 1 :]) for at in own for k in node.offsets}
        for arg in node.args if own else ():
            if arg.args and not isinstance(arg, Access):
                places[arg] |= own
    return value


def written_out(node: Expr) -> Expr:
    if not isinstance(node, Stencil):
        return node
    taps = zip(node.weights, node.offsets, strict=True)
    return add(*(mul(weight, shift(node.operand, node.axis, k)) for weight, k in taps))


@dataclass(frozen=True)
class _Term:
    """A product, with its sign apart and the size of its literal among the factors."""

    sign: int
    factors: tuple[Expr, ...]

    @staticmethod
    @once_per_node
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

    @cached_property
    def offers(self) -> list[Expr]:
        """The factors that may be taken out. In `u + c*u`, rounding `1 + c` would bias a step."""
        varying = sum(not factor.is_uniform for factor in self.factors)
        # What is left of the term must still vary.
        return [f for f in dict.fromkeys(self.factors) if varying > (0 if f.is_uniform else 1)]

    @property
    def has_constant(self) -> bool:
        """Whether one factor is a constant that is known only at run time."""
        return any(f.is_uniform and not isinstance(f, Number) for f in self.factors)

    def product(self, dtype: Type) -> Expr:
        is_plain = self.sign > 0 and self.factors
        return mul(*self.factors) if is_plain else mul(number(self.sign, dtype), *self.factors)


def factor_sums(kernel: Kernel) -> Kernel:
    """Factorisation: take common factors out of sums, and fold each product's constants into one.

        c*f[x - 1] - c*f[x + 1] + 2*g[x]*h    =>    c*(f[x - 1] - f[x + 1]) + (2*h)*g[x]
        dt*(c*(f[x]/12 + 2*g[x]/3) + h*e[x])  =>    (dt*c/12)*(f[x] + 8*g[x]) + (dt*h)*e[x]

    In a product of several fields, moving a very large or small constant might take a partial
    product out of range. Such a product keeps its order. Where the constants are known only at run
    time, the kernel lists them, and a call with extreme ones gets another kernel.
    """
    joined: dict[Factors, None] = {}

    def kept_in_order(node: Expr) -> Expr:
        if not (constants := _constants_that_matter(node)):
            return node
        literals = tuple(constant for constant in constants if not constant.symbols)
        if literals and not are_moderate(literals)({}):
            return _in_parentheses(node)
        if symbols_of(constants):
            if kernel.facts.arithmetic != "free":
                return _in_parentheses(node)
            joined[constants] = None
        return node

    factored = _factored_kernel(map_values(kernel, lambda value: rewrite(value, kept_in_order)))
    opened = map_values(factored, lambda value: rewrite(value, _without_parentheses))
    return opened.with_launch(joined_constants=tuple(joined))


def _constants_that_matter(node: Expr) -> Factors:
    """The constants of a product, if the order of its factors might matter to its range.

    With one field they make one coefficient, which in float32 has the range of float64 to form in.
    """
    if not _is_real(node, "mul"):
        return ()
    constants, varying, pending = [], 0, list(node.args)
    while pending:
        factor = pending.pop()
        if factor.is_uniform:
            constants.append(factor)
        elif len(inner := factors_of(factor)) > 1 and _holds_constant(factor):
            pending += inner
        else:
            varying += 1
    return tuple(constants) if varying > 1 or node.dtype == DOUBLE else ()


@once_per_node
def _holds_constant(product: Expr) -> bool:
    """Whether a constant is among its factors, or those of the products in it."""
    inner = (factor for factor in product.args if len(factors_of(factor)) > 1)
    return any(factor.is_uniform for factor in product.args) or any(map(_holds_constant, inner))


def _in_parentheses(product: Expr) -> Expr:
    """Protect a product from the rules below. The parentheses are gone when the pass ends."""

    def closed(node: Expr) -> Expr:
        return Op("parentheses", (node,), node.dtype)

    return closed(mul(*(f if f.is_uniform else closed(f) for f in product.args)))


def _without_parentheses(node: Expr) -> Expr:
    return node.args[0] if isinstance(node, Op) and node.name == "parentheses" else node


def _factored_kernel(kernel: Kernel) -> Kernel:
    kernel = map_values(kernel, lambda value: rewrite(rewrite(value, _factored), _gathered))
    nodes = list(subexpressions(kernel.functions))
    uses = Counter(arg for node in nodes for arg in node.args)
    shared = {node for node, count in uses.items() if count > 1}
    shared |= {statement.value for statement in find(Expression, kernel.functions)}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        done[node] = _distributed(rebuild(node, tuple(done[arg] for arg in node.args)), shared)
        if node in shared:
            shared.add(done[node])
    return map_values(kernel, lambda value: done.get(value, value))


def _is_real(node: Expr, name: str) -> bool:
    is_op = isinstance(node, Op) and node.name == name
    return is_op and node.dtype.kind == "f" and bool(node.arrays)


def _factored(node: Expr) -> Expr:
    if not _is_real(node, "add"):
        return node
    return _sum([_Term.of(term) for term in node.args], node.dtype)


def _sum(terms: list[_Term], dtype: Type) -> Expr:
    """The sum of some terms, with the most common factor taken out for as long as there is one."""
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
    """A product whose constants are one factor, which is worked out in float64."""
    if not _is_real(node, "mul"):
        return node
    term = _Term.of(node)
    uniform = [factor for factor in term.factors if factor.is_uniform]
    varying = [factor for factor in term.factors if not factor.is_uniform]
    for position, factor in enumerate(varying if term.has_constant else ()):
        unit = _unit_weight(factor)
        if unit:
            terms = (mul(number(1 / unit, node.dtype), *factors_of(part)) for part in factor.args)
            varying[position] = add(*sorted(terms, key=lambda part: -_Term.of(part).sign))
            uniform.append(number(unit, node.dtype))
    if len(uniform) < 2:
        return term.product(node.dtype)
    # Round the product once, and not each of its factors.
    wide = (f.args[0] if isinstance(f, Op) and f.name == "cast" else f for f in uniform)
    constant = cast(mul(*(cast(factor, DOUBLE) for factor in wide)), node.dtype)
    # A constant times a field may serve several products.
    varying.sort(key=lambda factor: not isinstance(factor, Access))
    return _Term(term.sign, (constant, *varying)).product(node.dtype)


def _unit_weight(node: Expr) -> Fraction | None:
    """What to divide a weighted sum by, so that one of its terms needs no multiplication.

    Weights such as 3 or 1/4 stay, since they give exact results. The least one may turn the others
    into such weights. The largest brings the sum no nearer to overflow, nor its constant to zero.
    """
    leading = [factors_of(term)[0] for term in node.args] if _is_real(node, "add") else []
    weights = [abs(w.value) for w in leading if isinstance(w, Number)]
    sizes = [weight for weight in weights if isinstance(weight, Fraction) and weight not in (0, 1)]
    if len(sizes) < max(len(leading), 1) or all(w.denominator.bit_count() == 1 for w in sizes):
        return None
    return min(sizes) if max(sizes) <= _WIDEST_RATIO * min(sizes) else max(sizes)


def _distributed(node: Expr, shared: set[Expr]) -> Expr:
    """A constant joins those of a sum's terms, if each has one and nothing else needs the sum."""
    if not _is_real(node, "mul"):
        return node
    uniform = [factor for factor in node.args if factor.is_uniform]

    def takes_constant(term: Expr) -> bool:
        is_own = _is_real(term, "mul") and term not in shared and _Term.of(term).has_constant
        return is_own or (_is_real(term, "add") and takes_constants(term))

    def takes_constants(total: Expr) -> bool:
        return total not in shared and all(map(takes_constant, total.args))

    for total in node.args if uniform else ():
        if _is_real(total, "add") and takes_constants(total):
            terms = (_gathered(mul(*uniform, *factors_of(term))) for term in total.args)
            others = list(node.args)
            others[others.index(total)] = add(*(_distributed(term, shared) for term in terms))
            return mul(*(factor for factor in others if factor not in uniform))
    return node


def contract_products(kernel: Kernel) -> Kernel:
    """Contraction: place the fused multiply-adds.

        a*b + c*d + e    =>    fma(c, d, fma(a, b, e))

    Left to the C compiler, they differ between a vector loop and its remainder, and results would
    then depend on tile sizes and on the number of threads.

    Fused, `a*a - b*b` is not zero where `a` equals `b`, but the rounding error of one product, and
    its root may be NaN. So sums in which that could matter are left as they are.
    """
    nodes = list(subexpressions(kernel.functions))
    unfused = sums_that_must_cancel(nodes)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        rebuilt = rebuild(node, tuple(done[arg] for arg in node.args))
        done[node] = rebuilt if node in unfused else _contracted(rebuilt)
    return map_values(kernel, lambda value: done.get(value, value))


def _contracted(node: Expr) -> Expr:
    if not (isinstance(node, Op) and node.name == "add" and node.dtype.kind == "f" and node.arrays):
        return node
    products = [term for term in node.args if _multiplies(term)]
    others = [term for term in node.args if not _multiplies(term)]
    total = add(*others) if others else products.pop(0)
    for product in products:
        *leading, last = product.args
        total = Op("fma", (mul(*leading), last, total), node.dtype)
    return total


def _multiplies(term: Expr) -> bool:
    sign = number(-1, term.dtype)
    return bool(term.arrays) and sum(factor is not sign for factor in factors_of(term)) > 1


def decode_fields(kernel: Kernel) -> Kernel:
    """Turn a few masked bits, less a bias, into a real without converting an integer.

        float32((w & 15) - 8)    =>    bitcast((w & 15) | 0x4b000000) - (2**23 + 8)

    In a float32 of 2**23, the last place is worth 1, so the result is exact. The mask and the `|`
    are one instruction with AVX-512 and on a GPU, and the bias costs nothing more.
    """
    masks = any(isinstance(e, Op) and e.name == "&" for e in subexpressions(kernel.functions))
    return map_values(kernel, lambda value: rewrite(value, _decoded)) if masks else kernel


def _decoded(node: Expr) -> Expr:
    match node:
        case Op("cast", (Op("add", (Op("&", (_, Number(mask))) as field, Number(bias))),)):
            if node.dtype == SINGLE and 0 <= mask < _POWER and -_POWER < bias < _POWER:
                bits = cast(apply("|", field, _ITS_BITS), UINT32)
                return add(Op("bitcast", (bits,), SINGLE), number(bias - _POWER, SINGLE))
    return node
