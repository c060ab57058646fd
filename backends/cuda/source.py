"""Spells a kernel in CUDA: each launch becomes a `__global__` function and a call of it."""

import math
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import cgen

from stencilgen.backends.c.expressions import ATOM, Speller, c_type
from stencilgen.backends.c.lines import SPACE, ConstantDefinition, Wrapped, call
from stencilgen.backends.c.source import File
from stencilgen.backends.cuda.corners import FromCorner, from_corners
from stencilgen.backends.cuda.pointers import RunningPointer, running_pointers
from stencilgen.backends.device_source import Captures, DeviceWriter
from stencilgen.ir.algebra import substitute
from stencilgen.ir.blocks import BlockedLaunch
from stencilgen.ir.builders import trip_count
from stencilgen.ir.evaluation import integer
from stencilgen.ir.expr import Access, Array, Expr, Symbol
from stencilgen.ir.nodes import (
    Barrier,
    Body,
    Callable,
    Define,
    Iteration,
    Launch,
    Node,
    Order,
    Transfer,
)
from stencilgen.ir.occupancy import blocks_that_fit, library_registers, words_of
from stencilgen.ir.traversal import (
    arrays_in,
    arrays_written,
    children,
    descend,
    find,
    subexpressions,
)


class _PointerSpeller(Speller):
    """Takes the text of some accesses from `elements`."""

    elements: dict[Expr, str]

    def _spell(self, node: Expr) -> tuple[str, int]:
        if node in self.elements:
            return self.elements[node].replace(" ", SPACE), ATOM
        return super()._spell(node)


