"""The size, default bounds and geometry of each dimension, from the fields of a run."""

import math
from typing import Any

from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.sparse import SparseFunction
from stencilgen.dsl.symbols import Constant
from stencilgen.exceptions import InvalidArgument
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.overrides import Actual


class Extents:
    def __init__(self, catalogue: Catalogue, actuals: dict[Any, Actual]) -> None:
        self.catalogue, self.actuals = catalogue, actuals

    def sizes(self, dimension: Dimension) -> dict[int, str]:
        """Each size that a field has along a dimension, with the name of such a field."""
        declared = [
            (field, position)
            for field in self.actuals
            for position, own in enumerate(field.dimensions)
            if own.root == dimension
        ]
        used = [(use.field, use.position) for use in self.catalogue.uses.get(dimension, ())]
        axes = [axis for axis in declared if axis in used] or used or declared
        found = {
            self.actuals[field].shape[position]: field.name
            for field, position in axes
            if not field.dimensions[position].is_Stepping
        }
        return found or {grid.shape[i]: field.name for field, grid, i in self._grids(dimension)}

    def size(self, dimension: Dimension) -> int | None:
        sizes = self.sizes(dimension)
        if len(sizes) > 1:
            listed = ", ".join(f"`{name}` has {size}" for size, name in sizes.items())
            raise InvalidArgument(
                f"The fields differ in size along `{dimension}`: {listed}. "
                f"Pass fields that agree, or say how far to run with `{dimension.max_name}`."
            )
        return next(iter(sizes), None)

    def first(self, dimension: Dimension) -> int:
        """Space has a halo to read. Elsewhere the range shrinks until every offset fits."""
        uses = () if dimension.is_Space else self.catalogue.uses.get(dimension, ())
        return max([0, *(-use.low for use in uses)])

    def last(self, dimension: Dimension) -> int | None:
        uses = () if dimension.is_Space else self.catalogue.uses.get(dimension, ())
        size = self.size(dimension)
        return None if size is None else size - 1 - max([0, *(use.high for use in uses)])

    def _grids(self, dimension: Dimension) -> list[tuple[Any, Any, int]]:
        """Each field's grid and its axis along a dimension. Sparse fields count only alone."""
        found = [
            (formal, actual.field.grid, axis)
            for formal, actual in self.actuals.items()
            if formal.grid and actual.field.grid and formal.grid.dim == actual.field.grid.dim
            for axis, own in enumerate(formal.grid.dimensions)
            if own.root == dimension
        ]
        return [item for item in found if not isinstance(item[0], SparseFunction)] or found

    def origin(self, dimension: Dimension) -> float | None:
        values = [(field, grid.origin[axis]) for field, grid, axis in self._grids(dimension)]
        return _agreed(values, f"origin along `{dimension}`", f"o_{dimension.name}")

    def spacing(self, dimension: Dimension) -> float | None:
        values = []
        for field, grid, axis in self._grids(dimension):
            symbol = grid.dimensions[axis].spacing
            values.append(
                (field, float(symbol.data) if isinstance(symbol, Constant) else grid.spacing[axis])
            )
        return _agreed(values, f"spacing along `{dimension}`", str(dimension.spacing))


def _agreed(values: list[tuple[Any, float]], what: str, argument: str) -> float | None:
    for field, value in values[1:]:
        if not math.isclose(value, values[0][1], rel_tol=1e-6):
            raise InvalidArgument(
                f"`{values[0][0].name}` and `{field.name}` lie on grids that differ in {what}: "
                f"{values[0][1]} and {value}. Pass fields of one grid, or choose with `{argument}`."
            )
    return values[0][1] if values else None
