"""Spells a kernel in OpenACC: each launch becomes a compute region."""

from collections.abc import Iterator
from typing import Any

import cgen

from stencilgen.backends.c.expressions import c_type
from stencilgen.backends.device_source import Captures, DeviceWriter
from stencilgen.ir.algebra import compare
from stencilgen.ir.builders import trip_count
from stencilgen.ir.expr import Array, Parameter
from stencilgen.ir.nodes import Iteration, Launch, Order, Transfer
from stencilgen.ir.traversal import find

_LANES = 128  # The threads that share a row.
_DIRECTIVES = {
    "copy_in": "enter data copyin",
    "copy_out": "update self",
    "release": "exit data delete",
}


class OpenAccWriter(DeviceWriter):
    """Writes one function as C with OpenACC's pragmas."""

    _row: Iteration | None = None  # The loop of the present launch that a gang's threads share.

    def _is_mapped(self, array: Array) -> bool:
        """Whether the device's copy is found by the host's address. Others have no host copy."""
        return array.scope == "argument" and all(
            r.array is not array for r in self.kernel.launch.streamed
        )

    def view(self, array: Array) -> str:
        return self.member(array) if self._is_mapped(array) else super().view(array)

    def launch(self, launch: Launch, captures: Captures, depth: int) -> Iterator[Any]:
        copies = [self.constant(s) for s in captures.scalars if isinstance(s, Parameter)]
        # One element is enough to find the block that it lies in.
        present = [
            f"{self.name(a)}[{self.first_held(a) or 0}:1]"
            for a in captures.arrays
            if self._is_mapped(a)
        ]
        pointers = [self.name(array) for array in captures.arrays if not self._is_mapped(array)]
        if captures.reports_faults:
            word = cgen.Pointer(cgen.Value("int64_t", self.fault()))
            copies.append(cgen.Initializer(word, self.fault_word))
            pointers.append(self.fault())
        clauses = {"present": present, "deviceptr": pointers}
        data = "".join(f" {kind}({', '.join(names)})" for kind, names in clauses.items() if names)
        loops = [loop for loop in find(Iteration, launch.body) if loop.order is Order.DEVICE]
        self._row = loops[-1] if len(loops) > 1 and _fills_vectors(loops[-1]) else None
        body = self.offloaded(launch, depth + 1)
        if loops and loops[0] is launch.body[0]:
            # To find its place in collapsed loops, a thread divides in 64 bits. So rows are left
            # out of them: a gang takes a row, and divides once for all its points.
            collapsed = len(loops) - 1 if self._row else len(loops)
            sharing = f"gang vector_length({_LANES})" if self._row else "gang vector"
            if collapsed > 1:
                sharing += f" collapse({collapsed})"
            region = [cgen.Pragma(f"acc parallel loop {sharing}{data}"), *body.contents]
        else:
            region = [cgen.Pragma(f"acc parallel num_gangs(1){data}"), body]
        # Collapsed loops multiply their lengths, and two negative ones would give iterations.
        filled = (self.inline(compare("<=", loop.first, loop.last)) for loop in loops)
        due = " && ".join([f"sg_is_well({self.state})", *filled])
        yield cgen.If(due, cgen.Block([*copies, *region]))

    def directives(self, loop: Iteration, within: Order | None) -> Iterator[str]:
        if loop is self._row:
            yield "acc loop vector"
        elif self.on_device and loop.order is not Order.DEVICE:
            yield "acc loop seq"  # Otherwise nvc may share it out, and reorder its sums.

    def transfer(self, transfer: Transfer, depth: int) -> list[Any]:
        array, buffer = transfer.array, self.member(transfer.array.buffer)
        name, element = self.name(array), c_type(array.dtype)
        section = f"{name}[0:{buffer}.bytes/sizeof({element})]"
        return [
            cgen.Initializer(cgen.Pointer(self.declarator(array)), f"({element} *){buffer}.host"),
            cgen.Pragma(f"acc {_DIRECTIVES[transfer.action]}({section})"),
        ]


def _fills_vectors(loop: Iteration) -> bool:
    """Whether a loop may be long enough for all threads of a gang."""
    count = trip_count(loop)
    return count is None or count >= _LANES
