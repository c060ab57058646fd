"""The chain rule inside one expression, for forward and for reverse mode.

Both modes use the same slopes. At a kink these are the mean of the two sides: operands of
`Min` or `Max` that tie get equal shares, and `Abs` has no slope at zero.

A link of the chain may be infinite where the whole is not, as in `u*sqrt(u**2 + v**2)` at rest.
So such links are joined by the operation `chain`, a product in which zero wins over anything.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from stencilgen.ir.algebra import (
    add,
    all_of,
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
    substitute,
    subtract,
)
from stencilgen.ir.builders import by_parts, chosen, converted, neutral
from stencilgen.ir.evaluation import LIBRARY
from stencilgen.ir.expr import (
    BOOL,
    DOUBLE,
    Access,
    Expr,
    Number,
    Op,
    Stencil,
    Type,
    part_type,
    walk,
)
from stencilgen.passes.autodiff.partials import STEEP, partial, widened

_ONE = number(1, DOUBLE)


def zero(dtype: Type) -> Expr:
    return neutral("add", dtype)


def chained(first: Expr, second: Expr) -> Expr:
    """Their product, which is zero if either is, even if the other is infinite or NaN."""
    if isinstance(first, Number) or isinstance(second, Number):
        return mul(first, second)
    return apply("chain", first, second)


@dataclass(frozen=True)
class Slope:
    """A derivative: a `uniform` float64 times some `factors` where `mask` holds, and 0 elsewhere.

    The mask stays outside, since on a branch that is not taken the factors may be NaN. A slope
    `saturates` once it has come through a function that may be finite where its operand is not.
    """

    uniform: Expr = _ONE
    factors: tuple[Expr, ...] = ()
    mask: Expr | None = None
    saturates: bool = False

    def times(self, value: Expr, dtype: Type) -> "Slope":
        """Its product with a value. Constants are multiplied together in float64."""
        uniform, factors = [self.uniform], list(self.factors)
        for factor in _flattened(value):
            if not factor.is_uniform:
                factors.append(cast(factor, dtype))
            elif isinstance(factor, Op) and factor.name == "cast":
                uniform.append(cast(factor.args[0], DOUBLE))
            else:
                uniform.append(cast(factor, DOUBLE))
        product = mul(*(f for u in uniform for f in factors_of(u)))
        return replace(self, uniform=product, factors=tuple(factors))

    def chained_to(self, value: Expr, dtype: Type) -> "Slope":
        """As `times`, where one side may be zero and the other infinite."""
        first, second = self._gathered(dtype), Slope().times(value, dtype)._gathered(dtype)
        products = (mul(number(1, dtype), *side.factors) for side in (first, second))
        uniform = mul(first.uniform, second.uniform)
        return replace(self, uniform=uniform, factors=(chained(*products),))

    def _gathered(self, dtype: Type) -> "Slope":
        """With all that may be zero or not finite among the factors."""
        if isinstance(self.uniform, Number):
            return self
        return replace(self, uniform=_ONE, factors=(cast(self.uniform, dtype), *self.factors))

    def where(self, test: Expr) -> "Slope":
        return replace(self, mask=all_of(filter(None, [self.mask, test])))

    def unmasked(self, dtype: Type) -> "Slope":
        """The same slope, with the mask as a selection among its factors."""
        if self.mask is None:
            return self
        own = self._gathered(dtype)
        product = mul(number(1, dtype), *own.factors)
        return Slope(own.uniform, (select(self.mask, product, zero(dtype)),))

    def value(self, dtype: Type) -> Expr:
        own = self.unmasked(dtype)
        return mul(cast(own.uniform, dtype), *own.factors)


def _flattened(value: Expr) -> Iterator[Expr]:
    for factor in factors_of(value):
        yield from _flattened(factor) if len(factors_of(factor)) > 1 else [factor]


def _sum(slopes: list[Slope], dtype: Type) -> Slope:
    """The slope along several paths together. What they have in common stays outside the sum."""
    first, masks = slopes[0], tuple(dict.fromkeys(slope.mask for slope in slopes))
    saturates = any(slope.saturates for slope in slopes)
    if len(masks) > 1:
        either = None if None in masks else Op("or", tuple(filter(None, masks)), BOOL)
        return Slope(_ONE, (add(*(slope.value(dtype) for slope in slopes)),), either, saturates)
    if all(slope.factors == first.factors for slope in slopes):
        counts = Counter(slope.uniform for slope in slopes)
        uniform = add(*(mul(number(n, DOUBLE), *factors_of(term)) for term, n in counts.items()))
        return Slope(uniform, first.factors, first.mask, saturates)
    terms = (replace(slope, mask=None).value(dtype) for slope in slopes)
    return Slope(_ONE, (add(*terms),), first.mask, saturates)


def slopes(root: Expr, carrying: Set[Expr], dtype: Type) -> dict[Expr, Slope]:
    """The derivative of a real value with respect to each of its leaves, at one point.

    A leaf is an element, the real or imaginary part of one, a scalar, or a stencil. Only the nodes
    that are `carrying` a derivative are followed.
    """
    arriving: dict[Expr, list[Slope]] = defaultdict(list, {root: [Slope()]})
    found: dict[Expr, Slope] = {}
    for node in reversed(list(walk([root]))):
        if node not in carrying or node not in arriving:
            continue
        slope = _sum(arriving[node], dtype)
        if not isinstance(node, Op) or element_of(node):
            found[node] = slope.unmasked(dtype)
            continue
        for position, arg in enumerate(node.args):
            if arg in carrying:
                arriving[arg].append(_passed_on(slope, node, position, dtype))
    return dict(reversed(found.items()))


def _passed_on(slope: Slope, node: Op, position: int, dtype: Type) -> Slope:
    """The slope with respect to an operand, from that with respect to the operation."""
    if node.name == "select":
        test = node.args[0]
        return slope.where(test if position == 1 else Op("not", (test,), BOOL))
    if node.name in ("min", "max"):
        own, other = node.args[position], node.args[1 - position]
        wins = compare("<=" if node.name == "min" else ">=", own, other)
        weight = select(compare("==", *node.args), _share(node, own, dtype), number(1, dtype))
        return slope.where(wins).times(weight, dtype)
    link = partial(node, position)
    if node.name == "sqrt" and node in walk(slope.factors):
        return _through_root(slope, node, dtype)
    if node.name in STEEP or (slope.saturates and not link.is_uniform):
        slope = slope.chained_to(link, dtype)
    else:
        slope = slope.times(link, dtype)
    saturates = node.name in LIBRARY or node.name in STEEP or (node.name, position) == ("div", 1)
    return replace(slope, saturates=slope.saturates or saturates)


def _share(extreme: Op, own: Expr, dtype: Type) -> Expr:
    """What one side of a tie gets. `Max(a, b, c)` is `max(max(a, b), c)`, whose left holds two."""

    def operands(node: Expr) -> list[Expr]:
        if isinstance(node, Op) and node.name == extreme.name:
            return [operand for arg in node.args for operand in operands(arg)]
        return [node]

    def tied_in(node: Expr) -> Expr:
        ties = (compare("==", operand, extreme) for operand in operands(node))
        return add(*(select(tie, number(1, dtype), zero(dtype)) for tie in ties))

    if len(operands(extreme)) == 2:
        return number(0.5, dtype)
    return divide(tied_in(own), tied_in(extreme))


def _small(dtype: Type) -> Number:
    """A step off a singular point. Its square, and the reciprocal of that, are well in range."""
    return number(Fraction(1, 2 ** (200 if dtype == DOUBLE else 40)), dtype)


def _through_root(slope: Slope, root: Op, dtype: Type) -> Slope:
    """Where a slope vanishes with the root, as that of `cos(sqrt(x))` does, take the limit."""
    outer, step = mul(*slope.factors), _small(root.dtype)
    limit = divide(substitute(outer, {root: step}), cast(mul(2, step), dtype))
    both_vanish = Op("and", (compare("==", root, 0), compare("==", outer, 0)), BOOL)
    elsewhere = chained(outer, cast(partial(root, 0), dtype))
    return replace(slope, factors=(select(both_vanish, limit, elsewhere),), saturates=True)


def differentiable_form(value: Expr) -> Expr:
    """What to differentiate in place of a value."""
    return _beside_poles(rewrite(value, _in_real_arithmetic))


def _in_real_arithmetic(node: Expr) -> Expr:
    """Complex arithmetic as that on its parts. The halo of a complex coefficient has some."""
    if not isinstance(node, Op):
        return node
    if node.name in ("real", "imag"):
        return real_parts(node.args[0])[node.name == "imag"]
    if node.dtype.kind != "c":
        return node
    match node.name:
        case "add":
            return by_parts(add, *node.args)
        case "mul":
            return reduce(_complex_product, node.args)
        case "select":
            return chosen(*node.args)
        case "cast":
            return converted(node.args[0], node.dtype)
    return node


def _complex_product(first: Expr, second: Expr) -> Expr:
    (a, b), (c, d) = real_parts(first), real_parts(second)
    return Op("complex", (subtract(mul(a, c), mul(b, d)), add(mul(a, d), mul(b, c))), first.dtype)


def real_parts(value: Expr) -> tuple[Expr, ...]:
    """The value itself if it is real, and otherwise its real and imaginary part."""
    if value.dtype.kind != "c":
        return (value,)
    if isinstance(value, Op) and value.name == "complex":
        return value.args
    dtype = part_type(value.dtype)
    if isinstance(value, Number):
        return number(value.value, dtype), zero(dtype)
    return Op("real", (value,), dtype), Op("imag", (value,), dtype)


def _beside_poles(value: Expr) -> Expr:
    """The value with its divisors moved off zero, where the pole cancels.

    A harmonic mean, `2/(1/a + 1/b)`, is smooth at `a = 0`. The chain rule finds its slope only
    beside that point.
    """
    nodes, inverted = list(walk([value])), set[Expr]()
    for node in reversed(nodes):
        match node:
            case Op("div", (_, operand)) | Op("atan", (operand,)):
                inverted.add(operand)
            case Op("add" | "mul" | "cast") | Stencil() if node in inverted:
                inverted.update(node.args)
    moved: dict[Expr, Expr] = {}
    for node in nodes:
        args = [moved[arg] for arg in node.args]
        if node in inverted and isinstance(node, Op) and node.name == "div" and args[1].arrays:
            args[1] = apply("nonzero", args[1], _small(node.dtype))
        moved[node] = rebuild(node, tuple(args))
    return moved[value]


def tangent(value: Expr, carrying: Set[Expr], of_leaf: Callable[[Expr], Expr]) -> Expr:
    """The change in a value. `of_leaf` gives that in an element or a scalar which is `carrying`."""
    known: dict[Expr, Expr] = {}

    def change(node: Expr) -> Expr:
        if node not in known:
            known[node] = derived(node) if node in carrying else zero(widened(node.dtype))
        return known[node]

    def derived(node: Expr) -> Expr:
        dtype = widened(node.dtype)
        if isinstance(node, Stencil):
            return _tangent_of_stencil(node, carrying, change)
        if not isinstance(node, Op):
            return of_leaf(node)
        if node.name in ("real", "imag", "complex"):
            return Op(node.name, tuple(map(change, node.args)), dtype)
        if node.name == "cast":
            return cast(change(node.args[0]), dtype)
        terms = []
        for leaf, slope in slopes(node, carrying, dtype).items():
            product = chained(mul(number(1, dtype), *slope.factors), cast(change(leaf), dtype))
            terms.append(mul(cast(slope.uniform, dtype), product))
        return add(*terms)

    return change(value)


def _tangent_of_stencil(node: Stencil, carrying: Set[Expr], change: Callable[[Expr], Expr]) -> Expr:
    operand, axis, offsets, weights = node.operand, node.axis, node.offsets, node.weights
    terms: list[Expr] = []
    if operand in carrying and all(weight.is_uniform for weight in weights):
        terms.append(Stencil(change(operand), axis, offsets, weights))
    elif operand in carrying:  # A sparse point gives some of its corners no weight.
        taps = zip(weights, offsets, strict=True)
        terms += [chained(weight, shift(change(operand), axis, k)) for weight, k in taps]
    if not carrying.isdisjoint(weights):
        terms.append(Stencil(operand, axis, offsets, tuple(map(change, weights))))
    return add(*terms)


def element_of(leaf: Expr) -> Access | None:
    """The element that a leaf is, or is the real or imaginary part of."""
    element = leaf.args[0] if isinstance(leaf, Op) and leaf.name in ("real", "imag") else leaf
    return element if isinstance(element, Access) else None
