"""Lowers the equations of an Operator to a kernel, and answers the passes' questions about it.

`lower` lists the steps. The functions at the end tell the passes what the IR does not say about
its arrays: their layouts, which ones a GPU streams, and how they are split over MPI ranks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from stencilgen import limits
from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, dimensions_in
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.coordinates import Coordinate
from stencilgen.dsl.expressions.search import check_size, fields_in
from stencilgen.dsl.fields.discrete import DiscreteFunction
from stencilgen.dsl.fields.layouts import index_map_of
from stencilgen.dsl.schedule import Requests
from stencilgen.dsl.symbols import Maximum, Minimum, Origin, Size, Spacing
from stencilgen.exceptions import InvalidArgument, InvalidType, Unsupported
from stencilgen.ir.analysis.liveness import live_between_steps
from stencilgen.ir.analysis.uses import uses_of
from stencilgen.ir.expr import Array
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.layouts import Packing
from stencilgen.ir.nodes import Iteration
from stencilgen.lowering.accumulation import accumulate_accurately
from stencilgen.lowering.boundaries.couplings import Couplings
from stencilgen.lowering.boundaries.faces import boundary_values
from stencilgen.lowering.boundaries.placement import apply_boundaries
from stencilgen.lowering.clock import Clock, clocks_of, counted_times
from stencilgen.lowering.counters import join_counters
from stencilgen.lowering.diagnostics import review_equation, review_sequence, review_temporaries
from stencilgen.lowering.equations import LoweredEquation
from stencilgen.lowering.indices import check_dynamic_indices, mask_offset_reads
from stencilgen.lowering.integer_stores import mark_integer_stores
from stencilgen.lowering.moving_points import follow_moving_points
from stencilgen.lowering.reductions import hoist_reductions
from stencilgen.lowering.runge_kutta import complete_stages
from stencilgen.lowering.schedules import with_plans
from stencilgen.lowering.step_length import find_dt_stand_ins
from stencilgen.lowering.subdomains import lower_on_boxes
from stencilgen.lowering.symbols import SymbolTable
from stencilgen.lowering.tables import refuse_spacings_of_stretched_axes
from stencilgen.lowering.temporaries import ExpandedEquation, expand_scalars
from stencilgen.lowering.time_loops import in_time_loops
from stencilgen.lowering.uneven_axes import SymmetricAxes, symmetric_axes, with_chosen_weights


@dataclass(frozen=True)
class Program:
    """A kernel before optimisation, and the table that ties its symbols to the user's objects."""

    kernel: Kernel
    symbol_table: SymbolTable
    checked: tuple[Array, ...]  # Status n means a bad index into `checked[n - 1]`.
    from_reals: tuple[Array, ...]  # Misfit n means that a real did not fit `from_reals[n - 1]`.
    clocks: tuple[Clock, ...]  # One for each time loop.
    # The Operator of whose steps it takes only a part. It then leaves the fields' clocks alone.
    part_of: str | None = None

    @property
    def has_epilogue(self) -> bool:
        """Whether any stage runs after the last time loop."""
        return bool(self.clocks) and not isinstance(self.kernel.entry.body[-1], Iteration)

    def with_kernel(self, kernel: Kernel) -> "Program":
        """This program with another kernel, whose liveness and time loops are analysed afresh."""
        kernel = kernel.with_facts(live_between_steps=live_between_steps(kernel.entry.body))
        clocks = clocks_of(kernel.entry.body, self.symbol_table)
        if self.part_of:  # The clock of an empty loop knows the steps, and no field.
            clocks = tuple(Clock(replace(c.loop, body=()), self.symbol_table) for c in clocks)
        return replace(self, kernel=kernel, clocks=clocks)


