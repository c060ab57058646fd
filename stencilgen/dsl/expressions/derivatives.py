"""Finite differences, kept unexpanded until an Operator or `.evaluate` asks for them.

A Derivative holds one `Partial` for each of its dimensions, which says what is wanted. From those
it works out its `Taps`, the offsets and weights of a one-dimensional stencil:

    f.dx2  ->  Partial(x, order=2, fd_order=2)  ->  Taps(x, (-1, 0, 1), (1, -2, 1), 1/h_x**2)
"""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import sympy

from stencilgen import limits
from stencilgen.differences import stencils
from stencilgen.differences.symmetric import Weighting
from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import ByDimension, Dimension, dimensions_in, displacement
from stencilgen.dsl.display import latex_derivative
from stencilgen.dsl.expressions.differentiable import Differentiable, FieldAccess, lift, sum_of
from stencilgen.dsl.expressions.fluxes import compact
from stencilgen.dsl.expressions.homes import home_of, stencil_home_of
from stencilgen.dsl.expressions.search import (
    check_size,
    dimension_of,
    fields_in,
    grid_of,
    orders_in,
)
from stencilgen.dsl.expressions.taps import (
    Matvec,
    Partial,
    Side,
    Taps,
    along_diagonals,
    for_each,
    moved,
    place_partials,
    read_orders,
)
from stencilgen.dsl.expressions.uneven import as_divergence, location_of, with_local_weights
from stencilgen.exceptions import InvalidArgument, InvalidType, reject_unknown
from stencilgen.pickles import Entries

_OPTIONS = ("x0", "fd_order", "side", "weights", "deriv_order", "method", "transpose")
_ORDER_OF_FORMULAS = 4  # In `grid.coordinates`, with no field whose `space_order` could tell.


