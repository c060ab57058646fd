"""Allocation: give every temporary that is not on the stack a block of the run's one workspace.

    a = f;  b = a;  c = b;  g = c
=>  plan:   reserve a for the live range 0 to 1;  reserve b for 1 to 2;  reserve c for 2 to 3
    setup:  plan;  open the workspace;  point a, b and c at their blocks

Sizes are known only at run time, so `plan` works out the offsets: here `a` and `c` get the same.
The runtime also calls it alone, to learn the size of the whole.
"""

from collections.abc import Iterator
from dataclasses import replace

from stencilgen.exceptions import Unsupported
from stencilgen.ir import controls
from stencilgen.ir.algebra import add, mul, number
from stencilgen.ir.expr import INT, Array, Expr, OpaqueType, Parameter
from stencilgen.ir.kernel import Kernel, Target
from stencilgen.ir.nodes import Allocate, Call, Callable, Node
from stencilgen.ir.traversal import checks_indices, symbols_in, within_run
from stencilgen.passes.memory.live_ranges import LiveRange, live_ranges

BLOCK = OpaqueType("block", 48)
_COMMENT = "Lays out the workspace. See workspace.h for the arguments."


def plan_workspace(kernel: Kernel, target: Target) -> Kernel:
    ranges, workspace = live_ranges(kernel), controls.WORKSPACE
    always = (0, max((last for _, last in ranges.values()), default=0))
    reserving, placing = list[Node](), list[Node]()
    for array, live_range in ranges.items():
        if target.device and array.scope == "thread":
            raise Unsupported(
                f"`{array.name}` is private to each thread of a device, so its size must be a "
                "number. Give its stage a fixed size, or let the threads share it."
            )
        block = Parameter(f"{array.name}_block", BLOCK)
        reserving += _reserving(array, (workspace, block), live_range)
        placing.append(Allocate(array, block))
    for buffer in kernel.launch.streamed:
        level = (number(buffer.slots), buffer.array.strides[0], number(buffer.array.dtype.itemsize))
        own = (workspace, buffer.state, buffer.array.buffer)
        reserving.append(Call("reserve_levels", own, True, level))
    if target.device and _reports_faults(kernel):
        word = Parameter("fault_block", BLOCK)
        reserving += _reserving(
            Array("fault", INT, 1, "shared", (number(2),)), (workspace, word), always
        )
        placing.append(Call("take_fault_word", (controls.DEVICE, workspace, word), True))
    if any(array.scope == "thread" for array in ranges):
        placing.append(Call("touch_slabs", (workspace,), True))
    if not reserving:
        return kernel
    start = Call("start_plan", (workspace,), True)
    finish = Call("finish_plan", (workspace,), True, (controls.THREADS,))
    plan = Callable("plan", "plan", (start, *reserving, finish), comment=_COMMENT)
    state = (controls.DEVICE,) if target.device else ()
    opening = Call("open_workspace", (workspace, *(state or [controls.STATUS])), True)
    closing = Call("close_workspace", (workspace, *state), True)
    kernel = replace(kernel, functions=(plan, *kernel.functions))
    return within_run(kernel, [Call(plan.name), opening, *placing], [closing])


def _reports_faults(kernel: Kernel) -> bool:
    return checks_indices(kernel.functions) or controls.MISFIT in symbols_in(kernel.functions)


def _reserving(array: Array, objects: tuple[Expr, Expr], live_range: LiveRange) -> Iterator[Node]:
    """Set the strides, from the rows outward, and ask for the room."""
    size, steps = number(array.dtype.itemsize), (*array.strides, number(1))
    for axis in reversed(range(1, array.rank)):
        yield Call("set_stride", (steps[axis - 1],), True, (array.shape[axis], steps[axis], size))
    origin = add(0, *map(mul, array.origin, steps))
    name = "reserve_per_thread" if array.scope == "thread" else "reserve"
    yield Call(
        name, objects, True, (array.shape[0], steps[0], size, origin, *map(number, live_range))
    )
