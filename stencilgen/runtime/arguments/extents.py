"""The size, default bounds and geometry of each dimension, from the fields of a run.

The functions at the end check that the spacings and origins which a kernel has built in, or takes
for granted, are those of the grids that it runs on.
"""

import cmath
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np

from stencilgen.dsl.dimensions import DefaultDimension, Dimension
from stencilgen.dsl.symbols import Constant
from stencilgen.exceptions import InvalidArgument, warn
from stencilgen.lowering.symbols import SymbolTable
from stencilgen.runtime.arguments.overrides import BoundField


class Extents:
    """Answers for the `bound_fields` of one call. `given` has what its keywords have set."""

    def __init__(
        self, symbol_table: SymbolTable, bound_fields: dict[Any, BoundField], given: dict[Any, Any]
    ) -> None:
        self.symbol_table, self.bound_fields, self.given = symbol_table, bound_fields, given
        self._sizes: dict[Dimension, dict[int, str]] = {}

    def sizes(self, dimension: Dimension) -> dict[int, str]:
        """Each size that a field has along a dimension, with the name of such a field."""
        if dimension not in self._sizes:
            self._sizes[dimension] = self._find_sizes(dimension)
        return self._sizes[dimension]

    def _find_sizes(self, dimension: Dimension) -> dict[int, str]:
        """The axes that the equations run along count first, then any others, then the grids."""
        declared = [
            (field, position)
            for field in self.bound_fields
            for position, own in enumerate(field.dimensions)
            if own.root == dimension
        ]
        if self._has_default_size(dimension):
            return {dimension.default_value: dimension.name}
        uses = self.symbol_table.uses.get(dimension, ())
        used = dict.fromkeys((use.field, use.position) for use in uses if use.factor == 1)
        axes = [axis for axis in declared if axis in used] or list(used) or declared
        # A temporary takes its size from another field, which is then the one to name.
        axes.sort(key=lambda axis: not axis[0].is_transient)
        found = {
            self.bound_fields[field].shape[position]: field.name_in_messages
            for field, position in axes
            if not field.dimensions[position].is_Derived and position != (field.ring or [None])[0]
        }
        if not found and isinstance(dimension, DefaultDimension):
            return {dimension.default_value: dimension.name}
        grids = self._grids(dimension)
        return found or {
            grid.shape[axis]: field.name_in_messages
            for field, grid, axis in grids
            if grid.dimensions[axis] == dimension
        }

    def _has_default_size(self, dimension: Any) -> bool:
        """Whether it is a DefaultDimension that is only used in indices, and is no field's axis."""
        axes = (own.root for field in self.bound_fields for own in field.dimensions)
        return isinstance(dimension, DefaultDimension) and dimension not in axes

    def size(self, dimension: Dimension) -> int | None:
        """The one size that all fields have along a dimension, if they have any."""
        sizes = self.sizes(dimension)
        if len(sizes) > 1:
            listed = ", ".join(f"`{name}` has {size}" for size, name in sizes.items())
            if any(isinstance(value, np.ndarray) for value in self.given.values()):
                listed += ". An array of another shape than `.data` is taken to include the halo"
            raise InvalidArgument(
                f"The fields differ in size along `{dimension}`: {listed}. "
                f"Pass fields that agree, or say how far to run with `{dimension.max_name}`."
            )
        return next(iter(sizes), None)

    def first(self, dimension: Dimension) -> int:
        """The default lower bound: 0 in space, which has a halo, else where all offsets fit."""
        uses = () if dimension.is_Space else self.symbol_table.uses.get(dimension, ())
        uses = [u for u in uses if dimension.is_Time or not u.field.dimensions[u.position].is_Space]
        return max([0, *(-use.low * self._number(use.factor) for use in uses)])

    def last(self, dimension: Dimension) -> int | None:
        """The default upper bound, likewise. There is none if no field limits the dimension."""
        uses, size = self.symbol_table.uses.get(dimension, ()), self.size(dimension)
        if size is not None and (dimension.is_Space or self._has_default_size(dimension)):
            return size - 1
        # An offset into another axis, as in `b[i] = a[i + 2]`, says nothing about this one's end.
        along = [use for use in uses if use.field.dimensions[use.position].root == dimension]
        counted = uses if dimension.is_Time else along or uses
        ahead = max([0, *(use.high for use in counted if use.factor == 1)])
        ends = [] if size is None else [size - 1 - ahead]
        # A field that holds only some of the indices is full sooner or later too.
        for use in uses:
            own = use.field.dimensions[use.position]
            held = self.bound_fields[use.field].shape[use.position]
            plain = own.is_Conditional and (own.condition is None or not ends)
            if plain and not (use.field.ring and own.is_Time):
                spare = 0 if dimension.is_Space else max(use.high, 0)
                ends.append((held - spare) * self._number(use.factor) - 1)
        return min(ends, default=None)

    def _number(self, factor: Any) -> int:
        value = self.symbol_table.baked.get(factor) or self.given.get(factor, factor)
        return int(value.data if isinstance(value, Constant) else value)

    def _grids(self, dimension: Dimension) -> list[tuple[Any, Any, int]]:
        """Each field's grid and its axis along a dimension.

        Sparse fields, temporaries and subsampled grids count only where there is nothing else.
        """
        main, others = [], []
        for formal, bound_field in self.bound_fields.items():
            grid = bound_field.field.grid
            if not (formal.grid and grid and formal.grid.dim == grid.dim):
                continue
            for axis, own in enumerate(formal.grid.root.dimensions):
                if own.root == own == dimension and not (
                    formal.is_SparseFunction or formal.is_transient
                ):
                    main.append((formal, grid.root, axis))
                elif own.root == dimension:
                    others.append((formal, grid.root, axis))
        return main or others

    def origin(self, dimension: Dimension) -> float | None:
        grids = self._grids(dimension)
        values = [(field, grid.origin[axis]) for field, grid, axis in grids]
        length = min((grid.extent[axis] for _, grid, axis in grids), default=0.0)
        return _agreed(values, f"origin along `{dimension}`", f"o_{dimension.name}", length)

    def far_end(self, dimension: Dimension) -> float:
        """It only corrects rounding, so any grid's will do, and so will zero if there is none."""
        return next((grid.far_end[axis] for _, grid, axis in self._grids(dimension)), 0.0)

    def spacing(self, dimension: Dimension) -> float | None:
        """The value of the symbol in the dimension's spacing."""
        values = [
            (field, grid.spacing_in_use(axis)) for field, grid, axis in self._grids(dimension)
        ]
        return _agreed(values, f"spacing along `{dimension}`", str(dimension.unit))


