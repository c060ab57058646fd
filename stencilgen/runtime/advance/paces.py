"""Chooses the steps of a run whose `dt` is a number: so many steps, or those up to a time.

For example, `advance(until=1.0, dt=0.3)` takes steps of 0.3, 0.3, 0.3 and 0.1.
"""

import math
from typing import Any, Protocol

import sympy

from stencilgen.dsl.fields.timed import Timed
from stencilgen.dsl.symbols import Constant
from stencilgen.exceptions import InvalidArgument
from stencilgen.lowering.program import Program
from stencilgen.runtime.advance.chunked import ChunkedRun, uses_dt_before_the_loop
from stencilgen.runtime.clock.splitting import note_idle_turn
from stencilgen.runtime.clock.times import is_same_step, leaders, time_origin
from stencilgen.runtime.progress import Bar

_ROUNDING = 1e-13  # Two times that differ by this share of their size are the same.


class Pace(Protocol):
    """Chooses the steps of a ChunkedRun, and has it take them."""

    @property
    def bar(self) -> tuple[int, str]:
        """The length of the run's progress bar, and its unit."""

    def take(self, most: int | None, bar: Bar) -> bool:
        """Take some steps, but no more than `most`. False says that none were left."""


def is_expression(dt: Any) -> bool:
    """Whether a value given for `dt` has to be worked out before each step."""
    return isinstance(dt, sympy.Basic) and not (isinstance(dt, Constant) or dt.is_number)


class Counted:
    """A given number of steps."""

    def __init__(self, run: ChunkedRun) -> None:
        assert run.n is not None
        self._run, self._n = run, run.n
        self.bar = run.n, "step"
        run.start()

    def take(self, most: int | None, bar: Bar) -> bool:
        left = self._n - self._run.taken
        self._run.take(most or left, left)
        bar.reach(self._run.taken)
        return True


class RunTime:
    """The physical time of a run, which its fields keep."""

    def __init__(self, run: ChunkedRun, until: float | None) -> None:
        self._run, self._clock, self.until = run, run.clock, until
        fields = run.binding.fields
        self._groups = leaders(run.clock, fields)
        self.fields = [field for group in self._groups for field, _ in group]
        self._outputs = [fields[f] for f in run.clock.outputs if isinstance(fields[f], Timed)]
        if not self.fields:
            raise InvalidArgument(
                f"`{run.caller.name}` steps no field that could keep the time. Give `advance` a "
                "number of steps, and a number for `dt`."
            )
        self._gap = next(gap for group in self._groups for _, gap in group)
        if run.clock.origin in run.binding.given:
            raise InvalidArgument(
                f"This run starts at the time of its fields, so it takes no `{run.clock.origin}`. "
                f"Set `{self.fields[0].name}.latest_time`."
            )

    @property
    def is_known(self) -> bool:
        """Whether a run or the user has given the fields a time."""
        histories = (field.history for field in self.fields)
        return any(h.timeline is not None or h.set_time is not None for h in histories)

    @property
    def level(self) -> int:
        """The time level of `latest`, in the fields that keep the time."""
        return self._run.step + self._gap

    def now(self, dt: float) -> float:
        """The time of `latest`. Until that `is_known`, it is its level times `dt`."""
        return self.origin(dt) + self.level * dt

    def origin(self, dt: float) -> float:
        """The time of step zero, if the next step has the length `dt`."""
        is_used = self.until is not None
        return time_origin(self._clock, self._groups, self._run.step, dt, is_used)

    def span_from(self, now: float) -> float:
        """What the steps that are left must add up to. Zero if only rounding is left."""
        assert self.until is not None
        if math.isclose(now, self.until, rel_tol=_ROUNDING):
            return 0.0
        return self._clock.direction * (self.until - now)

    def refuse_the_past(self, now: float) -> None:
        raise InvalidArgument(
            f"`{self.fields[0].name}` stands at the time {now:.12g}, and these steps lead away "
            f"from `until={self.until}`. That is the time at which the run ends, and not its "
            f"length. To start again, set `{self.fields[0].name}.latest_time`."
        )

    def arrive(self, start: float) -> None:
        """The steps have led from `start` to `until`, but for rounding. Make that exact."""
        assert self.until is not None
        if not self._run.taken:
            for field in self.fields:
                note_idle_turn(self._clock, field)
            return
        for field in self._outputs:
            timeline = field.history.timeline
            if timeline and field.latest_step == self.level:
                field.history.timeline = timeline._replace(exact=(self.level, self.until))
                field.history.landed_from = start


