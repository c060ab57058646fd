"""One call of a kernel, from checked arguments to its summary."""

import time
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from stencilgen import interrupts
from stencilgen.exceptions import OutOfBounds
from stencilgen.ir import controls
from stencilgen.ir.analysis.liveness import for_chunk
from stencilgen.ir.evaluation import Memory, Scalars, integer
from stencilgen.ir.expr import Array, Symbol
from stencilgen.ir.interpreter import interpret
from stencilgen.ir.launch_plan import InPlaceUpdate
from stencilgen.ir.nodes import Iteration
from stencilgen.lowering.program import Program
from stencilgen.runtime.arguments.binding import Arguments, Binding
from stencilgen.runtime.arguments.coefficients import fit_to_fill, flags_of
from stencilgen.runtime.autotune.tuner import Tuner
from stencilgen.runtime.build import Build
from stencilgen.runtime.chunks import Chunk, Progress
from stencilgen.runtime.clock.timekeeper import Timekeeper, Undo
from stencilgen.runtime.execution import Outcome
from stencilgen.runtime.in_place import in_place_steps
from stencilgen.runtime.layouts.conversions import run_packed
from stencilgen.runtime.outputs import Outputs
from stencilgen.runtime.progress import Bar
from stencilgen.runtime.spaces import Arrays, DeviceSpace, Run
from stencilgen.runtime.summary import PerformanceSummary, TimedWork
from stencilgen.runtime.workspace import Workspace, checked_workspace
from stencilgen.storage.host import aligned_copy
from stencilgen.storage.pools import WorkspaceBlock


def bounds_of(chunk: Chunk | None, program: Program) -> dict[Symbol, Any]:
    """The kernel's `time_m` and `time_M`, as they would be if a chunk were the whole run."""
    if chunk is None:
        return {}
    bounds, parameters = program.clocks[0].bounds(chunk.steps), program.symbol_table.parameters
    return {parameters[symbol]: step for symbol, step in bounds.items() if symbol in parameters}


