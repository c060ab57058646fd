"""Finite differences, kept unexpanded until an Operator or `.evaluate` asks for them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import sympy

from stencilgen.differences import stencils
from stencilgen.dsl import checks
from stencilgen.dsl.differentiable import (
    Differentiable,
    Located,
    accesses_in,
    lift,
    orders_in,
    rewrite,
)
from stencilgen.dsl.dimensions import Dimension, dimensions_in, displacement
from stencilgen.exceptions import InvalidArgument, InvalidType, Unsupported, reject_unknown


class Side(IntEnum):
    """How far a stencil's points are moved from the centre."""

    left = -1
    centered = 0
    right = 1


left, centered, right = Side


@dataclass(frozen=True)
class Partial:
    """A derivative along one dimension. Order 0 interpolates."""

    dimension: Dimension
    order: int
    fd_order: int
    side: int | None = None
    x0: Fraction | None = None  # In points from the dimension's index.


@dataclass(frozen=True)
class Taps:
    """The sum of each weight times the operand at that offset, all times `scale`."""

    dimension: Dimension
    offsets: tuple[int, ...]
    weights: tuple[Any, ...]
    scale: Any

    def applied(self, operand: Any) -> Any:
        terms = zip(self.weights, self.offsets, strict=True)
        return sympy.Add(*(w * self.scale * moved(operand, self.dimension, k) for w, k in terms))


def moved(expr: Any, dimension: Dimension, points: Any) -> Any:
    """The value of `expr` that many points further along a dimension."""

    def along(node: Any) -> bool:
        return isinstance(node, Dimension) and node.axis == dimension.axis

    def rule(node: Any) -> Any:
        if isinstance(node, Located) and not node.is_Indexed:
            indices = (
                index + points * found[0].spacing
                if (found := displacement(index)) and along(found[0])
                else rewrite(index, rule)
                for index in node.args
            )
            return node.func(*indices)
        return node + points if along(node) else None

    return rewrite(expr, rule) if points else expr


def home_of(expr: Any) -> Any:
    """The field on whose points a compound expression is sampled, or None.

    As in Devito, one that changes in time comes first, and then the least staggered.
    """
    fields = [a.function for a in accesses_in(expr) if not a.is_Indexed]

    def rank(field: Any) -> tuple[Any, ...]:
        moves = [not place for d, place in field.place.items() if d.is_Space]
        return not moves, not field.is_TimeFunction, moves.count(False), moves, not field.staggered

    return min(fields, key=rank, default=None)


