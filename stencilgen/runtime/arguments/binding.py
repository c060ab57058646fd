"""Turns what a call was given into the values of a kernel's parameters and arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.dsl import checks
from stencilgen.dsl.expressions.complex import ComplexPart
from stencilgen.dsl.fields.dense import TempFunction
from stencilgen.dsl.fields.discrete import DiscreteFunction
from stencilgen.dsl.symbols import (
    Attribute,
    Constant,
    FarEnd,
    GridValue,
    Maximum,
    Minimum,
    Origin,
    Size,
    Variable,
)
from stencilgen.exceptions import InvalidArgument, OutOfBounds
from stencilgen.ir.evaluation import Memory, integer
from stencilgen.ir.expr import INT, Array, Symbol
from stencilgen.runtime.arguments.extents import Extents, check_built_in, review_grids
from stencilgen.runtime.arguments.overrides import (
    BoundField,
    bound_field_for,
    check_average,
    refuse_aliases,
)
from stencilgen.runtime.arguments.points import table_memory
from stencilgen.runtime.arguments.signature import Signature
from stencilgen.runtime.arguments.sparse import bind_table
from stencilgen.runtime.clock.times import leaders, step_length, time_origin


@dataclass
class Arguments:
    """The values of a kernel's parameters, and the memory of its arrays."""

    scalars: dict[Symbol, Any]
    memory: dict[Array, Memory]
    named: dict[str, Any]  # The same, as the user would pass them.


class _NamedValues(dict[str, Any]):
    """What `op.arguments()` returns. It also finds spacings and bounds that the kernel lacks."""

    def __init__(self, binding: "Binding") -> None:
        self._binding = binding

    def __missing__(self, name: str) -> Any:
        meaning, *_ = self._binding.signature.meanings[name]
        if not getattr(meaning, "is_Symbol", False) or self._binding.default(meaning) is None:
            raise KeyError(name)
        return self._binding.value(meaning)


