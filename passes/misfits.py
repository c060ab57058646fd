"""Has a kernel report a real that does not fit the integer field in which it is stored.

    for x: n[x] = must_fit(value, fits, code)
=>  has_misfit = 0;  for x: has_misfit = has_misfit | !fits;  n[x] = value
    if has_misfit: report(misfit, code)

The flag is a reduction, so the loop can still run in SIMD lanes. On a device each thread reports
for itself, into a word that every phase fetches at its end:

=>  for x: if !fits: misfit = code;  n[x] = value
"""

from collections.abc import Callable as Function
from dataclasses import replace

from stencilgen.ir import controls
from stencilgen.ir.algebra import cast, compare, number, rewrite
from stencilgen.ir.expr import BOOL, INT32, Expr, Op, Symbol, walk
from stencilgen.ir.kernel import Kernel, Target
from stencilgen.ir.nodes import Body, Call, Callable, Conditional, Expression, Node
from stencilgen.ir.traversal import (
    expressions,
    map_functions,
    subexpressions,
    transform,
    with_values,
)


def report_misfits(kernel: Kernel, target: Target) -> Kernel:
    if not any(map(_is_mark, subexpressions(kernel.functions))):
        return kernel
    if not target.device:
        return map_functions(kernel, "stage", _with_flags)
    fetch = Call("fetch_misfit", (controls.DEVICE, controls.MISFIT), support=True)
    kernel = map_functions(kernel, "stage", _with_direct_reports)
    return map_functions(kernel, "phase", lambda phase: replace(phase, body=(*phase.body, fetch)))


def _with_flags(stage: Callable) -> Callable:
    flags: dict[Expr, Symbol] = {}  # For each code.

    def raising_flag(is_misfit: Expr, code: Expr) -> Node:
        flag = flags.setdefault(code, Symbol("has_misfit", INT32))
        return Expression(flag, Op("|", (flag, cast(is_misfit, INT32)), INT32))

    body = _without_marks(stage.body, raising_flag)
    for code, flag in flags.items():
        report = Call("report", (controls.MISFIT,), True, (code,))
        clearing = Expression(flag, number(0, INT32))
        body = (clearing, *body, Conditional(compare("!=", flag, number(0, INT32)), (report,)))
    return replace(stage, body=body)


def _with_direct_reports(stage: Callable) -> Callable:
    def reporting(is_misfit: Expr, code: Expr) -> Node:
        return Conditional(is_misfit, (Expression(controls.MISFIT, code),))

    return replace(stage, body=_without_marks(stage.body, reporting))


def _without_marks(body: Body, noting: Function[[Expr, Expr], Node]) -> Body:
    """In front of the statement of each mark, put what `noting` makes of its failure and code."""

    def unmarked(value: Expr) -> Expr:
        return rewrite(value, lambda node: node.args[0] if _is_mark(node) else node)

    def noted(node: Node) -> list[Node]:
        notes = []
        for mark in filter(_is_mark, walk(expressions(node))):
            _, fits, code = mark.args
            notes.append(noting(Op("not", (unmarked(fits),), BOOL), code))
        return [*notes, with_values(node, unmarked)] if notes else [node]

    return transform(body, Node, noted)


def _is_mark(node: Expr) -> bool:
    return isinstance(node, Op) and node.name == "must_fit"
