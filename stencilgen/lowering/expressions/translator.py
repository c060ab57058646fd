"""Turns a sympy expression into a typed IR expression.

Integers are computed in int64. Whatever reads a real field is computed in the equation's
precision. All other real arithmetic, such as that on spacings, Constants and coordinates,
is done in float64, and rounded where it meets a field. Shifts, masks and casts see their
operands in the types that those have in NumPy.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import sympy
from sympy.core.relational import Relational

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, as_fraction
from stencilgen.dsl.expressions.complex import (
    Argument,
    ComplexPart,
    Magnitude,
    Scale,
    is_complex,
    real_and_imaginary,
)
from stencilgen.dsl.expressions.coordinates import Coordinate
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import FieldAccess, as_written
from stencilgen.dsl.expressions.fluxes import compact
from stencilgen.dsl.expressions.functions import Bitcast, Bitwise, Cast, Typed
from stencilgen.dsl.expressions.opaque import Opaque
from stencilgen.dsl.expressions.parentheses import (
    Parentheses,
    differs_as_written,
    without_kept_zeros,
)
from stencilgen.dsl.expressions.search import fields_in, nodes
from stencilgen.dsl.expressions.tables import TableEntry
from stencilgen.dsl.symbols import Constant, FarEnd, Origin, Variable
from stencilgen.exceptions import InvalidOperator, Unsupported
from stencilgen.ir.algebra import add, apply, cast, compare, mul, number, select, subtract
from stencilgen.ir.expr import (
    BOOL,
    DOUBLE,
    INT,
    SINGLE,
    UINT,
    Access,
    Expr,
    Op,
    Stencil,
    Symbol,
    part_type,
)
from stencilgen.lowering.expressions.bitwise import (
    as_int64,
    bitwise,
    is_remainder_of_difference,
    may_be_uint64,
    unsigned,
)
from stencilgen.lowering.expressions.casts import converted, reinterpreted
from stencilgen.lowering.expressions.functions import (
    function_value,
    principal_angle,
    scale_for_squares,
    with_ratios_restored,
    with_shift_in_exponent,
)
from stencilgen.lowering.expressions.integers import as_type, compared
from stencilgen.lowering.expressions.promotion import (
    is_whole,
    literal,
    literal_ratio,
    quotient,
    unify,
)
from stencilgen.lowering.indices import mask_computed_reads
from stencilgen.lowering.symbols import SymbolTable, stored_type
from stencilgen.lowering.tables import field_of

_LONGEST_PRODUCT = 64  # Higher powers are left to the maths library.
_ROUNDING_OF_POSITIONS = number(2.0**-51, DOUBLE)  # Relative to the ends of their axis.
# The functions that end or jump at some value, which their operand may be meant to reach exactly.
_WITH_AN_EDGE = (sympy.asin, sympy.acos, sympy.acosh, sympy.sign)


def precision_of(expressions: Iterable[Any]) -> np.dtype[Any]:
    """That of the widest real or complex field or cast in them. Without any, it is float64."""
    parts = (n for expr in expressions for n in nodes(expr) if isinstance(n, FieldAccess | Cast))
    types = {np.dtype((n.function if isinstance(n, FieldAccess) else n).dtype) for n in parts}
    widest = max((np.finfo(dtype).bits for dtype in types if dtype.kind in "fc"), default=64)
    return SINGLE if widest <= 32 else DOUBLE


def _holds_a_difference(expr: Any) -> bool:
    sums = (node for node in nodes(expr, skip=FieldAccess) if node.is_Add)
    return any(term.as_coeff_Mul()[0].is_negative for total in sums for term in total.args)


class Translator:
    """Lowers the expressions of one equation, and records the dimensions that they use.

    Call it with a sympy expression to get the IR expression.
    """

    def __init__(self, symbol_table: SymbolTable, expressions: Iterable[Any]) -> None:
        self.symbol_table, self.precision = symbol_table, precision_of(expressions)
        self.dimensions: dict[Dimension, None] = {}
        self._known: dict[Any, Expr] = {}
        self._typed: dict[Any, Expr] = {}
        self._is_exact = False
        self._known_exactly: dict[Any, Expr] = {}

    def __call__(self, expr: Any) -> Expr:
        known = self._known_exactly if self._is_exact else self._known
        if expr not in known:
            form = as_written(expr) if differs_as_written(expr) else expr
            known[expr] = self._translate(form)
        return known[expr]

    def _exactly(self, lower: Callable[[Any], Expr], expr: Any) -> Expr:
        """`lower(expr)`, without two shortcuts that miss by a rounding.

        Elsewhere a field that is divided by a constant is multiplied by the reciprocal, and the
        last coordinate is `origin + index*spacing` like any other. But `r*(1/R)` may exceed 1
        where `r` equals `R`, which makes `sqrt(1 - r/R)` NaN and `r/R <= 1` false.
        """
        before, self._is_exact = self._is_exact, True
        try:
            return lower(expr)
        finally:
            self._is_exact = before

    def _translate(self, expr: Any) -> Expr:
        match expr:
            case FieldAccess():
                if (between := expr._expanded()) is not None:
                    return self(between)
                access = self.access(expr)
                return cast(access, self.precision if access.dtype.kind == "f" else INT)
            case Typed():
                value = self.typed(expr)
                is_real = value.dtype.kind == "f"
                return cast(value, self.precision) if is_real else as_int64(expr, value)
            case ComplexPart():
                return self._part(expr)
            case Magnitude():
                return self(expr.scaled())
            case Argument():
                return principal_angle(*unify([self(part) for part in expr.args], real=True))
            case Scale():
                return scale_for_squares(*unify([self(part) for part in expr.args], real=True))
            case Coordinate():
                return self._coordinate(expr)
            case TableEntry() if (full := expr._expanded()) is not None:
                return self(full)
            case Opaque():
                return self(expr.written_out())
            case TableEntry():
                dtype = self.precision if expr.is_rounded else DOUBLE
                return self.access(field_of(expr, dtype, self.symbol_table)[expr.args[0]])
            case Dimension():
                return self._dimension(expr)
            case sympy.Symbol() if expr in self.symbol_table.scalar_storage:
                return self(self.symbol_table.scalar_storage[expr])
            case sympy.Symbol() if expr in self.symbol_table.replaced_geometry:
                return self(self.symbol_table.replaced_geometry[expr])
            case sympy.Symbol():
                baked = self.symbol_table.baked.get(expr)
                if baked is None:
                    return self.symbol_table.parameter(expr)
                return self(self.symbol_table.built_in.setdefault(expr, baked))
            case sympy.Number() | sympy.NumberSymbol():
                return literal(expr)
            case sympy.Add():
                return self._sum([self(term) for term in expr.args])
            case sympy.Mul() | sympy.Pow():
                return self._monomial(expr)
            case Derivative():
                return self._derivative(compact(expr))
            case sympy.Piecewise():
                return self._piecewise(expr)
            case sympy.logic.boolalg.Boolean():
                return self._exactly(self._logic, expr)
            case _ if isinstance(expr, _WITH_AN_EDGE):
                return self._exactly(lambda call: function_value(call, self), expr)
            case sympy.Derivative():
                return self(Derivative(expr.expr, *expr.variable_count))
            case sympy.UnevaluatedExpr():
                return self(expr.args[0])
        return function_value(expr, self)

    def typed(self, expr: Any) -> Expr:
        """Lower a field, Constant, cast, shift or mask in its own type, without promoting it."""
        if expr not in self._typed:
            self._typed[expr] = self._in_own_type(self.symbol_table.scalar_storage.get(expr, expr))
        return self._typed[expr]

    def _in_own_type(self, expr: Any) -> Expr:
        match expr:
            case FieldAccess() if expr._expanded() is None:
                return self.access(expr)
            case Bitcast():
                return reinterpreted(expr, self.typed(expr.args[1]))
            case Cast():
                return converted(self.typed(expr.args[1]), np.dtype(expr.dtype))
            case Bitwise():
                return bitwise(expr, [self.typed(arg) for arg in expr.args[1:]])
            case Constant() | Variable() if np.dtype(expr.dtype).kind in "biu":
                return cast(self(expr), stored_type(expr.dtype))
            case sympy.Integer() if 2**63 <= abs(expr.p) < 2**64:
                return number(expr.p % 2**64, UINT)
            case Parentheses() if may_be_uint64(expr):
                return self.typed(expr.args[0])
            case sympy.Mod() if is_remainder_of_difference(expr):
                value = self(expr)
                return cast(value, UINT) if value.dtype == INT else value
            case sympy.Add() | sympy.Mul() | sympy.Pow() | sympy.Mod() if may_be_uint64(expr):
                return unsigned(expr, [self.typed(arg) for arg in expr.args]) or self(expr)
        return self(expr)

    def assignable(self, expr: Any, target: Access) -> Expr:
        """The value of any expression, in the type of `target`."""
        if not self._is_exact and expr.has(Coordinate) and not fields_in(expr):
            # It may store the positions themselves, for a later equation to compare.
            return self._exactly(lambda formula: self.assignable(formula, target), expr)
        expr = as_written(expr)
        real, imaginary = real_and_imaginary(expr) if is_complex(expr) else (expr, sympy.S.Zero)
        if target.dtype.kind == "c":
            parts = tuple(cast(self(part), part_type(target.dtype)) for part in (real, imaginary))
            return Op("complex", parts, target.dtype)
        if imaginary != 0 and without_kept_zeros(imaginary) != 0:
            name = target.array.name_in_messages
            is_rewritten = any(field.works_for for field in fields_in(expr))
            shown = "of its equation" if is_rewritten else f"`{expr}`"
            raise InvalidOperator(
                f"`{name}` is real, and cannot hold the complex value {shown}. "
                "Give it a complex `dtype`, or take Real, Imag or Abs of the value."
            )
        if self.symbol_table.holds_bools(target.array):
            return converted(self(real), BOOL)
        # A uint64 is stored or converted whole, though arithmetic would take it for an int64.
        is_signed = target.dtype.kind == "f" and (real.is_Add or real.is_Mul or real.is_Pow)
        is_unsigned = may_be_uint64(real) and not is_signed
        return as_type(self.typed(real) if is_unsigned else self(real), target.dtype)

    def _coordinate(self, coordinate: Coordinate) -> Expr:
        """A position. No float64 spacing takes every grid to its end, so the end is put in."""
        position, axis = self(coordinate._expanded()), coordinate.uneven_axis
        if not self._is_exact or (axis and axis.is_stretched):
            return position
        ends = Origin.of(coordinate.dimension), FarEnd.of(coordinate.dimension)
        position, origin, end = (as_type(own, DOUBLE) for own in (position, *map(self, ends)))
        rounding = mul(_ROUNDING_OF_POSITIONS, add(apply("abs", origin), apply("abs", end)))
        return select(compare("<", apply("abs", subtract(position, end)), rounding), end, position)

    def _part(self, part: ComplexPart) -> Expr:
        """The real or the imaginary part of a complex field or scalar."""
        whole, imaginary = part.args
        whole = self.symbol_table.scalar_storage.get(whole, whole)
        if whole in self.symbol_table.baked:
            return self(self.symbol_table.baked[whole].as_real_imag()[imaginary])
        if not isinstance(whole, FieldAccess):
            return self.symbol_table.parameter(part)
        if (between := whole._expanded()) is not None:  # A derivative moved it off its points.
            return self(real_and_imaginary(between)[imaginary])
        access = self.access(whole)
        value = Op("imag" if imaginary else "real", (access,), part_type(access.dtype))
        return cast(value, self.precision)

    def _dimension(self, dimension: Any) -> Expr:
        self.dimensions[dimension] = None
        if not dimension.is_Derived:
            return self.symbol_table.index(dimension)
        if not dimension.is_Conditional:
            return self(dimension.parent)
        if (factor := dimension.symbolic_factor) in self.symbol_table.baked:
            checks.whole(self.symbol_table.fixed_at(factor), f"The factor `{factor}` in `subs`", 1)
        index = cast(self(dimension.index), INT)
        if factor != 1:
            self.symbol_table.subsampled[index] = dimension
        return index

    def loop_of(self, dimension: Dimension) -> Symbol:
        """Make the equation run over a dimension, and return the index of that loop."""
        self.dimensions[dimension] = None
        self(dimension.parent if dimension.is_Conditional and dimension.indirect else dimension)
        return self.symbol_table.index(dimension)

    def access(self, field_access: FieldAccess) -> Access:
        """The element of an array to which a field at one of its points refers."""
        field = field_access.function
        pairs = zip(field_access.cells, field.start, strict=True)
        indices = tuple(add(self._index(cell, field_access), -start) for cell, start in pairs)
        return Access(self.symbol_table.array(field), indices)

    def _index(self, index: Any, field_access: FieldAccess) -> Expr:
        exact = {n: sympy.Rational(as_fraction(n)) for n in index.atoms(sympy.Float)}
        value = self(index.xreplace(exact) if exact else index)
        if not is_whole(value):
            raise InvalidOperator(
                f"The index `{index}` of `{field_access}` is not an integer. Use `//` or `floor`, "
                "and give the Constants and Functions in it an integer `dtype`."
            )
        return cast(value, INT)

    def _is_data(self, value: Expr) -> bool:
        """Whether a value comes from real fields, and so has the equation's precision."""
        return value.dtype == self.precision and bool(value.arrays)

    def _sum(self, terms: Sequence[Expr]) -> Expr:
        """Add up the terms that are not data in their own type first, so they are rounded once."""
        data = [term for term in terms if self._is_data(term)]
        others = [term for term in terms if not self._is_data(term)]
        return add(*unify(data + ([add(*unify(others))] if others else [])))

    def _monomial(self, expr: Any) -> Expr:
        """A product of powers, with one division for all the negative exponents."""
        coefficient, factors = with_shift_in_exponent(*expr.as_coeff_mul(rational=False))
        top, bottom = [], []
        for factor in with_ratios_restored(factors):
            base, exponent = factor.args if factor.is_Pow else (factor, sympy.S.One)
            if exponent.is_Number and exponent < 0:
                bottom.append(self._power(base, -exponent))
            else:
                top.append(self._power(base, exponent))
        return self.product(coefficient, top, bottom)

    def product(self, coefficient: Any, top: list[Expr], bottom: list[Expr]) -> Expr:
        """`coefficient*top/bottom`. The factors that are not data are combined in float64 first."""
        if not any(map(self._is_data, top + bottom)):
            # A true division, so that `n / 49` is whole wherever 49 divides n.
            above, below = literal_ratio(coefficient)
            return quotient([above, *top], [below, *bottom])
        if self._is_exact and len(top) == 1 and self._is_data(top[0]):
            above, below = literal_ratio(coefficient)
            if abs(above.value) == 1 and not any(map(self._is_data, bottom)):
                divisor = as_type(mul(*unify([below, *bottom], real=True)), self.precision)
                return quotient([as_type(above, self.precision), *top], [divisor])
        weak = quotient(*([f for f in side if not self._is_data(f)] for side in (top, bottom)))
        factors = [literal(coefficient), weak, *filter(self._is_data, top)]
        rounded = [as_type(factor, self.precision) for factor in factors]
        return quotient(rounded, list(filter(self._is_data, bottom)))

    def _power(self, base: Any, exponent: Any) -> Expr:
        """Small positive powers in halves and thirds become roots and products."""
        may_turn_nan = not exponent.is_integer and _holds_a_difference(base)
        value = self._exactly(self, base) if may_turn_nan else self(base)
        if exponent.is_Rational and exponent.q == 3:  # sympy's `cbrt`, or a power of that.
            root = apply("cbrt", *unify([value], real=True))
            factors = [root for _ in range(exponent.p % 3)]
            if exponent > 1:
                factors.append(self._power(base, exponent // 1))
            return mul(*factors)
        halves = float(2 * exponent) if exponent.is_Number else 0.5
        if not halves.is_integer() or not 0 < halves <= 2 * _LONGEST_PRODUCT:
            return apply("pow", *unify([value, self(exponent)], real=True))
        count, has_root = divmod(int(halves), 2)
        (value,) = unify([value], real=bool(has_root) or not exponent.is_Integer)
        factors = [apply("sqrt", value)] if has_root else []
        while count:  # Exponentiation by squaring.
            if count % 2:
                factors.append(value)
            count, value = count // 2, mul(value, value)
        return mul(*factors)

    def _derivative(self, derivative: Derivative) -> Expr:
        """A Stencil node for each axis. One that cannot be kept whole is written out as a sum."""
        along = [partial.dimension for partial in derivative.partials]
        # A scalar keeps its value at this point across the stencil.
        stored = self.symbol_table.scalar_storage
        has_scalars = stored and derivative.free_symbols & stored.keys()
        is_along_grid = all(not d.is_Time and d.axis == d.root for d in along)
        if has_scalars or derivative.method != "FD" or not is_along_grid:
            return self(derivative._expanded())
        value = self(derivative.expr)
        for d, spacing in zip(derivative.dims, derivative.args[1], strict=True):
            if d.is_Space and spacing.is_number:  # `subs` was applied to the expression itself.
                self.symbol_table.built_in.setdefault(d.unit, spacing / d.spacing.subs(d.unit, 1))
        for taps in derivative.taps:
            axis = self.symbol_table.index(taps.dimension)
            if axis in value.symbols and taps.weights:
                operand, *weights = unify([value, *map(self, taps.weights)], real=True)
                factors: list[Expr] = [Stencil(operand, axis, taps.offsets, tuple(weights))]
            else:
                factors = [value, self(sympy.Add(*taps.weights))]
            value = self.product(sympy.S.One, [*factors, self(taps.scale)], [])
        return value

    def _piecewise(self, expr: Any) -> Expr:
        if expr.args[-1].cond is not sympy.true:
            raise InvalidOperator(
                f"`{expr}` has no value for some points. End it with `(value, True)`."
            )
        *branches, result = unify([self(pair.expr) for pair in expr.args])
        for branch, pair in reversed(list(zip(branches, expr.args, strict=False))):
            test = self.condition(pair.cond)
            otherwise = Op("not", (test,), BOOL)
            result = select(
                test, mask_computed_reads(branch, test), mask_computed_reads(result, otherwise)
            )
        return result

    def condition(self, expr: Any) -> Expr:
        """Lower an expression as a test. A number holds where it is not zero."""
        value = self(expr)
        return value if value.dtype == BOOL else compare("!=", value, 0)

    def _logic(self, expr: Any) -> Expr:
        if isinstance(expr, Relational):
            sides = [
                cast(self.typed(side), INT) if side.is_Integer and 0 < side < 2**64 else self(side)
                for side in expr.args
            ]
            return compared(expr.rel_op, *unify(sides))
        if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
            return number(bool(expr), BOOL)
        if isinstance(expr, sympy.And | sympy.Or | sympy.Not):
            return Op(type(expr).__name__.lower(), tuple(map(self.condition, expr.args)), BOOL)
        if (plain := expr.to_nnf(simplify=False)) == expr:
            raise Unsupported(
                f"`{expr}` cannot be tested in an Operator. Write it with comparisons, joined by "
                "And, Or and Not."
            )
        return self(plain)
