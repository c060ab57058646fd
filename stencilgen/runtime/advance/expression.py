"""Works out a `dt` that is an expression of the fields, with a small kernel of its own.

If the expression reads a helper field that each step computes, the kernel computes that first:

    Operator([Eq(c, sqrt(p/rho)), ...]).advance(until=1, dt=h/maximum(c))
    =>  c = sqrt(p/rho);  dt = h/maximum(c)

Otherwise the helper would be a step late, and zero before the first step.
"""

from typing import Any

import numpy as np
import sympy

from stencilgen.dsl.actions import HostEquation
from stencilgen.dsl.dimensions import Dimension, dimensions_in
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.differentiable import rewrite
from stencilgen.dsl.fields.dense import Function
from stencilgen.dsl.fields.timed import Timed
from stencilgen.exceptions import InvalidArgument
from stencilgen.lowering.operands import is_timed, owner_of, values_in, values_read
from stencilgen.lowering.program import substituted
from stencilgen.lowering.temporaries import with_inherited_loops
from stencilgen.runtime.actions import CompilePart
from stencilgen.runtime.advance.chunked import ChunkedRun
from stencilgen.runtime.advance.paces import RunTime
from stencilgen.runtime.caller import Caller
from stencilgen.runtime.chunks import Progress


class StepExpression:
    """An expression for `dt`, compiled for the Operator that `caller` runs."""

    def __init__(
        self,
        expression: Any,
        caller: Caller,
        equations: Any,
        compile_alike: CompilePart,
    ) -> None:
        self._text, self._clock = str(expression), caller.program.clocks[0]
        _refuse_values_at_points(expression, self._clock.dt_name)
        self._result = Function(
            name="next_dt", dimensions=(Dimension("i_dt"),), shape=(1,), dtype=np.float64
        )
        helpers = _helpers_of(expression, substituted(equations, None)[0])
        self._caller = compile_alike(caller.name, [*helpers, Eq(self._result[0], expression)])
        self._reads_time = any(clock.reads_time for clock in self._caller.program.clocks)
        unit = self._clock.dt_symbol
        if unit in self._caller.program.symbol_table.parameters and not self._reads_time:
            raise InvalidArgument(
                f"`{unit}={expression}` depends on `{unit}` itself. Use only the fields."
            )

    def __str__(self) -> str:
        return self._text

    def value(self, run: ChunkedRun, time: RunTime) -> float:
        """Its value before the next step of a run."""
        clock, known = self._clock, self._caller.signature.meanings
        keywords = run.overrides | clock.keywords(clock.steps_from(run.step, 1))
        last_dt = keywords.pop(clock.dt_name)
        if self._reads_time:  # `grid.time` is `o_time + time*dt`, for which any `dt` will do.
            keywords[clock.dt_name] = last_dt
            keywords[clock.origin.name] = time.origin(clock.dt_factor * last_dt)
        keywords = {k: v for k, v in keywords.items() if k in known or k == "nthreads"}
        # Infinity is a fair value here, so the look for it is put off, and never made.
        self._caller.run(keywords, Progress(is_advance=True, if_accepted=[]), quiet=True)
        return float(self._result.storage.on_host(writing=False).domain[0])


def _refuse_values_at_points(expression: Any, name: str) -> None:
    def without_reductions(node: Any) -> Any:
        return sympy.Dummy() if getattr(node, "is_GridReduction", False) else None

    for dimension in dimensions_in(rewrite(expression, without_reductions)):
        if not dimension.is_Time:
            raise InvalidArgument(
                f"`{name}` must be one number, and `{expression}` varies along `{dimension}`. "
                "Use `maximum`, `minimum` or `integral` to reduce it."
            )


def _helpers_of(expression: Any, equations: list[Eq]) -> list[Eq]:
    """The equations of a step that compute what an expression reads, from the present level.

    A field that carries values from one step to the next is no helper, and is read as it stands.
    """
    helpers = [
        equation
        for equation in with_inherited_loops(equations)
        if is_timed(equation)
        and not isinstance(equation, HostEquation)
        and not isinstance(owner_of(equation.lhs), Timed)
    ]
    while carried := _carried(helpers):
        helpers = [equation for equation in helpers if owner_of(equation.lhs) not in carried]
    wanted, needed = {owner for owner, _ in values_in(expression)}, list[Eq]()
    for equation in reversed(helpers):
        if owner_of(equation.lhs) in wanted:
            needed.insert(0, equation)
            wanted.update(owner for owner, _ in values_read(equation))
    return needed


def _carried(equations: list[Eq]) -> set[Any]:
    """The targets that depend on their own last values, or on a level that is yet to come."""
    pending, carried = {owner_of(equation.lhs) for equation in equations}, set[Any]()
    for equation in equations:
        target, read = owner_of(equation.lhs), values_read(equation)
        carried.update(owner for owner, _ in read if owner in pending)
        is_ahead = any(level not in (None, 0) for _, level in read)
        is_stage = any(isinstance(owner, Timed) and owner.is_transient for owner, _ in read)
        if is_ahead or is_stage or (equation.update and target in pending):
            carried.add(target)
        pending.discard(target)
    return carried
