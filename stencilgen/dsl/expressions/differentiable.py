"""Gives `.dx`, `.laplace` and their kin to any sympy expression that holds a field.

Arithmetic is sympy's own. Only the outermost node of a result is *lifted* into a subclass that has
these attributes, and it equals the plain node, so sympy's algorithms see no change:

    type(f + g)              # a subclass of both Differentiable and sympy.Add
    f + g == sympy.Add(f, g) # True

A lifted node also carries the form in which it was written: see `parentheses.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any

import numpy as np
import sympy

from stencilgen import limits
from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import ByDimension, Dimension, dimensions_in
from stencilgen.dsl.display import displayed, latex_name
from stencilgen.dsl.expressions.homes import home_of
from stencilgen.dsl.expressions.parentheses import (
    KEPT_ZERO,
    differs_as_written,
    is_arithmetic,
    written_arguments,
    written_form,
    written_operands,
)
from stencilgen.dsl.expressions.physical_time import (
    exact_time_derivative,
    is_formula_in_time,
    without_physical_time,
)
from stencilgen.dsl.expressions.search import (
    accesses_in,
    axes_of_space,
    dimension_of,
    fields_in,
    nodes,
    orders_in,
    size_of,
)
from stencilgen.dsl.expressions.shortcuts import (
    derivative,
    named_derivative,
    shifted_derivative,
    vector,
)
from stencilgen.dsl.serialization import Serialisable
from stencilgen.pickles import Entries


class Differentiable(Serialisable, sympy.Expr):
    """An expression whose finite differences can be taken.

    Fields are such expressions, and so is the result of any arithmetic on them. An attribute
    such as `.dx`, `.dt2`, `.dyl` or `.dxdy` gives the `Derivative` that it spells.

    Examples
    --------
    >>> from stencilgen import Function, Grid
    >>> f = Function(name="f", grid=Grid(shape=(8,)), space_order=2)
    >>> (f**2).dx
    Derivative(f(x)**2, x)
    """

    __slots__ = ()
    _op_priority = sympy.Expr._op_priority + 0.005  # Above a plain Expr, below a matrix.

    def __getattr__(self, name: str) -> Any:
        if name == "dtype":  # Not a property, since a field stores its own.
            return np.result_type(*[f.dtype for f in fields_in(self)] or [np.float64]).type
        if name in ("staggered", "indices_ref") and not isinstance(self, FieldAccess):
            home = home_of(self)
            if home is not None:
                return getattr(home, name)
        if name.startswith("d"):
            dimensions = (*axes_of_space(self), *self.dimensions)
            found = named_derivative(self, name, dimensions)
            if found is not None:
                return found
        # Printing is slow, and sympy probes for many names. Only likely slips get a full message.
        worded = name.startswith(("d", "latest")) or name in ("forward", "backward")
        raise AttributeError(f"`{self}` has no attribute `{name}`" if worded else name)

    def _repr_latex_(self) -> str:
        return displayed(self)

    def _description(self) -> Entries:
        return {"operands": self.args}

    @classmethod
    def _from_description(cls, description: Entries) -> Any:
        return sympy.Expr.__new__(cls, *description["operands"])

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        """The dimensions of its fields, time first."""
        found = [d for access in accesses_in(self) for d in access.function.dimensions]
        found = found or dimensions_in(self)
        by_axis = {d.axis: d for d in reversed(found)}
        ordered = dict.fromkeys(by_axis[d.axis] for d in found)
        return tuple(sorted(ordered, key=lambda d: not d.is_Time))

    @property
    def space_dimensions(self) -> tuple[Dimension, ...]:
        return tuple(d for d in self.dimensions if d.is_Space)

    @property
    def root_dimensions(self) -> tuple[Dimension, ...]:
        return tuple(d.root for d in self.space_dimensions)

    @property
    def grid(self) -> Any:
        return next((f.grid for f in fields_in(self) if f.grid is not None), None)

    @property
    def space_order(self) -> int:
        """The lowest order in space among its fields. A field of order 0 does not count."""
        return min(orders_in(self, time=False).values(), default=0)

    @property
    def time_order(self) -> int:
        return min(orders_in(self, time=True).values(), default=0)

    @property
    def is_TimeDependent(self) -> bool:
        return any(d.is_Time for d in self.dimensions)

    @property
    def laplace(self) -> Any:
        """The sum of the second derivatives in space."""
        return self.laplacian()

    def laplacian(self, shift: Any = None, order: int | None = None, **options: Any) -> Any:
        """As `laplace`, with the options of the function `div`."""
        terms = self._along_each_axis(2, shift=shift, order=order, **options)
        return lift(
            sympy.Add(*(term.as_divergence() if term.is_Derivative else term for term in terms))
        )

    def biharmonic(self, weight: Any = 1) -> Any:
        """The Laplacian of `weight` times the Laplacian.

        Parameters
        ----------
        weight : number or expression
            A coefficient, such as the stiffness of a plate.

        Examples
        --------
        >>> from stencilgen import Function, Grid
        >>> f = Function(name="f", grid=Grid(shape=(8,)), space_order=2)
        >>> f.biharmonic() == f.laplace.laplace
        True
        """
        return lift(self.laplace * weight).laplace

    def div(self, shift: Any = None, order: int | None = None, **options: Any) -> Any:
        """The sum of the first derivatives in space."""
        return lift(sympy.Add(*self._along_each_axis(1, shift=shift, order=order, **options)))

    def grad(self, shift: Any = None, order: int | None = None, **options: Any) -> Any:
        """The vector of its first derivatives in space."""
        options |= {"shift": shift, "order": order}
        axes = enumerate(axes_of_space(self))
        return vector([shifted_derivative(self, d, 1, (i,), **options) for i, d in axes])

    def _along_each_axis(self, count: int, **options: Any) -> list[Any]:
        axes = enumerate(self.space_dimensions)
        return [shifted_derivative(self, d, count, (i,), **options) for i, d in axes]

    @property
    def evaluate(self) -> Any:
        """The same value, with every derivative written out as a sum."""
        return evaluate(self)

    def _expanded(self) -> Any:
        """One step of `evaluate`, or None if this node has nothing to write out."""
        return None

    def shift(self, dimension: Dimension, distance: Any) -> Any:
        """The expression at `dimension + distance`.

        Parameters
        ----------
        dimension : Dimension
            The axis.
        distance : expression
            A multiple of its spacing.

        Examples
        --------
        >>> from stencilgen import Function, Grid
        >>> f = Function(name="f", grid=Grid(shape=(8,)), space_order=2)
        >>> (x,) = f.dimensions
        >>> f.shift(x, x.spacing)
        f(x + h_x)
        """
        return self.subs(dimension, dimension + distance)

    def diff(self, *dimensions: Any, **options: Any) -> Any:
        """A finite difference along dimensions; sympy's derivative by anything else.

        By `grid.time` or one of `grid.coordinates`, a formula has its exact derivative, and an
        expression that holds a field along that axis has the finite difference.

        Parameters
        ----------
        *dimensions : Dimension, coordinate, `grid.time` or symbol
            What to differentiate by. A number after one repeats it.
        **options
            As for `Derivative`.

        Examples
        --------
        >>> from stencilgen import Function, Grid
        >>> f = Function(name="f", grid=Grid(shape=(8,)), space_order=2)
        >>> f.diff(f.dimensions[0], 2) == f.dx2
        True
        """
        time, order, dimensions = without_physical_time(dimensions)
        if time is not None:
            if is_formula_in_time(self):
                result = lift(exact_time_derivative(self, time, order))
            else:
                result = self.diff(
                    (next(d for d in self.dimensions if d.is_Time), order), **options
                )
            return result.diff(*dimensions, **options) if dimensions else result
        dimensions = _coordinates_as_dimensions(self, dimensions)
        first = checks.as_tuple(dimensions[0])[0] if dimensions else None
        if isinstance(first, Dimension):
            options.pop("evaluate", None)
            return derivative(self, *dimensions, **options)
        return lift(sympy.Expr.diff(self, *dimensions, **options))

    def __neg__(self) -> Any:
        result = super().__neg__() if plain(self) is self else -plain(self)
        form = written_form(self)
        return with_written_form(result, result if form == self else -form)

    def __abs__(self) -> Any:
        return applied(sympy.Abs, self)

    def xreplace(self, rule: Any) -> Any:
        return lift(self._xreplace(rule)[0])

    def subs(self, *args: Any, **options: Any) -> Any:
        given: Any = [args] if len(args) == 2 else args[0]
        is_mapping = isinstance(given, Mapping | sympy.Dict)
        rules = [(plain(old), new) for old, new in (given.items() if is_mapping else given)]
        given = dict(rules) if is_mapping else rules
        result = lift(super().subs(given, **options))
        if (form := _form_to_replace_in(self, dict(rules))) is not None:
            return with_written_form(result, form.subs(given, **options))
        return result


class FieldAccess(Differentiable):
    """The value of a field at some indices, which are its `args`."""

    __slots__ = ()
    function: Any
    is_FieldAccess = True
    is_Indexed = False
    is_commutative = is_complex = is_symbol = _diff_wrt = True
    is_number = False

    def _eval_is_real(self) -> bool | None:
        return None if self.function.is_complex_valued else True

    _eval_is_extended_real = _eval_is_real

    @property
    def cells(self) -> tuple[Any, ...]:
        """The indices in points of the array. Between the field's own points they are fractions."""
        raise NotImplementedError

    @property
    def indices(self) -> tuple[Any, ...]:
        return ByDimension(self.args, self.function.dimensions)

    def _hashable_content(self) -> tuple[Any, ...]:
        return (self.function.name, self.function.serial, *self.args)

    def _is_unit(self, symbol: Any) -> bool:
        """Whether `symbol` is a spacing: in an index it means one point, whatever its value."""
        return any(d.unit == symbol for d in self.function.dimensions)

    def _eval_subs(self, old: Any, new: Any) -> Any:
        return self if self._is_unit(old) else None

    def _xreplace(self, rule: Any) -> tuple[Any, bool]:
        if isinstance(rule, dict) and self not in rule:
            rule = {old: new for old, new in rule.items() if not self._is_unit(old)}
        return super()._xreplace(rule)

    def _eval_derivative(self, by: Any) -> Any:
        if isinstance(by, Dimension):
            return derivative(self, by)
        if (dimension := dimension_of(self, by)) is not None:
            return derivative(self, dimension)
        return sympy.S.One if by == self else sympy.S.Zero

    def _written(self, printer: Any, name: str) -> str:
        indices = ", ".join(_dimension_first(printer, index) for index in self.args)
        return f"{name}[{indices}]" if self.is_Indexed else f"{name}({indices})"

    def _sympystr(self, printer: Any) -> str:
        return self._written(printer, self.function.name)

    _sympyrepr = _lambdacode = _ccode = _sympystr

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = self._written(printer, latex_name(self.function.name))
        return text if exp is None else f"{text}^{{{exp}}}"

    def _pretty(self, printer: Any) -> Any:
        return printer._print(sympy.Function(self.function.name)(*self.args))

    def sort_key(self, order: Any = None) -> Any:
        indices = (len(self.args), tuple(index.sort_key(order) for index in self.args))
        return (4, 0, self.function.name), indices, sympy.S.One.sort_key(), sympy.S.One


