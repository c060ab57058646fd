"""Turn each sweep into a nest of loops, the innermost in SIMD lanes if it is free.

sweep x, y if c: A    =>    for x: for y (vector): if c: A
"""

from stencilgen.ir.algebra import add, subtract
from stencilgen.ir.expr import Access
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nests import at_cell, guarded, nested
from stencilgen.ir.nodes import Body, Iteration, Order, Points, Sweep
from stencilgen.ir.traversal import checks_indices, map_nodes


def make_loops(kernel: Kernel) -> Kernel:
    return map_nodes(kernel, Sweep, _nest)


def _nest(sweep: Sweep) -> Body:
    body: Body = guarded(sweep.guard, sweep.body)
    # A failed index test writes the status, which lanes must not do at once.
    tests = checks_indices([sweep])
    for axis in reversed(sweep.dense_axes):
        lanes = axis is sweep.axes[-1] and axis.order is Order.FREE and not tests
        body = nested([axis], body, Order.VECTOR if lanes else None)
    return _over_entries(sweep, sweep.points, body) if sweep.points else body


def _over_entries(sweep: Sweep, points: Points, body: Body) -> Body:
    """Visit the entries in the box's range of the first axis, and test the other axes."""
    leading, *others = sweep.axes[: points.rank]
    first = Access(points.starts, (subtract(leading.first, points.origin),))
    after = Access(points.starts, (add(subtract(leading.last, points.origin), 1),))
    return (Iteration(points.entry, first, add(after, -1), at_cell(sweep, others, body)),)
