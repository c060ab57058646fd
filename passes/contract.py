"""Place the fused multiply-adds.

    a*b + c*d + e    =>    fma(c, d, fma(a, b, e))

Left to the C compiler, they differ between a vector loop and its remainder, and results would
then depend on tile sizes and on the number of threads.
"""

from stencilgen.ir.algebra import add, factors_of, mul, number, rewrite
from stencilgen.ir.expr import Expr, Op
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.traversal import map_values


def contract_products(kernel: Kernel) -> Kernel:
    return map_values(kernel, lambda value: rewrite(value, _contracted))


def _contracted(node: Expr) -> Expr:
    if not (isinstance(node, Op) and node.name == "add" and node.dtype.kind == "f" and node.arrays):
        return node
    products = [term for term in node.args if _multiplies(term)]
    others = [term for term in node.args if not _multiplies(term)]
    total = add(*others) if others else products.pop(0)
    for product in products:
        *leading, last = product.args
        total = Op("fma", (mul(*leading), last, total), node.dtype)
    return total


def _multiplies(term: Expr) -> bool:
    sign = number(-1, term.dtype)
    return bool(term.arrays) and sum(factor is not sign for factor in factors_of(term)) > 1