def why_dt_is_fixed(program: Program) -> str | None:
    """Why all steps of one run must have the same length, if they must."""
    clock, symbol_table = program.clocks[0], program.symbol_table
    unit = clock.dt_symbol
    if unit in symbol_table.baked:
        return f"`subs` has fixed `{unit}`"
    if unit in symbol_table.dt_formulas:
        return f"`subs` has made the step a formula, `{symbol_table.dt_formulas[unit]}`"
    if unit not in symbol_table.parameters:
        return f"the equations do not use `{unit}`"
    if clock.counts_steps:
        return f"the equations take `{clock.dimension}*{unit}` for the time, and not `grid.time`"
    if uses_dt_before_the_loop(program):
        return f"an equation before the time loop uses `{unit}`"
    if clock.earlier_copy is not None:
        return f"`{clock.earlier_copy.name}` holds an earlier time level"
    for formal in clock.carried if clock.is_multistep else ():
        if not formal.ring or formal.time_size <= clock.outputs[formal].depth:
            return f"the earlier time levels of `{formal.name}` cannot be interpolated"
    return None


class Until:
    """Steps of the given `dt` up to a time. If they do not fit, the run ends with shorter ones."""

    def __init__(self, run: ChunkedRun, until: float) -> None:
        self._run, self._clock = run, run.clock
        self._given = run.overrides.get(run.clock.dt_name)
        self._time = RunTime(run, until)
        dt = self._dt()
        run.start(until)
        self._legs = self._plan(dt)  # Each has a number of steps, and their length.
        self._start = self._time.now(dt)
        self._planned_for = dt, self._start
        self.bar = self._left, "step"
        if not self._legs:
            self._time.arrive(self._start)

    def take(self, most: int | None, bar: Bar) -> bool:
        dt = self._dt()
        if (dt, self._time.now(dt)) != self._planned_for:  # A callback has changed one of them.
            self._legs = self._plan(dt)
        if not self._legs:
            return False
        run, (count, length) = self._run, self._legs[0]
        taken = count if most is None else min(count, most)
        run.overrides[self._clock.dt_name] = (
            self._given if length == dt else length / self._clock.dt_factor
        )
        run.take(taken, self._left)
        self._legs[:1] = [(count - taken, length)] if taken < count else []
        if not self._legs:
            self._time.arrive(self._start)
        self._planned_for = dt, self._time.now(dt)
        bar.reach(run.taken)
        return True

    @property
    def _left(self) -> int:
        planned = sum(count for count, _ in self._legs)
        return planned if self._run.n is None else min(planned, self._run.n - self._run.taken)

    def _dt(self) -> float:
        """It is looked up each time, since a callback may change a Constant."""
        binding, unit = self._run.binding, self._clock.dt_symbol
        value = binding.default(unit) if self._given is None else self._given
        if value is None:
            raise InvalidArgument(
                f"`advance(until=...)` needs a value for `{unit}`. Pass a number or an expression "
                "of the fields, or let `runge_kutta(..., rtol=...)` choose the steps."
            )
        return self._clock.dt_factor * float(binding.checked(unit, value))

    def _plan(self, dt: float) -> list[tuple[int, float]]:
        clock, now = self._clock, self._time.now(dt)
        span = self._time.span_from(now)
        if not span:
            return []
        if span / dt < 0:
            self._time.refuse_the_past(now)
        if span / dt >= 2**62:
            raise InvalidArgument(f"`{clock.dt_name}={dt}` is too short to reach `until`.")
        nearest, fitting = round(span / dt), math.floor(span / dt)
        if abs(nearest * dt - span) <= _ROUNDING * (abs(now) + abs(span)):
            return [(nearest, dt)]
        reason = why_dt_is_fixed(self._run.caller.program)
        if is_same_step(nearest * dt, span):  # As when `dt` has passed through a float32.
            return [(nearest, dt if reason else span / nearest)]
        if not (fitting or self._time.is_known) and clock.is_multistep:
            reason = reason or "the first time levels lie a whole step apart"
        if clock.traces:  # After a shorter step, every later sample would be out of time.
            reason = reason or f"`{min(clock.traces)}` has a sample for each step"
        if reason:
            ends = (now + clock.direction * count * dt for count in (fitting, fitting + 1))
            raise InvalidArgument(
                f"Steps of {dt} do not land on `until={self._time.until}`, and none can be "
                f"shortened, because {reason}. Run until {' or '.join(f'{t:.12g}' for t in ends)}, "
                f"or choose a `{clock.dt_name}` that divides {abs(span):.12g}."
            )
        if clock.leapfrogs:  # One field stands half a step off, so the step cannot change midway.
            return [(fitting + 1, span / (fitting + 1))]
        rest = span - fitting * dt
        if clock.is_multistep and fitting > 1:
            # After a tiny step, the next run would extrapolate its earlier levels too far.
            return [(fitting - 1, dt), (2, (dt + rest) / 2)]
        return [(fitting, dt), (1, rest)] if fitting else [(1, rest)]
