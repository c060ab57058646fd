"""Marks the stores of reals in integer fields, so that a run can report one that does not fit.

NaN, or a real beyond int32 or int64, becomes the lowest integer. In a narrow or unsigned field that
wraps to an ordinary value, and later steps may add to it. So only the store itself can tell.

    n[x] = uint8(fits ? int32(f[x]) : lowest)    =>    n[x] = must_fit(uint8(...), fits, code)

`passes/misfits.py` turns the mark into statements.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from stencilgen.ir.algebra import number, rebuild
from stencilgen.ir.expr import BOOL, INT, INT32, Access, Array, Expr, Number, Op, Stencil
from stencilgen.ir.nodes import Body, Expression, Node, Sweep
from stencilgen.ir.traversal import transform
from stencilgen.lowering.expressions.casts import converted
from stencilgen.lowering.symbols import SymbolTable

_LOWEST = (number(np.iinfo(INT32).min, INT32), number(np.iinfo(INT).min, INT))


def mark_integer_stores(body: Body, symbol_table: SymbolTable) -> tuple[Body, tuple[Array, ...]]:
    """Add the marks. Also gives the arrays to which their codes 1, 2, ... refer."""
    arrays: list[Array] = []

    def marked(statement: Expression, is_weighted: bool) -> list[Node]:
        target, value = statement.target, statement.value
        if not isinstance(target, Access) or target.dtype.kind not in "iu":
            return [statement]
        if target.array not in symbol_table.fields:
            return [statement]
        known = arrays if target.array in arrays else [*arrays, target.array]
        code = number(known.index(target.array) + 1)
        with_marks = _weighted_with_marks(value, code) if is_weighted else _with_mark(value, code)
        if with_marks is value:
            return [statement]
        arrays[:] = known
        return [replace(statement, value=with_marks)]

    def in_sweep(sweep: Sweep) -> Body:
        if sweep.scans:  # One of reals has a real temporary, from which another sweep stores.
            return (sweep,)
        return transform([sweep], Expression, partial(marked, is_weighted=bool(sweep.points)))

    body = transform(body, Sweep, in_sweep)
    return body, tuple(arrays)


def _with_mark(value: Expr, code: Expr) -> Expr:
    match value:
        case Op("cast", (real,)) if real.dtype.kind == "f":  # As a boundary condition stores it.
            value = converted(real, value.dtype)
    fits = _fits(value)
    return value if fits is None else Op("must_fit", (value, fits, code), value.dtype)


def _weighted_with_marks(value: Expr, code: Expr, unused_if: tuple[Expr, ...] = ()) -> Expr:
    """An injection or an interpolation converts its value at each corner, before the weights."""
    if (fits := _fits(value)) is not None:
        is_fine = Op("or", (*unused_if, fits), BOOL) if unused_if else fits
        return Op("must_fit", (value, is_fine, code), value.dtype)
    match value:
        case Op("select", (test, then, otherwise)):  # A condition on the grid.
            then = _weighted_with_marks(then, code, (*unused_if, Op("not", (test,), BOOL)))
            return rebuild(value, (test, then, otherwise))
        case Op("cast" | "mul") | Stencil():
            return rebuild(
                value, tuple(_weighted_with_marks(a, code, unused_if) for a in value.args)
            )
    return value


def _fits(value: Expr) -> Expr | None:
    """If a value is a real that has been converted to an integer, the test that it fitted."""
    match value:
        case Op("select", (test, _, Number() as lowest)) if lowest in _LOWEST:
            return test
        case Op("cast", (inner,)) if inner.dtype.kind in "iu":
            return _fits(inner)
        case Op("select", (is_large, Op("cast"), Op("cast") as signed)) if fits := _fits(signed):
            return Op("or", (is_large, fits), BOOL)  # A uint64 holds more than an int64.
    return None
