"""Gives each scan or sort of an equation a stage of its own.

    g = h*cumsum(f, z) + c    =>    t = cumsum(f, z);  g = h*t + c

One that is the whole right side needs no temporary, unless its points would meet in the target.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from stencilgen.dsl import scans
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.complex import is_complex, real_and_imaginary
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import FieldAccess, rewrite
from stencilgen.dsl.expressions.search import fields_in, nodes
from stencilgen.dsl.expressions.staggering import evaluated_for
from stencilgen.dsl.fields.dense import TempFunction
from stencilgen.dsl.fields.sparse import PointTransfer
from stencilgen.dsl.scans import roots_in
from stencilgen.exceptions import InvalidOperator, Unsupported
from stencilgen.ir.algebra import add, cast, mul, number, substitute
from stencilgen.ir.analysis.dependences import order_axes
from stencilgen.ir.builders import count_of
from stencilgen.ir.expr import DOUBLE, INT, INT32, SINGLE, UINT, Expr, Op
from stencilgen.ir.nodes import Expression, Order, ScanStatement, Sweep
from stencilgen.lowering.equations import LoweredEquation, lower_equation, stage_of
from stencilgen.lowering.expressions.translator import Translator
from stencilgen.lowering.operands import owner_of
from stencilgen.lowering.symbols import Precondition, SymbolTable
from stencilgen.lowering.temporaries import dimensions_of, split_with

_LONGEST_SORT = 2**31 - 1  # CUB counts in int.
_NAMES = {
    "cumsum": "running sum",
    "cumprod": "running product",
    "sort": "sorted values",
    "argsort": "sorting indices",
}


def lower_with_scans(
    equation: Eq, box: Iterable[Dimension], symbol_table: SymbolTable
) -> list[LoweredEquation]:
    """The stages of an equation: one for each scan in it, and one for the rest."""
    if not scans_in(equation):
        return [lower_equation(equation, box, symbol_table)]
    if isinstance(equation, PointTransfer):
        raise Unsupported(
            f"`{scans_in(equation)[0]}` cannot be injected or interpolated as it stands. "
            "Assign it to a field first, such as a TempFunction."
        )
    return _ScanSplitter(equation, box, symbol_table).run()


def scans_in(expr: Any) -> list[scans.Scan]:
    return [node for node in nodes(expr) if isinstance(node, scans.Scan)]


def _written_out(node: Any) -> Any:
    """A derivative of a scan, as a sum of scans."""
    if isinstance(node, Derivative) and scans_in(node):
        return rewrite(node._expanded(), _written_out)
    return None


class _ScanSplitter:
    """Takes the scans out of one equation, innermost first, and collects their stages."""

    def __init__(self, equation: Eq, box: Iterable[Dimension], symbol_table: SymbolTable) -> None:
        self.equation, self.symbol_table = equation, symbol_table
        self.stages: list[LoweredEquation] = []
        self.translate = Translator(symbol_table, equation.args)
        named = dimensions_of(equation)
        self.box = [*box, *(d for d in named if d.is_Sub)]
        self.time_dimensions = [d for d in named if d.is_Time]
        self.conditions = [d for d in named if d.is_Conditional]
        # Then time is an axis like any other, and the equation stands outside the time loop.
        self.is_along_time = any(d.is_Time for scan in scans_in(equation) for d in scan.dims)

    def run(self) -> list[LoweredEquation]:
        equation = self.equation
        if self.is_along_time:
            self._check_fields_along_time()
        rhs = equation.rhs if equation.is_evaluated else evaluated_for(equation.rhs, equation.lhs)
        lhs, rhs = self._stored(equation.lhs), rewrite(rhs, _written_out)
        rest = rewrite(rhs, lambda node: sympy.Dummy() if isinstance(node, scans.Scan) else None)

        def outermost(scan: Any) -> Any:
            if not isinstance(scan, scans.Scan):
                return None
            onto, inner = self._onto(scan, lhs, rest), scan.of(self._stored(scan.operand))
            is_all = scan is rhs and not equation.update and isinstance(lhs, FieldAccess)
            if is_all and self._stores_reals_as_integers(lhs, inner):
                # Only an ordinary store converts a real safely, and reports one that does not fit.
                return self._temporary(inner, onto, _operand(inner, self.translate).dtype)
            if is_all and lhs._expanded() is None and self._add_stage(lhs, inner, onto):
                return lhs
            return self._temporary(inner, onto)

        if (value := rewrite(rhs, outermost)) is not lhs:
            loops = (*equation.implicit_dims, *self.time_dimensions, *self.conditions)
            last = equation.func(lhs, value, implicit_dims=loops)
            last.is_evaluated = True
            self.stages.append(self._placed(lower_equation(last, self.box, self.symbol_table)))
        return self.stages

    def _stores_reals_as_integers(self, lhs: FieldAccess, scan: scans.Scan) -> bool:
        if np.dtype(lhs.function.dtype).kind not in "iu" or scan.kind == "argsort":
            return False
        return bool(_operand(scan, self.translate).dtype.kind == "f")

    def _check_fields_along_time(self) -> None:
        for field in fields_in(self.equation):
            if field.ring or (field.boundaries and field.is_TimeFunction):
                raise Unsupported(
                    f"A scan or sort along time cannot use `{field.name}`. It needs fields that "
                    "keep all their levels (`save=`), and have no `bc` and no periodic axis."
                )

    def _onto(self, scan: scans.Scan, lhs: Any, rest: Any) -> Dimension | None:
        """The dimension of the left side that takes the first results of a sort, as in a top-k.

        It is None if the results lie along the scan's own dimensions. `rest` is the right side
        without its scans.
        """
        along, written = {d.root for d in scan.dims}, roots_in(lhs)
        own = [d for d in written - roots_in(scan) if not d.is_Time]
        if scan.sorts and len(own) == 1 and along.isdisjoint(written | roots_in(rest)):
            if self.equation.subdomain and len(self.equation.subdomain.boxes) > 1:
                raise Unsupported(
                    f"Each box of `{self.equation.subdomain.name}` would write its own results to "
                    f"`{lhs}`. Take one box at a time, or mask the operand with Piecewise."
                )
            return own[0]
        if along <= written or self.equation.update or lhs.is_Symbol:
            return None
        instead = ", or instead just one of its own for the first results" if scan.sorts else ""
        raise InvalidOperator(
            f"`{lhs}` has no room for `{scan}`. It needs the dimensions {scan.dims}{instead}."
        )

    def _stored(self, expr: Any) -> Any:
        """Add a stage for each scan in an expression, and read its result from a temporary."""

        def rule(node: Any) -> Any:
            if isinstance(node, scans.Scan):
                return self._temporary(node.of(self._stored(node.operand)), None)
            return None

        return rewrite(expr, rule)

    def _temporary(self, scan: scans.Scan, onto: Dimension | None, dtype: Any = None) -> Any:
        """Add a stage that puts a scan into a new TempFunction, and give the element of that."""
        roots = {d.root for d in dimensions_of(Eq(0, scan, implicit_dims=self._loops(scan)))}
        roots = roots - {d.root for d in scan.dims} | {onto} if onto else roots
        sizes: dict[Dimension, int] = {}
        for field in (*fields_in(scan), *fields_in(self.equation)):
            grid = field.grid.root if field.grid else field
            whole = grid.shape if field.grid else field.shape_global
            pairs = zip(
                (*field.dimensions, *grid.dimensions), field.shape_global + whole, strict=True
            )
            sizes |= {d: max(n, sizes.get(d, 0)) for d, n in pairs if d == d.root}
        kept = {d for d in roots if self.is_along_time or not d.is_Time}
        if unknown := sorted(kept - sizes.keys(), key=str):
            raise InvalidOperator(
                f"`{scan}` needs a temporary, but no field of its equation gives the size of "
                f"`{unknown[0]}`. Assign it to a field first."
            )
        dimensions = [d for d in sizes if d in kept]
        shape = [sizes[d] for d in dimensions]
        dtype = self._type(scan) if dtype is None else dtype
        temporary = TempFunction(scan.kind, None, 0, dimensions, shape, dtype)
        target = owner_of(self.equation.lhs)
        temporary.works_for = getattr(target, "name_in_messages", target.name)
        element = split_with(temporary, fields_in(self.equation))[dimensions]
        is_added = self._add_stage(element, scan, onto)
        assert is_added
        return element

    def _type(self, scan: scans.Scan) -> Any:
        own: Any = INT if scan.kind == "argsort" else _operand(scan, self.translate).dtype
        real: Any = self.translate.precision
        return {"f": real, "c": np.result_type(real, np.complex64)}.get(own.kind, own)

    def _loops(self, scan: scans.Scan) -> tuple[Dimension, ...]:
        """The dimensions of a scan, and those of the equation that say when it is needed."""
        known = roots_in(scan) | {d.root for d in self.time_dimensions}
        tests = (d for d in self.conditions if roots_in(d.guard) | {d.root} <= known)
        return (*scan.dims, *(d.root for d in self.time_dimensions), *tests)

    def _placed(self, stage: LoweredEquation) -> LoweredEquation:
        """For a scan along time, move the loop over time into the sweep."""
        if not (self.is_along_time and stage.time):
            return stage
        sweep = order_axes(replace(stage.sweep, axes=(stage.time, *stage.sweep.axes)))
        return replace(stage, sweep=sweep, time=None)

    def _add_stage(self, lhs: FieldAccess, scan: scans.Scan, onto: Dimension | None) -> bool:
        """Add a stage that writes a scan straight to `lhs`. False if that cannot be done."""
        translate = Translator(self.symbol_table, self.equation.args)
        target, value = translate.access(lhs), _operand(scan, translate)
        is_complex_alike = (target.dtype.kind == "c") == (value.dtype.kind == "c")
        if not is_complex_alike or self.symbol_table.holds_bools(target.array):
            return False
        given = self.equation.implicit_dims if lhs.function in fields_in(self.equation) else ()
        equation = Eq(lhs, scan, self.equation.subdomain, (*given, *self._loops(scan)))
        stage = self._placed(stage_of(Expression(target, value), equation, self.box, translate))
        sweep, index = stage.sweep, self.symbol_table.index
        read = [index(d) for d in scan.dims]
        whole = {*read, index(onto)} if onto else set(read)
        if sweep.guard and sweep.guard.symbols & whole:
            raise Unsupported(
                f"`{scan}` takes whole lines, so no ConditionalDimension may choose points along "
                "them. Use Piecewise in its operand, or assign it to a field first."
            )
        axes = {
            a.index: replace(a, order=Order.WHOLE) if a.index in whole else a for a in sweep.axes
        }
        statement = ScanStatement(
            target,
            value,
            kind=scan.kind,
            along=tuple(axes[i] for i in read),
            across=tuple(axis for axis in axes.values() if axis.index not in whole),
            onto=axes[index(onto)] if onto else None,
            origin=_flat_index(scan, translate) if scan.kind == "argsort" else None,
            reverse=scan.reverse,
            exclusive=scan.exclusive,
        )
        self.symbol_table.preconditions += _preconditions(statement, scan, lhs.function.name)
        if any(a.order is not Order.FREE for a in sweep.axes if not (onto and a.index in read)):
            return False
        sweep = replace(sweep, axes=tuple(axes.values()), body=(statement,))
        self.stages.append(replace(stage, sweep=_described(sweep, scan)))
        return True


def _operand(scan: scans.Scan, translate: Translator) -> Expr:
    """The operand of a scan, in the type in which it is added up or compared."""
    real, imaginary = scan.operand, sympy.S.Zero
    if is_complex(real):
        real, imaginary = real_and_imaginary(real)
    if imaginary != 0 and scan.sorts:
        raise InvalidOperator(
            f"`{scan.operand}` is complex, and has no order. Sort Real, Imag or Abs of it."
        )
    if imaginary != 0:
        parts = tuple(cast(translate(part), DOUBLE) for part in (real, imaginary))
        return Op("complex", parts, np.dtype(np.complex128))
    value = translate.typed(real)
    is_real = value.dtype.kind == "f"
    if not scan.sorts:
        return value if value.dtype == UINT else cast(value, DOUBLE if is_real else INT)
    return value if value.dtype.itemsize >= 4 else cast(value, SINGLE if is_real else INT32)


def _flat_index(scan: scans.Scan, translate: Translator) -> Expr:
    """A point's row-major index in the scan's dimensions, whatever part of them is sorted."""
    first, *others = (d.root for d in scan.dims)
    flat = translate(first)
    for dimension in others:
        flat = add(mul(flat, translate(dimension.symbolic_size)), translate(dimension))
    return flat


def _preconditions(statement: ScanStatement, scan: scans.Scan, name: str) -> Iterable[Precondition]:
    """The limits on the length of a line, and on the indices that the field `name` must hold."""
    length, line = count_of(statement.along), f"the length of a line of `{scan}`"
    if statement.sorts:
        longest = number(_LONGEST_SORT)
        yield Precondition(
            length, longest, f"For `{name}`, {line}", "the limit", "Sort it in parts."
        )
    if statement.onto:
        what = f"The length of `{name}` along `{statement.onto.index.name}`"
        yield Precondition(statement.onto.extent, length, what, line, "Ask for fewer results.")
    if statement.origin:
        dtype: Any = statement.target.dtype
        most = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max
        last = substitute(statement.origin, {axis.index: axis.last for axis in statement.along})
        what, limit = f"The last index of `{scan}`", f"the most that `{name}` holds exactly"
        yield Precondition(
            last, number(min(most, 2**62)), what, limit, "Give it a wider integer type."
        )


def _described(sweep: Sweep, scan: scans.Scan) -> Sweep:
    along = ", ".join(d.name for d in scan.dims)
    return replace(sweep, comment=f"{sweep.comment[:-1]} to the {_NAMES[scan.kind]} along {along}.")
