"""Calls a kernel: at once if the run is short, and else a chunk of time steps at a time.

Between two chunks Python can see Ctrl-C, draw the progress bar and look for NaN, and the tuner can
try other tile sizes. `Runner` calls the kernel's phases in turn, and `TimeLoop` sizes the chunks.
"""

import math
import os
import resource
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from stencilgen import interrupts
from stencilgen.ir import controls
from stencilgen.ir.evaluation import Scalars
from stencilgen.ir.expr import Symbol
from stencilgen.ir.launch_plan import InPlaceUpdate, Phase
from stencilgen.resources import default_threads
from stencilgen.runtime.autotune.cache_model import least_block
from stencilgen.runtime.autotune.tuner import Tuner
from stencilgen.runtime.chunks import Chunk, Progress
from stencilgen.runtime.compiled import Executable
from stencilgen.runtime.nonfinite import STEPS_BETWEEN_CHECKS, Watchdog
from stencilgen.runtime.progress import Bar
from stencilgen.runtime.summary import Traffic

_CHUNK_SECONDS = 0.3  # The threads' pipeline fills and drains once in each chunk.
_TRIAL_SECONDS = 0.02  # For a chunk in which the tuner tries other tiles.
_LONGEST_WAIT = 0.9  # Seconds, for a chunk and for the steps that a stop after it would still need.
_LEAST_TUNED_SHARE = 0.5  # Of the grid. While more is at rest, timings say little about tiles.
_FEW_FAULTS, _LITTLE_SYSTEM_TIME = 8, 0.25  # Page faults in a chunk, and a share of its time.
_MOST_GROWTH = 8  # From one chunk to the next, since early steps may have been cheap.
_SHORT_RUN = 10**9  # Operations, for which one call into C cannot keep Ctrl-C waiting.
_STEP_COST = 5000  # The operations that a stage's timer and call are worth, at each step.
_LIBRARY_COST = 30  # How much slower an operation may be, in a kernel with sines or their kin.
_LIKELY_RATE = 3 * 10**10  # Operations a second, for each thread.
# What repays a second build, with the strides as constants: one run's operations for each thread,
# or the seconds of all runs so far.
_WORTH_A_BUILD, _SECONDS_WORTH_A_BUILD = 25 * 10**9, 5


@dataclass
class _Threads:
    """What this process knows of OpenMP's threads. GNU OpenMP hangs if they are forked."""

    are_started: bool = False
    are_forked: bool = False

    def after_fork(self) -> None:
        self.are_forked = self.are_started


_threads = _Threads()
os.register_at_fork(after_in_child=_threads.after_fork)


@dataclass(slots=True)
class Outcome:
    """How a run has ended. A `status` of zero is success."""

    status: int
    fp_faults: bool  # Whether a NaN or an infinity may have been made.
    traffic: Traffic | None = None
    misfit: int = 0  # See `controls.MISFIT`.

    def count(self, traffic: Traffic) -> None:
        """Add to its `traffic`."""
        self.traffic = self.traffic or Traffic()
        self.traffic.add(traffic)


