"""The keywords that an Operator takes, and the objects that they stand for."""

import difflib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from stencilgen.dsl import checks
from stencilgen.dsl.expressions.complex import ComplexPart
from stencilgen.dsl.fields.discrete import DiscreteFunction
from stencilgen.dsl.fields.sparse import SparseFunction
from stencilgen.dsl.runge_kutta import StageFunction
from stencilgen.dsl.symbols import Attribute, Constant
from stencilgen.exceptions import InvalidArgument, InvalidType
from stencilgen.lowering.clock import Clock
from stencilgen.lowering.symbols import SymbolTable
from stencilgen.runtime.arguments.overrides import in_boundaries
from stencilgen.settings import configuration

_DECLARED = (DiscreteFunction, Constant)


@dataclass(frozen=True)
class _Components:
    """The fields of a vector or a tensor, which one keyword overrides together."""

    fields: list[DiscreteFunction]


class Signature:
    """The keywords of one Operator.

    `meanings` has the objects that each keyword stands for. There is one, unless two objects in
    the equations share a name. `spaced` has the dimension of each spacing, such as `h_x`.
    """

    def __init__(
        self, name: str, symbol_table: SymbolTable, clocks: tuple[Clock, ...] = ()
    ) -> None:
        self.name, self.symbol_table, self.clocks = name, symbol_table, clocks
        grids = [field.grid.root for field in symbol_table.arrays if field.grid]
        known = [d for field in symbol_table.arrays for d in field.dimensions]
        known += [d for grid in grids for d in grid.dimensions] + list(symbol_table.indices)
        self.averaged = [field for field in symbol_table.arrays if field.is_averaged]
        self.spaced = {d.unit: d.root for d in known}
        # These are accepted even if the equations turn out not to need them.
        optional = [*self.spaced, *symbol_table.baked, *symbol_table.dt_formulas]
        optional += [s for grid in grids for s in (*grid.origin_symbols, grid.time_dim.unit)]
        optional += [clock.origin for clock in clocks]
        self.meanings: dict[str, list[Any]] = {symbol.name: [symbol] for symbol in optional}
        # Each later group of names hides the earlier ones.
        self.meanings |= _bounds_by_name(known, symbol_table)
        self.meanings |= _tensors_by_name(symbol_table)
        self.meanings |= _objects_by_name(symbol_table)
        ends = [end for clock in clocks for end in (clock.low, clock.high)]
        self.time_bounds = [name for name, (first, *_) in self.meanings.items() if first in ends]

    def resolve(self, keywords: dict[str, Any], also: tuple[str, ...] = ()) -> dict[Any, Any]:
        """What is given for each object. `also` are the caller's own keywords, to be suggested."""
        if not keywords.keys() <= self.meanings.keys():
            unknown = keywords.keys() - self.meanings.keys()
            declared = (f.name for f in self.symbol_table.arrays if not f.works_for)
            if hidden := [name for name in declared if name in unknown]:
                raise InvalidArgument(
                    f"`{hidden[0]}` is a TempFunction, and cannot be overridden. It follows the "
                    "size of the other fields. To pass values in or out, use a Function."
                )
            if not configuration["ignore-unknowns"]:
                self._refuse(next(name for name in keywords if name in unknown), also)
            keywords = {name: value for name, value in keywords.items() if name not in unknown}
        given: dict[Any, Any] = {}
        implied: dict[Any, Any] = {}
        for keyword, value in keywords.items():
            meaning, *others = self.meanings[keyword]
            if others:
                raise InvalidArgument(
                    f"`{keyword}` names several objects of the Operator. Give them distinct names."
                )
            if value is None:
                continue
            if isinstance(meaning, _Components):
                implied |= _components(keyword, meaning, value)
                continue
            if meaning in given and not np.array_equal(given[meaning], value):
                raise InvalidArgument(
                    f"`{keyword}` is another name for `{meaning}`. Pass only one of them."
                )
            given[meaning] = value
            if isinstance(meaning, SparseFunction) and isinstance(value, SparseFunction):
                implied |= zip(meaning.sources, value.sources, strict=False)
        given = implied | given
        if not given:
            return given
        # An override brings other objects along, unless those are given too.
        given = _of_conditions(given) | given
        given = self._of_boundaries(given) | given
        return given | self._factors(given)

    def _refuse(self, keyword: str, also: tuple[str, ...]) -> NoReturn:
        """Offer the nearest keyword, or else the names that the user has written."""
        objects = _objects_by_name(self.symbol_table)
        added = {field.name for field in self.symbol_table.arrays if field.works_for}
        if keyword == "until":
            advice = "Only `advance` takes that. Here, give the last step as `time_M`."
        elif near := difflib.get_close_matches(keyword, {*self.meanings, *also} - added, n=1):
            advice = f"Did you mean `{near[0]}`?"
        else:
            own = {n for n, (item, *_) in objects.items() if isinstance(item, _DECLARED)} - added
            listed = "".join(f"`{name}`, " for name in sorted(own))
            advice = f"It takes {listed}`dt`, and bounds such as `time_M` and `x_m`."
        raise InvalidType(f"The Operator `{self.name}` has no argument `{keyword}`. {advice}")

    def _of_boundaries(self, given: dict[Any, Any]) -> dict[Any, Any]:
        """A field brings the fields and Constants of its boundary conditions."""
        claims: dict[Any, dict[Any, str]] = defaultdict(dict)
        if not any(getattr(formal, "boundaries", None) for formal in given):
            return {}
        for formal in self.symbol_table.arrays:
            field = given[formal] if isinstance(given.get(formal), DiscreteFunction) else formal
            if formal.boundaries and not isinstance(formal, StageFunction):
                theirs = in_boundaries(field)
                for name, own in in_boundaries(formal).items():
                    claims[own][theirs.get(name, own)] = formal.name
        open_cases = {own: found for own, found in claims.items() if own not in given}
        for own, found in open_cases.items():
            first, *others = found
            if not all(np.array_equal(first.data, other.data) for other in others):
                listed = " and ".join(f"`{name}`" for name in found.values())
                raise InvalidArgument(
                    f"The boundaries of {listed} would differ in `{own.name}`. Pass that too."
                )
        return {own: next(iter(found)) for own, found in open_cases.items() if own not in found}

    def _factors(self, given: dict[Any, Any]) -> dict[Any, int]:
        """The subsampling factors that the fields of this run change."""
        found: dict[Any, dict[int, str]] = defaultdict(dict)
        for formal in self.symbol_table.arrays:
            field = given[formal] if isinstance(given.get(formal), DiscreteFunction) else formal
            for own, other in zip(formal.dimensions, field.dimensions, strict=False):
                factor = getattr(own, "symbolic_factor", None)
                if isinstance(factor, Constant) and getattr(other, "factor", None):
                    value = given.get(factor, other.factor_data)
                    value = value.data if isinstance(value, Constant) else value
                    found[factor][checks.whole(value, f"The factor `{factor}`", 1)] = field.name
        for factor, values in found.items():
            if len(values) > 1:
                listed = ", ".join(f"`{name}` has {value}" for value, name in values.items())
                raise InvalidArgument(
                    f"The fields differ in the factor `{factor}`: {listed}. Pass fields that agree."
                )
        return {factor: n for factor, (n,) in found.items() if n != factor.data}