def lower(
    name: str,
    expressions: Any,
    subs: Mapping[Any, Any] | None = None,
    requests: Requests = (),
    symmetric: SymmetricAxes | None = None,
) -> Program:
    """Lower the equations of the Operator `name`. `requests` are the steps of its Schedule.

    A part of an Operator is told along which axes the whole has `symmetric` weights.
    """
    # Rewrite the equations, still in sympy, until each assigns to an element of a field.
    baked, replacements = _substitutions({} if subs is None else subs)
    given = _within_limits(name, list(_flattened(expressions)))
    equations = _prepared(given, replacements, symmetric)

    # Make a sweep of each.
    symbol_table = SymbolTable(baked)
    symbol_table.replaced_geometry = _replaced_geometry(replacements)
    _refuse_replacing_in_coordinates(given, replacements.keys() - symbol_table.replaced_geometry)
    symbol_table.couplings = Couplings([expanded.equation for expanded in equations])
    stages: list[LoweredEquation] = []
    for expanded in equations:
        symbol_table.scalar_storage = expanded.scalar_storage
        stages += lower_on_boxes(expanded.equation, symbol_table, is_scheduled=bool(requests))
        review_equation(expanded.equation)
    _refuse_replacing_in_boundaries(symbol_table, replacements)
    stages = join_counters(stages, symbol_table)
    if requests:
        stages = with_plans(stages, requests, symbol_table, replacements)
    review_sequence(stages)
    review_temporaries(symbol_table)

    # Put the sweeps into time loops, and add what keeps them correct and accurate.
    body = in_time_loops(stages, symbol_table)
    body = apply_boundaries(body, symbol_table)
    body, checked = check_dynamic_indices(body)
    body = mask_offset_reads(body, symbol_table)
    body = accumulate_accurately(body, symbol_table)
    body, from_reals = mark_integer_stores(body, symbol_table)
    refuse_spacings_of_stretched_axes(symbol_table)

    in_boundaries = [value for field in symbol_table.arrays for value in boundary_values(field)]
    values = [*(stage.equation.rhs for stage in stages), *in_boundaries]
    find_dt_stand_ins(symbol_table, values, replacements)
    symbol_table.counted_times = counted_times(values, symbol_table)
    kernel = Kernel.of(name, body).with_facts(
        likely_extents=symbol_table.likely_extents(),
        continued=frozenset(symbol_table.arrays[field] for field in symbol_table.continued),
    )
    return Program(kernel, symbol_table, checked, from_reals, ()).with_kernel(kernel)


def substituted(
    expressions: Any, subs: Mapping[Any, Any] | None
) -> tuple[list[Eq], dict[Any, Any]]:
    """The scalar equations after the replacements in `subs`, and what lowering still needs.

    That is its numbers, and what it has put in the place of spacings and origins.
    """
    baked, replacements = _substitutions({} if subs is None else subs)
    equations = [e.subs(replacements) if replacements else e for e in _flattened(expressions)]
    return equations, baked | _replaced_geometry(replacements)


def _replaced_geometry(replacements: dict[Any, Any]) -> dict[Any, Any]:
    """The replacements of spacings and origins by scalars that do no harm if they are made twice.

    Coordinates, walls and integrals bring in those symbols after `subs` has been applied.
    """
    found = {}
    for old in (old for old in replacements if isinstance(old, Spacing | Origin)):
        new = old.subs(replacements)
        if not (new.has(*replacements) or fields_in(new) or dimensions_in(new)):
            found[old] = new
    return found


def _refuse_replacing_in_coordinates(equations: list[Eq], replaced: set[Any]) -> None:
    for equation in equations if replaced else ():
        for position in equation.atoms(Coordinate):
            for old in replaced & {position.dimension.unit, Origin.of(position.dimension)}:
                if not position.uneven_axis:
                    raise Unsupported(
                        f"In `grid.coordinates`, `subs` can replace `{old}` only by numbers and "
                        f"Constants. Pass `{old}=...` to `apply`, or write the position out."
                    )


def _within_limits(name: str, equations: list[Eq]) -> list[Eq]:
    count = len(equations)
    limits.EQUATIONS.check(count, f"The number of equations in `{name}`, {count},")
    for number, equation in enumerate(equations, 1):
        check_size(equation, f"equation {number} of `{name}`")
    return equations


