"""Gives the compact, conservative stencil to two first derivatives along one axis.

At orders 1 and 2, `.dx` is a two-point difference. Two of those in a row would lean the same way,
and no time step makes heat flow stable with that. So the operand of the outer one is taken as a
flux midway between the points, where the inner one is centred:

    (k*u.dx).dx  ->  (k[x + 1/2]*(u[x + 1] - u[x]) - k[x - 1/2]*(u[x] - u[x - 1])) / h**2

Along a stretched or radial axis this is done at every order, with wider differences. Two centred
ones in a row would couple each wave to a spurious short one there.

A derivative that was given a `side` or `weights` is left as it is. So is `(k*u.dx).dx.T`, whose two
differences lean opposite ways already.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
import sympy

from stencilgen import conventions
from stencilgen.differences.symmetric import Weighting
from stencilgen.dsl.dimensions import Dimension, displacement
from stencilgen.dsl.expressions.complex import is_complex
from stencilgen.dsl.expressions.differentiable import FieldAccess, evaluate, rewrite
from stencilgen.dsl.expressions.homes import home_of, place_of
from stencilgen.dsl.expressions.opaque import Opaque
from stencilgen.dsl.expressions.search import fields_in
from stencilgen.dsl.expressions.taps import Partial, moved
from stencilgen.dsl.expressions.uneven import location_along

_HALF = Fraction(1, 2)


def compact(derivative: Any) -> Any:
    """The same derivative, with each such pair rewritten as a difference of fluxes."""
    if not conventions.current.compact_nested_derivatives or not _movable(derivative):
        return derivative

    @cache
    def innermost_first(node: Any) -> Any:
        if not _is_derivative(node):
            return None
        return _paired(node.of(rewrite(node.args[0], innermost_first)))

    return innermost_first(derivative)


def _is_derivative(node: Any) -> bool:
    return hasattr(type(node), "with_partial")  # Ours, and not sympy's.


def _movable(derivative: Any) -> dict[int, Partial]:
    """The first derivatives that may be moved half a point, each under its position."""
    if derivative.weights:
        return {}
    return {
        position: partial
        for position, partial in enumerate(derivative.partials)
        if partial.order == 1
        and (partial.fd_order <= 2 or _is_wide(derivative, partial))
        and partial.side is None
        and partial.dimension.is_Space
        and not partial.rotated
        and derivative.centres[position] == 0
    }


def _is_wide(derivative: Any, partial: Partial) -> bool:
    """Whether a partial keeps an order above 2 when it is moved."""
    is_uneven = location_along(derivative, partial.dimension) is not None
    is_midway = is_uneven or partial.weighting is Weighting.MIDWAY
    return partial.fd_order > 2 and is_midway and not derivative.transposed


def _along(derivative: Any, axis: Dimension) -> list[int]:
    """The positions of its movable partials along an axis."""
    return [i for i, partial in _movable(derivative).items() if partial.dimension.axis == axis]


def _paired(outer: Any) -> Any:
    """`outer`, made compact along each axis on which its operand holds a movable derivative."""
    axes = list(dict.fromkeys(partial.dimension.axis for partial in _movable(outer).values()))
    for axis in axes:
        while len(own := _along(outer, axis)) > 1:  # As in `u.dxdx`.
            outer = _nested(outer, own[-1])
        if own and (partners := list(_partners(outer.args[0], axis, outer.transposed))):
            order = outer.partials[own[0]].fd_order // 2 * 2
            flux = rewrite(outer.args[0], _midway(axis, partners, axes, order))
            outer = _of_flux(outer.of(flux), own[0], partners[0].args[0])
    return outer


def _nested(derivative: Any, position: int) -> Any:
    """The same derivative, with one of its partials taken first, in a Derivative of its own."""
    operand, spacings, *rest = derivative.args
    partials, spacings = list(derivative.partials), list(spacings)
    flags = derivative.transposed, derivative.default_order
    args = (operand, sympy.Tuple(spacings.pop(position)), *rest)
    inner = derivative._make(args, (partials.pop(position),), *flags)
    return derivative._make((inner, sympy.Tuple(*spacings), *rest), tuple(partials), *flags)


def _partners(expr: Any, axis: Dimension, transposed: bool) -> Iterator[Any]:
    """The outermost derivatives along an axis, if they are movable and lean the same way."""
    if _is_derivative(expr) and any(p.order and p.dimension.axis == axis for p in expr.partials):
        if _along(expr, axis) and expr.transposed == transposed:
            yield expr
    elif not isinstance(expr, FieldAccess):
        for argument in expr.args:
            yield from _partners(argument, axis, transposed)


def _leaning(derivative: Any, position: int, first: int) -> Any:
    """The derivative, with one partial as the difference of the offsets `first`, `first + 1`."""
    two_point = replace(derivative.partials[position], fd_order=1, side=0)
    shift = first - min(derivative.with_partial(position, two_point).taps_of(position).offsets)
    side = -shift if derivative.transposed else shift
    return derivative.with_partial(position, replace(two_point, side=side))


def _at_flux(derivative: Any, position: int) -> Any:
    """The derivative, with one partial centred half a point above its operand."""
    partial = derivative.partials[position]
    if not _is_wide(derivative, partial):
        return _leaning(derivative, position, 0)
    midway = derivative._lives_at(partial.dimension) + _HALF
    return derivative.with_partial(position, replace(partial, x0=midway))


def _of_flux(derivative: Any, position: int, field: Any) -> Any:
    """The derivative, with one partial as the difference of fluxes half a point above `field`."""
    partial = derivative.partials[position]
    if location_along(derivative, partial.dimension) is None and not _is_wide(derivative, partial):
        return _leaning(derivative, position, -1)
    # Otherwise the weights depend on where the fluxes lie.
    place = Fraction(dict(place_of(field)).get(partial.dimension.axis, 0))
    return derivative.with_partial(position, replace(partial, x0=place, source=place + _HALF))


def _midway(
    axis: Dimension, partners: list[Any], axes: list[Dimension], order: int
) -> Callable[[Any], Any]:
    """The rule that moves a flux half a point up `axis`. The outer derivative runs along `axes`."""
    home = home_of(partners[0].args[0])
    home_place = 0 if home is None else home.place.get(axis, 0)

    def mean(node: Any) -> Any:
        if order <= 2 or not _is_derivative(node):
            return (node + moved(node, axis, 1)) / 2
        between = type(node)(node, (axis, 0), fd_order=order)
        place = Fraction(home_place)
        return between.with_partial(0, replace(between.partials[0], x0=place + _HALF, source=place))

    def accurate_rule(node: Any) -> Any:
        if not node.has(*partners):
            return interpolated(rewrite(node, rule), order)
        if node.is_Mul:
            slopes, others = sympy.sift(node.args, lambda f: f.has(*partners), binary=True)
            coefficient = interpolated_coefficient(rewrite(sympy.Mul(*others), rule), order)
            return sympy.Mul(coefficient, *(rewrite(slope, accurate_rule) for slope in slopes))
        return rule(node)

    def rule(node: Any) -> Any:
        if node in partners:
            return _at_flux(node, _along(node, axis)[0])
        if node.has(*partners):
            return None
        if _is_derivative(node):
            node = _centred_across(node, axes)
            for position, partial in enumerate(node.partials):
                if partial.dimension.axis == axis and not partial.order and partial.x0 is not None:
                    # It is interpolated from its own points already, and need not be twice.
                    return node.with_partial(position, replace(partial, x0=partial.x0 + _HALF))
            return mean(node)
        if _is_known_only_at_points(node):
            return mean(node)
        if isinstance(node, FieldAccess):
            return moved(node, axis, _distance_to_flux(node, axis, home_place))
        if isinstance(node, Dimension):
            return moved(node, axis, sympy.S.Half)
        return None

    return accurate_rule if order > 2 else rule


def interpolated(expr: Any, order: int) -> Any:
    """`expr`, with `order` points and not two in each arithmetic mean of a field."""

    def rule(node: Any) -> Any:
        if _is_derivative(node):
            return node
        is_mean = isinstance(node, FieldAccess) and getattr(node, "avg_mode", None) == "arithmetic"
        average = node._averaged(order) if is_mean and not node.is_Indexed else None
        return None if average is None else evaluate(average)

    return rewrite(expr, rule) if order > 2 else expr


def interpolated_coefficient(mean: Any, order: int) -> Any:
    """The same, except where the wider interpolation could change the sign."""
    accurate = interpolated(mean, order)
    if accurate == mean or is_complex(mean):
        return accurate
    return Opaque("if_at_most", mean * mean, 2 * accurate * mean, accurate, mean)


def _centred_across(derivative: Any, axes: list[Dimension]) -> Any:
    """Centre a cross term, such as `u.dy` in a flux along x, which else would be first-order."""
    for position, partial in _movable(derivative).items():
        if partial.dimension.axis not in axes and partial.fd_order <= 2:
            derivative = derivative.with_partial(position, replace(partial, fd_order=2, side=0))
    return derivative


def _is_known_only_at_points(node: Any) -> bool:
    """Whether it is an element such as `k[x]`, or a function of labels, which have no mean."""
    if isinstance(node, FieldAccess):
        return node.is_Indexed
    if node.is_Add or node.is_Mul or node.is_Pow or not isinstance(node, sympy.Expr):
        return False
    return any(np.dtype(field.dtype).kind in "biu" for field in fields_in(node))


def _distance_to_flux(access: FieldAccess, axis: Dimension, home_place: Any) -> Any:
    """How far a coefficient moves to reach the flux.

    That is half a point, unless it is staggered between the points of the field already.
    """
    own = access.function.place.get(axis, 0)
    for cell in access.cells:
        found = displacement(cell)
        if found and found[0].axis == axis and (own + found[1] - home_place) % 1:
            return int(own < home_place)
    return sympy.S.Half
