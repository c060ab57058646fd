"""Runs one part of a program, and keeps enough of it to run it in reverse, within a budget."""

import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stencilgen.adjoints.checkpoints import Checkpointer, Segment, segments
from stencilgen.adjoints.derivation import ForwardKernels, PartKernels
from stencilgen.adjoints.memory import bytes_of, carved, copied, covering, limit_values
from stencilgen.adjoints.problem import Problem
from stencilgen.adjoints.routine import Routine
from stencilgen.exceptions import OutOfMemory
from stencilgen.indexmaps.forms import Limits
from stencilgen.ir.evaluation import Memory, integer
from stencilgen.ir.expr import Array, Symbol
from stencilgen.ir.nodes import Sweep
from stencilgen.ir.traversal import find
from stencilgen.passes.autodiff.reverse import CLOSING, FIRST, LAST
from stencilgen.runtime.spaces import Arrays
from stencilgen.storage.host import MARGIN
from stencilgen.storage.pools import Need, WorkspaceBlock, host_block, pool_of

Bytes = NDArray[np.uint8]

# Fresh pages cost about as much as the run that fills them, so the last large block is kept.
_pool = pool_of("tapes")
_LEAST_POOLED = 1 << 20
_MANY_LEVELS = 64  # The levels of a long tape are padded, unlike that of a tape with one.


