"""Lowers the equations of an Operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.equations import Eq
from stencilgen.exceptions import InvalidType, Unsupported
from stencilgen.ir.expr import Array
from stencilgen.ir.kernel import Kernel
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.diagnostics import review_equation, review_sequence
from stencilgen.lowering.indices import check_dynamic_indices
from stencilgen.lowering.stages import lower_equation
from stencilgen.lowering.timeloops import schedule


@dataclass(frozen=True)
class Program:
    """An unscheduled kernel, and its ties to the user's objects."""

    kernel: Kernel
    catalogue: Catalogue
    checked: tuple[Array, ...]  # Status n means a bad index into `checked[n - 1]`.


def lower(name: str, expressions: Any, subs: Mapping[Any, Any] | None = None) -> Program:
    baked, replacements = _substitutions({} if subs is None else subs)
    catalogue, stages = Catalogue(baked), []
    for equation in _flattened(expressions):
        equation = equation.subs(replacements) if replacements else equation
        stages.append(lower_equation(equation, catalogue))
        review_equation(equation)
    for plan in catalogue.tables.values():
        if plan.sparse.coordinates.function in catalogue.written:
            raise Unsupported(
                f"`{plan.sparse.name}` is injected or interpolated by the Operator that moves its "
                "coordinates. Move them in an Operator of their own, and alternate the two."
            )
    review_sequence(stages)
    body, checked = check_dynamic_indices(schedule(stages))
    return Program(Kernel.of(name, body), catalogue, checked)


def _flattened(expressions: Any) -> Iterator[Eq]:
    if isinstance(expressions, Eq):
        yield expressions
    elif isinstance(expressions, sympy.Basic | str) or not hasattr(expressions, "__iter__"):
        raise InvalidType(
            f"An Operator is made of equations, and `{expressions}` is not one. "
            "Use stencilgen's Eq or Inc, or the result of `inject` or `interpolate`."
        )
    else:
        for item in expressions:
            yield from _flattened(item)


def _substitutions(subs: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """`subs` as the numbers that stand for scalars, and all other replacements."""
    if not isinstance(subs, Mapping):
        raise InvalidType(f"`subs` must be a dict such as `grid.spacing_map`, not {subs!r}.")
    baked: dict[Any, Any] = {}
    others: dict[Any, Any] = {}
    for old, new in subs.items():
        old, new = (checks.expression(side, "Each key and value of `subs`") for side in (old, new))
        is_scalar = isinstance(old, sympy.Symbol) and not isinstance(old, Dimension)
        (baked if is_scalar and new.is_number else others)[old] = new
    return baked, others
