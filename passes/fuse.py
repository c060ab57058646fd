"""Let neighbouring sweeps over one box share their loops, where that changes no result.

sweep x: a[x] = f[x];  sweep x: b[x] = a[x] + 1    =>    sweep x: a[x] = f[x]; b[x] = a[x] + 1
"""

from dataclasses import replace

from stencilgen.ir.dependences import pointwise
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Body, Node, Order, Sweep
from stencilgen.ir.traversal import arrays_in, arrays_written, children, map_bodies, with_children

# Beyond these, a loop runs out of registers and prefetch streams, and compiles slowly.
_MOST_ARRAYS = 24
_MOST_STATEMENTS = 16


def fuse_sweeps(kernel: Kernel) -> Kernel:
    return map_bodies(kernel, _fused)


def _fused(body: Body) -> list[Node]:
    result: list[Node] = []
    for node in body:
        previous = result[-1] if result else None
        if isinstance(node, Sweep) and isinstance(previous, Sweep) and _can_fuse(previous, node):
            comment = " ".join(dict.fromkeys([previous.comment, node.comment]))
            result[-1] = replace(previous, body=previous.body + node.body, comment=comment)
        else:
            result.append(with_children(node, _fused(children(node))))
    return result


def _can_fuse(first: Sweep, second: Sweep) -> bool:
    return (
        (first.axes, first.guard, first.points, None)
        == (second.axes, second.guard, None, second.points)
        and all(axis.order is Order.FREE for axis in first.axes)
        and not (first.guard and first.guard.arrays & arrays_written([first]))
        and len(first.body + second.body) <= _MOST_STATEMENTS
        and len(arrays_in([first, second])) <= _MOST_ARRAYS
        and pointwise(first, second)
    )
