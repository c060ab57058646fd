"""Exact derivatives by the physical time. `grid.time` is no symbol, but `o_time + dt*time`."""

from typing import Any

import sympy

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


def is_formula_in_time(expr: Any) -> bool:
    """Whether it reads no field that changes in time, and so has a value between the steps."""
    return not any(d.is_Time for access in accesses_in(expr) for d in dimensions_in(access))


def exact_time_derivative(formula: Any, time: Dimension, order: int = 1) -> Any:
    """The derivative of a formula in `grid.time`, or in `time*dt`."""
    delay = sympy.Dummy(real=True)
    steps = (d for d in dimensions_in(formula) if d.is_Time and d.axis == time.axis)
    later = formula.xreplace({step: step + delay / time.spacing for step in steps})
    return sympy.Derivative(later, (delay, order), evaluate=True).subs(delay, 0)
