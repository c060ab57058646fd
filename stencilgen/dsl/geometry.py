"""Reads the `nodes` and the `geometry` of a Grid, and gives the volumes of its cells."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from stencilgen.differences.axes import FULL_ANGLE, UnevenAxis
from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.expressions.differentiable import lift
from stencilgen.dsl.expressions.functions import cast
from stencilgen.dsl.expressions.opaque import Opaque
from stencilgen.dsl.expressions.tables import table_along
from stencilgen.exceptions import InvalidArgument, InvalidType

# For each geometry: the names of its axes, and the power of the first by which areas grow.
GEOMETRIES = {"cartesian": ("xyz", 0), "axisymmetric": ("rz", 1), "spherical": ("r", 2)}


def check_geometry(geometry: Any, axes: int) -> None:
    """Refuse an unknown geometry, or one with too many axes."""
    if not isinstance(geometry, str) or geometry not in GEOMETRIES:
        raise InvalidArgument(f"A Grid's `geometry` is one of {[*GEOMETRIES]}, not {geometry!r}.")
    names, power = GEOMETRIES[geometry]
    if power and not 1 <= axes <= len(names):
        raise InvalidArgument(
            f"A {geometry} Grid has the axes ({', '.join(names)}), and cannot have {axes}."
        )


def read_nodes(given: Any) -> list[NDArray[Any]]:
    """`nodes=` as an array for each axis. The positions along a single axis may stand alone."""
    what = "A Grid's `nodes`"
    lines = list(given) if np.iterable(given) and not isinstance(given, str) else []
    if lines and not any(map(np.iterable, lines)):
        lines = [given]
    try:
        arrays = [np.asarray(checks.unmasked(line, what)) for line in lines]
    except ValueError:
        arrays = []
    if not arrays or any(a.ndim != 1 or len(a) < 2 or a.dtype.kind not in "iuf" for a in arrays):
        raise InvalidType(f"{what} must hold a sequence of two or more positions for each axis.")
    for axis, array in enumerate(arrays):
        is_wrong = ~np.isfinite(array)
        is_wrong[1:] |= array[1:] <= array[:-1]
        if is_wrong.any():
            index = int(np.argmax(is_wrong))
            raise InvalidArgument(
                f"{what} must be finite and increase, but node {index} of axis {axis} is "
                f"{array[index]}. Sort them, and drop those that repeat."
            )
    return arrays


def is_evenly_spaced(nodes: NDArray[Any]) -> bool:
    """Whether they are, but for the rounding of the type that they were given in."""
    even = np.linspace(float(nodes[0]), float(nodes[-1]), len(nodes))
    rounding = 4 * np.finfo(nodes.dtype if nodes.dtype.kind == "f" else float).eps
    tolerance = min(rounding * np.abs(even).max(), 1e-3 * (even[1] - even[0]))
    return bool(np.abs(nodes - even).max() <= tolerance)


def uneven_axes(grid: Any, given: list[NDArray[Any]] | None) -> dict[Dimension, UnevenAxis]:
    """Those axes of a grid that are stretched or radial. `given` are its `nodes`, if it has any."""
    found = {}
    for number, dimension in enumerate(grid.dimensions):
        power = 0 if number else GEOMETRIES[grid.geometry][1]
        is_stretched = given is not None and not is_evenly_spaced(given[number])
        if not (power or is_stretched):
            continue
        if grid.periodic[number] or dimension.is_Derived or grid.shape[number] < 2:
            raise InvalidArgument(
                f"`{dimension}` is {'a radius' if power else 'stretched'}, so it cannot be "
                "periodic or subsampled, and needs two points or more."
            )
        nodes = given[number] if given and is_stretched else even_nodes(grid, number)
        if power and nodes[0] < 0:
            raise InvalidArgument(f"The radius `{dimension}` cannot start at {nodes[0]}, below 0.")
        found[dimension] = UnevenAxis(tuple(map(float, nodes)), power, is_stretched)
    return found


def even_nodes(grid: Any, axis: int) -> NDArray[Any]:
    """The positions along an axis that is not stretched."""
    nodes = np.asarray(grid.origin[axis] + grid.spacing[axis] * np.arange(grid.shape[axis]))
    if len(nodes) > 1 and not grid.periodic[axis]:
        nodes[-1] = grid.far_end[axis]  # The product may miss it by rounding.
    return nodes


def cell_volumes(grid: Any, place: Mapping[Dimension, Any], order: int, dtype: Any) -> Any:
    """The weight in an integral of each point at `place`, for differences of this `order`.

    `dtype` is the precision of the integrand, so that its vectors need not be converted.
    """
    factors = []
    for dimension, size, wraps in zip(grid.dimensions, grid.shape, grid.periodic, strict=True):
        if axis := grid.uneven_axes.get(dimension):
            volumes = axis.volumes(Fraction(place[dimension]), order // 2 * 2)
            factors.append(table_along(dimension, f"{dimension.name}_volume", volumes))
            continue
        factors.append(dimension.spacing)
        if not (wraps or place[dimension] or size == 1):  # A node on a wall has half a cell.
            half, one = cast(sympy.S.Half, dtype), cast(1, dtype)
            further_on = Opaque("if_at_most", dimension.symbolic_size - 1, dimension, half, one)
            factors.append(Opaque("if_at_most", dimension, 0, half, further_on))
    return sympy.Mul(*factors)


def whole_cell_volume(grid: Any) -> Any:
    """The volume of the cell around each point. One that a wall cuts has its mirror image too."""
    volume = sympy.S.One
    for position in grid.coordinates:
        axis = position.uneven_axis
        if axis is None:
            volume *= position.dimension.spacing
            continue
        ends = (position.func(position.args[0] + k * sympy.S.Half) for k in (-1, 1))
        low, high = (_volume_up_to(end, axis) for end in ends)
        volume *= FULL_ANGLE[axis.power] / (axis.power + 1) * (high - low)
    return lift(volume)


def _volume_up_to(position: Any, axis: UnevenAxis) -> Any:
    """In proportion to the volume below a position. Beyond a wall lies that of its mirror image."""
    if not axis.power:
        return position
    inside = Opaque("max", axis.nodes[0], -Opaque("max", -position, -axis.nodes[-1]))
    return 2 * inside ** (axis.power + 1) - (2 * inside - position) ** (axis.power + 1)
