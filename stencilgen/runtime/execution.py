"""Fills a kernel's context and calls it: at once if the run is short, else in pieces."""

import ctypes
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from stencilgen.ir.context import context_members
from stencilgen.ir.evaluation import Memory, Scalars, integer
from stencilgen.ir.expr import Array, Opaque, Symbol
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Axis, Order
from stencilgen.runtime.devices import Traffic

_SHORT_RUN = 10**8  # Operations, for which one call into C cannot keep Ctrl-C waiting.
_PIECE_SECONDS = 0.1

_threads_started_in: set[int] = set()


@dataclass(frozen=True)
class Outcome:
    status: int
    fp_faults: bool  # Whether a NaN or an infinity may have been made.
    traffic: Traffic = field(default_factory=Traffic)


class Executable:
    """A scheduled kernel and its library. `exported` gives a function's name in there."""

    def __init__(
        self, kernel: Kernel, library: ctypes.CDLL, exported: Callable[[str], str]
    ) -> None:
        self.kernel, self.library = kernel, library
        self._members = context_members(kernel)
        types = [_c_type(member) for member in self._members]
        self._slots = {member: f"m{i}" for i, member in enumerate(self._members)}
        fields = list(zip(self._slots.values(), types, strict=True))
        self._context_type = type("Context", (ctypes.Structure,), {"_fields_": fields})
        self._functions = {}
        context_pointer: Any = ctypes.POINTER(self._context_type)
        for function in (f for f in kernel.functions if f.role != "stage"):
            self._functions[function.name] = symbol = library[exported(function.name)]
            symbol.argtypes = [context_pointer] + [ctypes.c_int64] * len(function.parameters)
            symbol.restype = None
        self.entry = self._functions[kernel.entry.name]

    def usable_threads(self, wanted: int | None) -> int:
        """`wanted`, or what OpenMP would take. GNU OpenMP hangs if its threads are forked."""
        forked = bool(_threads_started_in - {os.getpid()})
        return 1 if forked else wanted or self.library.sg_max_threads()

    def run(
        self,
        scalars: Scalars,
        memory: dict[Array, Memory],
        operations: int,
        reached: dict[int, int],
    ) -> Outcome:
        """`reached` holds the last step of each time loop; a run that is cut short corrects it."""
        if scalars[self.kernel.threads] > 1:
            _threads_started_in.add(os.getpid())
        context = self._context(scalars, memory)
        if operations <= _SHORT_RUN:
            self.entry(context)
        else:
            reached.clear()
            self._run_in_pieces(context, scalars, reached)
        kernel = self.kernel
        reports = (kernel.status, kernel.fp_faults, kernel.to_device, kernel.to_host)
        status, fp_faults, *moved = (self._read(context, member) for member in reports)
        if status < 0:
            reached.clear()  # The results never came back.
        return Outcome(status, bool(fp_faults), Traffic(*moved))

    def _read(self, context: Any, member: Symbol) -> int:
        return getattr(context, self._slots[member]) if member in self._slots else 0

    def _context(self, scalars: Scalars, memory: dict[Array, Memory]) -> Any:
        values: dict[Symbol | Array, Any] = dict(scalars.items())
        for array, held in memory.items():
            values[array] = held.address
            strides = (stride // held.values.itemsize for stride in held.values.strides)
            values.update(zip(array.strides, strides, strict=False))
        # What is left out belongs to the kernel: its status, and its temporaries.
        return self._context_type(
            **{self._slots[m]: values[m] for m in self._members if m in values}
        )

    def _run_in_pieces(self, context: Any, scalars: Scalars, reached: dict[int, int]) -> None:
        loops = count()
        try:
            self._functions["setup"](context)
            for phase in self.kernel.phases:
                if self._read(context, self.kernel.status):
                    break
                function = self._functions[phase.function]
                if phase.time is None:
                    function(context)
                else:
                    note = partial(reached.__setitem__, next(loops))
                    self._run_steps(function, context, phase.time, scalars, note)
        finally:
            self._functions["teardown"](context)

    def _run_steps(
        self, function: Any, context: Any, axis: Axis, scalars: Scalars, note: Callable[[int], None]
    ) -> None:
        """Come back to Python often enough for it to see a signal."""
        steps = range(integer(axis.first, scalars), integer(axis.last, scalars) + 1)
        steps, length = steps[:: -1 if axis.order is Order.BACKWARD else 1], 1
        while steps and not self._read(context, self.kernel.status):
            piece, steps = steps[:length], steps[length:]
            ends, started = sorted((piece[0], piece[-1])), time.perf_counter()
            try:
                function(context, *ends)
            finally:
                note(piece[-1])  # An interrupt is raised only once the piece is done.
            pace = _PIECE_SECONDS / max(time.perf_counter() - started, 1e-6)
            length = max(1, int(length * min(pace, 8)))


def _c_type(member: Array | Symbol) -> Any:
    if isinstance(member, Array):
        return ctypes.c_void_p
    if isinstance(member.dtype, Opaque):
        return ctypes.c_int64 * (member.dtype.itemsize // 8)
    return ctypes.c_double if member.dtype.kind == "f" else ctypes.c_int64