@dataclass
class TimeLoop:
    """Takes the steps of one time loop in chunks, each of a fraction of a second."""

    steps: range
    take: Callable[[int, int], None]  # Runs the steps from a lowest to a highest.
    write: Callable[[Mapping[Symbol, int]], None]  # Sets parameters of the kernel.
    has_failed: Callable[[], bool]
    note: Callable[[int], None]  # Hears of the last step that has been taken.
    in_place: InPlaceUpdate | None = None
    bar: Bar | None = None
    steps_in_place: int = 0  # How many of the first steps overwrite their oldest level.
    least_block: int = 1  # Shorter blocks would slow the run, so Ctrl-C has to wait for this.
    done: int = 0  # How many steps have been taken.
    # Is given the last step and the number taken, and raises if the run has turned NaN.
    watch: Callable[[int, int], None] | None = None
    active_share: Callable[[], float] = lambda: 1.0  # Of the grid: the rest is skipped.

    def run(self, block: int, tuner: Tuner | None, likely_step: float) -> None:
        """Unless the tuner says otherwise, a chunk is a multiple of `block` steps.

        `likely_step` is a guess at the seconds of a step, until one has been timed.
        """
        try:
            self._run(block, tuner, likely_step)
        finally:
            if self.steps_in_place and self.done:
                self._settle()

    def _run(self, block: int, tuner: Tuner | None, likely_step: float) -> None:
        # Only the times of these first steps are comparable.
        alike = self.steps_in_place or len(self.steps)
        per_step, length, is_fresh = math.inf, 1, False
        while self.done < len(self.steps) and not self.has_failed():
            if self.done:
                interrupts.deliver()
                if self.watch:
                    self.watch(self.steps[self.done - 1], self.done)
            longest = self._longest(per_step if self.done else likely_step)
            share = self.active_share()
            may_try = share >= _LEAST_TUNED_SHARE and not is_fresh
            trial = tuner.trial(min(alike - self.done, longest)) if tuner and may_try else None
            if tuner:
                schedule = trial or tuner.best
                block = tuner.model.round_of(schedule)
                self.write(tuner.model.sizes(schedule))
            fitting = int((_TRIAL_SECONDS if trial else _CHUNK_SECONDS) / per_step)
            blocks = max(min(fitting, _MOST_GROWTH * length) // block, 1)
            length = min(blocks * block, longest)
            usage = resource.getrusage(resource.RUSAGE_SELF)
            end, started = self.done + length, time.perf_counter()
            self._run_until(end)
            per_step = max(time.perf_counter() - started, 1e-6) / length
            is_fresh = _has_waited_for_pages(usage, per_step * length)
            shares = share, self.active_share()  # Before the first step, all counts as active.
            if tuner and min(shares) >= _LEAST_TUNED_SHARE and not is_fresh and end <= alike:
                tuner.record(schedule, per_step / (sum(shares) / 2))
            if self.bar:
                self.bar.reach(self.done)

    def _longest(self, per_step: float) -> int:
        """The most steps that the next chunk may take, if Ctrl-C is to be answered in time."""
        latest = self.done + int(_LONGEST_WAIT / per_step)
        if self.watch:
            latest = min(latest, self.done + STEPS_BETWEEN_CHECKS)
        for end in range(latest, self.done + self.least_block, -1):
            if self._settled(end)[1] <= latest:
                return end - self.done
        return self.least_block

    def _run_until(self, end: int) -> None:
        chunk = self.steps[self.done : end]
        lowest, highest = sorted((chunk[0], chunk[-1]))
        try:
            self.take(lowest, highest)
        finally:  # The handler of another signal raises only once the chunk is done.
            self.done += len(chunk)
            self.note(chunk[-1])

    def _settled(self, done: int) -> tuple[int, int]:
        """For a stop after `done` steps: how many update in place, and how many run in all."""
        if not (self.in_place and self.steps_in_place):
            return 0, done
        earliest_end = next(filter(self.in_place.may_end_after, count(done)))
        steps_in_place = min(self.steps_in_place, earliest_end)
        return steps_in_place, max(done, self.in_place.settled_after(steps_in_place))

    def _settle(self) -> None:
        """A run that is cut short goes on until every level is in its own slot."""
        assert self.in_place
        steps_in_place, end = self._settled(self.done)
        self.write({self.in_place.steps: steps_in_place})
        if self.done < end:
            self._run_until(end)


def _has_waited_for_pages(before: resource.struct_rusage, seconds: float) -> bool:
    """As the first run on a tape or a saved field does, which then takes as long with any tiles."""
    now = resource.getrusage(resource.RUSAGE_SELF)
    faults, system_time = now.ru_minflt - before.ru_minflt, now.ru_stime - before.ru_stime
    return faults > _FEW_FAULTS and system_time > _LITTLE_SYSTEM_TIME * seconds


class Runner:
    """Calls the functions of an `executable`, on a context that has been filled."""

    def __init__(self, executable: Executable) -> None:
        self.executable, self.kernel = executable, executable.kernel
        self._is_on_device = executable.has(controls.DEVICE)

    def usable_threads(self, wanted: int | None) -> int:
        """`wanted`, or else the default."""
        is_forked, most = self.thread_state()
        return 1 if is_forked else wanted or default_threads(most)

    def thread_state(self) -> tuple[bool, int]:
        """Whether a process with threads has forked this one, and how many OpenMP would take."""
        return _threads.are_forked, self.executable.library.sg_max_threads()

    def run(
        self,
        context: Any,
        scalars: Scalars,
        operations: int,
        progress: Progress,
        tuners: Mapping[str, Tuner],
    ) -> Outcome:
        """`progress` brings the steps to take, and hears of those that have been taken."""
        if scalars[controls.THREADS] > 1:
            _threads.are_started = True
        steps = sum(map(len, progress.ranges))
        is_short = not progress.watchdog and self.is_short(operations, steps)
        if is_short and progress.chunk:
            with interrupts.held():
                self._run_short_chunk(context, progress)
        elif is_short:
            self.run_short(context, progress)
        else:
            with interrupts.held():
                self._run_in_chunks(context, scalars, operations, progress, tuners)
                progress.is_complete = True
        return self.outcome(context, progress)

    def outcome(self, context: Any, progress: Progress) -> Outcome:
        """What the kernel has reported in its context, which is then ready for another run."""
        read = self.executable.read
        status = read(context, controls.STATUS)
        if status < 0:
            progress.reached.clear()  # The results never came back.
            progress.has_begun = False
        outcome = Outcome(status, bool(read(context, controls.FP_FAULTS)))
        if outcome.fp_faults:
            self.executable.write(context, {controls.FP_FAULTS: 0})
        if misfit := read(context, controls.MISFIT):
            outcome.misfit = misfit
            self.executable.write(context, {controls.MISFIT: 0})
        if self._is_on_device:
            up, down = controls.BYTES_TO_DEVICE, controls.BYTES_TO_HOST
            outcome.traffic = Traffic(read(context, up), read(context, down))
        return outcome

    def is_short(self, operations: int, steps: int) -> bool:
        """Whether one call into C can do it all, without keeping Ctrl-C waiting."""
        overhead = _STEP_COST * steps * len(self.kernel.launch.sections)
        if operations * _LIBRARY_COST + overhead <= _SHORT_RUN:
            return True
        return operations + overhead <= _SHORT_RUN and not self.executable.calls_library

    def _phases(self, chunk: Chunk | None) -> list[Phase]:
        """The phases that a call runs, but for the one that closes it."""
        chosen, is_past_loop = [], False
        for phase in self.kernel.launch.phases:
            if chunk is None:
                is_run = True
            elif is_past_loop:
                is_run = chunk.runs_epilogue
            else:
                is_run = chunk.runs_prologue or not phase.runs_once
            if is_run and not phase.closes_run:
                chosen.append(phase)
            is_past_loop |= phase.time is not None
        return chosen

    def unpack(self, context: Any) -> None:
        """Run the closing phase, which copies the fields with layouts out of their packed form."""
        if self.kernel.launch.phases and self.kernel.launch.phases[-1].closes_run:
            self.executable.functions[self.kernel.launch.phases[-1].function](context)

    def _close(self, context: Any, progress: Progress) -> None:
        """Leave the results in the fields, however the run has ended."""
        if progress.has_begun:
            self.unpack(context)
        self.executable.functions["teardown"](context)

    def run_short(self, context: Any, progress: Progress) -> None:
        ends = {loop: steps[-1] for loop, steps in enumerate(progress.ranges) if steps}
        try:
            self.executable.entry(context)
        finally:  # Python raises an interrupt only at a call or a loop, so these lines have none.
            progress.has_begun = progress.is_complete = True
            progress.reached |= ends

    def _run_short_chunk(self, context: Any, progress: Progress) -> None:
        functions, (steps,) = self.executable.functions, progress.ranges
        try:
            functions["setup"](context)
            for phase in self._phases(progress.chunk):
                if self.executable.read(context, controls.STATUS):
                    break
                progress.has_begun = True
                if phase.time is None:
                    functions[phase.function](context)
                elif steps:
                    try:
                        functions[phase.function](context, *sorted((steps[0], steps[-1])))
                    finally:  # The handler of a signal raises only once the call is done.
                        progress.reached[0] = steps[-1]
            progress.is_complete = True
        finally:
            self._close(context, progress)

    def _run_in_chunks(
        self,
        context: Any,
        scalars: Scalars,
        operations: int,
        progress: Progress,
        tuners: Mapping[str, Tuner],
    ) -> None:
        executable, loops = self.executable, count()
        try:
            executable.functions["setup"](context)
            strides = executable.strides_in(context)
            work = operations // scalars[controls.THREADS]
            functions = self._fastest(strides, work)
            started = time.perf_counter()
            for phase in self._phases(progress.chunk):
                if executable.read(context, controls.STATUS):
                    break
                progress.has_begun = True
                if phase.time is None:
                    functions[phase.function](context)
                    continue
                number = next(loops)
                note = partial(progress.reached.__setitem__, number)
                steps = progress.ranges[number]
                loop = self._loop(steps, functions[phase.function], context, scalars, note)
                if progress.watchdog:
                    loop.watch = partial(self._watch, progress.watchdog, context, number)
                plans = [
                    plan for plan in self.kernel.launch.time_tilings if plan.phase == phase.function
                ]
                if plans and plans[0].activity:
                    loop.active_share = executable.track(context, plans[0].activity, len(steps))
                block = max([1, *(scalars[plan.depth] for plan in plans)])
                likely_step = max(work / max(len(loop.steps), 1), 1) / _LIKELY_RATE
                self._run_loop(context, loop, block, tuners.get(phase.function), likely_step)
            executable.seconds[strides] += time.perf_counter() - started
        finally:
            self._close(context, progress)
            for tuner in tuners.values():
                tuner.finish_run()

    def _watch(self, watchdog: Watchdog, context: Any, loop: int, step: int, taken: int) -> None:
        is_flagged = bool(self.executable.read(context, controls.FP_FAULTS))
        watchdog(loop, step, taken, is_flagged, self.executable.read(context, controls.MISFIT))

    def _fastest(self, strides: tuple[int, ...], work: int) -> dict[str, Any]:
        """The functions to call. A run with enough `work` gets some with its strides built in."""
        seconds = self.executable.seconds[strides]
        may_build = work > _WORTH_A_BUILD or seconds > _SECONDS_WORTH_A_BUILD
        return self.executable.fastest(strides, may_build)

    def _loop(
        self,
        steps: range,
        function: Any,
        context: Any,
        scalars: Scalars,
        note: Callable[[int], None],
    ) -> TimeLoop:
        kernel, read = self.kernel, partial(self.executable.read, context)
        return TimeLoop(
            steps,
            take=partial(function, context),
            write=partial(self.executable.write, context),
            has_failed=lambda: bool(read(controls.STATUS)),
            note=note,
            in_place=kernel.launch.in_place,
            steps_in_place=read(kernel.launch.in_place.steps) if kernel.launch.in_place else 0,
            least_block=least_block(kernel, scalars),
        )

    def _run_loop(
        self, context: Any, loop: TimeLoop, block: int, tuner: Tuner | None, likely_step: float
    ) -> None:
        with Bar(self.kernel.name, len(loop.steps)) as loop.bar:
            loop.run(block, tuner, likely_step)
