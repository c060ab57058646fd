"""Which IR symbol or array stands for which of the user's objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.fields import DiscreteFunction
from stencilgen.dsl.symbols import Constant, Maximum, Minimum, Size
from stencilgen.ir.expr import DOUBLE, INT, Array, Parameter, Symbol
from stencilgen.ir.nodes import Sweep
from stencilgen.ir.regions import reads, writes


@dataclass(frozen=True)
class Use:
    """An axis of a field that is indexed by a dimension plus `low` to `high`."""

    field: DiscreteFunction
    position: int
    low: int
    high: int


class Catalogue:
    """Filled in as equations are lowered; then it is the Operator's signature."""

    def __init__(self, baked: dict[Any, Any]) -> None:
        self.baked = baked  # Symbols that are replaced by numbers.
        self.arrays: dict[DiscreteFunction, Array] = {}
        self.fields: dict[Array, DiscreteFunction] = {}
        self.parameters: dict[Any, Parameter] = {}
        self.indices: dict[Dimension, Symbol] = {}
        self.dimensions: dict[Symbol, Dimension] = {}
        self.uses: dict[Dimension, list[Use]] = {}
        self.written: set[DiscreteFunction] = set()
        self.tables: dict[Any, Any] = {}

    def index(self, dimension: Dimension) -> Symbol:
        """The index of the loop that a dimension runs in."""
        root = dimension.root
        if root not in self.indices:
            self.indices[root] = Symbol(root.name)
            self.dimensions[self.indices[root]] = root
            self.uses[root] = []
        return self.indices[root]

    def parameter(self, symbol: Any) -> Parameter:
        if symbol not in self.parameters:
            if isinstance(symbol, Constant):
                whole = np.dtype(symbol.dtype).kind in "iu"
            else:
                whole = isinstance(symbol, Minimum | Maximum | Size) or bool(symbol.is_integer)
            self.parameters[symbol] = Parameter(symbol.name, INT if whole else DOUBLE)
        return self.parameters[symbol]

    def array(self, field: DiscreteFunction) -> Array:
        if field not in self.arrays:
            extended = frozenset(
                (position, self.index(d))
                for position, d in enumerate(field.dimensions)
                if d.is_Space
            )
            array = Array(
                field.name,
                np.dtype(field.dtype),
                field.ndim,
                slots=field.ring,
                zero_extended=extended,
            )
            self.arrays[field], self.fields[array] = array, field
        return self.arrays[field]

    def record(self, sweep: Sweep) -> None:
        """Note how a sweep indexes its fields, which decides the default bounds."""
        self.written.update(self.fields[region.array] for region in writes(sweep))
        for region in writes(sweep) + reads(sweep):
            for position, span in enumerate(region.spans):
                if region.array in self.fields and span.base in self.dimensions:
                    use = Use(self.fields[region.array], position, span.low, span.high)
                    self.uses[self.dimensions[span.base]].append(use)
