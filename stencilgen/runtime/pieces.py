"""Runs a long time loop in pieces, between which Python sees signals and the tuner has its say."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count

from stencilgen.ir.expr import Symbol
from stencilgen.ir.kernel import Fold
from stencilgen.runtime.tuner import Tuner

_PIECE_SECONDS = 0.15
_TRIAL_SECONDS = 0.02
_MOST_GROWTH = 8  # From one piece to the next, since early steps may have been cheap.


@dataclass
class TimeLoop:
    steps: range
    take: Callable[[int, int], None]  # Runs the steps from a lowest to a highest.
    write: Callable[[Mapping[Symbol, int]], None]  # Sets parameters of the kernel.
    has_failed: Callable[[], bool]
    note: Callable[[int], None]  # Hears of the last step that has been taken.
    done: int = 0

    def run(self, block: int, tuner: Tuner | None, fold: Fold | None, folded: int) -> None:
        """Unless the tuner says otherwise, a piece is a multiple of `block` steps."""
        try:
            self._run(block, tuner, alike=folded or len(self.steps))
        finally:
            if fold and folded and self.done:
                self._unfold(fold, folded)

    def _run(self, block: int, tuner: Tuner | None, alike: int) -> None:
        """Only the first steps, which are `alike`, can be compared with each other."""
        per_step, length = math.inf, 1
        while self.done < len(self.steps) and not self.has_failed():
            trial = tuner and tuner.trial(alike - self.done)
            if tuner:
                schedule = trial or tuner.best
                block = tuner.model.round_of(schedule)
                self.write(tuner.model.sizes(schedule))
            fitting = int((_TRIAL_SECONDS if trial else _PIECE_SECONDS) / per_step)
            length = max(min(fitting, _MOST_GROWTH * length) // block, 1) * block
            end, started = self.done + length, time.perf_counter()
            self._run_until(end)
            per_step = max(time.perf_counter() - started, 1e-6) / length
            if tuner and end <= alike:
                tuner.record(schedule, per_step)

    def _run_until(self, end: int) -> None:
        piece = self.steps[self.done : end]
        lowest, highest = sorted((piece[0], piece[-1]))
        try:
            self.take(lowest, highest)
        finally:  # An interrupt is raised only once the piece is done.
            self.done += len(piece)
            self.note(piece[-1])

    def _unfold(self, fold: Fold, folded: int) -> None:
        """A run that is cut short goes on until every level is in its own slot."""
        folded = min(folded, next(filter(fold.may_end_after, count(self.done))))
        self.write({fold.steps: folded})
        if self.done < folded + fold.slots:
            self._run_until(folded + fold.slots)
