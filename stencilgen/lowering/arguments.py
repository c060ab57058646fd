"""Turns the keywords of a call into the values of a kernel's parameters and arrays."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.fields import DiscreteFunction
from stencilgen.dsl.sparse import SparseFunction
from stencilgen.dsl.symbols import Attribute, Constant, Maximum, Minimum, Origin, Size
from stencilgen.exceptions import InvalidArgument, OutOfBounds, reject_unknown
from stencilgen.ir.evaluation import Memory
from stencilgen.ir.expr import INT, Array, Symbol
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.extents import Extents
from stencilgen.lowering.overrides import Actual, actual_for, refuse_aliases
from stencilgen.lowering.tables import bind_table


@dataclass
class Arguments:
    scalars: dict[Symbol, Any]
    memory: dict[Array, Memory]
    named: dict[str, Any]  # The same, as the user would pass them.


class Signature:
    """The keywords that an Operator takes, and the objects that they stand for."""

    def __init__(self, name: str, catalogue: Catalogue) -> None:
        self.name, self.catalogue = name, catalogue
        grids = [field.grid for field in catalogue.arrays if field.grid]
        known = [d for field in catalogue.arrays for d in field.dimensions]
        known += [d for grid in grids for d in grid.dimensions] + list(catalogue.indices)
        self.spaced = {d.root.spacing: d.root for d in known if d.root.spacing.is_Symbol}
        used: dict[str, list[Any]] = defaultdict(list)
        for item in (*catalogue.arrays, *catalogue.parameters):
            used[item.name].append(item)
        # These are accepted even if the equations turn out not to need them.
        optional = [*self.spaced, *catalogue.baked]
        optional += [
            symbol for grid in grids for symbol in (*grid.origin_symbols, grid.time_dim.spacing)
        ]
        spare = {symbol.name: [symbol] for symbol in optional if symbol.is_Symbol}
        for d in (d for d in known if d.axis == d.root and not d.is_Sub):
            spare |= {d.min_name: [d.symbolic_min], d.size_name: [d.symbolic_size]}
            spare |= {d.max_name: [d.symbolic_max], d.name: [d.symbolic_max]}
        if any(d.name == "time" for d in catalogue.indices):
            spare = {f"t{end}": spare[f"time{end}"] for end in ("", "_m", "_M")} | spare
        self.meanings = spare | used

    def bind(self, keywords: dict[str, Any], also: tuple[str, ...] = ()) -> Arguments:
        """`also` are other keywords of the caller, to be suggested for a misspelt one."""
        if not keywords.keys() <= self.meanings.keys():
            reject_unknown(f"The Operator `{self.name}`", keywords, [*self.meanings, *also])
        given: dict[Any, Any] = {}
        for keyword, value in keywords.items():
            meaning, *others = self.meanings[keyword]
            if others:
                raise InvalidArgument(
                    f"`{keyword}` names several objects of the Operator. Give them distinct names."
                )
            if value is None:
                continue
            if meaning in given and given[meaning] != value:
                raise InvalidArgument(
                    f"`{keyword}` is another name for `{meaning}`. Pass only one of them."
                )
            given[meaning] = value
        return _Call(self, given).arguments()


class _Call:
    def __init__(self, signature: Signature, given: dict[Any, Any]) -> None:
        self.signature, self.catalogue, self.given = signature, signature.catalogue, given
        overridden = [field for field in given if isinstance(field, DiscreteFunction)]
        for formal in overridden:
            if isinstance(formal, SparseFunction) and isinstance(given[formal], SparseFunction):
                given.setdefault(formal.coordinates, given[formal].coordinates)
        written = self.catalogue.written
        self.actuals: dict[Any, Actual] = {
            field: actual_for(field, given.get(field, field), field in written)
            for field in self.catalogue.arrays
        }
        if overridden:
            refuse_aliases(self.actuals, written)
        self.extents = Extents(self.catalogue, self.actuals)
        self._values: dict[Any, Any] = {}

    def arguments(self) -> Arguments:
        self._check_baked()
        scalars: dict[Symbol, Any] = {
            p: self.value(s) for s, p in self.catalogue.parameters.items()
        }
        for symbol in self.given:
            if not isinstance(symbol, DiscreteFunction):
                self.value(symbol)
        memory = {self.catalogue.arrays[field]: a.memory for field, a in self.actuals.items()}
        for plan in self.catalogue.tables.values():
            bind_table(plan, self.actuals, self.value, self.extents, scalars, memory)
        named = {field.name: self.given.get(field, field) for field in self.actuals}
        for dimension in self.catalogue.indices:
            if len(sizes := self.extents.sizes(dimension)) == 1:
                named[dimension.size_name] = next(iter(sizes))
        return Arguments(
            scalars, memory, named | {s.name: v for s, v in self._values.items() if s.is_Symbol}
        )

    def value(self, symbol: Any) -> Any:
        if symbol not in self._values:
            value = self._given(symbol) if symbol in self.given else self._default(symbol)
            if value is None:
                raise InvalidArgument(
                    f"The Operator `{self.signature.name}` needs a value for `{symbol}`. "
                    f"Pass it, as in `apply({symbol}=...)`."
                )
            self._values[symbol] = value
        return self._values[symbol]

    def _given(self, symbol: Any) -> Any:
        value, what = self.given[symbol], f"The argument `{symbol}`"
        value = value.data if isinstance(value, Constant) else value
        if symbol in self.signature.spaced and checks.real(value, what) == 0:
            raise InvalidArgument(f"{what} is a spacing, and cannot be zero.")
        if isinstance(symbol, Constant):
            return symbol.converted(value)
        if isinstance(symbol, Minimum | Maximum | Size):
            return self._index(symbol, checks.whole(value, what))
        parameter = self.catalogue.parameters.get(symbol)
        return (
            checks.whole(value, what)
            if parameter and parameter.dtype == INT
            else checks.real(value, what)
        )

    def _index(self, symbol: Attribute, value: int) -> int:
        dimension = symbol.dimension
        size = min(self.extents.sizes(dimension), default=None)
        if abs(value) >= 2**62:
            raise OutOfBounds(f"`{symbol}={value}` is too large to be an index.")
        if isinstance(symbol, Size) and size is not None and value != size:
            raise InvalidArgument(
                f"`{symbol}` is {size}, as the fields have it. To run over less, pass `{dimension.max_name}`."
            )
        # One step past the other end is an empty range.
        low, high = {Minimum: (0, 0), Maximum: (-1, -1)}.get(type(symbol), (0, 0))
        if dimension.is_Space and size is not None and not low <= value <= size + high:
            name = self.extents.sizes(dimension)[size]
            raise OutOfBounds(
                f"`{symbol}={value}` lies outside `{name}`, whose indices are 0 to {size - 1}."
            )
        return value

    def _default(self, symbol: Any) -> Any:
        extents = self.extents
        if symbol.is_number or symbol in self.catalogue.baked:
            return float(self.catalogue.baked.get(symbol, symbol))
        if isinstance(symbol, Attribute):
            rule = {
                Minimum: extents.first,
                Maximum: extents.last,
                Size: extents.size,
                Origin: extents.origin,
            }
            return rule[type(symbol)](symbol.dimension)
        dimension: Dimension | None = self.signature.spaced.get(symbol)
        if dimension is not None and (spacing := extents.spacing(dimension)) is not None:
            return spacing
        return symbol.data if isinstance(symbol, Constant) else None

    def _check_baked(self) -> None:
        """A number from `subs` is part of the code, so a call cannot ask for another."""
        for symbol, baked in self.catalogue.baked.items():
            if symbol in self.given:
                source, found, expected = f"`{symbol}`", self.value(symbol), float(baked)
                self._check_same(symbol, source, found, expected)
            for formal, actual in self.actuals.items():
                if actual.field is not formal and formal.grid and actual.field.grid:
                    pairs = zip(
                        formal.grid.spacing_map.items(),
                        actual.field.grid.spacing_map.values(),
                        strict=False,
                    )
                    for (own, expected), found in pairs:
                        if own == symbol and not np.isclose(found, float(baked), 1e-6, 0):
                            self._check_same(
                                symbol, f"the grid of `{formal.name}`", found, expected
                            )

    def _check_same(self, symbol: Any, source: str, found: float, expected: float) -> None:
        if not math.isclose(found, expected, rel_tol=1e-6):
            raise InvalidArgument(
                f"`{symbol}` was fixed at {float(self.catalogue.baked[symbol])} by `subs`, but {source} "
                f"gives {found}. Build the Operator without that substitution."
            )
