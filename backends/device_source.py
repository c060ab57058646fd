"""What CUDA and OpenACC spell alike: device memory, and what a launch takes from the host."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cgen

from stencilgen.backends.c.expressions import c_type
from stencilgen.backends.c.lines import SPACE
from stencilgen.backends.c.source import File, FunctionWriter
from stencilgen.ir import controls
from stencilgen.ir.algebra import add, mul, negative, number
from stencilgen.ir.expr import Array, Symbol
from stencilgen.ir.nodes import Call, Callable, Define, Iteration, Launch, Node, Order, Transfer
from stencilgen.ir.traversal import arrays_in, arrays_written, checks_indices, find, symbols_in


@dataclass(frozen=True)
class Captures:
    """What the body of a launch uses and does not define."""

    arrays: list[Array]
    written: set[Array]
    scalars: list[Symbol]
    reports_faults: bool  # A failed index test, or a misfit.

    @staticmethod
    def of(launch: Launch) -> "Captures":
        body = launch.body
        own = {d.local for d in find(Define, body)} | {loop.index for loop in find(Iteration, body)}
        symbols = symbols_in(body)
        return Captures(
            [array for array in arrays_in(body) if array not in own],
            arrays_written(body),
            [symbol for symbol in symbols if symbol not in own and symbol is not controls.MISFIT],
            checks_indices(body) or controls.MISFIT in symbols,
        )


class DeviceWriter(FunctionWriter):
    def __init__(self, file: File, function: Callable) -> None:
        super().__init__(file, function)
        self.on_device = False  # There the context is out of reach, and its scalars are copies.
        self.state = f"&{self.member(controls.DEVICE)}"
        self.fault_word = f"{self.member(controls.DEVICE)}.fault"

    def launch(self, launch: Launch, captures: Captures, depth: int) -> Iterator[Any]:
        raise NotImplementedError

    def transfer(self, transfer: Transfer, depth: int) -> list[Any]:
        raise NotImplementedError

    def name(self, item: Symbol | Array) -> str:
        if self.on_device and item is controls.MISFIT:
            return f"{self.fault()}[SG_MISFIT]"
        return self.locals(item, item.name) if self.on_device else super().name(item)

    def fault(self) -> str:
        return self.locals("fault", "fault")

    def first_held(self, array: Array) -> str | None:
        """If a rank holds only a part, which may lack index zero: the elements from there to it."""
        if not (split := self.kernel.launch.distribution):
            return None
        if array.origin:
            steps = (*array.strides, number(1))
            return self.inline(add(0, *map(mul, map(negative, array.origin), steps)))
        start = f"({c_type(array.dtype)} *){self.member(array.buffer)}.host"
        return f"{start} - {self.member(array)}" if array in split.distributions else None

    def offloaded(self, launch: Launch, depth: int) -> Any:
        self.on_device = True
        body = self.block(launch.body, depth)
        self.on_device = False
        return body

    def directives(self, loop: Iteration, within: Order | None) -> Iterator[str]:
        return iter(())

    def view(self, array: Array) -> str:
        if self.function.role != "stage" or array.scope != "argument":
            return self.member(array)
        if array not in arrays_in(
            find(Launch, self.function.body) + find(Call, self.function.body)
        ):
            return self.member(array)  # The host reads it between launches, as a table of boxes.
        buffer = self.member(array.buffer)
        return f"({c_type(array.dtype)}{SPACE}*)sg_on_device(&{buffer},{SPACE}{self.member(array)})"

    def statement(self, node: Node, depth: int, within: Order | None) -> Iterator[Any]:
        match node:
            case Launch():
                yield from self.launch(node, Captures.of(node), depth)
            case Transfer(action, array):
                buffer = self.member(array.buffer)
                test = f"sg_needs_{action}({self.state}, &{buffer})"
                due = f"{buffer}.borrowed" if action == "release" else test
                yield cgen.If(due, cgen.Block(self.transfer(node, depth + 1)))
            case _:
                yield from super().statement(node, depth, within)