class KernelCall:
    """A build together with checked arguments. To `make` a call is to run it.

        prepare -> make -> _run_anew -> _run_in_workspace -> _run -> _summary

    `_run_anew` fits the arrays to the kernel and fills its context; `make_again` skips that.
    `run_ranges` has the steps of each time loop in the whole run, and `ranges` those that this
    call is to take. They differ only if a chunk has been selected.
    """

    def __init__(self, build: Build, binding: Binding, arguments: Arguments) -> None:
        self.build, self.binding, self.runner = build, binding, build.runner
        self.scalars, self.memory = arguments.scalars, arguments.memory
        self.run_ranges = self.ranges = [
            clock.steps(self.scalars) for clock in build.program.clocks
        ]
        self.chunk: Chunk | None = None
        self._count_work()
        self.tuners: dict[str, Tuner] = {}
        self.context: Any = None  # Is kept if it points straight at the arguments, not at copies.
        self._workspace = Workspace(build, None)  # That of `context`.
        self._timers = aligned_copy(np.zeros(len(build.kernel.launch.sections)))
        self._outputs = Outputs(self)
        self._misfits: set[int] = set()  # The interpreter's, which has no context to report in.

    def select(self, chunk: Chunk | None) -> None:
        """Take only a chunk of the run. None stands for all of it."""
        if chunk is None:
            return
        (whole,), steps, before = self.run_ranges, chunk.steps, self.chunk
        skipped = max((steps.start - whole.start) * whole.step, 0)
        self.ranges = [whole[skipped : max((steps.stop - whole.start) * whole.step, 0)]]
        self.chunk = chunk
        ends = (chunk.runs_prologue, chunk.runs_epilogue)
        if not before or ends != (before.runs_prologue, before.runs_epilogue):
            self._count_work()

    @property
    def chunk_bounds(self) -> dict[Symbol, Any]:
        return bounds_of(self.chunk, self.build.program)

    def _count_work(self) -> None:
        """Count the points that each section updates, and the operations of them all."""
        sections, chunk = self.build.kernel.launch.sections, self.chunk
        scalars, counting = self.scalars | self.chunk_bounds, self._counting_scalars()
        self.points: list[int] = []
        self.operations, self._grid_points, is_past_loop = 0, 0, False
        for section in sections:
            steps, is_in_loop = integer(section.steps, scalars), bool(section.steps.symbols)
            is_past_loop |= is_in_loop
            if chunk and not is_in_loop:
                is_run = chunk.runs_epilogue if is_past_loop else chunk.runs_prologue
                steps = steps if is_run else 0
            self.points.append(integer(section.points, counting) * steps)
            points = integer(section.points, self.scalars) * steps
            self.operations += points * (section.flops + section.bytes)
            # The figures of chunks are added up, so only the time loop may count in them.
            if section.dense and (is_in_loop or not chunk):
                self._grid_points = max(self._grid_points, self.points[-1])
        self._work = [
            (section.label, points, points * section.flops, points * section.bytes)
            for section, points in zip(sections, self.points, strict=True)
        ]

    def _counting_scalars(self) -> Scalars:
        """Those by which points are counted. Under MPI, they leave out what neighbours repeat."""
        return self.scalars

    @cached_property
    def timekeepers(self) -> list[Timekeeper]:
        return [Timekeeper(c, self.binding, self.scalars) for c in self.build.program.clocks]

    def prepare(self, is_advance: bool, undo: Undo) -> None:
        """Get the fields ready for the steps. `undo` hears of what must be put back afterwards."""
        origins: dict[str, float] = {}  # The first loop over a dimension decides its time.
        for keeper, steps in zip(self.timekeepers, self.ranges, strict=True):
            dimension = keeper.clock.dimension.name
            if dimension not in origins:
                origins[dimension] = keeper.origin_for(steps.start)
            keeper.origin = origins[dimension]
            keeper.prepare(steps, is_advance, undo)
            if keeper.origin_parameter:
                self._set_time_origin(keeper)

    def set_time_origins(self) -> None:
        for keeper in self.timekeepers:
            self._set_time_origin(keeper)

    def _set_time_origin(self, keeper: Timekeeper) -> None:
        """Tell the kernel the physical time of step zero, from which `grid.time` follows."""
        parameter = keeper.origin_parameter
        if parameter and self.scalars[parameter] != keeper.origin:
            self.scalars[parameter] = keeper.origin
            if self.context is not None:
                self.build.executable.write(self.context, {parameter: keeper.origin})

    def make(self, stay: bool, buffer: Any, progress: Progress) -> PerformanceSummary:
        """Run. With `stay`, the fields are left on the device. `buffer` is `workspace=`."""
        started = time.perf_counter()
        # Ctrl-C must wait until results have been copied back, and ghost points put back.
        with interrupts.held(), self._extrapolating_coefficients() as memory:
            outcome = self._run_anew(memory, stay, buffer, progress)
        return self._summary(outcome, time.perf_counter() - started, progress)

    def coefficient_flags(self) -> dict[Symbol, int]:
        return flags_of(self.binding)

    def _extrapolating_coefficients(self) -> AbstractContextManager[Arrays]:
        """The memory for a kernel that fills the ghost points of its coefficients."""
        if not self.build.kernel.facts.continued:
            return nullcontext(self.memory)
        flags = self.coefficient_flags()
        if any(self.scalars[flag] != value for flag, value in flags.items()):
            self.scalars |= flags
            if self.context is not None:
                self.build.executable.write(self.context, flags)
        return fit_to_fill(self.binding, self.memory)

    def _run_anew(self, given: Arrays, stay: bool, buffer: Any, progress: Progress) -> Outcome:
        def run(scalars: Scalars, memory: dict[Array, Memory]) -> Outcome:
            if not self.runner:
                return self._run_in_workspace(
                    buffer, self._workspace, None, scalars, memory, progress
                )
            executable = self.build.executable
            timers = {controls.TIMERS: Memory(self._timers, (0,))}
            context = executable.context(scalars, memory | timers)
            workspace = Workspace(self.build, context)
            if all(memory.get(array) is held for array, held in self.memory.items()):
                self.context, self._workspace = context, workspace
            return self._run_in_workspace(buffer, workspace, context, scalars, memory, progress)

        if self.build.kernel.launch.layouts:
            return self._run_packed(run, given, stay, progress)
        return self.build.space.run(run, self.scalars, given, stay)

    def _run_packed(self, run: Run, given: Arrays, stay: bool, progress: Progress) -> Outcome:
        space, layouts = self.build.space, self.build.kernel.launch.layouts
        assert layouts is not None

        def in_space(scalars: Scalars, memory: dict[Array, Memory]) -> Outcome:
            present = {a: held for a, held in memory.items() if a not in space.bounds.absent}
            return space.run(run, scalars, present, stay)

        outcome = run_packed(in_space, layouts, self.scalars, given, progress)
        self.context = None  # What is packed, and what may be assumed, differs from call to call.
        return outcome

    def make_again(self, buffer: Any, progress: Progress) -> PerformanceSummary:
        """Run again on the host, with the context as it stands."""
        self._timers.fill(0)
        started = time.perf_counter()
        if buffer is None and self._is_one_entry:
            outcome = self._enter_again(progress)
        elif not self.build.kernel.facts.continued:
            outcome = self._run_again(buffer, progress)
        else:
            with interrupts.held(), self._extrapolating_coefficients() as memory:
                if memory is self.memory:
                    outcome = self._run_again(buffer, progress)
                else:
                    outcome = self._run_anew(memory, False, buffer, progress)
        return self._summary(outcome, time.perf_counter() - started, progress)

    def _run_again(self, buffer: Any, progress: Progress) -> Outcome:
        run = (self.context, self.scalars, self.memory, progress)
        return self._run_in_workspace(buffer, self._workspace, *run)

    @cached_property
    def _is_one_entry(self) -> bool:
        """Whether a repeat is just one short call into C, with nothing to decide before it."""
        kernel, steps = self.build.kernel, sum(map(len, self.ranges))
        is_in_place = kernel.launch.in_place and self._may_update_in_place(self.scalars)
        if self.chunk or kernel.facts.continued or is_in_place or self._outputs.is_long:
            return False
        return bool(self.runner and self.runner.is_short(self.operations, steps))

    def _enter_again(self, progress: Progress) -> Outcome:
        """What `_run_again` comes to for such a repeat, in half the time."""
        assert self.runner
        workspace, progress.ranges = self._workspace, self.ranges
        block = workspace.from_pool() if workspace.need.size else None
        try:
            if block:
                workspace.lend(block)
            self.runner.run_short(self.context, progress)
            outcome = self.runner.outcome(self.context, progress)
            self._record(progress)
        except BaseException:  # As in `_run`.
            self._record(progress)
            raise
        finally:
            if block:
                self.build.space.pool.give_back(block)
        return outcome

    def users_workspace(self, buffer: Any, size: int) -> WorkspaceBlock:
        """The user's `workspace=`, if it has so many bytes and is fit for this call."""
        space = self.build.space
        device = space.device if isinstance(space, DeviceSpace) else None
        return checked_workspace(buffer, device, size, self._spans)

    @cached_property
    def _spans(self) -> list[tuple[str, int, int]]:
        bound_fields = self.binding.bound_fields.items()
        return self.build.space.spans(
            (f.name, a.memory) for f, a in bound_fields if not f.is_transient
        )

    def _run_in_workspace(self, buffer: Any, workspace: Workspace, *run: Any) -> Outcome:
        """Call `_run(*run)` while its context has memory for its temporaries."""
        if buffer is None and not workspace.need.size:
            return self._run(*run)
        given = None if buffer is None else self.users_workspace(buffer, workspace.need.size)
        with workspace.provided(given, self.chunk.temporaries if self.chunk else None):
            return self._run(*run)

    def _run(
        self, context: Any, scalars: Scalars, memory: dict[Array, Memory], progress: Progress
    ) -> Outcome:
        runner, progress.ranges = self.runner, self.ranges
        progress.watchdog = self._outputs.watchdog(context, memory)
        self._misfits.clear()
        try:
            if runner:
                in_place = self.build.kernel.launch.in_place
                if in_place and self._may_update_in_place(scalars):
                    steps = self._in_place_steps(in_place, {**scalars, **self.chunk_bounds}, memory)
                    start = self.ranges[0].start
                    runner.executable.write(context, {in_place.steps: steps, in_place.start: start})
                outcome = runner.run(context, scalars, self.operations, progress, self.tuners)
            else:
                outcome = self._interpret(scalars, memory, progress)
            self._record(progress)
        except BaseException as stop:  # Not `finally`: an interrupt may cut the record short.
            self._record(progress)
            if isinstance(stop, KeyboardInterrupt):
                self._warn_of_misfit_so_far(context)
            raise
        return outcome

    def _warn_of_misfit_so_far(self, context: Any) -> None:
        """A run that is resumed would know nothing of it."""
        misfit = min(self._misfits, default=0)
        if self.runner:
            misfit = self.runner.executable.read(context, controls.MISFIT)
        if misfit:
            when = f"before `{self.binding.signature.name}` was interrupted"
            self._outputs.report_misfit(misfit, when, may_raise=False)

    def _may_update_in_place(self, scalars: Scalars) -> bool:
        return bool(scalars[controls.IN_PLACE])

    def _in_place_steps(
        self, in_place: InPlaceUpdate, scalars: Scalars, memory: dict[Array, Memory]
    ) -> int:
        return in_place_steps(in_place, scalars, memory)

    def _interpret(
        self, scalars: Scalars, memory: dict[Array, Memory], progress: Progress
    ) -> Outcome:
        """Run the kernel with NumPy, for the language "numpy"."""
        kernel, chunk, taken = self.build.program.kernel, self.chunk, count(1)
        if chunk:
            kernel = for_chunk(kernel, self.ranges[0], chunk.runs_prologue, chunk.runs_epilogue)
        kept = chunk.temporaries.interpreted if chunk and chunk.temporaries else None
        loops = (node for node in kernel.entry.body if isinstance(node, Iteration))
        numbers = {id(loop): number for number, loop in enumerate(loops)}

        def stepped(loop: Iteration, step: int) -> None:
            if (number := numbers.get(id(loop))) is not None:
                progress.reached[number] = step
                bar.reach(next(taken))
                if progress.steps_left(number):
                    interrupts.deliver()
                    if progress.watchdog:
                        taken_in_loop = self.ranges[number].index(step) + 1
                        misfit = min(self._misfits, default=0)
                        progress.watchdog(number, step, taken_in_loop, False, misfit)

        with Bar(self.build.kernel.name, sum(map(len, self.ranges))) as bar:
            status = interpret(kernel, scalars, memory, stepped, kept, self._misfits)
        progress.is_complete = True
        return Outcome(status, True, misfit=min(self._misfits, default=0))

    def _record(self, progress: Progress) -> None:
        """Move the fields' clocks on to the steps that have been reached."""
        for loop, step in progress.reached.items():
            self.timekeepers[loop].record(self.ranges[loop], step)

    def is_output(self, array: Array) -> bool:
        """Whether the run writes it, other than to fill the ghost points of a coefficient."""
        symbol_table = self.binding.symbol_table
        is_coefficient = symbol_table.fields.get(array) in symbol_table.continued
        return array in self.build.space.bounds.written and not is_coefficient

    def is_reviewed(self, array: Array) -> bool:
        """Whether it is an output in which NaN and infinity are reported."""
        return self.is_output(array) and array.dtype.kind in "fc"

    def owned(self, array: Array, held: Memory) -> Memory:
        """The part of an array whose values are this process's own."""
        return held

    def _summary(self, outcome: Outcome, seconds: float, progress: Progress) -> PerformanceSummary:
        """Report what has gone wrong in the run, or else how fast it was."""
        if outcome.status:
            _raise_for_status(
                self.binding.signature.name, outcome.status, self.build.program.checked
            )
        if progress.if_accepted is None:
            self._outputs.review(outcome.fp_faults, outcome.misfit)
        else:
            progress.if_accepted.append(partial(self._review, outcome))
        entries = TimedWork(self._work, self._timers.tolist())
        steps = sum(map(len, self.ranges))
        return PerformanceSummary(entries, seconds, self._grid_points, steps, outcome.traffic)

    def _review(self, outcome: Outcome) -> None:
        """Unlike `Outputs.review` itself, this keeps the call alive until it is made."""
        self._outputs.review(outcome.fp_faults, outcome.misfit)


def _raise_for_status(operator: str, status: int, checked: tuple[Array, ...]) -> None:
    assert status > 0, "the runtime gives each run its workspace, and reports a device's errors"
    raise OutOfBounds(
        "An index computed during the run lay outside "
        f"`{checked[status - 1].name_in_messages}`. No other "
        f"memory was touched, but what `{operator}` wrote is not valid. Keep the index in "
        "range, with Min and Max if need be."
    )
