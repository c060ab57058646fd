"""Gives a point source its whole strength on a stretched or radial axis.

    src.inject(u.forward, src*dt/grid.volume_cell)

Symmetric weights conserve a sum in which each point has a volume (see `differences/symmetric.py`).
A source has the strength `src` only if it is divided by that same volume. From order 4 on, this is
not quite the volume of the point's cell: where the spacing doubles, the two differ by a sixth. So
in an injection, `grid.volume_cell` is multiplied by a table of their ratios.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from stencilgen.differences.axes import UnevenAxis, Values
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.coordinates import Coordinate
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import rewrite
from stencilgen.dsl.expressions.fluxes import compact
from stencilgen.dsl.expressions.search import nodes
from stencilgen.dsl.expressions.staggering import evaluated_for
from stencilgen.dsl.expressions.tables import table_along
from stencilgen.dsl.fields.sparse import Injection, PointTransfer
from stencilgen.lowering.boundaries.couplings import Couplings, target_of


def axes_with_volume(equation: Eq) -> list[Dimension]:
    """The stretched or radial axes along which an injection divides by `grid.volume_cell`."""
    if not isinstance(equation, Injection):
        return []
    return [
        dimension
        for dimension in _uneven_axes_of(target_of(equation))
        if any(_is_over_volume(node, dimension) for node in nodes(equation.rhs))
    ]


def _uneven_axes_of(target: Any) -> list[Dimension]:
    """A scalar has none, and a field may lack a grid or some of its axes."""
    if not getattr(target, "grid", None):
        return []
    return [dimension for dimension in target.grid.root.uneven_axes if dimension in target.place]


def _is_over_volume(node: Any, dimension: Dimension) -> bool:
    """Whether it is `1/volume` along an axis. A volume is made of both ends of the cell."""
    if not (node.is_Pow and node.exp == -1):
        return False
    inner = list(nodes(node.base))
    indices = {n.args[0] for n in inner if isinstance(n, Coordinate) and n.dimension == dimension}
    ends = {dimension - sympy.S.Half, dimension + sympy.S.Half}
    return ends <= indices and not any(_is_over_volume(own, dimension) for own in inner)


def spreading_equation(field: Any, dimension: Dimension, couplings: Couplings) -> Eq | None:
    """The equation whose derivatives carry away along an axis what is injected into a field.

    That is the field's own if it has one. Otherwise it is one that the field is computed from, such
    as that of a stored Laplacian; or one that reads it, as Poisson's equation reads a density.
    """
    own = [equation for equation in couplings.equations if target_of(equation) is field]
    later = [
        equation
        for equation in couplings.equations
        if not set(own).isdisjoint(couplings.loop(target_of(equation)))
    ]
    for equation in (*own, *couplings.loop(field), *later):
        target = target_of(equation)
        if isinstance(equation, PointTransfer) or dimension not in _uneven_axes_of(target):
            continue
        is_differentiated = any(c.along(dimension) for c in couplings.chains_in(equation.rhs))
        if is_differentiated and target.place[dimension] == field.place[dimension]:
            return equation
    return None


def ratios_in(equation: Eq, dimension: Dimension, couplings: Couplings) -> Values:
    """For each row of an axis: its volume in an equation's highest derivative, over its cell's."""
    field = target_of(equation)
    axis, place = field.grid.root.uneven_axes[dimension], Fraction(field.place[dimension])

    def rank(derivative: Derivative) -> tuple[int, bool]:
        chains = couplings.chains_in(derivative)
        ranks = ((c.order_along(dimension), couplings.changes(c.field)) for c in chains)
        return max(ranks, default=(0, False))

    rhs = equation.rhs if equation.is_evaluated else evaluated_for(equation.rhs, equation.lhs)
    for derivative in sorted(_outermost_derivatives(rhs, dimension), key=rank, reverse=True)[:1]:
        is_radial = any(partial.is_radial for partial in derivative.partials)
        for taps in compact(derivative).taps:
            if taps.dimension.axis == dimension and taps.volumes is not None:
                return _over_cells(taps.volumes, axis, place, is_radial)
    return np.ones(len(axis.rows))  # The shortest stencils are finite volumes.


def _outermost_derivatives(expr: Any, dimension: Dimension) -> Iterator[Derivative]:
    if isinstance(expr, Derivative) and any(
        partial.order and partial.dimension.axis == dimension for partial in expr.partials
    ):
        yield expr
    else:
        for argument in expr.args:
            yield from _outermost_derivatives(argument, dimension)


def _over_cells(volumes: Values, axis: UnevenAxis, place: Fraction, is_radial: bool) -> Values:
    indices = axis.rows + float(place)
    is_inside = (indices >= 0) & (indices <= len(axis.nodes) - 1)
    cells = axis.whole_cell_volumes(place, is_radial)
    return np.divide(volumes, cells, out=np.ones(len(cells)), where=is_inside)


def ratios_in_integral(field: Any, dimension: Dimension) -> Values:
    """Those for a field that no derivative spreads. With them, its `integral` is the strength."""
    axis = field.grid.root.uneven_axes[dimension]
    return axis.volume_ratios(Fraction(field.place[dimension]), field.space_order // 2 * 2)


def with_volume_ratios(injection: Eq, dimension: Dimension, ratios: Values) -> Eq:
    """The injection, with its `grid.volume_cell` multiplied by the `ratios` along an axis."""
    if np.allclose(ratios, 1, rtol=0, atol=1e-12):
        return injection
    ratio = table_along(dimension, f"{dimension.name}_volume_ratio", ratios)

    def rule(node: Any) -> Any:
        return node / ratio if _is_over_volume(node, dimension) else None

    return injection.func(rhs=rewrite(injection.rhs, rule))