def _bounds_by_name(known: list[Any], symbol_table: SymbolTable) -> dict[str, list[Any]]:
    """Such as `x_m`, `x_M` and `x_size`. A bare `x` means `x_M`, and `t` also means `time`."""
    dimensions = {d.name: d.root for d in known if d.is_Stepping}
    dimensions.update(("t", d) for d in symbol_table.indices if d.name == "time")
    dimensions |= {d.root.name: d.root for d in known}
    found = {}
    for name, d in dimensions.items():
        bounds = {"_m": d.symbolic_min, "_size": d.symbolic_size, "_M": d.symbolic_max}
        for suffix, bound in (bounds | {"": d.symbolic_max}).items():
            if isinstance(bound, Attribute):
                found[name + suffix] = [bound]
    return found


def _tensors_by_name(symbol_table: SymbolTable) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for field in symbol_table.arrays:
        if field.whole:
            (components,) = found.setdefault(field.whole[0], [_Components([])])
            components.fields.append(field)
    return found


def _objects_by_name(symbol_table: SymbolTable) -> dict[str, list[Any]]:
    """The fields and scalars of the equations."""
    fields = [field for field in symbol_table.arrays if not field.is_transient]
    scalars = [s.args[0] if isinstance(s, ComplexPart) else s for s in symbol_table.parameters]
    found: dict[str, list[Any]] = defaultdict(list)
    for item in dict.fromkeys([*fields, *scalars]):
        found[item.name].append(item)
    return found


def _components(keyword: str, whole: _Components, value: Any) -> dict[Any, Any]:
    """The field that a vector or a tensor gives for each of the declared components."""
    positions = {field: field.whole[1] for field in whole.fields if field.whole}
    if not getattr(value, "is_Matrix", False) or max(positions.values()) >= len(value):
        raise InvalidType(
            f"`{keyword}` takes a vector or a tensor of its own shape, not {value!r}."
        )
    # The Operator reads one field for both entries of a symmetric pair, and none for a zero.
    if form := whole.fields[0].whole_form:
        if len(value) != len(form):
            raise InvalidType(f"`{keyword}` has {len(form)} components, not {len(value)}.")
        for entry, first in zip(value, form, strict=True):
            if entry != (0 if first is None else value[first]):
                kind = "diagonal" if first is None else "symmetric"
                raise InvalidArgument(
                    f"The Operator was built for a {kind} `{keyword}`, and what was passed for it "
                    "is not. Build an Operator for it."
                )
    return {field: value[position] for field, position in positions.items()}


def _of_conditions(given: dict[Any, Any]) -> dict[Any, Any]:
    """A field brings the Constants in the conditions of its dimensions, such as a first step."""
    found: dict[Any, Any] = {}
    for formal, field in given.items():
        if isinstance(formal, DiscreteFunction) and isinstance(field, DiscreteFunction):
            for own, other in zip(formal.dimensions, field.dimensions, strict=False):
                ours, theirs = _constants_in(own), _constants_in(other)
                if len(ours) > 1 and ours.keys() != theirs.keys():
                    if not all(constant in given for constant in ours.values()):
                        raise InvalidArgument(
                            f"The condition of `{field.name}` has other Constants than that of "
                            f"`{formal.name}`. Pass values for {', '.join(ours)}."
                        )
                    continue
                pairs = zip(ours.values(), theirs.values(), strict=False)
                found |= {old: new for old, new in pairs if old is not new}
    return found


def _constants_in(dimension: Any) -> dict[str, Constant]:
    """In the order of their names."""
    if (condition := getattr(dimension, "condition", None)) is None:
        return {}
    return {constant.name: constant for constant in sorted(condition.atoms(Constant), key=str)}
