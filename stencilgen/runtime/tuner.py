"""Finds the fastest schedule of a long run by timing its own steps, and remembers it.

The cache model's candidates are tried first. After that one piece in four tries something near
the best, until there is nothing left to try. Every piece is timed, so a choice that was only
lucky does not last.
"""

import contextlib
import json
import os
import threading
from dataclasses import astuple, replace
from pathlib import Path
from statistics import median

from stencilgen.runtime.tiles import CacheModel, Schedule

_MOST_SCHEDULES = 24
_TIMINGS_KEPT = 5
_TIMINGS_WANTED = 2  # Of each close rival.
_CLOSE = 1.15


class Tuner:
    """`file` belongs to one library, and so to one processor, at one size and number of threads."""

    def __init__(self, model: CacheModel, file: Path) -> None:
        self.model, self.file = model, file
        self.timings: dict[Schedule, list[float]] = _recalled(file)
        self._pieces = 0

    @property
    def best(self) -> Schedule:
        return min(self.timings, key=self._seconds) if self.timings else self.model.candidates()[0]

    def _seconds(self, schedule: Schedule) -> float:
        return median(self.timings[schedule])

    def trial(self) -> Schedule | None:
        """What the next piece should try, if it is not to take the best."""
        if not self._pieces:
            return None
        best = self.best
        wanted = [*self.model.candidates(), replace(best, prefetching=1 - best.prefetching)]
        if self.timings and self._pieces % 4 == 0:
            for rival, timings in self.timings.items():
                is_close = self._seconds(rival) < _CLOSE * self._seconds(best)
                if is_close and len(timings) < _TIMINGS_WANTED and wanted[-1] in self.timings:
                    return rival
            wanted += self.model.neighbours(best)
        untried = (one for one in wanted if one not in self.timings)
        return next(untried, None) if len(self.timings) < _MOST_SCHEDULES else None

    def record(self, schedule: Schedule, seconds_per_step: float) -> None:
        # The first piece pays for the first touch of fresh memory.
        if self._pieces:
            earlier = self.timings.get(schedule, [])[1 - _TIMINGS_KEPT :]
            self.timings = self.timings | {schedule: [*earlier, seconds_per_step]}
        self._pieces += 1

    def save(self) -> None:
        rows = [[astuple(schedule), timings] for schedule, timings in self.timings.items()]
        draft = self.file.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        with contextlib.suppress(OSError):  # A full or read-only disk only makes it forget.
            try:
                draft.write_text(json.dumps(rows))
                draft.replace(self.file)
            finally:
                draft.unlink(missing_ok=True)


def _recalled(file: Path) -> dict[Schedule, list[float]]:
    try:
        rows = json.loads(file.read_text())
        found = {Schedule(*map(int, sizes)): [*map(float, timings)] for sizes, timings in rows}
    except (OSError, ValueError, TypeError, OverflowError):
        return {}
    return {one: timings for one, timings in found.items() if timings and _is_sound(one)}


def _is_sound(schedule: Schedule) -> bool:
    in_range = all(0 <= size < 2**31 for size in astuple(schedule))
    return in_range and min(schedule.strip, schedule.band, schedule.eighths) > 0
