"""Gets the fields of a call ready for its time loop, and moves their clocks on afterwards.

A kernel knows only step numbers, and finds level `n` of a circular buffer in slot `n % size`. Users
think in `latest` and `latest_time`. Before a run, this module makes the slots agree with that view:

- if `dt` has changed, it interpolates the earlier levels of a multistep scheme;
- it copies what was set through `latest` to the levels where the run will look for it;
- it holds a buffer that is only read at its `latest`.

After the run it records the step and the time that each output has reached.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from stencilgen import conventions
from stencilgen.dsl.fields.timed import Slab, Timed, Timeline, Turn
from stencilgen.dsl.runge_kutta import SAMPLES
from stencilgen.dsl.symbols import Constant
from stencilgen.exceptions import InvalidArgument
from stencilgen.ir.evaluation import Scalars, integer
from stencilgen.lowering.clock import Clock
from stencilgen.runtime.arguments.binding import Binding
from stencilgen.runtime.clock import levels
from stencilgen.runtime.clock.splitting import completes_step
from stencilgen.runtime.clock.start import refuse_lost_values
from stencilgen.runtime.clock.times import is_same_step, leaders, step_length, time_origin


class Undo(list[Callable[[], None]]):
    """What puts back values that were changed for one run only. A `with` ends by calling it all."""

    def __enter__(self) -> "Undo":
        return self

    def __exit__(self, *_: object) -> None:
        for put_back in self:
            put_back()


class _Stepped:
    """An output in one call, and the parts of a new level that the loop leaves alone."""

    def __init__(self, formal: Timed, field: Timed, clock: Clock, scalars: Scalars) -> None:
        self.field, self.history = field, field.history
        self.output = output = clock.outputs[formal]
        self.is_circular = bool(field.ring)
        self.is_carried = is_carried = formal in clock.carried
        self.is_completed = False  # Whether this run only finishes the step of another Operator.
        self.boxes = levels.evaluated(output.written, field, scalars)
        self.unwritten: list[Slab] = []  # By any step.
        self.unfilled: list[Slab] = []  # By some steps.
        is_needed = is_carried or (field.ring and output.is_read)
        if is_needed and field.time_size > 1 and not output.amends:
            filled = levels.evaluated(output.filled, field, scalars)
            self.unwritten = levels.slabs_of(levels.outside(self.boxes, field), field)
            self.unfilled = levels.slabs_of(levels.outside(filled, field), field)


class Timekeeper:
    """Serves one time loop in one call, and in its repeats, which change `scalars` in place."""

    def __init__(self, clock: Clock, binding: Binding, scalars: Scalars) -> None:
        self.clock, self.binding, self.scalars = clock, binding, scalars
        self._fields = {f: own for f, own in binding.fields.items() if isinstance(own, Timed)}
        self._stepped = {
            formal: _Stepped(formal, self._fields[formal], clock, scalars)
            for formal in clock.outputs
            if formal in self._fields
        }
        self._leaders = leaders(clock, binding.fields)
        # What an earlier equation sets in the same run does not start from its `latest`.
        set_before = {self._fields.get(formal) for formal in clock.set_before}
        self._inputs = [pair for pair in self._leaders[1] if pair[0] not in set_before]
        self._outputs = [one for one in self._stepped.values() if one.field not in set_before]
        self._dt_parameter = binding.symbol_table.parameters.get(clock.dt_symbol)
        unit = clock.dt_symbol
        self._has_dt = (
            unit in binding.given
            or isinstance(unit, Constant)
            or unit in binding.symbol_table.baked
            or unit in binding.symbol_table.dt_formulas
        )
        self.origin_parameter = binding.symbol_table.parameters.get(clock.origin)
        # Whether the scheme reads earlier levels, or has fields that could leapfrog.
        self._depends_on_last_step = (
            clock.is_multistep or len(clock.carried) > 1 or clock.earlier_copy is not None
        )
        self._has_origin = clock.origin in binding.given
        # The outputs that keep only some steps, each with the level that a step writes.
        self._snapshots = [
            (self._fields[formal], newest)
            for formal, newest in clock.levels.items()
            if formal in self._fields and formal not in self._stepped
        ]
        self._interpolated = [self._fields[f] for f in clock.interpolated if f in self._fields]
        self.has_changed_data = False

    @property
    def dt(self) -> float | None:
        """The length of a step, if the call has one."""
        if self._dt_parameter:
            return self.clock.dt_factor * float(self.scalars[self._dt_parameter])
        return step_length(self.clock, self._unused_value) if self._has_dt else None

    def _unused_value(self, unit: Any) -> Any:
        """The value of a `dt` that the kernel does not take."""
        return (
            self.binding.value(unit) if unit in self.binding.given else self.binding.default(unit)
        )

    @cached_property
    def origin(self) -> float:
        return float(self.binding.value(self.clock.origin))

    # Before a run

    def origin_for(self, first: int) -> float:
        """The time of step zero in a run that starts at the step `first`."""
        if self._has_origin and self.origin_parameter:  # A repeat may have changed it.
            return float(self.scalars[self.origin_parameter])
        if self._has_origin:
            return float(self.binding.value(self.clock.origin))
        return time_origin(self.clock, self._leaders, first, self.dt)

    def prepare(self, steps: range, is_advance: bool, undo: Undo) -> None:
        """Get the fields ready for some steps. What must be put back later is added to `undo`."""
        self.has_changed_data = False
        if not steps:
            return
        clock, dt = self.clock, self.dt
        if is_advance and clock.counts_steps and dt and abs(self.origin) > 1e-6 * abs(dt):
            time, unit = clock.dimension, clock.dt_symbol
            raise InvalidArgument(
                f"The equations take `{time}*{unit}` for the time, which it no longer is once "
                f"`{unit}` has changed or `latest_time` has been set. Write `grid.time`."
            )
        if dt is not None and self._depends_on_last_step:
            for one in self._outputs:
                if one.history.timeline and one.history.timeline.dt != dt:
                    self._follow_step_length(steps[0], dt, is_advance)
                    break
        for one in self._outputs:
            history = one.history
            one.is_completed = (
                len(steps) == 1
                and not (one.is_carried and history.last_writer is clock.token)  # The usual case.
                and steps[0] + one.output.lead == history.step
                and completes_step(clock, one.output, one.is_carried, one.field, self._scalars)
            )
            if not one.is_completed and (history.may_be_set or history.levels_to_fill):
                self._start_from_latest(one, steps)
        for field in self._interpolated:
            # The first steps read ahead, to levels that another Operator has yet to compute.
            if field.history.is_growing and field.latest_step < SAMPLES - 1:
                undo.append(levels.extrapolate(field, SAMPLES))
                self.has_changed_data = True
        for field, gap in self._inputs:
            if not field.history.is_steady and field.time_size > 1:
                read = range(steps.start + gap, steps.stop + gap, steps.step)
                self._hold(field, read, is_advance, undo)

    def _scalars(self) -> Scalars:
        return self.scalars

    def _follow_step_length(self, first: int, dt: float, is_advance: bool) -> None:
        """A scheme that reads earlier levels takes them to lie `dt` apart. Make them do so."""
        direction, changed = self.clock.direction, []
        carried = [one for one in self._outputs if one.is_carried]
        # Devito's programs get Devito's numbers, for which `apply` ignores a change.
        is_followed = is_advance or bool(
            self._dt_parameter and conventions.current is not conventions.DEVITO
        )
        has_changed = False
        for one in carried:
            field, timeline = one.field, one.history.timeline
            if timeline is None or timeline.dt == dt or is_same_step(timeline.dt, dt):
                continue
            lag = max(direction * (other.output.lead - one.output.lead) for other in carried)
            goes_on = first + one.output.lead - direction == field.latest_step
            has_changed |= goes_on
            if goes_on and one.output.depth + lag > 1:
                if not is_followed:
                    return
                _check_resampling(one, timeline.dt, dt, is_advance)
                changed.append((one, timeline, lag))
        if has_changed and is_followed:
            self._refuse_copied_level(carried[0].field, dt)
            self._refuse_leapfrog(dt)
        for one, timeline, lag in changed:
            field = one.field
            levels.resample(field, one.output.depth + 1, lag, dt / timeline.dt, direction)
            # Should the run now fail, the field's clock still fits its levels.
            time, level = timeline.time_at(field.latest_step + direction * lag), field.latest_step
            one.history.timeline = Timeline(time - (level + direction * lag) * dt, dt, level)
            self.has_changed_data = True

    def _refuse_copied_level(self, field: Timed, dt: float) -> None:
        """An earlier level that the equations keep in another field cannot be interpolated."""
        copy, history = self.clock.earlier_copy, field.history
        if copy is not None and history.timeline and not history.is_assigned:
            raise InvalidArgument(
                f"`{copy.name}` holds a level that lies {history.timeline.dt} back, and the "
                f"equations would take it to lie {dt} back. Use `time_order=2` and `.backward`; or "
                f"move it yourself, and set `{field.name}.latest_step` to say so."
            )

    def _refuse_leapfrog(self, dt: float) -> None:
        """Only the user knows which field stands half a step off, if one does."""
        pairs = [[self._fields.get(formal) for formal in pair] for pair in self.clock.leapfrogs]
        fields = [field for pair in pairs for field in pair if field is not None]
        for field in fields:
            history = field.history
            if history.timeline is None or history.is_assigned or history.is_written:
                return  # The user has seen to it.
            last = history.turns.get(history.last_writer)
            if last and last.ends_with_one_step and history.last_writer is not self.clock.token:
                return  # The other `dt` is that of another part of a split step.
        if fields and (timeline := fields[0].history.timeline):
            first, second = (formal.name for formal in self.clock.leapfrogs[0])
            raise InvalidArgument(
                f"`{first}` and `{second}` leapfrog, and the time step has changed from "
                f"{timeline.dt} to {dt}. If one stands half a step from the other, move its "
                "`latest` to half of the new step. If both stand at one time, which is of order 1, "
                f"say so before each change: `{first}.latest_step = {first}.latest_step`."
            )

    def _start_from_latest(self, one: _Stepped, steps: range) -> None:
        """Have the run start from what was set through `latest`, and keep what it leaves alone."""
        field, history, direction = one.field, one.history, self.clock.direction
        level = steps[0] + one.output.lead - direction
        goes_on = level == field.latest_step or not one.is_carried
        is_set = history.is_assigned or (history.is_written and not goes_on)
        if not is_set and history.fingerprint is not None:
            if history.watched is None:  # Ranks might not all see a change, and must act alike.
                is_set = (goes_on or not field.partition) and self._was_changed(field)
            elif goes_on and one.unfilled:
                is_set = history.watched != one.unfilled or self._was_changed(field)
        if is_set and not goes_on:
            if field.ring:
                levels.rotate_buffer(field, level)
                self.has_changed_data = goes_on = True
            elif history.is_assigned:
                refuse_lost_values(field, level)
        history.forget_writes()
        if is_set:
            history.levels_to_fill = field.time_size - 1
        if not goes_on:
            history.levels_to_fill = 0
        count = min(history.levels_to_fill, len(steps))
        if count:
            new = range(level + direction, level + direction * (count + 1), direction)
            if field.ring:
                self._fill_buffer(one, new)
            else:
                self._fill_saved(one, new)
            history.levels_to_fill -= count

    def _was_changed(self, field: Timed) -> bool:
        return field.history.was_changed(levels.latest_of(field))

    def _fill_buffer(self, one: _Stepped, new: range) -> None:
        """Copy to the `new` levels of a circular buffer the parts of `latest` that no step sets."""
        field = one.field
        if not one.is_carried:  # Its buffer has not been rotated.
            new = range(field.latest_step + 1, field.latest_step + field.time_size)
        for ahead, level in enumerate(new, 1):
            # A slot whose old level the first step still reads keeps all that a step may write.
            is_in_use = field.time_size - ahead < one.output.depth
            levels.copy_latest(field, level, one.unwritten if is_in_use else one.unfilled)
        self.has_changed_data |= bool(one.unfilled)

    def _fill_saved(self, one: _Stepped, new: range) -> None:
        """The same for a saved field, unless the user has given its later levels values."""
        field, history = one.field, one.history
        if not one.unfilled:
            return
        if history.may_fill_saved is None:
            values, step = levels.levels_of(field), field.latest_step
            later = values[step + 1 :] if new.step > 0 else values[:step]
            history.may_fill_saved = not any(later[:, *slab].any() for slab in one.unfilled)
        for level in new if history.may_fill_saved else ():
            if 0 <= level < field.time_size:
                levels.copy_latest(field, level, one.unfilled)
                self.has_changed_data = True

    def _hold(self, field: Timed, read: range, is_advance: bool, undo: Undo) -> None:
        """Give a buffer that is only read its `latest`, at the steps `read` that it lacks."""
        history, latest, size = field.history, field.latest_step, field.time_size
        if len(read) == 1 and read[0] == latest:
            return
        is_stepped = history.watched is not None
        if not (history.is_assigned or is_stepped) and history.fingerprint is not None:
            history.is_assigned, history.fingerprint = self._was_changed(field), None
        is_cycle = getattr(field, "save", None) is not None  # A Buffer may hold one period.
        is_set = history.is_assigned or history.is_written
        if not (is_set or (field.has_run and is_advance and not is_cycle)):
            return
        # Steps that lie behind `latest` are known if an Operator has taken them, or if the user
        # has given them values.
        ends, behind = (*read[:size], *read[-size:]), self.clock.direction
        if not is_stepped and field.time_order > 1:
            values = levels.levels_of(field)
            known = {
                k for k in range(field.time_order) if values[(latest - behind * k) % size].any()
            }
        else:
            known = set(range(size if is_stepped else 1))
        slots = {step % size for step in ends if behind * (latest - step) not in known}
        slots.discard(latest % size)
        if slots:
            put_back = levels.hold_latest(field, slots)
            self.has_changed_data = True
            if is_stepped or field.time_order > 1:  # Another Operator may need its older levels.
                undo.append(put_back)
            else:
                history.is_steady = len(slots) == size - 1

    # After a run

    def record(self, steps: range, step: int) -> None:
        """Note that the loop has taken `steps` as far as `step`.

        Doing so twice is harmless, also if an interrupt has cut the first time short.
        """
        clock, dt = self.clock, self.dt
        for one in self._stepped.values():
            if one.is_completed:
                one.history.completed_by.add(clock.token)
                one.history.is_steady = False
                one.field.stand_at(step + one.output.lead)
            else:
                self._record_steps(one, steps[0], step, dt)
        for field, newest in self._snapshots:
            level = integer(newest, {**self.scalars, clock.loop.index: step})
            self._record_snapshot(field, level, dt)

    def _record_snapshot(self, field: Timed, level: int, dt: float | None) -> None:
        """For a field that keeps only some steps."""
        factor = getattr(field.time_dim, "factor_data", None)
        if dt is not None and factor and (level != field.latest_step or not field.has_run):
            field.history.timeline = Timeline(self.origin, factor * dt, level)
            field.history.set_time = None
        field.stand_at(level)

    def _record_steps(self, one: _Stepped, first: int, last: int, dt: float | None) -> None:
        history, direction = one.history, self.clock.direction
        start, level = first + one.output.lead - direction, last + one.output.lead
        old, timeline = history.step, history.timeline
        if not (start <= old <= level or level <= old <= start):  # The run has started afresh.
            old, timeline = start, None
            history.forget_turns()
        if dt is not None:
            if timeline is None or timeline.dt != dt or timeline.origin != self.origin:
                timeline = Timeline(self.origin, dt, start)
            history.set_time = None
        elif timeline is not None:  # With no `dt`, no time passes.
            timeline = Timeline(timeline.origin - (level - old) * timeline.dt, timeline.dt, level)
        history.completed_by.clear()
        history.idle_writer = None
        if history.is_growing != (direction > 0):  # Opposite steps split nothing.
            history.turns, history.last_writer = {}, None
            history.forget_parts()
            history.is_growing = direction > 0
        turn = self._turn(one, abs(level - old), abs(dt or 0.0))
        history.add_turn(self.clock.token, turn, level, timeline)
        history.watched, history.is_steady = one.unfilled, False
        history.forget_writes()
        if one.is_circular:  # Any step will do, and the field's own attributes are slow.
            history.has_run = True
        else:
            one.field.stand_at(level)

    def _turn(self, one: _Stepped, count: int, dt: float) -> Turn:
        """This loop's turn once it has taken `count` more steps, for `splitting.py`."""
        history, clock = one.history, self.clock
        is_one_step, duration = count == 1, count * dt
        boxes = one.boxes if one.is_carried else []
        if history.last_writer is clock.token:
            earlier = history.turns[clock.token]
            if not count and boxes == earlier.boxes:
                return earlier
            is_one_step = is_one_step if count else earlier.ends_with_one_step
            count, duration = count + earlier.steps, duration + earlier.duration
        return Turn(
            count, duration, clock.reads_time, clock.sampled, boxes, is_one_step, clock.terms
        )


def _check_resampling(one: _Stepped, old: float, new: float, is_advance: bool) -> None:
    """Raise if the levels of a field cannot be moved from steps of `old` to steps of `new`."""
    field, count = one.field, one.output.depth + 1
    if not field.ring:
        remedy = "Its saved levels cannot be moved. Step a buffered field, and copy that into it."
    elif field.time_size < count:
        remedy = f"To have them moved, give it {count} time levels."
    elif np.dtype(field.dtype).kind not in "fc" or old * new <= 0:
        remedy = "They cannot be interpolated."
    elif one.history.is_assigned or one.history.is_written:
        remedy = "They cannot be interpolated once `latest` has been set."
    elif not is_advance:
        remedy = "Use `advance`, which interpolates them."
    else:
        return
    raise InvalidArgument(
        f"The time levels of `{field.name}` lie {old} apart, and the equations would take them to "
        f"lie {new} apart. {remedy} If you have set them for the new step yourself, set "
        f"`{field.name}.latest_step` to say so."
    )
