"""Chooses the length of each step: from an expression of the fields, or from an error estimate.

    advance(until=1, dt=0.5*h/maximum(Abs(v)))    works `dt` out before each step
    runge_kutta(..., rtol=1e-6)                   tries a step, and tries again if it was too long

With both, the expression is a limit on the steps that are tried.
"""

import math
import sys
import threading
from typing import Any

from stencilgen import interrupts
from stencilgen.dsl.runge_kutta import ErrorEstimate
from stencilgen.exceptions import InvalidArgument, InvalidOperator, VanishingStep
from stencilgen.ir.analysis.liveness import runs_once
from stencilgen.ir.traversal import symbols_in
from stencilgen.lowering.program import Program
from stencilgen.runtime.actions import CompilePart
from stencilgen.runtime.advance.chunked import ChunkedRun
from stencilgen.runtime.advance.error_control import Controller, Rollback, state_of
from stencilgen.runtime.advance.expression import StepExpression
from stencilgen.runtime.advance.paces import RunTime, is_expression, why_dt_is_fixed
from stencilgen.runtime.caller import Caller
from stencilgen.runtime.chunks import Deferred
from stencilgen.runtime.progress import Bar

_EXPRESSIONS_KEPT = 4
_SHORTEST = 4 * sys.float_info.epsilon  # Of the time. A step below this has collapsed.
_FIRST_SHARE = 1e-4  # Of the run, for the first step that is tried.
_LONGEST_SHARE = 0.1  # Of the time, so that a field at rest does not step over a pulse.


class AdaptiveSteps(threading.local):
    """What an Operator keeps between its adaptive runs. Each thread has its own."""

    def __init__(
        self,
        caller: Caller,
        estimates: list[ErrorEstimate],
        equations: Any,
        compile_alike: CompilePart,
    ) -> None:
        _refuse_fixed_steps(caller.program, may_reject=bool(estimates))
        self._caller, self._equations, self._compile_alike = caller, equations, compile_alike
        self._expressions: dict[Any, StepExpression] = {}
        self._controller = Controller(estimates) if estimates else None
        self._state = state_of(caller.program) if estimates else []

    def pace(self, run: ChunkedRun, until: float | None) -> "Adaptive":
        given = run.overrides.get(run.clock.dt_name)
        if is_expression(given):
            return Adaptive(run, until, self._compiled(given), self._controller, self._state)
        return Adaptive(run, until, None, self._controller, self._state)

    def _compiled(self, expression: Any) -> StepExpression:
        if expression not in self._expressions:
            if len(self._expressions) == _EXPRESSIONS_KEPT:
                del self._expressions[next(iter(self._expressions))]
            self._expressions[expression] = StepExpression(
                expression, self._caller, self._equations, self._compile_alike
            )
        return self._expressions[expression]


def _refuse_fixed_steps(program: Program, may_reject: bool) -> None:
    """Raise if the equations take all steps to have one length."""
    clock = program.clocks[0]
    reason = why_dt_is_fixed(program)
    if clock.leapfrogs:
        first, second = clock.leapfrogs[0]
        reason = reason or f"`{first.name}` and `{second.name}` leapfrog"
    if clock.is_multistep and may_reject:
        reason = reason or "they also read earlier time levels, whose error `rtol` does not see"
    if clock.traces_read:
        name = min(clock.traces_read)
        reason = reason or f"`{name}` has a sample for each step, unlike a formula in `grid.time`"
    last = program.symbol_table.parameters.get(clock.high if clock.direction > 0 else clock.low)
    if last in symbols_in(clock.loop.body):
        reason = reason or f"the equations use the last step, `{last.name}`"
    if reason:
        raise InvalidOperator(
            f"The steps of `{program.kernel.name}` cannot vary in length, because {reason}. "
            f"Give `advance` a number for `{clock.dt_name}`, and `runge_kutta` no `rtol`."
        )