class CudaWriter(DeviceWriter):
    linkage = 'extern "C" '

    def __init__(self, file: File, function: Callable) -> None:
        super().__init__(file, function)
        self.kernels: list[Any] = []
        self.elements: dict[Expr, str] = {}
        # These two are about the launch that is being spelt.
        self.blocked: BlockedLaunch | None = None
        self.from_corners: dict[Access, FromCorner] = {}
        speller = _PointerSpeller(self.name, self.fault)
        speller.elements, speller.in_simd = self.elements, self.spell.in_simd
        self.spell = speller

    def helpers(self) -> Iterable[Any]:
        return self.kernels

    def launch(self, launch: Launch, captures: Captures, depth: int) -> Iterator[Any]:
        if isinstance(launch, BlockedLaunch):
            self.blocked, self.from_corners = launch, from_corners(launch, {*captures.scalars})
        parameters, opening = self._array_parameters(launch, captures)
        parameters += [(self.declarator(symbol), self.name(symbol)) for symbol in captures.scalars]
        if captures.reports_faults:
            word = cgen.Pointer(cgen.Value("int64_t", self.fault()))
            parameters.append((word, self.fault_word))
        # The stage's name is the file's alone, so no other function can come by this one.
        name = f"sg_{self.file.functions[self.function.name]}_kernel{len(self.kernels) // 2 or ''}"
        kind = f"static __global__ void __launch_bounds__{_launch_bounds(launch)}"
        head = cgen.FunctionDeclaration(cgen.Value(kind, name), [p for p, _ in parameters])
        body = cgen.Block([*opening, *self.offloaded(launch, 1).contents])
        definition = cgen.FunctionBody(Wrapped(head, 0), body)
        self.kernels += [definition, cgen.Line()]
        self.blocked, self.from_corners = None, {}
        self.elements.clear()
        blocks = f"{{{', '.join(map(self.spell, launch.blocks))}}}"
        shape = [*map(str, launch.threads)]
        if isinstance(launch, BlockedLaunch):
            shape[1] = self.spell(launch.rows)
        threads = f"dim3({', '.join(shape)})"
        arguments = (argument for _, argument in parameters)
        yield Wrapped(call("sg_launch", self.state, name, blocks, threads, *arguments), depth)

    def _array_parameters(
        self, launch: Launch, captures: Captures
    ) -> tuple[list[tuple[Any, str]], list[Any]]:
        """Each pointer and stride with its argument, and the statements that open the kernel."""
        corners = dict.fromkeys(found.corner for found in self.from_corners.values())
        aliased = _exchanged(launch) | captures.written.intersection(c.array for c in corners)
        accesses = (part for part in subexpressions(launch.body) if isinstance(part, Access))
        indexed = {access.array for access in accesses if access not in self.from_corners}
        only_corners = {corner.array for corner in corners} - indexed

        def pointer_to(array: Array, name: str) -> Any:
            element = cgen.Value(c_type(array.dtype), name)
            if array in aliased:
                return cgen.Pointer(element)
            own = cgen.RestrictPointer(element)
            return own if array in captures.written else cgen.DeclSpecifier(own, "const")

        parameters, opening = [], []
        for array in captures.arrays:
            name, strides = self.name(array), array.strides
            if array in only_corners:
                strides = strides[-2:]
            elif first := self.first_held(array):  # A launch is given only pointers into memory.
                skip = self.locals((array, "first"), f"{array.name}_first")
                parameters.append((pointer_to(array, name), f"{name} + ({first})"))
                parameters.append((cgen.Value("int64_t", skip), first))
                opening.append(cgen.Statement(f"{name} -= {skip}"))
            else:
                parameters.append((pointer_to(array, name), name))
            parameters += [(self.declarator(s), self.locals(s, s.name)) for s in strides]
        for corner in corners:
            pointer = pointer_to(corner.array, self._corner(corner))
            parameters.append((pointer, f"&{self.spell(corner)}"))
        return parameters, opening

    def _each_thread(self, body: Body, depth: int) -> Iterator[Any]:
        """In a blocked launch. The body sets the thread's positions before it uses any array."""
        placing = tuple(takewhile(lambda node: not arrays_in([node]), body))
        yield from self.block(placing, depth).contents
        places: dict[str, str] = {}
        for access, found in self.from_corners.items():
            array, (plane, *in_plane) = access.array, map(self.name, found.position)
            place = self.locals((array, *in_plane), f"{array.name}_at0")
            places[place] = ", ".join([*map(self.name, array.strides[-2:]), *in_plane])
            offset = f"{place}({plane}, {found.rows})" if found.rows else f"{place}({plane})"
            if found.columns:
                offset += f" {'-' if found.columns < 0 else '+'} {abs(found.columns)}"
            self.elements[access] = f"{self._corner(found.corner)}[{offset}]"
        for place, arguments in places.items():
            yield Wrapped(cgen.Statement(f"const sg_place_in_plane {place}({arguments})"), depth)
        yield from self.block(body[len(placing) :], depth).contents

    def _corner(self, corner: Access) -> str:
        return self.locals(corner, f"{corner.array.name}_corner0")

    def declarator(self, item: Symbol | Array) -> Any:
        if self.blocked and item in self.blocked.small:
            return cgen.Value("int", self.locals(item, item.name))
        return super().declarator(item)

    def statement(self, node: Node, depth: int, within: Order | None) -> Iterator[Any]:
        small = self.blocked.small if self.blocked else ()
        match node:
            case Define(local, Expr() as value, True) if local in small:
                held = f"sg_held<int>({self.spell(value)})"
                yield ConstantDefinition("int", self.name(local), held)
            case _:
                yield from super().statement(node, depth, within)

    def transfer(self, transfer: Transfer, depth: int) -> list[Any]:
        buffer = self.member(transfer.array.buffer)
        host, device, size = (f"{buffer}.{part}" for part in ("host", "device", "bytes"))
        work = {
            "copy_in": f"cudaMemcpy({device}, {host}, {size}, cudaMemcpyHostToDevice)",
            "copy_out": f"cudaMemcpy({host}, {device}, {size}, cudaMemcpyDeviceToHost)",
            "release": f"cudaFree(sg_block_of({device}))",
        }
        return [Wrapped(cgen.Statement(f"sg_check({self.state}, {work[transfer.action]})"), depth)]

    def directives(self, loop: Iteration, within: Order | None) -> Iterator[str]:
        if loop.order in (Order.DEVICE, Order.BLOCKS):
            yield "unroll 1"  # These mostly run once.
        elif loop.order is Order.FORWARD and find(Barrier, loop.body):
            yield "unroll 1"  # Unrolled, the loop over planes takes more registers.
        elif loop.order is Order.UNROLLED or (self.on_device and _is_short(loop)):
            yield "unroll"  # Only an array with constant indices can live in registers.

    def loop(self, loop: Iteration, depth: int, within: Order | None) -> Iterator[Any]:
        if self.blocked and loop.order in (Order.BLOCKS, Order.LANES):
            axis = _axis(loop)
            own = f"blockIdx.{axis}" if loop.order is Order.BLOCKS else f"sg_held(threadIdx.{axis})"
            yield ConstantDefinition("int", self.name(loop.index), own)
            if loop.order is Order.LANES and axis == "x":
                yield from self._each_thread(loop.body, depth)
            else:
                yield from self.block(loop.body, depth).contents
        elif loop.order is Order.LANES:
            index = cgen.Value("const int", self.name(loop.index))
            yield cgen.Initializer(index, f"threadIdx.{_axis(loop)}")
            yield from self.block(loop.body, depth).contents
        elif self.on_device and _has_pointers(loop):
            yield from self._loop_with_pointers(loop, depth, within)
        else:
            yield from super().loop(loop, depth, within)

    def _loop_with_pointers(
        self, loop: Iteration, depth: int, within: Order | None
    ) -> Iterator[Any]:
        pointers, advances = running_pointers(loop, self.from_corners), []
        for pointer in pointers:
            name = self.locals(pointer, f"{pointer.element.array.name}_at0")
            start = self.spell(substitute(pointer.element, {loop.index: loop.first}))
            yield Wrapped(cgen.Initializer(cgen.Value("auto", f"*{name}"), f"&{start}"), depth)
            advances.append(cgen.Statement(f"{name} += {self.spell(pointer.stride)}"))
            for access, offset in pointer.offsets.items():
                self.elements[access] = f"{name}[{self.inline(offset)}]"
        body = self.block(loop.body, depth + 1, loop.order)
        body.extend(advances)
        for access in (access for pointer in pointers for access in pointer.offsets):
            del self.elements[access]
        yield from map(cgen.Pragma, self.directives(loop, within))
        yield Wrapped(cgen.For(*self.control(loop), body), depth)

    def control(self, loop: Iteration) -> tuple[str, str, str]:
        start, test, step = super().control(loop)
        index = self.name(loop.index)
        if loop.order in (Order.DEVICE, Order.BLOCKS):
            own, all_ = ("blockIdx.{}", "gridDim.{}")
            if loop.order is Order.DEVICE:
                own, all_ = ("SG_THREAD({})", "SG_THREADS({})")
            size = f"(int64_t){self.inline(loop.step, ATOM)}*" if loop.step else ""
            own, all_ = (size + text.format(_axis(loop)) for text in (own, all_))
            return f"{start} + {own}", test, f"{index} += {all_}"
        return start, test, step

    def simple(self, node: Node) -> Any:
        match node:
            case Barrier():
                return call("__syncthreads")
            case Define(Array(scope="block") as array):
                return cgen.DeclSpecifier(self.local_array(array), "__shared__")
            case Define(Array() as array):
                return self.local_array(array)
        return super().simple(node)