def _dimension_first(printer: Any, index: Any) -> Any:
    """Print an index as `x - 1`, where sympy would print `-1 + x`."""
    if not index.is_Add:
        return printer._print(index)
    terms = sorted(index.as_ordered_terms(), key=lambda term: not isinstance(term, Dimension))
    return printer._print_Add(sympy.Add._from_args(terms), order="none")


def _coordinates_as_dimensions(expr: Any, variables: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of `diff`, as in `X, 2, (Y, 2)`, with dimensions for the coordinates.

    They stay as they are unless the fields of `expr` lie along all of them.
    """
    result: list[Any] = []
    for item in variables:
        variable, *count = checks.as_tuple(item) or [None]
        if (dimension := dimension_of(expr, variable)) is not None:
            result.append((dimension, *count) if count else dimension)
        elif isinstance(item, int | sympy.Integer):
            result.append(item)
        else:
            return variables
    return tuple(result)


def rewrite(expr: Any, rule: Callable[[Any], Any]) -> Any:
    """Replace each outermost node for which `rule` returns something other than None.

    Written forms are rewritten too, as long as the rule replaces only fields and their like.
    """
    replacement_of = cache(rule)
    only_leaves = True  # No sum, product or call has been replaced, so written forms still hold.
    brings_forms = False  # A replacement has a written form of its own.

    @cache
    def visit(node: Any) -> Any:
        nonlocal only_leaves, brings_forms
        replacement = replacement_of(node)
        if replacement is not None:
            only_leaves = only_leaves and not is_arithmetic(node)
            brings_forms = brings_forms or differs_as_written(replacement)
            return replacement
        args = [visit(arg) for arg in node.args]
        if tuple(args) == node.args:
            return node
        result = node.func(*args)
        if (
            only_leaves
            and is_arithmetic(node)
            and (differs_as_written(node) or (brings_forms and node is expr))
        ):
            form = visit_form(written_form(node))
            return with_written_form(result, form) if only_leaves else result
        return result

    @cache
    def visit_form(node: Any) -> Any:
        if not is_arithmetic(node) or replacement_of(node) is not None:
            return written_form(visit(node))
        args = tuple(map(visit_form, node.args))
        return node if args == node.args else node.func(*args)

    return lift(visit(expr))


def evaluate(expr: Any) -> Any:
    """`expr`, with every derivative and every average written out as a sum."""

    def rule(node: Any) -> Any:
        expanded = node._expanded() if isinstance(node, Differentiable) else None
        return None if expanded is None else evaluate(expanded)

    return rewrite(expr, rule)


class _Lifted(Differentiable):
    """Mixed into a sympy class, to make the subclass that `lift` uses for it."""

    __slots__ = ()
    _plain: Any
    _written_form: Any  # See `parentheses.py`. It is None where that is not known.
    _pickled_as = "lifted"

    @property
    def func(self) -> Any:
        return self._plain

    def __eq__(self, other: object) -> Any:
        kind = getattr(type(other), "_plain", type(other))
        return kind is self._plain and self._hashable_content() == other._hashable_content()  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return sympy.Basic.__hash__(self)

    def _eval_subs(self, old: Any, new: Any) -> Any:
        return new if self == old else super()._eval_subs(old, new)

    def _xreplace(self, rule: Any) -> tuple[Any, bool]:
        result, changed = super()._xreplace(rule)
        if changed and (form := _form_to_replace_in(self, rule)) is not None:
            result = with_written_form(result, form._xreplace(rule)[0])
        return result, changed

    def _description(self) -> Entries:
        form = written_form(self)
        return {"expression": plain(self)} | ({} if form == self else {"written": plain(form)})

    @classmethod
    def _from_description(cls, description: Entries) -> Any:
        expression = description["expression"]
        return with_written_form(expression, description.get("written", expression))

    def _state(self) -> Entries:
        return {}


@cache
def _lifted_class(base: type) -> type:
    namespace = {"_plain": base, "__module__": __name__, "_pickled_as": None}
    return type(base)(base.__name__, (_Lifted, base), namespace | {"__slots__": ("_written_form",)})


@cache
def _state_of(base: type) -> list[str]:
    """The slots in which a sympy class keeps more than its arguments."""
    slots = (slot for owner in base.__mro__ for slot in vars(owner).get("__slots__", ()))
    return [slot for slot in slots if slot not in ("_args", "_mhash", "_assumptions")]


def _recast(expr: Any, kind: type, base: type) -> Any:
    """A copy of the node in another class, without evaluating it again."""
    copy = sympy.Basic.__new__(kind, *expr._args)
    for slot in _state_of(base):
        if hasattr(expr, slot):
            setattr(copy, slot, getattr(expr, slot))
    if hasattr(expr, "__dict__"):
        vars(copy).update(vars(expr))
    return copy


def lift(expr: Any) -> Any:
    """`expr` as a Differentiable, if it is a compound scalar expression."""
    compound = isinstance(expr, sympy.Add | sympy.Mul | sympy.Pow | sympy.core.function.Application)
    if not compound or isinstance(expr, Differentiable | sympy.core.function.AppliedUndef):
        return expr
    if not isinstance(expr, sympy.Expr) or expr.is_Matrix:
        return expr
    base: type = type(expr)
    lifted = _recast(expr, _lifted_class(base), base)
    lifted._written_form = None
    return lifted


def plain(expr: Any) -> Any:
    """Undoes `lift`."""
    return _recast(expr, expr._plain, expr._plain) if isinstance(expr, _Lifted) else expr


def with_written_form(expr: Any, form: Any) -> Any:
    """`expr`, lifted, and with a `form` of the same value that an Operator computes instead."""
    result = lift(plain(expr))
    if isinstance(result, _Lifted):
        result._written_form = plain(form)
    return result


def applied(function: Any, *arguments: Any, **options: Any) -> Any:
    """The result of a sympy function, lifted, and with the written forms of its arguments."""
    result = function(*map(plain, arguments), **options)
    forms = written_arguments(function, list(arguments))
    if forms == list(arguments):
        return with_written_form(result, result)
    return with_written_form(result, function(*map(plain, forms), **options))


def sum_of(terms: list[Any]) -> Any:
    """`sympy.Add`, with a result that keeps the written forms of the terms."""
    total = sympy.Add(*terms)
    if not any(map(differs_as_written, terms)):
        return total
    return with_written_form(total, sympy.Add(*map(written_form, terms)))


def as_written(expr: Any) -> Any:
    """The form of `expr` that an Operator computes.

    That is the written one, unless it is too deep, or reads a field that has cancelled since.
    """
    form = written_form(expr)
    if form is expr or form == expr or size_of(form)[0] > limits.DEPTH.most:
        return expr
    return lift(form) if _leaves(form) == _leaves(expr) else expr


def _leaves(expr: Any) -> set[Any]:
    return {node for node in nodes(expr) if node.is_symbol}


def _form_to_replace_in(expr: Any, rules: Any) -> Any:
    """The written form of `expr`, if a substitution must be made in it too; else None.

    Only rules that replace symbols, fields or derivatives mean the same in both forms.
    """
    if not differs_as_written(expr) or not isinstance(rules, Mapping):
        return None
    are_leaves = (
        isinstance(old, sympy.Expr) and (old.is_symbol or old.is_Derivative) for old in rules
    )
    return written_form(expr) if all(are_leaves) else None


# What sympy's operators compute. Those themselves would defer to a field, and so recurse.
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": sympy.Add,
    "sub": lambda a, b: sympy.Add(a, -b),
    "mul": sympy.Mul,
    "truediv": lambda a, b: sympy.Mul(a, sympy.Pow(b, -1)),
    "pow": sympy.Pow,
}


def _arithmetic(name: str, reflected: bool) -> Callable[..., Any]:
    """The method for an arithmetic operator, which lifts its result and keeps the written form."""
    by_sympy = _lifting(f"__r{name}__" if reflected else f"__{name}__")
    operation = _OPERATORS[name]

    @wraps(by_sympy)
    def method(self: Differentiable, other: Any, *more: Any) -> Any:
        if name == "mul" and isinstance(other, sympy.MatrixBase) and differs_as_written(self):
            return other * self  # Each entry then meets this very node.
        scalar = _as_scalar(other)
        if more or scalar is None:
            return by_sympy(self, other, *more)
        if _makes_complex(other, self) and not (name == "pow" and _is_real_power(other, reflected)):
            scalar += sympy.I * KEPT_ZERO
        operands = [scalar, self] if reflected else [self, scalar]
        result = operation(*map(plain, operands))
        forms = written_operands(name, operands, result)
        form = result if forms == operands else operation(*map(plain, forms))
        return with_written_form(result, form)

    return method


def _makes_complex(operand: Any, expr: Any) -> bool:
    """Whether it is as in `sqrt(a + 0j)` or `sqrt(a*(1 + 0j))`, which sympy would make real."""
    if not isinstance(operand, complex | np.complexfloating) or operand.imag != 0:
        return False
    return not (expr.has(sympy.I) or any(field.is_complex_valued for field in fields_in(expr)))


def _is_real_power(number: complex, is_base: bool) -> bool:
    """Whether a power of reals, of which this number is one side, is real whatever the other."""
    return number.real > 0 if is_base else float(number.real).is_integer()


def _as_scalar(value: Any) -> Any:
    """`value` as a sympy scalar; None if it is none, or has its own arithmetic as a matrix has."""
    try:
        value = sympy.sympify(value, strict=True)
    except sympy.SympifyError:
        return None
    is_scalar = isinstance(value, sympy.Expr) and not value.is_Matrix
    return value if is_scalar and value._op_priority <= Differentiable._op_priority else None


def _lifting(name: str) -> Callable[..., Any]:
    """sympy's method `name`, with a lifted result."""

    @wraps(getattr(sympy.Expr, name))
    def method(self: Differentiable, *args: Any, **options: Any) -> Any:
        # Operands go in plain, since parts of sympy dispatch on their exact types.
        owner = plain(self) if isinstance(self, _Lifted) else super(Differentiable, self)
        return lift(getattr(owner, name)(*map(plain, args), **options))

    return method


for _name in _OPERATORS:
    setattr(Differentiable, f"__{_name}__", _arithmetic(_name, reflected=False))
    setattr(Differentiable, f"__r{_name}__", _arithmetic(_name, reflected=True))
for _name in ("__floordiv__", "__rfloordiv__", "__mod__", "__rmod__"):
    setattr(Differentiable, _name, _lifting(_name))
for _name in ("expand", "simplify", "factor", "collect"):
    setattr(Differentiable, _name, _lifting(_name))