def _prepared(
    given: list[Any], replacements: dict[Any, Any], symmetric: SymmetricAxes | None
) -> list[ExpandedEquation]:
    """The equations with Runge-Kutta stages, integrals, moving points and scalars written out."""
    equations = [equation.subs(replacements) for equation in given] if replacements else given
    expanded = expand_scalars(follow_moving_points(hoist_reductions(complete_stages(equations))))
    equations = [own.equation for own in expanded]
    axes = symmetric_axes(equations) if symmetric is None else symmetric
    weighted = with_chosen_weights(equations, axes)
    return [replace(own, equation=new) for own, new in zip(expanded, weighted, strict=True)]


def _refuse_replacing_in_boundaries(
    symbol_table: SymbolTable, replacements: dict[Any, Any]
) -> None:
    for field in symbol_table.arrays if replacements else ():
        for old in filter(boundary_values(field).has, replacements):
            raise Unsupported(
                f"`subs` cannot replace `{old}` in the `bc` of `{field.name}`, except by a number. "
                "Declare the field with the value that it should have."
            )


def _flattened(expressions: Any) -> Iterator[Eq]:
    """The scalar equations in nested lists, with one for each component of a tensor equation."""
    if isinstance(expressions, Eq):
        yield from expressions.components()
    elif isinstance(expressions, sympy.Basic | str) or not np.iterable(expressions):
        raise InvalidType(
            f"An Operator is made of equations, and `{expressions}` is not one. "
            "Use stencilgen's Eq or Inc, or the result of `inject` or `interpolate`."
        )
    else:
        for item in expressions:
            yield from _flattened(item)


def _substitutions(subs: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Split `subs` into the numbers given for scalar symbols, and all other replacements."""
    if not isinstance(subs, Mapping):
        raise InvalidType(f"`subs` must be a dict such as `grid.spacing_map`, not {subs!r}.")
    baked: dict[Any, Any] = {}
    others: dict[Any, Any] = {}
    for old, new in subs.items():
        old, new = (checks.expression(side, "Each key and value of `subs`") for side in (old, new))
        is_scalar = isinstance(old, sympy.Symbol) and not isinstance(old, Dimension)
        if isinstance(old, Minimum | Maximum | Size) and new.is_number:
            whole = checks.whole(float(new) if new.is_Float else new, f"`{old}` in `subs`")
            new = sympy.Integer(whole)
        if isinstance(old, Spacing) and new.is_zero:
            raise InvalidArgument(f"`{old}` in `subs` is a spacing, and cannot be zero.")
        (baked if is_scalar and new.is_number else others)[old] = new
    return baked, others


def packings_of(program: Program) -> tuple[Packing, ...]:
    """A description of each array whose field has a `layout`."""
    return tuple(
        Packing.of(
            array,
            index_map_of(field.layout, field),
            field.layout.pad,
            [dimension.name for dimension in field.dimensions],
            uses_of(array, program.kernel.entry.body),
        )
        for field, array in program.symbol_table.arrays.items()
        if field.layout
    )


def saved_arrays(symbol_table: SymbolTable, gpu_fit: Any) -> frozenset[Array]:
    """The arrays that a GPU streams: those with `save=`, unless `gpu_fit` says that they fit."""
    if isinstance(gpu_fit, str) and gpu_fit in ("all", "all-fallback"):
        return frozenset()
    given = checks.as_tuple(gpu_fit)
    groups = (item if getattr(item, "is_Matrix", False) else [item] for item in given)
    fitting = [field for group in groups for field in group]
    if not all(isinstance(field, DiscreteFunction) or field == 0 for field in fitting):
        raise InvalidType(f"`gpu-fit` takes a field, a list of fields or 'all', not {gpu_fit!r}.")
    whole = {getattr(field, "function", None) for field in fitting}
    return frozenset(
        array
        for field, array in symbol_table.arrays.items()
        if field.is_TimeFunction
        and field.dimensions[0].is_Time
        and not field.ring
        and field not in whole
    )