def _axis(loop: Iteration) -> str:
    """The axis of the launch that a loop takes. The innermost loop of its kind has x."""
    return "xyz"[sum(inner.order is loop.order for inner in find(Iteration, loop.body))]


def _is_short(loop: Iteration) -> bool:
    return 0 < (trip_count(loop) or 0) <= 64


def _has_pointers(loop: Iteration) -> bool:
    """Whether a loop on the device counts up by one, and is not unrolled."""
    return loop.order is Order.FORWARD and not loop.step and not _is_short(loop)


def _exchanged(launch: Launch) -> set[Array]:
    """What is used on both sides of a barrier. `__restrict__` would let a load move across it."""
    found: set[Array] = set()
    for body in map(children, descend([launch])):
        for position, node in enumerate(body):
            if isinstance(node, Barrier):
                found |= arrays_written(body[:position]).intersection(arrays_in(body[position:]))
    return found


# Occupancy

_MOST_THREADS = 1024  # In a block.
_MOST_BLOCKS_WITH_POINTERS = 4  # ptxas cannot work a pointer out again, to save its registers.
_FOR_LOOPS = 16  # Registers for indices and bounds.


def _launch_bounds(launch: Launch) -> tuple[int, int]:
    """The most threads in a block, and how many such blocks must fit a multiprocessor."""
    if not isinstance(launch, BlockedLaunch):
        return math.prod(launch.threads), _resident_blocks(launch)
    # Fewer and larger blocks leave a thread as many registers, and let the tuner try more rows.
    threads = math.prod(launch.threads) * launch.resident
    blocks = math.ceil(threads / _MOST_THREADS)
    return threads // blocks, blocks


def _resident_blocks(launch: Launch) -> int:
    """How many blocks of a kernel to promise room for on one multiprocessor.

    Asked for too many, ptxas spills registers. Asked for one, it takes more than it needs, and too
    few loads are in flight to keep the memory busy.
    """
    pointers = [
        pointer
        for loop in filter(_has_pointers, find(Iteration, launch.body))
        for pointer in running_pointers(loop)
    ]
    fitting = blocks_that_fit(math.prod(launch.threads), _registers(launch, pointers))
    # For a large kernel the estimate runs low, unless pointers spare it most of its addresses.
    is_trusted = fitting > 2 or (fitting == 2 and bool(pointers))
    if not is_trusted:
        return 1
    return min(fitting, _MOST_BLOCKS_WITH_POINTERS) if pointers else fitting


def _registers(launch: Launch, pointers: list[RunningPointer]) -> int:
    """An estimate for one thread: its queues, its pointers, and what each access needs."""
    accesses = [part for part in subexpressions(launch.body) if isinstance(part, Access)]
    in_memory = [access for access in accesses if access.array.scope in ("argument", "shared")]
    served = {access for pointer in pointers for access in pointer.offsets}
    if pointers:  # What is outside the loop does not add to what that needs.
        arrays = {pointer.element.array for pointer in pointers}
        in_memory = [a for a in in_memory if a in served or a.array not in arrays]
    queues = [array for array in arrays_in(launch.body) if array.scope == "thread"]
    return (
        _FOR_LOOPS
        + library_registers(launch.body)
        + 2 * len(pointers)
        + sum(words_of(access.array) + (0 if access in served else 1) for access in in_memory)
        + sum(math.prod(integer(n, {}) for n in queue.shape) * words_of(queue) for queue in queues)
    )