class History(ABC):
    """What is kept of a time loop, or of the sweeps between two, which count as one step.

    `limits` are those of the forward run's arrays. The pullback brings the `adjoints`, and the
    arrays of imaging equations. A history needs `fixed` bytes, and between `least` and `most` more.
    """

    least: int
    most: int

    def __init__(
        self,
        problem: Problem,
        part: PartKernels,
        limits: Mapping[Array, Limits],
        adjoints: Collection[Array],
    ) -> None:
        self.problem, self.part = problem, part
        reversal, scalars = part.reversal, problem.scalars
        self.loop, self.steps = reversal.loop, range(1)
        if self.loop:
            steps = range(integer(self.loop.first, scalars), integer(self.loop.last, scalars) + 1)
            self.steps = steps[:: self.loop.order.direction]
        self.spans = problem.spans((*reversal.taped, *reversal.backward))
        # The arrays that have levels for the steps of a segment, and the steps between two levels.
        self._periods = reversal.tapes | dict.fromkeys(reversal.buffers, 1)
        self._timed = {array: self._own_limits(array) for array in self._periods}
        known = {*limits, *problem.tables, *adjoints, *self._periods}
        used = (*part.first_pass.taped.arrays, *part.backward.arrays)
        self._scratch = {array: self._own_limits(array) for array in used if array not in known}
        self._read = {
            array: covering(self.spans[array], limits[array])
            for array in part.backward.arrays
            if array in limits and array not in adjoints
        }
        self.fixed = _bytes(self._scratch) + _bytes(self._read)
        self._memory: Arrays = {}  # Its own copies of what the reverse sweep reads.

    def record(self, memory: Arrays, budget: int) -> None:
        """Run on the program's own `memory`, and keep what fits into so many bytes."""
        if not self.steps:
            return
        self._memory = {a: copied(a, memory[a], limits) for a, limits in self._read.items()}
        self._memory |= self.problem.tables
        self._record(memory, budget)

    def undo(self, adjoints: Arrays) -> None:
        """Turn the gradients with respect to the state after the part into those before it."""
        if not (self.steps and self.part.backward.body):
            return
        memory = self._memory | adjoints | self._scratch_of(self.part.backward)
        for segment, block in self._tapes_from_last():
            scalars = self._bounds(segment.start, segment.stop)
            scalars[CLOSING] = int(segment.start == 0)
            self.problem.run(self.part.backward, memory | self._carved(segment, block), scalars)

    def workspace_size(self, adjoints: Mapping[Array, Limits]) -> int:
        if not self.part.backward.body:
            return 0
        scalars = {**limit_values(adjoints), **self.problem.scalars}
        scalars |= self._bounds(0, len(self.steps))
        routines = (self.part.first_pass.taped, self.part.backward)
        return max(routine.workspace_size(scalars, self.problem.threads) for routine in routines)

    @abstractmethod
    def _record(self, memory: Arrays, budget: int) -> None:
        """Take all the steps."""

    @abstractmethod
    def _tapes_from_last(self) -> Iterator[tuple[Segment, Bytes]]:
        """Each segment from the last to the first, with a block that holds its tapes just then."""

    def _own_limits(self, array: Array) -> Limits:
        """A device is given the address of index 0, which must then lie in the array."""
        least = ((0, 0),) * array.rank if self.problem.build.backend.device else None
        return covering(self.spans[array], least)

    def _scratch_of(self, routine: Routine) -> Arrays:
        used = (array for array in routine.arrays if array in self._scratch)
        return {array: self.problem.zeros(array, self._scratch[array]) for array in used}

    def _bounds(self, start: int, stop: int) -> dict[Symbol, int]:
        """The kernel's bounds of time, for the steps with the numbers from `start` up to `stop`."""
        first = self.steps.start + self.steps.step * (start if self.steps.step > 0 else stop - 1)
        return {FIRST: first, LAST: first + stop - start - 1}

    def _run_taped(
        self,
        routine: Routine,
        segment: Segment,
        block: Bytes,
        memory: Arrays,
        fields: Collection[Array],
    ) -> None:
        memory = memory | self._scratch_of(routine) | self._carved(segment, block)
        self.problem.run(routine, memory, self._bounds(segment.start, segment.stop), fields)

    def _levels(self, array: Array, steps: int) -> int:
        """A segment may start anywhere between two steps that have a level."""
        period = self._periods[array]
        return steps if period == 1 else (steps - 1) // period + 2

    def _tape_size(self, steps: int) -> int:
        if not self.loop:
            return self.problem.largest(_bytes(self._timed))
        size = 0
        for array, limits in self._timed.items():
            long_tape = bytes_of(array, ((0, _MANY_LEVELS - 1), *limits[1:])) - MARGIN
            size += long_tape // _MANY_LEVELS * self._levels(array, steps) + MARGIN
        return self.problem.largest(size)

    def _steps_within(self, size: int) -> int:
        """The most steps whose tapes fit into so many bytes."""
        return bisect_right(range(1, len(self.steps) + 1), size, key=self._tape_size)

    def _in_segments_of(self, steps: int) -> list[Segment]:
        total = len(self.steps)
        return [Segment(min(steps, total - start), start=start) for start in range(0, total, steps)]

    def _carved(self, segment: Segment, block: Bytes) -> Arrays:
        """The tapes of a segment, one after the other from the start of a block."""
        start, tapes = 0, {}
        for array, limits in self._timed.items():
            if self.loop:
                limits = ((0, self._levels(array, segment.steps) - 1), *limits[1:])
            tapes[array] = self._tape_in(block[start:], array, limits)
            start += bytes_of(array, limits)
        return tapes

    def _tape_in(self, block: Bytes, array: Array, limits: Limits) -> Memory:
        return carved(array, limits, block)

    def _allocated(self, size: int) -> Bytes:
        """A block that is this history's for as long as it lives. It may hold any values."""
        is_pooled = size >= _LEAST_POOLED
        try:
            block = _pool.take(Need(size), host_block) if is_pooled else host_block(Need(size))
        except MemoryError:
            raise OutOfMemory(
                f"There is no room for the {size} bytes that `{self.problem.op.name}` was to keep "
                "for its gradient. Pass a smaller `memory`."
            ) from None
        if is_pooled:
            weakref.finalize(self, _give_back, block)
        assert isinstance(block.owner, np.ndarray)
        return block.owner


