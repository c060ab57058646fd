"""Lowers the equations of an Operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.subdomains import Box, SubDomainSet
from stencilgen.exceptions import InvalidType, Unsupported
from stencilgen.ir.expr import Array
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Iteration
from stencilgen.lowering.boundaries import apply_boundaries
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.clock import Clock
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
    clocks: tuple[Clock, ...]  # One for each time loop.
    equations: tuple[tuple[Eq, bool], ...]  # Each, and whether it is in a time loop.

    def around_time_loop(self) -> tuple[list[Eq], list[Eq], list[Eq]]:
        """The equations before the time loop, in it, and after it."""
        inside = [position for position, (_, timed) in enumerate(self.equations) if timed]
        equations = [equation for equation, _ in self.equations]
        start, stop = inside[0], inside[-1] + 1
        return equations[:start], equations[start:stop], equations[stop:]


def lower(name: str, expressions: Any, subs: Mapping[Any, Any] | None = None) -> Program:
    baked, replacements = _substitutions({} if subs is None else subs)
    catalogue, stages, equations = Catalogue(baked), [], []
    for given in _flattened(expressions):
        equation = given.subs(replacements) if replacements else given
        own = [lower_equation(one, box, catalogue) for one, box in _boxes(equation)]
        review_equation(equation)
        stages += own
        equations += [(given, stage.time is not None) for stage in own[:1]]
    for plan in catalogue.tables.values():
        if not catalogue.written.isdisjoint(source.function for source in plan.sparse.sources):
            raise Unsupported(
                f"`{plan.sparse.name}` is injected or interpolated by the Operator that moves its "
                "coordinates. Move them in an Operator of their own, and alternate the two."
            )
    review_sequence(stages)
    body, checked = check_dynamic_indices(apply_boundaries(schedule(stages), catalogue))
    clocks = tuple(Clock(node, catalogue) for node in body if isinstance(node, Iteration))
    return Program(Kernel.of(name, body), catalogue, checked, clocks, tuple(equations))


def _boxes(equation: Eq) -> Iterator[tuple[Eq, Box]]:
    region = equation.subdomain
    for number, box in enumerate(region.boxes if region else [()]):
        if isinstance(region, SubDomainSet):
            others = tuple(d for d in equation.implicit_dims if d != region.implicit_dimension)
            numbered = equation.xreplace({region.implicit_dimension: sympy.Integer(number)})
            yield numbered.func(*numbered.args, implicit_dims=others), box
        else:
            yield equation, box


def _flattened(expressions: Any) -> Iterator[Eq]:
    if isinstance(expressions, Eq):
        yield from expressions.components()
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
