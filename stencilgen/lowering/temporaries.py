"""Scalar expansion: gives memory to the scalars that equations assign to.

Each live range of a scalar becomes a hidden field over the loops that all its equations share:

    a = f[x, y] + 1;  g[x, y] = a*a    =>    a[x, y] = f[x, y] + 1;  g[x, y] = a[x, y]*a[x, y]
    a = 0;  a += f[x, y];  g[0] = a    =>    a[0] = 0;  a[0] += f[x, y];  g[0] = a[0]

Fusion later turns most such fields back into local variables.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from stencilgen.dsl.dimensions import Dimension, PointDimension, dimensions_in
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.search import fields_in
from stencilgen.dsl.fields.dense import TempFunction
from stencilgen.dsl.fields.sparse import PointTransfer
from stencilgen.dsl.symbols import Attribute, Spacing
from stencilgen.exceptions import InvalidOperator

ScalarStorage = dict[Any, Any]  # The element of a hidden field that holds each scalar.


@dataclass(frozen=True)
class ExpandedEquation:
    """An equation, and where the assigned scalars that it uses are stored."""

    equation: Eq
    scalar_storage: ScalarStorage


class Temporary(TempFunction):
    """The hidden field in which a scalar is stored."""


def split_with(hidden: TempFunction, fields: Iterable[Any]) -> TempFunction:
    """Split a hidden field over the MPI ranks, if any of the `fields` that it is made from is."""
    for field in (field for field in fields if field.partition and field.grid):
        hidden.partition = hidden.partition or field.grid.root.distributor.partition(
            hidden, hidden.shape_global
        )
    return hidden


def expand_scalars(equations: list[Eq]) -> list[ExpandedEquation]:
    """Find storage for each assigned scalar.

    One that is read before it is assigned starts with the value that the call gives it. Equations
    that store those values come first in the result.
    """
    equations = list(with_inherited_loops(equations))
    scalar_storage: list[ScalarStorage] = [{} for _ in equations]
    opening = []
    uses: dict[Any, list[int]] = {e.lhs: [] for e in equations if e.lhs.is_Symbol}
    for position, equation in enumerate(equations if uses else ()):
        for symbol in {equation.lhs, *_symbols_read(equation)} & uses.keys():
            uses[symbol].append(position)
    for scalar in uses:
        if isinstance(scalar, Dimension | Attribute | Spacing):
            raise InvalidOperator(
                f"`{scalar}` describes a loop, and cannot be assigned to. Assign to a Scalar."
            )
        for live_range in _live_ranges(scalar, equations, uses[scalar]):
            users = [equations[position] for position in live_range]
            if not any(user.lhs == scalar for user in users):
                continue
            is_set = users[0].lhs == scalar and not _reads(users[0], scalar)
            element = _element(scalar, users, _shared_loops(users) if is_set else [])
            if not is_set:
                opening.append(ExpandedEquation(Eq(element, scalar), {}))
            for position in live_range:
                scalar_storage[position][scalar] = element
    return [*opening, *map(ExpandedEquation, equations, scalar_storage)]


def with_inherited_loops(equations: list[Eq]) -> Iterator[Eq]:
    """Give `b = 2*a` or `total += a`, which name no loops, those in which `a` varies."""
    loops: dict[Any, list[Dimension]] = {}
    for equation in equations:
        free = equation.rhs.free_symbols if loops else ()
        read = [scalar for scalar in loops if scalar in free]
        inherited = [d for scalar in read if scalar != equation.lhs for d in loops[scalar]]
        if inherited and (equation.lhs.is_Symbol or equation.update):
            implicit = tuple(dict.fromkeys([*equation.implicit_dims, *inherited]))
            equation = equation.func(*equation.args, implicit_dims=implicit)
        reduces = equation.update and (inherited or fields_in(equation.rhs))
        if equation.lhs.is_Symbol and not reduces:
            loops[equation.lhs] = dimensions_of(equation)
        yield equation


def dimensions_of(equation: Eq) -> list[Dimension]:
    """The dimensions that an equation names, and those inside their conditions."""
    found = [*equation.implicit_dims, *dimensions_in(sympy.Tuple(*equation.args))]
    for dimension in found:
        if dimension.is_Conditional:
            found += [d for d in dimensions_in(dimension.guard) if d not in found]
    return found


def _reads(equation: Eq, scalar: Any) -> bool:
    return bool(equation.lhs == scalar and equation.update) or scalar in _symbols_read(equation)


def _symbols_read(equation: Eq) -> set[Any]:
    guards = (d.guard for d in dimensions_of(equation) if d.is_Conditional)
    read = (equation.rhs, *equation.lhs.args, *guards)
    return {symbol for expr in read for symbol in expr.free_symbols}


def _live_ranges(scalar: Any, equations: list[Eq], uses: list[int]) -> Iterator[list[int]]:
    """The positions of the equations that use a scalar, cut wherever it is wholly replaced."""
    live_range: list[int] = []
    for position in uses:
        equation, loops = equations[position], dimensions_of(equations[position])
        partial = equation.subdomain or any(d.is_Sub or d.is_Conditional for d in loops)
        # In a time loop, an earlier equation may read this value at the next step.
        repeats = any(d.is_Time for d in loops) and _carried_in_time(scalar, equations, uses)
        if live_range and not (_reads(equation, scalar) or partial or repeats):
            yield live_range
            live_range = []
        live_range.append(position)
    yield live_range


def _carried_in_time(scalar: Any, equations: list[Eq], uses: list[int]) -> bool:
    """Whether each time step starts by reading the value that the step before left in a scalar."""
    timed = (equations[i] for i in uses if any(d.is_Time for d in dimensions_of(equations[i])))
    return _reads(next(timed), scalar)


def _shared_loops(users: list[Eq]) -> list[Dimension]:
    """The dimensions, other than time, over which all these equations run."""

    def loops(equation: Eq) -> list[Dimension]:
        laid_out = [d for field in fields_in(equation) for d in field.dimensions]
        roots = {d.root for d in dimensions_of(equation) if not d.is_Time}
        if isinstance(equation, PointTransfer):
            roots.add(equation.points.point_dim)
        ordered = dict.fromkeys(d.root for d in (*laid_out, *sorted(roots, key=str)))
        return [d for d in ordered if d in roots]

    first, *others = map(loops, users)
    return [d for d in first if all(d in other for other in others)]


def _element(scalar: Any, users: list[Eq], loops: list[Dimension]) -> Any:
    """An element of a new hidden field for a scalar, which has an axis for each of the `loops`."""
    sizes: dict[Dimension, int] = {}
    for field in (field for user in users for field in fields_in(user)):
        sizes |= zip(field.dimensions, field.shape_global, strict=True)
        if field.grid:
            sizes |= zip(field.grid.root.dimensions, field.grid.root.shape, strict=True)
    name, dtype = f"{scalar.name}_value", getattr(scalar, "dtype", None)
    dtype = dtype or (np.int64 if scalar.is_integer else np.float64)
    if loops := [d for d in loops if d in sizes]:
        temporary = Temporary(name, None, 0, loops, [sizes[d] for d in loops], dtype)
        split_with(temporary, [field for user in users for field in fields_in(user)])
    else:
        temporary = Temporary(name, None, 0, [PointDimension(f"{name}_index", 1)], [1], dtype)
    temporary.works_for = scalar.name
    return temporary[loops or 0]
