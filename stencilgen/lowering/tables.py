"""Gives a kernel the table of one sparse field's cells and weights, for one call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.exceptions import InvalidArgument, warn
from stencilgen.ir.evaluation import Memory
from stencilgen.ir.expr import Array, Symbol
from stencilgen.lowering.extents import Extents
from stencilgen.lowering.overrides import Actual
from stencilgen.lowering.transfers import PointPlan
from stencilgen.runtime.points import Frame, Table, gather_table, scatter_table


def bind_table(
    plan: PointPlan,
    actuals: dict[Any, Actual],
    value: Callable[[Any], Any],
    extents: Extents,
    scalars: dict[Symbol, Any],
    memory: dict[Array, Memory],
) -> None:
    sparse, point = plan.sparse, plan.sparse.point_dim
    chosen = range(value(point.symbolic_min), value(point.symbolic_max) + 1)
    coordinates = actuals[sparse.coordinates].memory.values
    if coordinates.shape[1] != sparse.grid.dim or (
        chosen and not 0 <= chosen[0] <= chosen[-1] < len(coordinates)
    ):
        raise InvalidArgument(
            f"`{sparse.name}` needs {sparse.grid.dim} coordinates for each of its points {chosen.start} to "
            f"{chosen.stop - 1}, but `{sparse.coordinates.name}` has shape {coordinates.shape}."
        )
    coordinates = coordinates[chosen.start : chosen.stop]
    frames = tuple(_frame(plan, axis, actuals, value, extents) for axis in range(sparse.grid.dim))
    cached = plan.cached
    if not (cached and cached[0] == (chosen, frames) and np.array_equal(cached[1], coordinates)):
        table = _table(plan, coordinates, chosen, frames)
        cached = plan.cached = ((chosen, frames), coordinates.copy(), table)
    table = cached[2]
    if table.outside:
        warn(
            f"{table.outside} of the {len(chosen)} points of `{sparse.name}` lie outside the grid, and are "
            "cut off. Coordinates are in the grid's units, between its origin and origin + extent."
        )
    scalars[plan.points.count] = len(table.ids)
    for axis, first, last in zip(plan.box, table.first, table.last, strict=True):
        scalars |= {axis.first: first, axis.last: last}  # type: ignore[dict-item]
    arrays = (plan.points.cells, plan.points.starts, plan.ids, plan.weights)
    for array, values in zip(
        arrays, (table.cells, table.starts, table.ids, table.weights), strict=True
    ):
        memory[array] = Memory(values, (0,) * values.ndim)


def _frame(
    plan: PointPlan,
    axis: int,
    actuals: dict[Any, Actual],
    value: Callable[[Any], Any],
    extents: Extents,
) -> Frame:
    sparse, dimension = plan.sparse, plan.sparse.grid.dimensions[axis].root
    first, last = value(dimension.symbolic_min) - sparse.r, value(dimension.symbolic_max) + sparse.r
    for position, own in enumerate(plan.target.dimensions if plan.target is not None else ()):
        if own.root == dimension:  # There is nowhere to put what falls beyond the halo.
            held = actuals[plan.target].memory.limits[position]
            first, last = max(first, held[0]), min(last, held[1])
    origin, spacing = value(sparse.grid.origin_symbols[axis]), value(dimension.spacing)
    return Frame(origin, spacing, min(extents.sizes(dimension)), first, last)


def _table(plan: PointPlan, coordinates: Any, chosen: range, frames: tuple[Frame, ...]) -> Table:
    if not np.isfinite(coordinates).all():
        bad = chosen[int(np.flatnonzero(~np.isfinite(coordinates).all(axis=1))[0])]
        raise InvalidArgument(
            f"The coordinates of point {bad} of `{plan.sparse.name}` are not finite."
        )
    build = gather_table if plan.target is None else scatter_table
    return build(coordinates, np.array(chosen, np.int64), frames, plan.sparse.weights_at)
