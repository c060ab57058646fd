"""Exact derivatives by the physical time. `grid.time` is no symbol, but `o_time + dt*time`."""

from typing import Any

import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, dimensions_in
from stencilgen.dsl.expressions.search import accesses_in
from stencilgen.dsl.symbols import Origin


def dimension_of_time(value: Any) -> Dimension | None:
    """If `value` is `grid.time`, the dimension that counts its steps."""
    if not isinstance(value, sympy.Add):
        return None
    for time in (dimension for dimension in dimensions_in(value) if dimension.is_Time):
        if value == Origin.of(time) + time * time.spacing:
            return time
    return None


def without_physical_time(
    variables: tuple[Any, ...],
) -> tuple[Dimension | None, int, tuple[Any, ...]]:
    """Take `grid.time` out of the arguments of `diff`: its dimension, its order, and the rest."""
    found, order, others, follows_time = None, 0, [], False
    for item in variables:
        variable, *count = checks.as_tuple(item) or [None]
        time = dimension_of_time(variable)
        if time is not None:
            found = time
            order += checks.whole(count[0], "An order", 0) if count else 1
        elif follows_time and isinstance(item, int | sympy.Integer):
            order += checks.whole(item, "An order", 0) - 1
        else:
            others.append(item)
        follows_time = time is not None
    return found, order, tuple(others)


def is_formula_in_time(expr: Any) -> bool:
    """Whether it reads no field that changes in time, and so has a value between the steps."""
    return not any(d.is_Time for access in accesses_in(expr) for d in dimensions_in(access))


def exact_time_derivative(formula: Any, time: Dimension, order: int = 1) -> Any:
    """The derivative of a formula in `grid.time`, or in `time*dt`."""
    delay = sympy.Dummy(real=True)
    steps = (d for d in dimensions_in(formula) if d.is_Time and d.axis == time.axis)
    later = formula.xreplace({step: step + delay / time.spacing for step in steps})
    return sympy.Derivative(later, (delay, order), evaluate=True).subs(delay, 0)