class Adaptive:
    """The Pace of a run that takes one step at a time, each of its own length.

    `state` are the fields that a rejected step would spoil.
    """

    def __init__(
        self,
        run: ChunkedRun,
        until: float | None,
        expression: StepExpression | None,
        controller: Controller | None,
        state: list[Any],
    ) -> None:
        self._run, self._clock, self._until = run, run.clock, until
        self._expression, self._controller = expression, controller
        given = None if expression else run.overrides.get(run.clock.dt_name)
        self._set_dt(1.0)  # Until the first is known, this stands in for it in the checks.
        if controller:
            run.overrides |= controller.overrides
        self._time = RunTime(run, until)
        run.start(until, dt_varies=True)
        if not (self._time.is_known or run.clock.is_multistep):
            for field in self._time.fields:
                field.history.set_time = 0.0
        self._start = self._time.now(0.0)
        if until is not None and self._time.span_from(self._start) < 0:
            self._time.refuse_the_past(self._start)
        self.bar = (run.n or 0, "step") if until is None else (100, "%")
        if controller:
            self._rollback = Rollback(run, state)
            controller.begin(self._first_try(given))
        if expression and any(runs_once(run.caller.program.kernel)):
            # The first `dt` may depend on what the equations before the time loop compute.
            run.take(0, 0)

    def take(self, most: int | None, bar: Bar) -> bool:
        run, now = self._run, self._time.now(0.0)
        left = math.inf if self._until is None else self._time.span_from(now)
        if left <= 0:
            self._time.arrive(self._start)
            return False
        limit = math.inf
        if self._expression:
            limit = self._clock.dt_factor * self._expression.value(run, self._time)
            self._check(limit, now, f"`{self._clock.dt_name}={self._expression}` gives {limit:.3g}")
            if self._clock.is_multistep and not self._time.is_known and limit < left:
                left -= self._time.level * limit  # Its time is its level times the first `dt`.
        with bar.paused():
            if self._controller:
                dt = self._take_controlled(self._controller, now, limit, left)
            else:
                dt = self._fitted(limit, left)
                self._set_dt(dt)
                run.take(1, 1)
        if dt == left:
            self._time.arrive(self._start)
        if self._until is None:
            bar.reach(run.taken)
        else:
            bar.reach(int(100 - 100 * (left - dt) / abs(self._until - self._start or left)))
        return True

    def _take_controlled(
        self, controller: Controller, now: float, limit: float, left: float
    ) -> float:
        """Try ever shorter steps until one is accurate enough, and return its length."""
        run = self._run
        horizon = max(abs(now), abs(self._start), abs(self._until or 0.0))
        if self._until is not None:
            limit = min(limit, _LONGEST_SHARE * max(horizon, abs(self._until - self._start)))
        self._rollback.save()
        while True:
            self._check(controller.dt, now, controller.complaint)
            dt = self._fitted(min(controller.dt, limit), left)
            if_accepted: Deferred = []
            self._set_dt(dt)
            controller.clear()
            with interrupts.held():  # Ctrl-C must not leave the values of a rejected step.
                run.take(1, 1, if_accepted)
                is_accepted = controller.accepts(dt, now + self._clock.direction * dt, horizon)
                if not is_accepted:
                    self._rollback.restore()
                    run.take_back()
            if is_accepted:
                for action in if_accepted:
                    action()
                return dt

    def _fitted(self, dt: float, left: float) -> float:
        """The step, shortened to land on `until`."""
        if dt == left == math.inf:
            raise InvalidArgument(
                f"`{self._clock.dt_name}={self._expression}` is infinite. Limit it with `Min`, or "
                "give a time to run `until`."
            )
        if dt >= left * (1 - 1e-9):
            return left
        # After a tiny last step, a scheme of several levels would extrapolate them too far.
        return left / 2 if self._clock.is_multistep and 2 * dt > left else dt

    def _first_try(self, given: Any) -> float | None:
        """None leaves it to what the controller remembers."""
        assert self._controller is not None
        if given is not None:
            unit = self._clock.dt_symbol
            return self._clock.dt_factor * float(self._run.binding.checked(unit, given))
        if self._controller.remembers(self._start):
            return None
        if self._until is not None:
            return _FIRST_SHARE * abs(self._until - self._start)
        if self._expression:
            return math.inf
        raise InvalidArgument(
            f"`advance` needs a `{self._clock.dt_name}` to try first, or a time to run `until`."
        )

    def _set_dt(self, dt: float) -> None:
        self._run.overrides[self._clock.dt_name] = dt / self._clock.dt_factor

    def _check(self, dt: float, now: float, cause: str) -> None:
        if not dt > _SHORTEST * max(abs(now), abs(self._until or 0.0)):
            raise VanishingStep(
                f"The time step of `{self._run.caller.name}` has collapsed at the time {now:.12g}, "
                f"before step {self._run.step}: {cause}. The fields stand there. Look for a "
                "solution that blows up, or a NaN."
            )
