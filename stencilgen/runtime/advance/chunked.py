"""Takes the steps of one `advance` a few at a time, from where the fields stand."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from stencilgen.dsl.fields.timed import Timed
from stencilgen.exceptions import InvalidArgument, InvalidOperator
from stencilgen.ir.analysis.liveness import runs_once
from stencilgen.ir.traversal import symbols_in
from stencilgen.lowering.clock import Clock
from stencilgen.lowering.program import Program
from stencilgen.runtime.arguments.binding import Binding
from stencilgen.runtime.caller import Caller, Overrides
from stencilgen.runtime.chunks import Chunk, Deferred, Progress, Temporaries
from stencilgen.runtime.clock.start import Start, continued_step
from stencilgen.runtime.clock.times import step_length
from stencilgen.runtime.summary import PerformanceSummary

_SEVERAL = 2  # Stands for a number of steps that is not known yet.


def only_clock(caller: Caller) -> Clock:
    """That of the one time loop which `advance` needs."""
    clocks = caller.program.clocks
    if len(clocks) != 1:
        raise InvalidOperator(
            f"`advance` needs one time loop, and `{caller.name}` has {len(clocks)}. Use `apply`."
        )
    return clocks[0]


def next_steps(
    caller: Caller,
    overrides: Overrides,
    n: int,
    in_all: int,
    until: float | None = None,
    dt_varies: bool = False,
) -> range:
    """The `n` steps from where the fields stand, in a call that takes so many `in_all`."""
    clock = caller.program.clocks[0]
    for name in caller.signature.time_bounds:
        if overrides.get(name) is not None:
            raise InvalidArgument(
                f"`advance` works out `{clock.low}` and `{clock.high}` itself. To choose them, "
                "use `apply`."
            )
    first = continued_step(clock, caller.fields(overrides))
    if first is not None:
        return clock.steps_from(first, n)
    start = Start(clock, caller.binding(overrides), in_all, until, dt_varies)
    steps = clock.steps_from(start.step, n)
    if n and start.misaligned:
        caller.checked(overrides | clock.keywords(steps))  # Nothing changes until all is checked.
        start.align()
    return steps


def uses_dt_before_the_loop(program: Program) -> bool:
    body = program.kernel.entry.body
    dt = program.symbol_table.parameters.get(program.clocks[0].dt_symbol)
    prologue = [node for node, once in zip(body, runs_once(program.kernel), strict=True) if once]
    return dt in symbols_in(prologue)


def run_chunk(
    caller: Caller,
    overrides: Overrides,
    chunk: Chunk,
    of_run: Progress,
    if_accepted: Deferred | None = None,
) -> PerformanceSummary:
    """Run one chunk, and bring the progress `of_run` that it belongs to up to date."""
    own = Progress(is_advance=of_run.is_advance, chunk=chunk, if_accepted=if_accepted)
    try:
        return caller.run(overrides, own, quiet=True)
    finally:
        of_run.reached |= own.reached
        of_run.is_complete = own.is_complete and chunk.runs_epilogue


class ChunkedRun:
    """One call of `advance`, of `n` steps at most if that is not None.

    The equations before the time loop run with the first chunk, and those after it in `finish`.
    Temporaries that live from one step to the next are kept until `release`.
    """

    def __init__(
        self, caller: Caller, overrides: Overrides, n: int | None, progress: Progress
    ) -> None:
        self.caller, self.clock, self.n = caller, caller.program.clocks[0], n
        self.overrides = dict(overrides)  # The keywords of each chunk. A Pace may change `dt`.
        self.first = self.step = 0  # The first step of the run, and the next one to take.
        self.taken = 0
        self._progress = progress
        self._until: float | None = None
        self._dt_varies = self._has_begun = False
        self._first_dt: float | None = None  # It is kept if the equations before the loop use it.
        self._summary: PerformanceSummary | None = None
        self._temporaries = (
            Temporaries() if caller.program.kernel.facts.live_between_steps else None
        )

    @cached_property
    def binding(self) -> Binding:
        return self.caller.binding(self.overrides)

    def start(self, until: float | None = None, dt_varies: bool = False) -> None:
        """Find the first step. The keywords must by now have a number for `dt`."""
        self._until, self._dt_varies = until, dt_varies
        self.first = self.step = self._step_of_the_fields()

    def take(self, count: int, left: int, if_accepted: Deferred | None = None) -> None:
        """Take `count` steps, of the `left` that the run is known to have before it.

        With `if_accepted` they are only tried, as `Progress` describes.
        """
        if not self._has_begun and uses_dt_before_the_loop(self.caller.program):
            self._first_dt = self._dt()
        elif self._first_dt is not None and self._dt() != self._first_dt:
            raise InvalidArgument(
                f"A callback has changed `{self.clock.dt_name}`, which an equation before the time "
                f"loop of `{self.caller.name}` has used. Call `advance` again, which repeats that "
                "equation; or give it `implicit_dims=grid.time_dim`, to repeat it in each step."
            )
        chunk = Chunk(
            self.clock.steps_from(self.step, count),
            runs_prologue=not self._has_begun,
            runs_epilogue=False,
            temporaries=self._temporaries,
        )
        self._run(chunk, left, if_accepted)
        self.step, self.taken = chunk.steps.stop, self.taken + count

    def take_back(self) -> None:
        """Count the last step as rejected. Putting the fields back is up to the caller."""
        assert self._summary is not None
        self.step, self.taken = self.step - self.clock.direction, self.taken - 1
        self._summary.steps -= 1
        self._summary.rejected_steps += 1
        self._progress.reached.clear()
        if self.taken:
            self._progress.reached[0] = self.step - self.clock.direction

    def finish(self) -> PerformanceSummary:
        """Run the equations after the time loop, and return the summary of the whole run."""
        if self.caller.program.has_epilogue or not self._has_begun:
            no_steps = self.clock.steps_from(self.step, 0)
            self._run(Chunk(no_steps, not self._has_begun, True, self._temporaries), 0, None)
        assert self._summary is not None
        return self._summary

    def release(self) -> None:
        if self._temporaries:
            self._temporaries.release()

    @contextmanager
    def following_the_fields(self) -> Iterator[None]:
        """For a callback. If it moves the fields to another step, the run goes on from there."""
        before = self._places()
        yield
        if self.taken != self.n and self._places() != before:
            self.step = self._step_of_the_fields()
            earlier = min if self.clock.direction > 0 else max
            self.first = earlier(self.first, self.step)

    def _run(self, chunk: Chunk, left: int, if_accepted: Deferred | None) -> None:
        # The equations see the bounds of the whole run, as far as those are known.
        direction = self.clock.direction
        whole = range(self.first, self.step + direction * left, direction)
        overrides = self.overrides | self.clock.keywords(whole)
        summary = run_chunk(self.caller, overrides, chunk, self._progress, if_accepted)
        self._has_begun = True
        self._summary = summary if self._summary is None else self._summary + summary

    def _dt(self) -> float | None:
        return step_length(self.clock, self.caller.binding(self.overrides).value_if_any)

    def _step_of_the_fields(self) -> int:
        counts = (1, _SEVERAL) if self.n is None else (self.n - self.taken, self.n)
        return next_steps(self.caller, self.overrides, *counts, self._until, self._dt_varies).start

    def _places(self) -> list[Any]:
        """Changes if anything moves one of the fields that decide the next step."""
        return [(field.latest_step, field.history.last_writer) for field in self._deciding]

    @cached_property
    def _deciding(self) -> list[Timed]:
        clock, fields = self.clock, self.caller.fields(self.overrides)
        deciding = (fields[formal] for formal in (*clock.carried, *clock.inputs, *clock.results))
        return [field for field in deciding if isinstance(field, Timed)]