class Derivative(Differentiable):
    """A finite difference of any expression.

    `dimensions` are given as to sympy: `x`, `(x, 2)` or `x, y`. `deriv_order`, `fd_order` and
    `side` are one value, or one for each dimension. `x0` is the point of evaluation, such as
    `x + x.spacing/2`, or a dict of those. `weights` replace the Taylor weights. Calling a
    derivative with any of these options gives a changed copy.
    """

    is_commutative = True
    is_number = False
    partials: tuple[Partial, ...]
    transposed: bool
    default_order: bool

    def __new__(cls, expr: Any, *dimensions: Any, deriv_order: Any = None, **options: Any) -> Any:
        expr = lift(checks.expression(expr, "The operand of a Derivative"))
        orders = _orders(dimensions, deriv_order)
        if expr.is_Matrix:
            return expr.applyfunc(lambda e: cls(e, *orders, **options))
        if expr.is_number:
            return sympy.S.Zero if any(order for _, order in orders) else expr
        partials = tuple(Partial(d, order, _default_order(expr, d)) for d, order in orders)
        spacings = sympy.Tuple(*(d.spacing for d, _ in orders))
        return cls._make((expr, spacings, sympy.Tuple()), partials, False, True)(**options)

    @classmethod
    def _make(
        cls, args: Any, partials: tuple[Partial, ...], transposed: bool, default_order: bool
    ) -> Self:
        self: Self = sympy.Expr.__new__(cls, *args)
        self.partials, self.transposed, self.default_order = partials, transposed, default_order
        return self

    def func(self, *args: Any) -> Any:
        if args[0].is_number and any(self.deriv_order) and not args[2]:
            return sympy.S.Zero
        return self._make(args, self.partials, self.transposed, self.default_order)

    def of(self, operand: Any) -> Any:
        """The same derivative of something else."""
        return self.func(operand, *self.args[1:])

    def _hashable_content(self) -> tuple[Any, ...]:
        options = [(p.order, p.fd_order, p.side, p.x0) for p in self.partials]
        return (*self.args, *(p.dimension for p in self.partials), f"{options}{self.transposed}")

    def __call__(
        self,
        x0: Any = None,
        fd_order: Any = None,
        side: Any = None,
        weights: Any = None,
        **extra: Any,
    ) -> Any:
        weights = extra.pop("w", weights)
        if extra.pop("method", "FD") != "FD":
            raise Unsupported("The only `method` of a derivative is 'FD'. Use a staggered grid.")
        reject_unknown("A derivative", extra, ("x0", "fd_order", "side", "weights", "deriv_order"))
        partials = list(self.partials)
        for i, order in enumerate(_each(fd_order, len(self.dims), "fd_order")):
            if order is not None:
                partials[i] = replace(partials[i], fd_order=checks.whole(order, "`fd_order`", 1))
        for i, chosen in enumerate(_each(side, len(self.dims), "side")):
            if chosen not in (None, *Side):
                raise InvalidArgument(f"`side` is left, right or centered, not {chosen!r}.")
            if chosen is not None:
                partials[i] = replace(partials[i], side=int(chosen))
        fixed = _place(partials, x0)
        args = (*self.args[:2], self.args[2] if weights is None else self._custom(weights))
        default_order = self.default_order and fd_order is None
        result = self._make(args, tuple(partials), self.transposed, default_order)
        return result.subs(fixed) if fixed else result

    def _custom(self, weights: Any) -> Any:
        if len(self.dims) != 1:
            raise InvalidArgument(
                f"`weights` need a derivative along one dimension, unlike {self}."
            )
        if isinstance(weights, Located):
            weights = weights.function.along_extra_dimension()
        return sympy.Tuple(*(checks.expression(w, "A weight") for w in checks.as_tuple(weights)))

    @property
    def expr(self) -> Any:
        return lift(self.args[0])

    @property
    def dims(self) -> tuple[Dimension, ...]:
        return tuple(p.dimension for p in self.partials[: len(self.args[1])])

    @property
    def deriv_order(self) -> tuple[int, ...]:
        return tuple(p.order for p in self.partials[: len(self.dims)])

    @property
    def fd_order(self) -> tuple[int, ...]:
        return tuple(p.fd_order for p in self.partials[: len(self.dims)])

    @property
    def x0(self) -> dict[Dimension, Any]:
        placed = (p for p in self.partials if p.x0 is not None)
        return {p.dimension: p.dimension + p.x0 * p.dimension.spacing for p in placed}

    @property
    def side(self) -> Side | None:
        chosen = self.partials[0].side
        return None if chosen is None else Side(chosen)

    @property
    def weights(self) -> tuple[Any, ...] | None:
        return tuple(self.args[2]) or None

    @property
    def T(self) -> Derivative:
        """The transpose: the same weights at mirrored offsets."""
        return self._make(self.args, self.partials, not self.transposed, self.default_order)

    @cached_property
    def taps(self) -> tuple[Taps, ...]:
        """The one-dimensional stencils that make up this derivative, innermost first."""
        found, home = [], home_of(self.args[0])
        place = {} if home is None else home.place
        for i, partial in reversed(list(enumerate(self.partials))):
            dimension, own = partial.dimension, i < len(self.dims)
            lives_at = place.get(dimension.axis, 0)
            centre = Fraction(0) if partial.x0 is None else partial.x0 - lives_at
            if own or centre:
                scale = self.args[1][i] ** -partial.order if own else sympy.S.One
                # Devito's two-point difference of a staggered field looks back, not ahead.
                leans = dimension.is_Space and home is not None and bool(home.staggered)
                weights = self.weights if own else None
                found.append(self._taps(partial, centre, leans, scale, weights))
        return tuple(found)

    def _taps(
        self, partial: Partial, centre: Fraction, leans: bool, scale: Any, weights: Any
    ) -> Taps:
        if weights is None:
            points = stencils.offsets(partial.order, partial.fd_order, centre, partial.side, leans)
            exact = stencils.weights(partial.order, points, centre)
            weights = [sympy.Rational(w.numerator, w.denominator) for w in exact]
        else:
            points = stencils.window(len(weights), centre, partial.side or 0, leans)
            if len(points) != len(weights):
                raise InvalidArgument(
                    f"The {len(weights)} `weights` of {self} do not lie evenly around its point. "
                    "Give an odd number on a grid point, and an even number between two."
                )
            if not all(w.is_number for w in weights):
                scale = sympy.S.One
        sign = -1 if self.transposed and partial.order else 1
        kept = [(sign * k, w) for k, w in zip(points, weights, strict=True) if not w.is_zero]
        return Taps(partial.dimension, tuple(k for k, _ in kept), tuple(w for _, w in kept), scale)

    def _expanded(self) -> Any:
        result = self.expr
        for taps in self.taps:
            result = taps.applied(result)
        return lift(result)

    def _loses_its_axis(self, old: Any, new: Any) -> bool:
        """Whether replacing `old` would leave this derivative nothing to step along."""
        axes = [partial.dimension.axis for partial in self.partials]
        if not isinstance(old, Dimension) or old.axis not in axes:
            return False
        found = displacement(sympy.sympify(new))
        return found is None or found[0].axis != old.axis

    def _eval_subs(self, old: Any, new: Any) -> Any:
        return self._expanded()._subs(old, new) if self._loses_its_axis(old, new) else None

    def _xreplace(self, rule: Any) -> tuple[Any, bool]:
        pairs = rule.items() if isinstance(rule, dict) and self not in rule else ()
        if any(self._loses_its_axis(*pair) for pair in pairs):
            return self._expanded()._xreplace(rule)[0], True
        return super()._xreplace(rule)

    def _eval_derivative(self, by: Any) -> Any:
        return Derivative(self, by) if isinstance(by, Dimension) else self._expanded().diff(by)

    def _sympystr(self, printer: Any) -> Any:
        pairs = zip(self.dims, self.deriv_order, strict=True)
        return printer._print(sympy.Derivative(self.args[0], *pairs, evaluate=False))

    _latex = _pretty = _sympyrepr = _sympystr


