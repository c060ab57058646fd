"""The time step of a call, and the physical time of its step zero."""

import math
from collections.abc import Callable
from typing import Any

from stencilgen.dsl.fields.timed import StepHistory, Timed
from stencilgen.exceptions import InvalidArgument
from stencilgen.lowering.clock import Clock, Fields

_ROUNDING = 1e-6  # A number may have passed through a float32.


def is_same_step(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_ROUNDING)


def step_length(clock: Clock, value: Callable[[Any], Any]) -> float | None:
    """The length of a step, if the call has one. `value` gives that of a symbol, or None."""
    number = value(clock.dt_symbol)
    return None if number is None else clock.dt_factor * float(number)


def leaders(clock: Clock, fields: Fields) -> list[list[tuple[Timed, int]]]:
    """The fields that can tell the time, with their gaps, in groups.

    The first group in which a field has a time decides it.
    """
    gaps = clock.carried.values()
    newest = max(gaps, key=lambda gap: clock.direction * gap, default=0)
    present = {field: gap for field, gap in clock.carried.items() if gap == newest}
    groups = (present, clock.inputs, {} if present else clock.results)
    return [
        [(fields[f], gap) for f, gap in group.items() if isinstance(fields[f], Timed)]
        for group in groups
    ]


def time_origin(
    clock: Clock,
    groups: list[list[tuple[Timed, int]]],
    first: int,
    dt: float | None,
    is_used: bool = False,
) -> float:
    """The time of step zero with which a run from the step `first` carries on its fields' time.

    A time that is in doubt is refused if the equations read it, or if it `is_used` otherwise.
    """
    if dt is None:
        return 0.0
    is_used = is_used or clock.reads_time
    for group in groups:
        found = None
        for field, gap in group:
            origin = _origin_of(field.history, first + gap, dt, clock)
            if origin is None:
                continue
            if not is_used:
                return origin
            field.check_time()
            if found is None:
                found = field, origin
            elif not _agree(origin, found[1], first, dt):
                one = found[0]
                raise InvalidArgument(
                    f"The fields stand at different times: `{one.name}` at {one.latest_time} and "
                    f"`{field.name}` at {field.latest_time}. Set `latest_time` so that they agree."
                )
        if found:
            return found[1]
    return 0.0


def _origin_of(history: StepHistory, level: int, dt: float, clock: Clock) -> float | None:
    """For a run whose first step starts from `level`. None if the field's clock has no say."""
    timeline = history.timeline
    if history.set_time is not None:
        return history.set_time - level * dt
    if timeline is None:
        return None
    if dt == timeline.dt and clock.direction * (level - timeline.since) >= 0:
        return timeline.origin
    # The run goes on from `latest`, or does its share of the step that has led there.
    is_second_part = (
        level == history.step - clock.direction and history.last_writer is not clock.token
    )
    if level == history.step or is_second_part:
        return timeline.time_at(level) - level * dt
    return None


def _agree(one: float, other: float, step: int, dt: float) -> bool:
    scale = abs(dt) + abs(one + step * dt)
    return abs(one - other) <= _ROUNDING * scale
