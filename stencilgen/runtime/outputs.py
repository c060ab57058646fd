"""Which outputs of a call are scanned for NaN and infinity, after its run and during it."""

import math
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.dsl.fields.timed import Timed
from stencilgen.ir.analysis.regions import reads
from stencilgen.ir.evaluation import Memory
from stencilgen.ir.expr import DOUBLE, Array
from stencilgen.ir.nodes import Sweep
from stencilgen.ir.traversal import arrays_written, find
from stencilgen.runtime import nonfinite
from stencilgen.settings import configuration
from stencilgen.storage.host import Storage

if TYPE_CHECKING:
    from stencilgen.runtime.call import KernelCall

_Outputs = list[tuple[Array, Memory]]


class Outputs:
    """The arrays that one call writes. `nonfinite.py` says when a scan of them is needed."""

    def __init__(self, call: "KernelCall") -> None:
        # The call owns this. A cycle would keep its fields alive until the collector runs.
        self._call: KernelCall = weakref.proxy(call)
        self._build, self._name = call.build, call.binding.signature.name

    @cached_property
    def _on_host(self) -> _Outputs:
        """Those to scan now. What stays on a device, or packed, is scanned on its return."""
        space = self._build.space
        return [
            (array, self._call.owned(array, held))
            for array, held in self._call.memory.items()
            if self._call.is_reviewed(array) and space.holds(held)
        ]

    def review(self, is_flagged: bool, misfit: int) -> None:
        """Report NaN and infinity after the run. `is_flagged` says that it may have made some."""
        policy = configuration["nonfinite"]
        if policy == "ignore":
            return
        if misfit:
            self.report_misfit(misfit, f"in a run of `{self._name}`")
        if is_flagged or policy == "error":
            for array, held in self._on_host:
                self._scan(array, held)
            return
        quick, small, others, large = self._by_size
        step = self._call.ranges[0].start if self._call.ranges else 0
        for array, held in small + others if quick.finds_any(step) else others:
            self._scan(array, held)
        if large and self._build.scan_budget.allows(self._sweeps, self._inputs()):
            for array, held in large:
                if not nonfinite.is_plainly_finite(self._newest(array, held)):
                    self._scan(array, held)

    @cached_property
    def _by_size(self) -> tuple[nonfinite.QuickScan, _Outputs, _Outputs, _Outputs]:
        """A quick scan, the small outputs that it covers, the other small ones, and the large."""
        runner = self._call.runner
        quick = nonfinite.QuickScan(runner.executable.library if runner else None)
        small, others, large = _Outputs(), _Outputs(), _Outputs()
        for array, held in self._on_host:
            if held.values.size > nonfinite.SMALL:
                large.append((array, held))
            elif (
                isinstance(held.owner, Storage)
                and held.values.size
                and quick.add(*self._rows(array, held))
            ):
                small.append((array, held))
            else:
                others.append((array, held))
        return quick, small, others, large

    def _rows(self, array: Array, held: Memory) -> tuple[NDArray[Any], int]:
        """If the call writes one level of an output: a row for each, and the lead of that level.

        Otherwise all its values are one row.
        """
        assert isinstance(held.owner, Storage)
        program, block = self._build.program, held.owner.with_padding
        if [len(steps) for steps in self._call.ranges] == [1] and not program.has_epilogue:
            (clock,), field = program.clocks, program.symbol_table.fields[array]
            is_one_level = field in clock.writes_one_level and field not in clock.set_before
            if is_one_level and field.time_axis == 0 and not held.origin[0]:
                return block.reshape(len(held.values), -1), clock.outputs[field].lead
        return block.reshape(1, -1), 0

    def report_misfit(self, code: int, when: str, may_raise: bool = True) -> None:
        """Report the integer field that has this code: see `lowering/integer_stores.py`."""
        array = self._build.program.from_reals[code - 1]
        nonfinite.report_misfit(array.name_in_messages, array.dtype, when, may_raise)

    def _scan(self, array: Array, held: Memory) -> None:
        # One contiguous block is quicker to look at than the rows in it.
        block = held.owner.with_padding if isinstance(held.owner, Storage) else held.values
        if not nonfinite.is_plainly_finite(block):
            field = self._call.binding.symbol_table.fields[array]
            values = _without_ghosts(held, self._call.binding.bound_fields[field].shape, field)
            nonfinite.report_nonfinite(field.name_in_messages, values, f"`{self._name}`")

    @cached_property
    def _sweeps(self) -> float:
        """The work of the run, as a multiple of that of a scan."""
        scanned = sum(self._newest(array, held).size for array, held in self._on_host)
        return sum(self._call.points) / scanned

    def _inputs(self) -> object:
        """Is the same as after an earlier call, unless an input may have got a NaN since."""
        if self._buffers is None:
            return object()
        values = map(self._call.scalars.__getitem__, self._real_parameters)
        return [buffer.version for buffer in self._buffers], math.isfinite(sum(values))

    @cached_property
    def _buffers(self) -> list[Any] | None:
        """The memory of the fields; or None if there are arrays, of whose changes nobody tells."""
        bound_fields = self._call.binding.bound_fields.items()
        buffers = [
            bound_field.memory.owner
            for field, bound_field in bound_fields
            if not field.is_transient
        ]
        return buffers if all(hasattr(buffer, "version") for buffer in buffers) else None

    @cached_property
    def _real_parameters(self) -> list[Any]:
        return [p for p in self._call.binding.symbol_table.parameters.values() if p.dtype == DOUBLE]

    def _newest(self, array: Array, held: Memory) -> NDArray[Any]:
        """Of a field that each step computes from the last, only the latest level."""
        formal = self._call.binding.symbol_table.fields[array]
        field = self._call.binding.fields[formal]
        is_carried = any(formal in clock.carried for clock in self._build.program.clocks)
        if not (is_carried and isinstance(field, Timed)):
            return held.values
        return _level(held, field, field.latest_step)

    @cached_property
    def is_long(self) -> bool:
        return sum(map(len, self._call.ranges)) > nonfinite.STEPS_BETWEEN_CHECKS

    def watchdog(self, context: Any, memory: dict[Array, Memory]) -> nonfinite.Watchdog | None:
        """What stops a run on this memory early, if NaN is an error and there are steps to save."""
        if not (self.is_long and configuration["nonfinite"] == "error"):
            return None
        # A NaN that an earlier run has left in a circular buffer is gone when each slot is new.
        longest = max((array.slots[1] for array in self._call.memory if array.slots), default=1)
        # The newest levels of a streamed field may still be on their way to the host.
        lag = max((buffer.slots for buffer in self._build.kernel.launch.streamed), default=0)
        state = [self._state_of(clock.loop.body) for clock in self._build.program.clocks]

        def scan(loop: int, step: int) -> None:
            settled = step - lag * self._call.ranges[loop].step
            self._unpack(state[loop], context, memory)
            for array in state[loop]:
                values = self._current(array, memory, context, loop, settled)
                if values is not None and not nonfinite.is_plainly_finite(values):
                    where = f"time step {step} of `{self._name}`, which has been stopped"
                    nonfinite.report_nonfinite(array.name_in_messages, values, where)

        def stop_for_misfit(code: int, step: int) -> None:
            when = f"by time step {step} of `{self._name}`, which has been stopped"
            self.report_misfit(code, when)

        return nonfinite.Watchdog(scan, longest + lag + 1, stop_for_misfit)

    def _state_of(self, body: Any) -> list[Array]:
        """What a time loop both reads and writes. Its other outputs may yet be overwritten."""
        sweeps = find(Sweep, body)
        read = {region.array for sweep in sweeps for region in reads(sweep)}
        state = read & arrays_written(sweeps)
        return [a for a in self._call.memory if a in state and self._call.is_reviewed(a)]

    def _unpack(self, arrays: list[Array], context: Any, memory: dict[Array, Memory]) -> None:
        """In the middle of a run, bring the fields that it steps in another layout up to date.

        Their packed copies cannot be scanned themselves, since padding may hold anything.
        """
        layouts, runner = self._build.kernel.launch.layouts, self._call.runner
        packings = [p for p in layouts.packings if p.array in arrays] if layouts else []
        if runner and not all(packing.is_kept for packing in packings):
            runner.unpack(context)
        for packing in packings:
            if packing.is_kept and packing.memory:
                self._build.space.fetch(packing.memory, memory[packing.memory], context)
                storage: Any = self._call.memory[packing.array].owner
                storage.replica.unpack()

    def _current(
        self, array: Array, memory: dict[Array, Memory], context: Any, loop: int, step: int
    ) -> NDArray[Any] | None:
        """The values that matter after a step, or None if they cannot be had."""
        field = self._call.binding.symbol_table.fields[array]
        is_saved = not field.ring and any(d.is_Time for d in field.dimensions)
        if is_saved and field not in self._build.program.clocks[loop].carried:
            return None
        held = memory.get(array, self._call.memory[array])  # The kernel lacks one that is kept.
        self._build.space.fetch(array, held, context)
        held = self._call.owned(array, held)
        # The later levels of a saved field still hold whatever was there before.
        return _level(held, field, step) if is_saved else held.values


def _without_ghosts(held: Memory, shape: tuple[int, ...], field: Any) -> NDArray[Any]:
    """Ghost points that a condition fills may still hold the NaN of a run that has been redone."""
    axes = zip(field.dimensions, held.limits, shape, strict=True)
    limits = (
        (max(first, 0), min(last, size - 1)) if dimension in field.boundaries else (first, last)
        for dimension, (first, last), size in axes
    )
    return held.part(tuple(limits))


def _level(held: Memory, field: Any, step: int) -> NDArray[Any]:
    levels = np.moveaxis(held.values, field.dimensions.index(field.time_dim), 0)
    return levels[step % len(levels), ...]