class MemoryHistory(History):
    """Keeps the whole tape in memory if it fits, and otherwise recomputes it from checkpoints.

    Its block holds a stack of checkpoints, and the tapes of one segment above those.
    """

    def __init__(
        self,
        problem: Problem,
        part: PartKernels,
        limits: Mapping[Array, Limits],
        adjoints: Collection[Array],
    ) -> None:
        super().__init__(problem, part, limits, adjoints)
        replay = part.replay.taped
        self._replayed = {
            array: covering(self.spans[array], limits[array])
            for array in replay.arrays
            if array in limits and array not in self._read
        }
        self._replayed_size = problem.largest(_bytes(self._replayed))
        self._checkpointer, self.checkpoint_size = None, 0
        self.most = self.least = self._tape_size(len(self.steps))
        if self.loop and part.reversal.tapes and self.steps:
            changing = {array: limits[array] for array in self._replayed if array in replay.written}
            sweeps = find(Sweep, replay.body)
            self._checkpointer = Checkpointer(changing, sweeps, self.loop.index, problem.scalars)
            self.checkpoint_size = problem.largest(self._checkpointer.size(self.steps[0]))
        if self.loop:
            for_replays = self._replayed_size + self.checkpoint_size if self._checkpointer else 0
            self.least = min(self.most, for_replays + self._tape_size(1))
        self._segments = [Segment(len(self.steps))]
        self._held: list[Segment] = []  # Those at whose starts the checkpoints lie.
        self._on_tape: Segment | None = None

    def _record(self, memory: Arrays, budget: int) -> None:
        if budget >= self.most:
            self._checkpointer, self.checkpoint_size, budget = None, 0, self.most
        elif self._checkpointer:
            self._memory |= {a: copied(a, memory[a], own) for a, own in self._replayed.items()}
            budget -= self._replayed_size
            self._segments = segments(len(self.steps), cache(lambda n: self._capacity(budget, n)))
        else:  # It has only buffers, which the reverse sweep fills by itself.
            self._segments = self._in_segments_of(self._steps_within(budget))
        self._block = self._allocated(budget)
        first_pass, fields = self.part.first_pass, self.problem.fields
        if self.part.reversal.tapes:
            self._tape(self._segments[-1], 0, first_pass, memory, fields)
        else:
            self.problem.run(first_pass.plain, memory, self._bounds(0, len(self.steps)), fields)

    def _capacity(self, budget: int, checkpoints: int) -> int:
        """The steps of tape that fit beside some checkpoints. That of the start is always held."""
        return self._steps_within(budget - max(checkpoints, 1) * self.checkpoint_size)

    def _tapes_from_last(self) -> Iterator[tuple[Segment, Bytes]]:
        for segment in reversed(self._segments):
            if self._checkpointer and self._on_tape is not segment:
                self._replay(segment)
            yield segment, self._above_checkpoints(segment)

    def _above_checkpoints(self, segment: Segment) -> Bytes:
        return self._block[max(segment.depth, 1) * self.checkpoint_size :]

    def _replay(self, segment: Segment) -> None:
        """Record a segment again, from the nearest checkpoint before it."""
        useful = [*segment.ancestors, segment]
        while self._held[-1] not in useful:
            self._held.pop()
        nearest = self._held[-1]
        self._copy_checkpoint(nearest, self._memory, saving=False)
        del self._held[max(segment.depth, 1) :]
        self._tape(segment, nearest.start, self.part.replay, self._memory, ())

    def _tape(
        self,
        segment: Segment,
        position: int,
        kernels: ForwardKernels,
        memory: Arrays,
        fields: Collection[Array],
    ) -> None:
        """Go from the step numbered `position` to a segment, and record that.

        On the way, the checkpoints that it still lacks are taken.
        """

        def advance(stop: int) -> int:
            if position < stop:
                self.problem.run(kernels.plain, memory, self._bounds(position, stop), fields)
            return stop

        self._on_tape = None
        for ancestor in segment.ancestors[len(self._held) :]:
            position = advance(ancestor.start)
            self._copy_checkpoint(ancestor, memory, saving=True)
            self._held.append(ancestor)
        advance(segment.start)
        self._run_taped(kernels.taped, segment, self._above_checkpoints(segment), memory, fields)
        self._on_tape = segment

    def _copy_checkpoint(self, segment: Segment, memory: Arrays, saving: bool) -> None:
        assert self._checkpointer
        block = self._block[segment.depth * self.checkpoint_size :]
        self._checkpointer.copy(self.steps[segment.start], memory, block, saving)


def _bytes(arrays: Mapping[Array, Limits]) -> int:
    return sum(bytes_of(array, limits) for array, limits in arrays.items())


def _give_back(block: WorkspaceBlock) -> None:
    _pool.trim()
    _pool.give_back(block)