def _orders(dimensions: tuple[Any, ...], deriv_order: Any) -> list[tuple[Dimension, int]]:
    """Dimensions as sympy takes them, as pairs of a dimension and an order."""
    orders: list[tuple[Dimension, int]] = []
    for item in dimensions:
        if orders and isinstance(item, int | sympy.Integer):
            orders[-1] = (orders[-1][0], orders[-1][1] - 1 + checks.whole(item, "An order", 0))
            continue
        dimension, order = (*checks.as_tuple(item), 1)[:2]
        if not isinstance(dimension, Dimension):
            raise InvalidType(f"A Derivative is taken along a Dimension, not along {item!r}.")
        order = checks.whole(order, "The order of a Derivative", 0)
        if orders and orders[-1][0] == dimension and item is dimension:
            order += orders.pop()[1]
        orders.append((dimension, order))
    if not orders:
        raise InvalidArgument("A Derivative needs a Dimension, as in Derivative(f, x).")
    chosen = _each(deriv_order, len(orders), "deriv_order")
    return [
        (d, order if given is None else checks.whole(given, "`deriv_order`", 0))
        for (d, order), given in zip(orders, chosen, strict=True)
    ]


def _each(value: Any, count: int, name: str) -> tuple[Any, ...]:
    values = checks.as_tuple(value) or (None,)
    if len(values) not in (1, count):
        raise InvalidArgument(f"`{name}` needs one value, or one for each of {count} dimensions.")
    return values * (count // len(values))


def _default_order(expr: Any, dimension: Dimension) -> int:
    return min(orders_in(expr, dimension.is_Time).values(), default=1)


def _place(partials: list[Partial], x0: Any) -> dict[Dimension, Any]:
    """Set the points of evaluation, and return those that are fixed indices."""
    if x0 is None:
        return {}
    if not isinstance(x0, dict):
        named = dimensions_in(checks.expression(x0, "`x0`"))
        x0 = {named[0] if named else partials[0].dimension: x0}
    fixed = {}
    for dimension, point in x0.items():
        found = displacement(checks.expression(point, "`x0`"))
        if found is None:
            fixed[dimension] = point
            continue
        if all(p.dimension.axis != dimension.axis for p in partials):
            partials.append(Partial(dimension, 0, 2))
        partials[:] = [
            replace(p, x0=found[1]) if p.dimension.axis == dimension.axis else p for p in partials
        ]
    return fixed
