"""The parts of a finite difference: its options, its one-dimensional stencils, and its shifts.

The last three functions read the arguments of `Derivative` into those parts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from fractions import Fraction
from typing import Any

import sympy

from stencilgen.differences import stencils
from stencilgen.differences.symmetric import Symmetry, Weighting
from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, dimensions_in, displacement
from stencilgen.dsl.expressions.differentiable import FieldAccess, lift, rewrite
from stencilgen.exceptions import InvalidArgument, InvalidType
from stencilgen.pickles import add_value


class Side(IntEnum):
    """How far a stencil's points are moved from the centre."""

    left = -1
    centered = 0
    right = 1


left, centered, right = Side


class Matvec(IntEnum):
    """A stencil as it stands, or its transpose."""

    direct = 1
    transpose = -1


direct, transpose = Matvec
add_value(Side, lambda side: (side.value,))
add_value(Matvec, lambda way: (way.value,))


@dataclass(frozen=True)
class Partial:
    """What is asked of a derivative along one dimension. Order 0 interpolates."""

    dimension: Dimension
    order: int
    fd_order: int
    side: int | None = None
    x0: Fraction | None = None  # In points from the dimension's index.
    rotated: bool = False  # Taken along the diagonals of the cells.
    prefers_centre: bool = False  # With no `side`, it is centred also at orders 1 and 2.
    source: Fraction | None = None  # Where in its cell the operand lies, if its fields do not tell.
    is_radial: bool = False  # It is the radial term of a divergence or of a Laplacian.
    weighting: Symmetry | Weighting = Weighting.UNDECIDED  # An Operator chooses it.


@dataclass(frozen=True)
class Taps:
    """A one-dimensional stencil: `scale` times the sum of each weight times the operand there."""

    dimension: Dimension
    offsets: tuple[int, ...]
    weights: tuple[Any, ...]
    scale: Any
    volumes: Any = field(default=None, compare=False)  # Of the rows, if its weights are symmetric.


def moved(expr: Any, dimension: Dimension, points: Any) -> Any:
    """The value of `expr` that many points further along a dimension."""

    def along(node: Any) -> bool:
        return isinstance(node, Dimension) and node.axis == dimension.axis

    def moved_index(index: Any) -> Any:
        """The indices of a field are lengths, so they move by multiples of the spacing."""
        found = displacement(index)
        if found and along(found[0]):
            return index + points * found[0].spacing
        return rewrite(index, rule)

    def rule(node: Any) -> Any:
        if dimension.is_Space and hasattr(type(node), "is_GridReduction"):
            return node  # An integral is the same at every point.
        if isinstance(node, FieldAccess) and not node.is_Indexed:
            return node.func(*map(moved_index, node.args))
        return node + points if along(node) else None

    return rewrite(expr, rule) if points else expr


def along_diagonals(derivative: Any, place: dict[Dimension, Fraction]) -> Any:
    """A rotated derivative of an operand that lives at `place`, written out as a sum."""
    own, operand = derivative.partials[0], derivative.expr
    axes = [d.axis for d in operand.space_dimensions]
    wanted = place | {p.dimension.axis: p.x0 for p in derivative.partials if p.x0 is not None}
    centre = tuple(Fraction(wanted.get(axis, 0) - place.get(axis, 0)) for axis in axes)
    is_aligned = {c % 1 for c in centre} in ({0}, {Fraction(1, 2)})
    if own.dimension.axis not in axes or derivative.weights or not is_aligned:
        raise InvalidArgument(
            f"The rotated derivative {derivative} needs Taylor weights in space, and must be taken "
            "on its operand's points or midway between them along every axis."
        )
    weights = stencils.rotated(axes.index(own.dimension.axis), own.fd_order, centre)
    terms = []
    for offset, weight in weights.items():
        term = operand
        for axis, k in zip(axes, offset, strict=True):
            term = moved(term, axis, -k if derivative.transposed else k)
        terms.append(sympy.Rational(weight) * term / derivative.args[1][0])
    return lift(sympy.Add(*terms))


def read_orders(dimensions: tuple[Any, ...], deriv_order: Any) -> list[tuple[Dimension, int]]:
    """Dimensions as sympy takes them, as pairs of a dimension and an order."""
    orders: list[tuple[Dimension, int]] = []
    for item in dimensions:
        if orders and isinstance(item, int | sympy.Integer):
            orders[-1] = (orders[-1][0], orders[-1][1] - 1 + checks.whole(item, "An order", 0))
            continue
        given: list[Any] = list(checks.as_tuple(item)) or [None]
        dimension, *counts = given
        if hasattr(type(dimension), "is_Coordinate"):
            dimension = dimension.dimension
        if not isinstance(dimension, Dimension) or len(counts) > 1:
            raise InvalidType(f"A Derivative is taken along a Dimension, not along {item!r}.")
        order = checks.whole(counts[0] if counts else 1, "The order of a Derivative", 0)
        if orders and orders[-1][0] == dimension and item is dimension:
            order += orders.pop()[1]
        orders.append((dimension, order))
    if not orders:
        raise InvalidArgument("A Derivative needs a Dimension, as in Derivative(f, x).")
    chosen = for_each(deriv_order, [dimension for dimension, _ in orders], "deriv_order")
    return [
        (d, order if given is None else checks.whole(given, "`deriv_order`", 0))
        for (d, order), given in zip(orders, chosen, strict=True)
    ]


def for_each(value: Any, dimensions: Sequence[Dimension], name: str) -> tuple[Any, ...]:
    """An option that is one value, a sequence or a dict, as a value for each dimension."""
    if isinstance(value, dict):
        return tuple(value.get(dimension) for dimension in dimensions)
    values, count = checks.as_tuple(value) or (None,), len(dimensions)
    if len(values) not in (1, count):
        raise InvalidArgument(f"`{name}` needs one value, or one for each of {count} dimensions.")
    return values * (count // len(values))


def place_partials(partials: list[Partial], x0: Any) -> dict[Dimension, Any]:
    """Give the `partials` the points of evaluation in `x0`, in place.

    A point along another dimension adds a partial that interpolates. Points that are fixed indices,
    such as `{x: 3}`, are returned for the caller to substitute.
    """
    if x0 is None:
        return {}
    if not isinstance(x0, dict):
        named = dimensions_in(checks.expression(x0, "`x0`"))
        x0 = {named[0] if named else partials[0].dimension: x0}
    fixed = {}
    for dimension, point in x0.items():
        found = displacement(checks.expression(point, "`x0`"))
        if not isinstance(dimension, Dimension) or (found and found[0].root != dimension.root):
            raise InvalidArgument(
                f"`x0` maps a Dimension to a point along it, and not {dimension!r} to `{point}`."
            )
        if found is None:
            fixed[dimension] = point
            continue
        if all(p.dimension.axis != dimension.axis for p in partials):
            partials.append(Partial(dimension, 0, 2))
        partials[:] = [
            replace(p, x0=found[1]) if p.dimension.axis == dimension.axis else p for p in partials
        ]
    return fixed