class Binding:
    """Gives each field and scalar of the equations its value in one call.

    `given` has what the call's keywords have set, by the object that each stands for. Making a
    Binding checks the fields, and `arguments` checks the rest. A "formal" field is one in the
    equations, and `fields` has the field or the array that stands for each.
    """

    def __init__(self, signature: Signature, given: dict[Any, Any]) -> None:
        self.signature, self.symbol_table, self.given = signature, signature.symbol_table, given
        self.fields = {field: given.get(field, field) for field in self.symbol_table.arrays}
        written = self.symbol_table.written
        own = {
            f: self.bound_field(f, g, f in written)
            for f, g in self.fields.items()
            if not f.is_transient
        }
        if not given.keys().isdisjoint(own):
            for formal in signature.averaged:
                check_average(formal, self.fields[formal])
            refuse_aliases(own, written)
        self.bound_fields: dict[Any, BoundField] = own | {
            f: _sized_temporary(f, own) for f in self.fields if f.is_transient
        }
        self.extents = Extents(self.symbol_table, self.bound_fields, given)
        self._values: dict[Any, Any] = {}

    def bound_field(self, formal: Any, given: Any, written: bool) -> BoundField:
        """What serves for one field. Asking for it allocates the field's memory."""
        return bound_field_for(formal, given, written)

    def arguments(self) -> Arguments:
        """All that the kernel takes, apart from the tunables."""
        symbol_table = self.symbol_table
        for symbol in self.given:
            if not isinstance(symbol, DiscreteFunction):
                self.value(symbol)
        check_built_in(self.extents, self.value)
        self._check_sizes()
        scalars: dict[Symbol, Any] = {p: self.value(s) for s, p in symbol_table.parameters.items()}
        self._check_preconditions(scalars)
        memory = {array: table_memory(values) for array, values in symbol_table.constants.items()}
        for field, bound_field in self.bound_fields.items():
            array = symbol_table.arrays[field]
            if not array.is_transient:
                memory[array] = bound_field.memory
            # Indices are checked as if all sides were to be filled. A run may leave some out.
            scalars |= {side.flag: 1 for side in symbol_table.continued.get(field, ())}
            for symbols, limits in zip(array.limits, bound_field.memory.limits, strict=True):
                scalars.update(zip(symbols, limits, strict=True))
        for plan in symbol_table.tables.values():
            more_scalars, more_memory = bind_table(plan, self.value, self.extents)
            scalars |= more_scalars
            memory |= more_memory
        review_grids(self.extents)
        named = _NamedValues(self)
        named |= {
            formal.name: field for formal, field in self.fields.items() if not formal.is_transient
        }
        for dimension in symbol_table.indices:
            if len(sizes := self.extents.sizes(dimension)) == 1:
                named[dimension.size_name] = next(iter(sizes))
        named |= {symbol.name: value for symbol, value in self._values.items() if symbol.is_Symbol}
        return Arguments(scalars, memory, named)

    def give(self, scalars: dict[Any, Any]) -> None:
        """These replace the values that have been given or looked up so far."""
        self.given |= scalars
        self._values.clear()

    def value(self, symbol: Any) -> Any:
        """The checked value of a scalar: that which was given, or else its default."""
        if symbol not in self._values:
            is_given = symbol in self.given
            value = self.checked(symbol, self.given[symbol]) if is_given else self.default(symbol)
            if value is None:
                raise InvalidArgument(
                    f"The Operator `{self.signature.name}` needs a value for `{symbol}`. "
                    f"Pass `{symbol}=...` to the call that runs it."
                )
            self._values[symbol] = value
        return self._values[symbol]

    def checked(self, symbol: Any, value: Any) -> Any:
        """An argument as the kernel takes it."""
        what = f"The argument `{symbol.name}`"
        value = value.data if isinstance(value, Constant) else value
        if symbol in self.signature.spaced and checks.real(value, what) == 0:
            raise InvalidArgument(f"{what} is a spacing, and cannot be zero.")
        if isinstance(symbol, Constant):
            return symbol.converted(value)
        if isinstance(symbol, Minimum | Maximum | Size):
            return self._index(symbol, checks.whole(value, what))
        if isinstance(symbol, Variable) and np.dtype(symbol.dtype).kind in "biu":
            return checks.whole_of_type(value, what, symbol.dtype)
        if isinstance(symbol, Variable):
            return float(symbol.dtype(checks.real(value, what)))
        parameter = self.symbol_table.parameters.get(symbol)
        is_integer = parameter and parameter.dtype == INT
        return checks.whole(value, what) if is_integer else checks.real(value, what)

    def _index(self, symbol: Attribute, value: int) -> int:
        """A bound or a size that was given, checked against the fields."""
        dimension = symbol.dimension
        sizes = self.extents.sizes(dimension)
        size = min(sizes, default=None)
        if abs(value) >= 2**62:
            raise OutOfBounds(f"`{symbol}={value}` is too large to be an index.")
        if isinstance(symbol, Size) and size not in (None, value):
            raise InvalidArgument(
                f"`{symbol}` is {size}, as the fields have it. "
                f"To run over less, pass `{dimension.max_name}`."
            )
        is_last = isinstance(symbol, Maximum)
        if is_last and dimension.is_Space and size and -size <= value < 0:
            return size + value  # As in Devito, `x_M=-1` is the last point.
        edge = value + 1 if is_last else value  # The range may be empty at either end.
        if dimension.is_Space and size is not None and not 0 <= edge <= size:
            raise OutOfBounds(
                f"`{symbol}={value}` lies outside `{sizes[size]}`, "
                f"whose indices are 0 to {size - 1}."
            )
        return value

    def default(self, symbol: Any) -> Any:
        """The value that a symbol has unless it is given, or None if it must be."""
        extents = self.extents
        if isinstance(symbol, ComplexPart):
            whole = complex(self.value(symbol.args[0]))
            return whole.imag if symbol.args[1] else whole.real
        if symbol in self.symbol_table.baked:
            return self.symbol_table.fixed_at(symbol)
        if symbol in self.symbol_table.dt_formulas:
            return self._worked_out(self.symbol_table.dt_formulas[symbol])
        if isinstance(symbol, Origin) and symbol.dimension.is_Time:
            return self._time_origin(symbol)
        if isinstance(symbol, GridValue):
            return symbol.on(self.bound_fields[symbol.field].field.grid.root)
        if isinstance(symbol, Attribute):
            rules = {
                Minimum: extents.first,
                Maximum: extents.last,
                Size: extents.size,
                Origin: extents.origin,
                FarEnd: extents.far_end,
            }
            return rules[type(symbol)](symbol.dimension)
        dimension = self.signature.spaced.get(symbol)
        if dimension is not None and (spacing := extents.spacing(dimension)) is not None:
            return spacing
        return symbol.data if isinstance(symbol, Constant) else None

    def value_if_any(self, symbol: Any) -> Any:
        return self.value(symbol) if symbol in self.given else self.default(symbol)

    def _worked_out(self, formula: Any) -> float | None:
        """The value of a formula in scalars, or None if one of those has none."""
        values = {symbol: self.value_if_any(symbol) for symbol in formula.free_symbols}
        return None if None in values.values() else float(formula.subs(values))

    def _time_origin(self, symbol: Origin) -> float:
        """The time of step zero, as the first time loop over its dimension needs it."""
        for clock in self.signature.clocks:
            first = self.value_if_any(clock.first)
            if clock.origin == symbol and first is not None:
                dt = step_length(clock, self.value_if_any)
                return time_origin(clock, leaders(clock, self.fields), first, dt)
        return 0.0

    def _check_preconditions(self, scalars: dict[Symbol, Any]) -> None:
        for precondition in self.symbol_table.preconditions:
            value, most = integer(precondition.value, scalars), integer(precondition.most, scalars)
            if value > most:
                raise InvalidArgument(
                    f"{precondition.what} is {value}, but {precondition.limit} is {most}. "
                    f"{precondition.remedy}"
                )

    def _check_sizes(self) -> None:
        """The fields must be large enough for their subdomains and boundary conditions."""
        for part in self.symbol_table.parts:
            size = min(self.extents.sizes(part.root), default=None)
            if size is not None and not part.fits(size):
                raise InvalidArgument(
                    f"`{part.name}` has thickness {part.thickness}, which is more than the {size} "
                    f"points along `{part.root}`."
                )
        for (field, position), least in self.symbol_table.least_sizes.items():
            if self.bound_fields[field].shape[position] < least:
                raise InvalidArgument(
                    f"`{field.name_in_messages}` needs at least {least} points along "
                    f"`{field.dimensions[position]}` to be mirrored at its boundaries. "
                    "Use more points, a lower `space_order`, or conditions with `order=2`."
                )


def _sized_temporary(temporary: TempFunction, others: dict[Any, BoundField]) -> BoundField:
    """A temporary field at its size in one call, which follows that of the `others`."""
    sizes = {
        (dimension, declared): size
        for formal, bound_field in others.items()
        for dimension, declared, size in zip(
            formal.dimensions, formal.shape_global, bound_field.shape, strict=True
        )
        if size != declared
    }
    shape = tuple(
        sizes.get(own, own[1])
        for own in zip(temporary.dimensions, temporary.shape_global, strict=True)
    )
    limits = [
        (-left, n + right - 1) for n, (left, right) in zip(shape, temporary.halo, strict=True)
    ]
    return BoundField(temporary, Memory.of_zeros(temporary.name, limits, temporary.dtype), shape)
