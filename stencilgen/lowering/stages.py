"""Turns one equation into a Sweep."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from stencilgen.dsl.differentiable import Located, fields_in
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.sparse import Injection, Transfer
from stencilgen.exceptions import InvalidOperator
from stencilgen.ir.algebra import apply, cast
from stencilgen.ir.dependences import order_axes
from stencilgen.ir.expr import DOUBLE, SINGLE, Access, Expr, Symbol, Type, walk
from stencilgen.ir.nodes import Axis, Expression, Sweep
from stencilgen.ir.printer import show
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.transfers import at_points
from stencilgen.lowering.values import Translator, unify


@dataclass(frozen=True)
class Stage:
    """A sweep, and the axis of the time loop that it belongs in."""

    sweep: Sweep
    time: Axis | None


def lower_equation(equation: Eq, catalogue: Catalogue) -> Stage:
    if not isinstance(equation.lhs, Located) or equation.lhs._expanded() is not None:
        raise InvalidOperator(
            f"`{equation.lhs}` cannot be assigned to. The left side must be a field at one of its "
            "points; `solve` rearranges an equation into that form."
        )
    translate = Translator(catalogue, _precision(equation))
    target, value = translate.access(equation.lhs), translate(equation.rhs)
    implicit = [catalogue.index(d) for d in equation.implicit_dims]
    present = target.symbols | value.symbols | set(implicit)
    if isinstance(equation, Transfer):
        points = equation.points
        present |= {catalogue.index(d) for d in (points.point_dim, *points.grid.dimensions)}
    confining = [*translate.dimensions, *equation.implicit_dims]
    confining += equation.subdomain.dimensions if equation.subdomain else ()
    indices = [index for index in catalogue.dimensions if index in present]
    axes = [_axis(i, confining, translate) for i in _loop_order(implicit, indices, [target, value])]
    times = [axis for axis in axes if catalogue.dimensions[axis.index].is_Time]
    box = tuple(axis for axis in axes if axis not in times[:1])
    sweep = Sweep(f"update_{target.array.name}", box, (_assignment(equation, target, value),))
    catalogue.record(sweep)
    if isinstance(equation, Transfer):
        sweep = at_points(equation, sweep, catalogue)
    else:
        sweep = order_axes(sweep)
    sweep = replace(sweep, comment=_description(equation, target))
    return Stage(sweep, times[0] if times else None)


def _description(equation: Eq, target: Access) -> str:
    verb = "Adds to" if equation.update == "add" else "Sets"
    where = f" in {equation.subdomain.name}" if equation.subdomain else ""
    if isinstance(equation, Transfer):
        where += f" {'around' if isinstance(equation, Injection) else 'at'} the points of {equation.points.name}"
    return f"{verb} {show(target)}{where}."


def _precision(equation: Eq) -> Type:
    types = [np.dtype(field.dtype) for field in fields_in(equation)]
    return SINGLE if SINGLE in types and DOUBLE not in types else DOUBLE


def _assignment(equation: Eq, target: Access, value: Expr) -> Expression:
    if equation.update and target.dtype.kind != "f" and value.dtype.kind == "f":
        # Round the result, as C and NumPy do, and not the term that is added.
        return Expression(
            target, cast(apply(equation.update, *unify([target, value])), target.dtype)
        )
    return Expression(target, cast(value, target.dtype), equation.update)


def _axis(index: Symbol, confining: Iterable[Dimension], translate: Translator) -> Axis:
    """The range that the equation's dimensions on this loop have in common."""
    root = translate.catalogue.dimensions[index]
    parts: list[Any] = [d for d in confining if d.root == root and d.is_Sub] or [root]
    first, last = (translate(bound) for bound in (parts[0].symbolic_min, parts[0].symbolic_max))
    for part in dict.fromkeys(p for p in parts if p != parts[0]):
        first = apply("max", first, translate(part.symbolic_min))
        last = apply("min", last, translate(part.symbolic_max))
    return Axis(index, first, last)


def _loop_order(outermost: list[Symbol], indices: list[Symbol], roots: list[Expr]) -> list[Symbol]:
    """Nest the loops as the arrays are laid out, the target first where they disagree."""
    before: dict[Symbol, list[Symbol]] = {}
    for access in (node for node in walk(roots) if isinstance(node, Access)):
        sequence = [i for position in access.indices for i in indices if i in position.symbols]
        for index in sequence:
            before.setdefault(index, [])
        for outer, inner in pairwise(sequence):
            before[inner].append(outer)
            try:
                TopologicalSorter(before).prepare()
            except CycleError:
                before[inner].pop()
    leading = [index for index in outermost + indices if index not in before]
    return list(dict.fromkeys([*leading, *TopologicalSorter(before).static_order()]))
