"""Make a finished kernel for one layout of its arrays, whose strides are then literals.

    for z (packed): a[y, z] = b[y + 1, z]    =>    for z (packed): a[y, z] = b[y, z + 416]

All neighbours in an array are then at fixed distances from one pointer. Otherwise each row needs
its own, and a wide stencil has more rows than a processor has registers. This pass is not in the
pipeline: the runtime asks for it once an Operator has run for long enough to repay a second build.
"""

from collections.abc import Mapping
from dataclasses import replace

from stencilgen.ir.algebra import add, split_offset
from stencilgen.ir.expr import Access, Parameter
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Body, Iteration, Node, Order, View
from stencilgen.ir.traversal import map_nodes, transform, with_accesses


def fix_strides(kernel: Kernel, strides: Mapping[Parameter, int]) -> Kernel:
    def flattened(access: Access) -> Access:
        *leading, last = access.indices
        for position, stride in enumerate(access.array.strides):
            base, offset = split_offset(leading[position])
            if base is not None:
                leading[position], last = base, add(last, offset * strides[stride])
        return Access(access.array, (*leading, last))

    def fixed(node: Node) -> Body:
        if isinstance(node, View):
            return (replace(node, strides=tuple(strides[s] for s in node.array.strides)),)
        if isinstance(node, Iteration) and node.order is Order.PACKED:
            body = transform(node.body, Node, lambda inner: [with_accesses(inner, flattened)])
            return (replace(node, body=body),)
        return (node,)

    return map_nodes(kernel, Node, fixed)