class Derivative(Differentiable):
    """A finite difference of any expression. `f.dx` and its kin are short for this.

    Calling a derivative with options, as in `f.dx(fd_order=2)`, gives a changed copy.

    Parameters
    ----------
    expr : expression
        The operand.
    *dimensions : Dimension or (Dimension, int)
        As for sympy: `x`, `(x, 2)` or `x, y`.
    deriv_order : int or tuple of int, optional
        The order of the derivative, in place of the numbers among `dimensions`.
    fd_order : int or tuple of int, optional
        The order of accuracy. The default is the `space_order` or `time_order` of the operand.
    side : {left, centered, right} or tuple of those, optional
        Moves the points of the stencil to one side.
    x0 : expression or dict, optional
        The point of evaluation, such as `x + x.spacing/2`, or a dict of those by dimension.
    weights : sequence or Function, optional
        Weights in place of Taylor's. Plain numbers are divided by the spacing to the derivative's
        order.
    method : {'FD', 'RSFD'}, optional
        'RSFD' takes a first derivative along the diagonals of the cells.
    transpose : {direct, transpose}, optional
        `transpose` mirrors the offsets, as `.T` does.

    Examples
    --------
    >>> from stencilgen import Derivative, Function, Grid
    >>> f = Function(name="f", grid=Grid(shape=(8,)), space_order=2)
    >>> Derivative(f, (f.dimensions[0], 2)).evaluate
    -2*f(x)/h_x**2 + f(x - h_x)/h_x**2 + f(x + h_x)/h_x**2
    """

    is_commutative = is_Derivative = True
    is_number = False
    partials: tuple[Partial, ...]
    transposed: bool
    default_order: bool

    def __new__(
        cls,
        expr: Any,
        *dimensions: Any,
        deriv_order: Any = None,
        fd_order: Any = None,
        side: Any = None,
        x0: Any = None,
        weights: Any = None,
        method: str | None = None,
        transpose: Matvec | None = None,
        **extra: Any,
    ) -> Any:
        options = {"fd_order": fd_order, "side": side, "x0": x0, "weights": weights}
        options |= {"method": method, "transpose": transpose, **extra}
        expr = lift(checks.expression(expr, "The operand of a Derivative"))
        orders = read_orders(dimensions, deriv_order)
        if expr.is_Matrix:
            return expr.applyfunc(lambda e: cls(e, *orders, **options))
        if expr.is_number:
            return sympy.S.Zero if any(order for _, order in orders) else expr
        for _, order in orders:
            limits.DERIVATIVE_ORDER.check(order, f"The order of a Derivative, {order},")
        if not isinstance(expr, FieldAccess):
            check_size(expr, "the operand of a Derivative")
        partials = tuple(Partial(d, order, _default_order(expr, d)) for d, order in orders)
        spacings = sympy.Tuple(*(d.spacing_in_run for d, _ in orders))
        args = (expr, spacings, sympy.Tuple(), *location_of(expr))
        return cls._make(args, partials, False, True)(**options)

    @classmethod
    def _make(
        cls, args: Any, partials: tuple[Partial, ...], transposed: bool, default_order: bool
    ) -> Self:
        """A node from its `args`: the operand, the spacings, and the user's weights if any.

        On a stretched or radial grid its location follows, which `uneven.py` explains.
        """
        self: Self = sympy.Expr.__new__(cls, *args)
        self.partials, self.transposed, self.default_order = partials, transposed, default_order
        return self

    def func(self, *args: Any) -> Any:
        if args[0].is_number and any(self.deriv_order) and not args[2]:
            return sympy.S.Zero
        return self._make(args, self.partials, self.transposed, self.default_order)

    def _description(self) -> Entries:
        partials = [dict(vars(partial)) for partial in self.partials]
        for entries in partials:
            del entries["weighting"]  # Each Operator chooses that anew.
        return {
            "operands": self.args,
            "partials": partials,
            "transposed": self.transposed,
            "default_order": self.default_order,
        }

    @classmethod
    def _from_description(cls, description: Entries) -> Any:
        partials = tuple(Partial(**entries) for entries in description["partials"])
        flags = description["transposed"], description["default_order"]
        return cls._make(description["operands"], partials, *flags)

    def of(self, operand: Any) -> Any:
        """The same derivative of something else."""
        return self.func(operand, *self.args[1:])

    def with_partial(self, position: int, partial: Partial) -> Self:
        """The same derivative, with one of its partials replaced."""
        partials = (*self.partials[:position], partial, *self.partials[position + 1 :])
        return self._make(self.args, partials, self.transposed, self.default_order)

    def _hashable_content(self) -> tuple[Any, ...]:
        options = [
            (p.order, p.fd_order, p.side, p.x0, p.rotated, p.prefers_centre, p.source, p.is_radial)
            for p in self.partials
        ]
        chosen = [p.weighting for p in self.partials]
        weightings = "" if all(own is Weighting.UNDECIDED for own in chosen) else chosen
        dimensions = (p.dimension for p in self.partials)
        return (*self.args, *dimensions, f"{options}{self.transposed}{weightings}")

    def __call__(
        self,
        x0: Any = None,
        fd_order: Any = None,
        side: Any = None,
        weights: Any = None,
        method: str | None = None,
        transpose: Matvec | None = None,
        **extra: Any,
    ) -> Any:
        weights = extra.pop("w", weights)
        reject_unknown("A derivative", extra, _OPTIONS)
        partials = list(self.partials)
        if method not in (None, "FD", "RSFD"):
            raise InvalidArgument(f"A derivative's `method` is 'FD' or 'RSFD', not {method!r}.")
        if transpose and not isinstance(transpose, Matvec):
            raise InvalidType(f"Write `transpose=transpose`, or `.T`, and not {transpose!r}.")
        if method == "RSFD" and (self.deriv_order != (1,) or side is not None):
            raise InvalidArgument(f"'RSFD' is for first derivatives with no `side`, unlike {self}.")
        if method is not None:
            partials[0] = replace(partials[0], rotated=method == "RSFD")
        for i, order in enumerate(for_each(fd_order, self.dims, "fd_order")):
            if order is not None:
                partials[i] = replace(partials[i], fd_order=checks.order(order, "`fd_order`", 1))
        for i, chosen in enumerate(for_each(side, self.dims, "side")):
            if chosen not in (None, *Side):
                raise InvalidArgument(f"`side` is left, right or centered, not {chosen!r}.")
            if chosen is not None:
                partials[i] = replace(partials[i], side=int(chosen))
        fixed = place_partials(partials, x0)
        args = list(self.args)
        if weights is not None:
            args[2] = self._custom(weights)
        default_order = self.default_order and fd_order is None
        transposed = self.transposed if transpose is None else transpose is Matvec.transpose
        result = self._make(args, tuple(partials), transposed, default_order)
        return result.subs(fixed) if fixed else result

    def _custom(self, weights: Any) -> Any:
        """A user's `weights` as a sympy tuple."""
        if isinstance(weights, FieldAccess):
            weights = weights.function.along_extra_dimension()
        return sympy.Tuple(*(checks.expression(w, "A weight") for w in checks.as_tuple(weights)))

    @property
    def expr(self) -> Any:
        return lift(self.args[0])

    @property
    def dims(self) -> tuple[Dimension, ...]:
        return tuple(p.dimension for p in self.partials[: len(self.args[1])])

    @property
    def deriv_order(self) -> tuple[int, ...]:
        return ByDimension((p.order for p in self.partials[: len(self.dims)]), self.dims)

    @property
    def variable_count(self) -> tuple[tuple[Dimension, int], ...]:
        """As in sympy: each dimension with its order."""
        return tuple(zip(self.dims, self.deriv_order, strict=True))

    @property
    def variables(self) -> tuple[Dimension, ...]:
        return tuple(d for d, order in self.variable_count for _ in range(order))

    @property
    def fd_order(self) -> tuple[int, ...]:
        return ByDimension((p.fd_order for p in self.partials[: len(self.dims)]), self.dims)

    @property
    def method(self) -> str:
        return "RSFD" if self.partials[0].rotated else "FD"

    @property
    def transpose(self) -> Matvec:
        return Matvec.transpose if self.transposed else Matvec.direct

    @property
    def x0(self) -> dict[Dimension, Any]:
        placed = (p for p in self.partials if p.x0 is not None)
        return {p.dimension: p.dimension + p.x0 * p.dimension.spacing for p in placed}

    @property
    def side(self) -> Side | None:
        chosen = self.partials[0].side
        return None if chosen is None else Side(chosen)

    @property
    def weights(self) -> tuple[Any, ...] | None:
        return tuple(self.args[2]) or None

    @property
    def T(self) -> Derivative:
        """The transpose: the same weights at mirrored offsets."""
        return self._make(self.args, self.partials, not self.transposed, self.default_order)

    @cached_property
    def _home(self) -> Any:
        return stencil_home_of(self.args[0])

    def _lives_at(self, dimension: Dimension) -> Fraction:
        """Where in its cell the operand is sampled."""
        for partial in self.partials:
            if partial.source is not None and partial.dimension == dimension:
                return partial.source
        return Fraction(0 if self._home is None else self._home.place.get(dimension.axis, 0))

    @property
    def place(self) -> dict[Dimension, Fraction] | None:
        """Where in its cell the result lies, if its partials say so, as those of `diffusion` do."""
        if self.partials[0].source is None:
            return None
        return {p.dimension.axis: p.x0 for p in self.partials if p.x0 is not None}

    @property
    def centres(self) -> tuple[Fraction, ...]:
        """For each partial, how far its point of evaluation lies from that of the operand."""
        return tuple(
            Fraction(0) if p.x0 is None else p.x0 - self._lives_at(p.dimension)
            for p in self.partials
        )

    @cached_property
    def taps(self) -> tuple[Taps, ...]:
        """Its one-dimensional stencils, innermost first. `compact` may have to act before."""
        needed = (i for i, centre in enumerate(self.centres) if centre or i < len(self.dims))
        return tuple(map(self.taps_of, reversed(list(needed))))

    def taps_of(self, position: int) -> Taps:
        """The stencil of one partial."""
        partial, centre = self.partials[position], self.centres[position]
        own = position < len(self.dims)  # The others only interpolate.
        scale = self.args[1][position] ** -partial.order if own else sympy.S.One
        # Devito's two-point difference of a staggered field looks back, not ahead.
        leans = partial.dimension.is_Space and self._home is not None and bool(self._home.staggered)
        taps = self._taps(partial, centre, leans, scale, self.weights if own else None)
        if not (own and self.weights):
            source = self._lives_at(partial.dimension)
            taps = with_local_weights(self, partial, taps, source, source + centre)
        if self.transposed and partial.order:
            # Between a field's points, the mirror stands on the node, as in Devito.
            shift = int(2 * self._lives_at(partial.dimension)) if centre else 0
            taps = replace(taps, offsets=tuple(-k - shift for k in taps.offsets))
        return taps

    def _taps(
        self, partial: Partial, centre: Fraction, leans: bool, scale: Any, weights: Any
    ) -> Taps:
        """Taylor's weights for a partial, or the given ones, each at its offset."""
        if weights is None:
            accuracy, side = partial.fd_order, partial.side
            if partial.prefers_centre and side is None and centre.denominator == 1:
                accuracy, side = max(accuracy, 2), 0
            points = stencils.offsets(partial.order, accuracy, centre, side, leans)
            exact = stencils.weights(partial.order, points, centre)
            weights = [sympy.Rational(w.numerator, w.denominator) for w in exact]
        else:
            points = stencils.window(len(weights), centre, partial.side or 0, leans)
            if len(points) != len(weights):
                raise InvalidArgument(
                    f"The {len(weights)} `weights` of {self} do not lie evenly around its point. "
                    "Give an odd number on a grid point, and an even number between two."
                )
            if not all(w.is_number for w in weights):
                scale = sympy.S.One
        kept = [(k, w) for k, w in zip(points, weights, strict=True) if not w.is_zero]
        return Taps(partial.dimension, tuple(k for k, _ in kept), tuple(w for _, w in kept), scale)

    def _expanded(self) -> Any:
        if self.method == "RSFD":
            home = home_of(self.expr)
            return along_diagonals(self, {} if home is None else home.place)
        final = compact(self)
        result = final.expr
        for taps in final.taps:
            terms = (moved(result, taps.dimension, offset) for offset in taps.offsets)
            pairs = zip(taps.weights, terms, strict=True)
            result = sum_of([weight * taps.scale * term for weight, term in pairs])
        return lift(result)

    def _loses_its_axis(self, old: Any, new: Any) -> bool:
        """Whether replacing `old` would leave this derivative nothing to step along."""
        axes = [partial.dimension.axis for partial in self.partials]
        if not isinstance(old, Dimension) or old.axis not in axes:
            return False
        found = displacement(sympy.sympify(new))
        return found is None or found[0].axis != old.axis

    def _eval_subs(self, old: Any, new: Any) -> Any:
        return self._expanded()._subs(old, new) if self._loses_its_axis(old, new) else None

    def _xreplace(self, rule: Any) -> tuple[Any, bool]:
        pairs = rule.items() if isinstance(rule, dict) and self not in rule else ()
        if any(self._loses_its_axis(*pair) for pair in pairs):
            return self._expanded()._xreplace(rule)[0], True
        return super()._xreplace(rule)

    def _eval_derivative(self, by: Any) -> Any:
        by = dimension_of(self, by) or by
        return Derivative(self, by) if isinstance(by, Dimension) else self._expanded().diff(by)

    # The rules of calculus for sympy's `expand`. By default it takes constant factors out, and
    # `add`, `nest` and `product_rule` are asked for by name. The last two hold for true
    # derivatives, so they change a stencil within its truncation error.

    def _eval_expand_mul(self, **_: Any) -> Any:
        axes = {partial.dimension.root for partial in self.partials}
        factors = sympy.Mul.make_args(self.args[0])
        varying, constant = sympy.sift(
            factors, lambda f: any(d.root in axes for d in dimensions_in(f)), binary=True
        )
        if not varying or not constant:
            return self
        return sympy.Mul(*constant, self.of(sympy.Mul(*varying)))

    def _eval_expand_add(self, **_: Any) -> Any:
        return sympy.Add(*map(self.of, sympy.Add.make_args(self.args[0])))

    def _eval_expand_nest(self, **_: Any) -> Any:
        inner = self.args[0]
        if not (isinstance(inner, Derivative) and self._is_plain() and inner._is_plain()):
            return self
        merged: dict[Any, Any] = {}
        for partial in (*self.partials, *inner.partials):
            outer = merged.get(partial.dimension)
            if outer is not None:
                accuracy = min(outer.fd_order, partial.fd_order)
                partial = replace(outer, order=outer.order + partial.order, fd_order=accuracy)
            merged[partial.dimension] = partial
        args = (inner.args[0], sympy.Tuple(*(d.spacing_in_run for d in merged)), sympy.Tuple())
        return self._make(args, tuple(merged.values()), False, False)

    def _eval_expand_product_rule(self, **_: Any) -> Any:
        if not self.args[0].is_Mul or not self._is_plain():
            return self
        first, *rest = self.partials
        left, right = self.args[0].as_two_terms()

        def along(operand: Any, partial: Any) -> Any:
            if not partial.order:
                return operand
            args = (operand, sympy.Tuple(partial.dimension.spacing_in_run), sympy.Tuple())
            if operand.is_number:
                return sympy.S.Zero
            return self._make(args, (partial,), False, False)._eval_expand_product_rule()

        def term(k: int) -> Any:
            orders = (replace(first, order=k), replace(first, order=first.order - k))
            return sympy.binomial(first.order, k) * along(left, orders[0]) * along(right, orders[1])

        result = sympy.Add(*map(term, range(first.order + 1)))
        for partial in rest:
            result = sympy.Add(*(along(part, partial) for part in sympy.Add.make_args(result)))
        return result

    def _is_plain(self) -> bool:
        """Whether it has Taylor weights on the usual points of an even grid."""
        moved = any(p.x0 is not None or p.side is not None or p.rotated for p in self.partials)
        return not (moved or self.transposed or self.weights or len(self.args) > 3)

    def as_finite_difference(self, points: Any = 1, x0: Any = None, wrt: Any = None) -> Any:
        """As in sympy: the difference over these `points`, or over points this far apart."""
        result = self.expr
        for dimension, order in zip(self.dims, self.deriv_order, strict=True):
            if wrt not in (None, dimension):
                result = type(self)(result, (dimension, order))
                continue
            sample = sympy.Function("sample")
            formula = sympy.Derivative(sample(dimension), (dimension, order))
            formula = formula.as_finite_difference(points, x0, dimension)
            samples = {s: result.subs(dimension, s.args[0]) for s in formula.atoms(sample)}
            result = lift(formula.xreplace(samples))
        return result

    def _sympystr(self, printer: Any) -> Any:
        if self.partials[0].is_radial:
            name = f"{('div', 'laplace')[self.partials[0].order - 1]}_{self.dims[0].name}"
            return printer._print(sympy.Function(name)(self.args[0]))
        return printer._print(sympy.Derivative(self.args[0], *self.variable_count, evaluate=False))

    _pretty = _sympyrepr = _sympystr

    def _latex(self, printer: Any) -> Any:
        is_radial = self.partials[0].is_radial
        return self._sympystr(printer) if is_radial else latex_derivative(self, printer)

    def as_divergence(self) -> Any:
        """As its term in a divergence or a Laplacian, which differs along a radius."""
        return as_divergence(self)


def _default_order(expr: Any, dimension: Dimension) -> int:
    is_formula = dimension.is_Space and grid_of(expr) is not None and not fields_in(expr)
    default = _ORDER_OF_FORMULAS if is_formula else 1
    return min(orders_in(expr, dimension.is_Time).values(), default=default)
