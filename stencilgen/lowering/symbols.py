"""The symbol table: which IR symbol or array stands for which of the user's objects."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.dsl.dimensions import Dimension, SubDimension
from stencilgen.dsl.expressions.complex import ComplexPart, is_complex
from stencilgen.dsl.expressions.conditions import ConditionalDimension
from stencilgen.dsl.fields.discrete import DiscreteFunction
from stencilgen.dsl.symbols import Constant, Maximum, Minimum, Size, Variable
from stencilgen.ir.analysis.regions import reads, writes
from stencilgen.ir.expr import DOUBLE, INT, Array, Expr, Parameter, Symbol
from stencilgen.ir.nodes import Sweep


@dataclass(frozen=True)
class IndexUse:
    """An axis of a field is indexed by `dimension // factor`, plus offsets from `low` to `high`.

    The default bounds of a loop are the widest that keep all such uses inside their fields.
    """

    field: DiscreteFunction
    position: int
    low: int
    high: int
    factor: Any = 1


@dataclass(frozen=True)
class Precondition:
    """A limit that each call checks: it is refused if `value` is more than `most`.

    The error message names the two as `what` and `limit`, and ends with the `remedy`.
    """

    value: Expr
    most: Expr
    what: str
    limit: str
    remedy: str


@dataclass(frozen=True)
class ContinuedSide:
    """One end of an axis, beyond which the kernel extrapolates a coefficient if `flag` is set."""

    position: int
    side: int
    depth: int
    overhangs: bool  # Then the last point of the domain lies beyond the wall, and is set too.
    flag: Parameter


def stored_type(dtype: Any) -> np.dtype[Any]:
    """The type of a value in the IR. A bool is a uint8 that is 0 or 1, as it is in NumPy."""
    return np.dtype(np.uint8 if np.dtype(dtype).kind == "b" else dtype)


class SymbolTable:
    """Filled in as the equations are lowered. The runtime then binds a call's arguments by it."""

    def __init__(self, baked: dict[Any, Any]) -> None:
        self.baked = baked  # Symbols that are replaced by numbers.
        self.built_in: dict[Any, Any] = {}  # The symbols whose numbers did end up in the code.
        # For the equation being lowered: the element in which each assigned scalar is stored.
        self.scalar_storage: dict[Any, Any] = {}
        self.arrays: dict[DiscreteFunction, Array] = {}
        self.fields: dict[Array, DiscreteFunction] = {}
        self.parameters: dict[Any, Parameter] = {}
        self.indices: dict[Dimension, Symbol] = {}
        self.dimensions: dict[Symbol, Dimension] = {}
        self.uses: dict[Dimension, list[IndexUse]] = {}
        self.written: set[DiscreteFunction] = set()
        self.tables: dict[Any, Any] = {}  # A PointPlan for each sparse field and its target.
        self.constants: dict[Array, NDArray[Any]] = {}  # Tables that no run changes.
        # The hidden fields with the weights of stretched and radial axes, by their contents.
        self.axis_tables: dict[Any, Any] = {}
        self.subsampled: dict[Expr | None, ConditionalDimension] = {}  # By `time // factor`.
        self.counted_times: set[Dimension] = set()  # Those for which an equation has `time*dt`.
        self.dt_stand_ins: dict[Any, Any] = {}  # What the equations have in place of a `dt`.
        self.dt_formulas: dict[Any, Any] = {}  # For each stand-in that is worked out from others.
        # What `subs` has put for spacings and origins, which lowering itself brings in again.
        self.replaced_geometry: dict[Any, Any] = {}
        self.couplings: Any = None  # The Couplings of the equations, which choose the ghosts.
        self.closures: dict[Any, Any] = {}  # The Closure that has been chosen for each wall.
        # What each call must check, or do, before it runs.
        self.parts: dict[SubDimension, None] = {}  # An ordered set. Each must fit its axis.
        self.least_sizes: dict[tuple[DiscreteFunction, int], int] = {}
        self.preconditions: list[Precondition] = []
        self.continued: dict[DiscreteFunction, list[ContinuedSide]] = {}

    def index(self, dimension: Dimension) -> Symbol:
        """The index of the loop that a dimension runs in."""
        root = dimension.root
        if root not in self.indices:
            self.indices[root] = Symbol(root.name)
            self.dimensions[self.indices[root]] = root
            self.uses[root] = []
        return self.indices[root]

    def parameter(self, symbol: Any) -> Parameter:
        """The kernel's parameter for a scalar that each call supplies."""
        if symbol not in self.parameters:
            if isinstance(symbol, Constant | Variable):
                whole = np.dtype(symbol.dtype).kind in "biu"
            else:
                whole = isinstance(symbol, Minimum | Maximum | Size) or bool(symbol.is_integer)
            if isinstance(symbol, ComplexPart):
                name = f"{symbol.args[0].name}_{'im' if symbol.args[1] else 're'}"
            else:
                name = symbol.name
            self.parameters[symbol] = Parameter(name, INT if whole else DOUBLE)
        return self.parameters[symbol]

    def step_along(self, time: Dimension) -> Any:
        """The length of a step: a number times `dt`, or times the symbol that stands for it."""
        return time.spacing.xreplace(self.dt_stand_ins)

    def fixed_at(self, symbol: Any) -> Any:
        """The number that `subs` gave a symbol, as a Python number."""
        value = self.baked[symbol] if symbol in self.baked else self.built_in[symbol]
        if value.is_Integer:
            return int(value)
        return complex(value) if is_complex(value) else float(value)

    def array(self, field: DiscreteFunction) -> Array:
        """The kernel's array for a field. A TempFunction gets one that the kernel allocates."""
        if field not in self.arrays:
            extended = frozenset(
                (position, self.index(d))
                for position, d in enumerate(field.dimensions)
                if d.is_Space
            )
            array = Array(
                field.name,
                stored_type(field.dtype),
                field.ndim,
                slots=field.ring,
                zero_extended=extended,
                works_for=field.works_for,
            )
            if field.is_transient:
                shape, origin = (
                    tuple(Parameter(f"{field.name}_{what}{i}") for i in range(field.ndim))
                    for what in ("length", "origin")
                )
                array = replace(
                    array, scope="shared", shape=shape, origin=origin, starts_zeroed=True
                )
            self.arrays[field], self.fields[array] = array, field
        return self.arrays[field]

    def holds_bools(self, array: Array) -> bool:
        """Whether an array is that of a bool field. See `stored_type`."""
        return np.dtype(self.fields[array].dtype).kind == "b"

    def likely_extents(self) -> tuple[tuple[Symbol, int], ...]:
        """The length of each loop, going by the declared fields. It steers the schedule."""
        sizes = {
            d: [use.field.shape_global[use.position] for use in own] for d, own in self.uses.items()
        }
        return tuple((self.indices[d], max(own)) for d, own in sizes.items() if own)

    def require_size(self, field: DiscreteFunction, position: int, least: int) -> None:
        """Have each call check that an axis of a field has at least so many points."""
        self.least_sizes[field, position] = max(self.least_sizes.get((field, position), 0), least)

    def require(self, precondition: Precondition) -> None:
        """Have each call check a precondition."""
        if precondition not in self.preconditions:
            self.preconditions.append(precondition)

    def record(self, sweep: Sweep, except_along: Container[Dimension] = ()) -> None:
        """Note how a sweep indexes its fields, which decides the default bounds."""
        self.written.update(self.fields[region.array] for region in writes(sweep))
        for region in writes(sweep) + reads(sweep):
            for position, span in enumerate(region.spans):
                field, sampled = self.fields[region.array], self.subsampled.get(span.base)
                own: Any = field.dimensions[position]
                if own in except_along or field in self.axis_tables.values():
                    continue
                if own.is_Conditional and own.axis == own and own.symbolic_factor == 1:
                    continue  # Its index is moved by its condition, which also limits it.
                if isinstance(span.base, Symbol) and span.base in self.dimensions:
                    use = IndexUse(field, position, span.low, span.high)
                    self.uses[self.dimensions[span.base]].append(use)
                elif sampled is not None and sampled.condition is None:
                    use = IndexUse(field, position, span.low, span.high, sampled.symbolic_factor)
                    self.uses[sampled.root].append(use)