def _is_close(one: Any, other: Any, length: float) -> bool:
    """Whether two differ only by rounding. An origin is measured against its grid's `length`."""
    if isinstance(one, Integral) and isinstance(other, Integral):
        return one == other
    return cmath.isclose(one, other, rel_tol=0 if length else 1e-6, abs_tol=1e-6 * length)


def _agreed(
    values: list[tuple[Any, float]], what: str, argument: str, length: float = 0
) -> float | None:
    """The value that all fields have. If they differ, the error suggests `argument`."""
    for field, value in values[1:]:
        if not _is_close(value, values[0][1], length):
            raise InvalidArgument(
                f"`{values[0][0].name}` and `{field.name}` lie on grids that differ in {what}: "
                f"{values[0][1]} and {value}. Pass fields of one grid, or choose with `{argument}`."
            )
    return values[0][1] if values else None


def check_built_in(extents: Extents, value: Callable[[Any], Any]) -> None:
    """A number from `subs` is part of the code, so a call cannot ask for another."""
    symbol_table = extents.symbol_table
    if symbol_table.axis_tables and extents.given:
        _refuse_moving_uneven_axes(extents, value)
    for symbol, number in (symbol_table.built_in | symbol_table.baked).items():
        if not number.is_number:  # It depends on a factor that a run may change.
            continue
        claims: list[tuple[str, Any, Any, float]] = list(_claims_of_grids(symbol, extents))
        if symbol in extents.given:
            claims.insert(0, (f"`{symbol}`", value(symbol), symbol_table.fixed_at(symbol), 0.0))
        for source, found, usual, length in claims:
            fixed = symbol_table.fixed_at(symbol)
            if not any(_is_close(found, known, length) for known in (fixed, usual)):
                raise InvalidArgument(
                    f"`{symbol}` was fixed at {fixed} by `subs`, but {source} gives "
                    f"{found}. Build the Operator without that substitution."
                )


def _refuse_moving_uneven_axes(extents: Extents, value: Callable[[Any], Any]) -> None:
    """The weights along a stretched or a radial axis were worked out for the grid's own points."""
    for grid in dict.fromkeys(field.grid.root for field in extents.bound_fields if field.grid):
        for dimension in grid.uneven_axes:
            axis = grid.dimensions.index(dimension)
            own = {dimension.unit: grid.spacing[axis], grid.origin_symbols[axis]: grid.origin[axis]}
            for symbol in own.keys() & extents.given.keys():
                if not _is_close(value(symbol), own[symbol], grid.spacing[axis]):
                    raise InvalidArgument(
                        f"`{symbol}` cannot be changed, since `{dimension}` is stretched or a "
                        "radius. Build an Operator on another Grid."
                    )


def _claims_of_grids(symbol: Any, extents: Extents) -> Iterator[tuple[str, float, float, float]]:
    """What the grid of each override says, what its field's did, and the scale of an origin."""
    for formal, bound_field in extents.bound_fields.items():
        if bound_field.field is not formal and formal.grid and bound_field.field.grid:
            own, other = formal.grid.root, bound_field.field.grid.root
            source = f"the grid of `{formal.name}`"
            for axis in range(min(own.dim, other.dim)):
                if symbol == own.spacing_symbols[axis]:
                    found, usual = (g.spacing_map[g.spacing_symbols[axis]] for g in (other, own))
                    yield source, found, usual, 0.0
                elif symbol == own.origin_symbols[axis]:
                    yield source, other.origin[axis], own.origin[axis], own.extent[axis]


def review_grids(extents: Extents) -> None:
    """Grids that differ are an error if the numbers depend on which is meant, and else a warning.

    Where the kernel takes a spacing or an origin as an argument, that has been checked already.
    """
    grids = {
        bound_field.field.grid.root
        for bound_field in extents.bound_fields.values()
        if bound_field.field.grid
    }
    if len(grids) < 2:
        return
    symbol_table = extents.symbol_table
    formal = dict.fromkeys(field.grid.root for field in symbol_table.arrays if field.grid)
    axes = {d: o for g in formal for d, o in zip(g.dimensions, g.origin_symbols, strict=True)}
    for dimension, origin in axes.items():
        for symbol, find in ((dimension.unit, extents.spacing), (origin, extents.origin)):
            try:
                if symbol not in extents.given:
                    find(dimension)
            except InvalidArgument as refusal:
                if symbol in symbol_table.built_in:
                    raise
                warn(f"{refusal} Meanwhile, their points are matched by index.")
                return
