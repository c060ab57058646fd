"""Write each stencil out as a sum.

stencil(f[x], x, {-1: a, 1: b})    =>    a*f[x - 1] + b*f[x + 1]
"""

from stencilgen.ir.algebra import add, mul, rewrite, shift
from stencilgen.ir.expr import Expr, Stencil
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.traversal import map_values


def expand_stencils(kernel: Kernel) -> Kernel:
    return map_values(kernel, lambda value: rewrite(value, _expanded))


def _expanded(node: Expr) -> Expr:
    if not isinstance(node, Stencil):
        return node
    taps = zip(node.weights, node.offsets, strict=True)
    return add(*(mul(weight, shift(node.operand, node.axis, k)) for weight, k in taps))
