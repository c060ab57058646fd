"""Turn each sweep into a nest of loops, the innermost in SIMD lanes if it is free.

sweep x, y if c: A    =>    for x: for y (vector): if c: A
"""

from stencilgen.ir.algebra import add, all_of, compare, number, subtract
from stencilgen.ir.expr import Access, Op
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Body, Conditional, Expression, Iteration, Order, Points, Sweep
from stencilgen.ir.traversal import map_nodes, subexpressions


def make_loops(kernel: Kernel) -> Kernel:
    return map_nodes(kernel, Sweep, _nest)


def _nest(sweep: Sweep) -> Body:
    body: Body = (Conditional(sweep.guard, sweep.body),) if sweep.guard else sweep.body
    # A failed index test writes the status, which lanes must not do at once.
    tests = any(isinstance(e, Op) and e.name == "checked" for e in subexpressions([sweep]))
    for axis in reversed(sweep.dense_axes):
        lanes = axis is sweep.axes[-1] and axis.order is Order.FREE and not tests
        body = (
            Iteration(
                axis.index, axis.first, axis.last, body, Order.VECTOR if lanes else axis.order
            ),
        )
    return _over_entries(sweep, sweep.points, body) if sweep.points else body


def _over_entries(sweep: Sweep, points: Points, body: Body) -> Body:
    """Visit the entries in the box's range of the first axis, and test the other axes."""
    leading, *others = axes = sweep.axes[: points.rank]
    cell = [
        Expression(a.index, Access(points.cells, (points.entry, number(i))))
        for i, a in enumerate(axes)
    ]
    inside = all_of(
        test
        for a in others
        for test in (compare("<=", a.first, a.index), compare("<=", a.index, a.last))
    )
    first = Access(points.starts, (subtract(leading.first, points.origin),))
    after = Access(points.starts, (add(subtract(leading.last, points.origin), 1),))
    body = (Conditional(inside, body),) if inside else body
    return (Iteration(points.entry, first, add(after, -1), (*cell, *body)),)
