"""Finite differences along a stretched or a radial axis, whose weights vary from point to point.

    f.dx2  ->  dx2_0(x)*f(x - h_x) + dx2_1(x)*f(x) + dx2_2(x)*f(x + h_x)

A Derivative on such a grid has one more argument, its *location*: a Coordinate for each of those
axes. Moving the derivative moves them, and so tells it which row of weights to take.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy

from stencilgen.differences.axes import UnevenAxis
from stencilgen.differences.symmetric import End, Stencil, Symmetry, Weighting, symmetric_weights
from stencilgen.dsl.dimensions import Dimension, dimensions_in
from stencilgen.dsl.expressions.coordinates import Coordinate
from stencilgen.dsl.expressions.differentiable import FieldAccess
from stencilgen.dsl.expressions.search import fields_in, grid_of
from stencilgen.dsl.expressions.tables import table_along
from stencilgen.dsl.expressions.taps import Partial, Taps
from stencilgen.exceptions import Unsupported


def location_of(operand: Any) -> tuple[Any, ...]:
    """The extra argument of a derivative of `operand`, or nothing on an even Cartesian grid."""
    grid = grid_of(operand)
    if grid is None or not grid.uneven_axes:
        return ()
    indices = {d.axis: d for d in dimensions_in(operand)}
    if isinstance(operand, FieldAccess):
        pairs = zip(operand.function.dimensions, operand.cells, strict=True)
        indices |= {d.axis: cell for d, cell in pairs}
    along = (axis for axis in grid.uneven_axes if axis in indices)
    return (sympy.Tuple(*(Coordinate(axis, indices[axis], grid) for axis in along)),)


def location_along(derivative: Any, dimension: Dimension) -> Coordinate | None:
    """Where a derivative is taken along an axis, if that axis is stretched or radial."""
    location = derivative.args[3] if len(derivative.args) > 3 else ()
    return next((own for own in location if own.dimension == dimension.axis), None)


def with_local_weights(
    derivative: Any, partial: Partial, taps: Taps, source: Fraction, target: Fraction
) -> Taps:
    """The Taylor stencil `taps` of a partial, with the weights that the axis calls for.

    The operand lies `source` cells above the nodes, and the result `target` cells.
    """
    location = location_along(derivative, partial.dimension)
    if location is None or not (location.uneven_axis.is_stretched or partial.is_radial):
        return taps
    if derivative.transposed:
        raise Unsupported(
            f"`{derivative}` has no `.T`, since its weights vary along `{partial.dimension}`. "
            "Use `diffusion` for a symmetric operator, and `vjp` for an adjoint."
        )
    axis, name = location.uneven_axis, f"d{location.dimension.name}{partial.order}"
    offsets = tuple(range(min(taps.offsets), max(taps.offsets) + 1))
    stencil = Stencil(partial.order, target, len(offsets), partial.is_radial)
    is_centred = offsets[0] + offsets[-1] == 2 * (target - source)
    symmetry = _symmetry_of(derivative, partial, axis)
    if symmetry and is_centred and stencil.has_symmetric_form:
        rows, volumes = symmetric_weights(axis, stencil, symmetry)
    else:
        weigh = axis.radial_weights if partial.is_radial else axis.derivative_weights
        rows, volumes = weigh(partial.order, offsets, source, target), None
    weights = tuple(table_along(location.args[0], f"{name}_weight", own) for own in rows.T)
    return Taps(taps.dimension, offsets, weights, sympy.S.One, volumes)


def _symmetry_of(derivative: Any, partial: Partial, axis: UnevenAxis) -> Symmetry | None:
    """What `lowering/uneven_axes.py` has chosen for a partial, if that is symmetric weights.

    A stencil that `.evaluate` or `solve` writes out sooner may be stepped or iterated too. So it
    keeps the sources at the centre of a radius.
    """
    if isinstance(partial.weighting, Symmetry):
        return partial.weighting
    if partial.weighting is Weighting.POLYNOMIAL or not (partial.is_radial and axis.has_centre):
        return None
    is_odd = partial.order == 1 or any(map(is_odd_about_centre, fields_in(derivative)))
    return Symmetry((End.ODD if is_odd else End.EVEN, End.SMOOTH))


def is_odd_about_centre(field: Any) -> bool:
    """Whether a field on a radial grid changes its sign across the axis of symmetry."""
    sides = field.grid and field.boundaries.get(field.grid.root.dimensions[0])
    return bool(sides and sides[0] and sides[0].b.is_zero)


def as_divergence(term: Any) -> Any:
    """A first or second derivative as its axis's term in a divergence or in a Laplacian.

    Only along a radius does that differ: it becomes `(r**m * f).dr / r**m`, of `f` or its slope.
    """
    if not getattr(term, "partials", None) or (grid := grid_of(term)) is None:
        return term
    partial = term.partials[0]
    axis = grid.uneven_axes.get(partial.dimension.root)
    if axis is None or not axis.power:
        return term
    if term.weights or partial.rotated or partial.dimension.axis != partial.dimension.root:
        raise Unsupported(
            f"Along the radius `{partial.dimension}`, a divergence or a Laplacian needs Taylor's "
            "weights on all points of the grid. Write its terms out instead."
        )
    return term.with_partial(0, replace(partial, is_radial=True))
