"""On a device, reduce a whole box to one value through a table of partial results.

    sweep x, z: s[0] += f[x, z]
=>  launch i, j: partial[i, j] = sum of f[i::128, j::1024]
    launch j:    partial[0, j] = sum of partial[:, j]
    launch:      s[0] += sum of partial[0, :]

The table's size is fixed, so the order of the additions does not depend on the device.
"""

import math
from dataclasses import replace

from stencilgen.ir.algebra import Value, add, apply, cast, compare, mul, number, pieces
from stencilgen.ir.dependences import varying_in
from stencilgen.ir.expr import DOUBLE, INT, Access, Array, Expr, Symbol, Type
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nests import guarded, launched, nested
from stencilgen.ir.nodes import Axis, Body, Expression, Iteration, Order, Sweep
from stencilgen.ir.traversal import arrays_in, find, map_nodes

_ROWS, _COLUMNS = 128, 1024
_NEUTRAL: dict[Type, dict[str, Value]] = {
    DOUBLE: {"add": 0, "min": math.inf, "max": -math.inf},
    INT: {"add": 0, "min": 2**63 - 1, "max": -(2**63)},
}


def split_reductions(kernel: Kernel) -> Kernel:
    return map_nodes(kernel, Sweep, lambda sweep: _split(sweep) if _reduces(sweep) else [sweep])


def _reduces(sweep: Sweep) -> bool:
    """Whether all that a sweep does is to update one element, which it does not otherwise read."""
    *temporaries, last = find(Expression, sweep.body)
    target = last.target
    if sweep.points or not sweep.axes or not last.update or not isinstance(target, Access):
        return False
    others = replace(sweep, body=(*temporaries, Expression(Symbol("term"), last.value)))
    return (
        target.dtype.kind != "c"
        and all(isinstance(t.target, Symbol) for t in temporaries)
        and not target.symbols & {*varying_in(sweep), *(t.target for t in temporaries)}
        and target.array not in arrays_in([others])
    )


def _split(sweep: Sweep) -> Body:
    *temporaries, last = find(Expression, sweep.body)
    update, dtype = last.update or "add", DOUBLE if last.target.dtype.kind == "f" else INT
    neutral, (on_host, on_device) = number(_NEUTRAL[dtype][update], dtype), sweep.guards
    partial = Array("partial", dtype, 2, "shared", (number(_ROWS), number(_COLUMNS)))
    row, column, zero = Symbol("row"), Symbol("column"), number(0)
    first, second, third = (Symbol("total", dtype) for _ in range(3))

    def entry(i: Expr) -> Access:
        return Access(partial, (i, column))

    def folded(total: Symbol, axis: Axis, term: Expr, order: Order) -> Body:
        terms = nested([axis], (Expression(total, term, update),), order)
        return (Expression(total, neutral), *terms)

    term = Expression(first, cast(last.value, dtype), update)
    rows, columns, loops = _dealt(sweep, row, column, guarded(on_device, (*temporaries, term)))
    by_entry = (Expression(first, neutral), *loops, Expression(entry(row), first))
    by_column = (*folded(second, rows, entry(row), Order.FORWARD), Expression(entry(zero), second))
    store = replace(last, value=cast(third, last.target.dtype))
    whole = folded(third, columns, entry(zero), Order.VECTOR)
    whole += guarded(compare("!=", third, neutral), (store,))  # An empty box touches nothing.
    steps = launched([rows, columns], by_entry), launched([columns], by_column), launched([], whole)
    return guarded(on_host, steps)


def _dealt(sweep: Sweep, row: Symbol, column: Symbol, body: Body) -> tuple[Axis, Axis, Body]:
    """The rows and columns of the table that are used, and the loops over one entry's points."""

    def every(axis: Axis, start: Expr, step: int, inside: Body) -> Body:
        first = add(axis.first, start)
        return (Iteration(axis.index, first, axis.last, inside, step=number(step)),)

    outer, inner = sweep.axes[0], sweep.axes[-1]
    if outer is inner:
        rows = pieces(inner.extent, _COLUMNS)
        loops = every(inner, add(mul(_COLUMNS, row), column), _ROWS * _COLUMNS, body)
    else:
        rows = outer.extent
        middle = nested(sweep.axes[1:-1], every(inner, column, _COLUMNS, body))
        loops = every(outer, row, _ROWS, middle)
    return (
        Axis(row, number(0), add(apply("min", rows, _ROWS), -1)),
        Axis(column, number(0), add(apply("min", inner.extent, _COLUMNS), -1)),
        loops,
    )
