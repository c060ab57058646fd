"""Checks that a tree is well formed: types agree, and symbols are set before they are read."""

from stencilgen.ir.evaluation import COMPARISONS, MEANINGS
from stencilgen.ir.expr import BOOL, HALF, INT, Access, Expr, Op, Parameter, Stencil, Symbol
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Body, Call, Define, Expression, Iteration, ScanStatement, Sweep
from stencilgen.ir.printer import show
from stencilgen.ir.traversal import children, expressions, find, subexpressions, varying_in


class MalformedTree(AssertionError):
    """A pass has produced a tree that breaks a rule of the IET."""


def verify(kernel: Kernel) -> None:
    for node in subexpressions(kernel.functions):
        if not _well_typed(node):
            raise MalformedTree(f"the operands of `{show(node)}` do not fit it")
    for statement in find(Expression, kernel.functions):
        if statement.target.dtype != statement.value.dtype and not isinstance(
            statement, ScanStatement
        ):
            raise MalformedTree(f"the sides of `{show(statement)}` differ in type")
        if statement.update and statement.target.dtype == HALF:
            raise MalformedTree(f"`{show(statement)}` computes in float16")
    signatures = {function.name: len(function.parameters) for function in kernel.functions}
    for call in find(Call, kernel.functions):
        if not call.support and signatures.get(call.function) != len(call.args):
            raise MalformedTree(f"`{show(call)}` matches no function")
    for function in kernel.functions:
        _verify_scopes(function.body, set(function.parameters))


def _well_typed(node: Expr) -> bool:
    types = [arg.dtype for arg in node.args]
    match node:
        case Access(array):
            return types == [INT] * array.rank
        case Op("cast" | "bitcast"):
            return len(types) == 1
        case Op("real" | "imag"):
            return [dtype.kind for dtype in types] == ["c"]
        case Op("complex"):
            return [(t.kind, 2 * t.itemsize) for t in types] == [("f", node.dtype.itemsize)] * 2
        case Op("must_fit"):
            return types == [node.dtype, BOOL, INT]
        case Op("select"):
            return types == [BOOL, node.dtype, node.dtype]
        case Op() | Stencil() if HALF in types:  # It is only stored.
            return False
        case Op(name) if name in COMPARISONS:
            return node.dtype == BOOL and types == [types[0]] * 2
        case Op(name) if name not in MEANINGS and name != "checked":
            return False
        case Op() | Stencil():
            return all(dtype == node.dtype for dtype in types)
    return True


def _verify_scopes(body: Body, known: set[Symbol]) -> None:
    for node in body:
        own: set[Symbol] = set()
        match node:
            case Sweep():
                own = varying_in(node)
            case Iteration(index):
                own = {index}
        used = expressions(node)
        if isinstance(node, Expression) and isinstance(node.target, Symbol) and not node.update:
            used = [node.value]
        visible = known | own if isinstance(node, Sweep) else known  # A guard tests the axes.
        for symbol in frozenset().union(*(e.symbols for e in used)) - visible:
            if not isinstance(symbol, Parameter) and symbol.dtype.kind != "O":
                raise MalformedTree(f"`{symbol.name}` is read before it is set")
        if isinstance(node, Expression) and isinstance(node.target, Symbol):
            known.add(node.target)
        elif isinstance(node, Define) and isinstance(node.local, Symbol) and node.value:
            known.add(node.local)
        inner = known | own
        _verify_scopes(children(node), inner)
        known |= inner - own - {d.local for d in find(Define, children(node))}
