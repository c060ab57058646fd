"""Turn each time level of a ring into the slot that holds it.

u[time + 1, x] = u[time, x]    =>    t0 = time mod 2; t1 = (time + 1) mod 2; u[t1, x] = u[t0, x]
"""

from dataclasses import replace

from stencilgen.ir.algebra import apply, split_offset
from stencilgen.ir.expr import Access, Expr, Number, Symbol
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Callable, Expression, Node
from stencilgen.ir.traversal import map_functions, transform, with_accesses


def wrap_time_slots(kernel: Kernel) -> Kernel:
    return map_functions(kernel, "stage", _wrapped)


def _wrapped(stage: Callable) -> Callable:
    names: dict[Expr, Symbol] = {}

    def slotted(node: Access) -> Access:
        if node.array.slots is None:
            return node
        axis, count = node.array.slots
        level = node.indices[axis]
        slot = level if isinstance(level, Number) else apply("mod", level, count)
        if level.symbols and level.symbols <= set(stage.parameters) and not level.arrays:
            slot = names.setdefault(slot, Symbol("t0"))
        return Access(node.array, (*node.indices[:axis], slot, *node.indices[axis + 1 :]))

    body = transform(stage.body, Node, lambda node: [with_accesses(node, slotted)])
    slots = sorted(names, key=lambda slot: split_offset(slot.args[0])[1])
    return replace(stage, body=(*(Expression(names[slot], slot) for slot in slots), *body))
