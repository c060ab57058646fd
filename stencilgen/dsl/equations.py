"""Equations: assignments, carried out at every point of their dimensions."""

from __future__ import annotations

from typing import Any, Literal, Self

import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.display import displayed, latex_equation
from stencilgen.dsl.expressions.differentiable import evaluate, lift
from stencilgen.dsl.expressions.search import fields_in
from stencilgen.dsl.expressions.staggering import evaluated_for
from stencilgen.dsl.serialization import Serialisable
from stencilgen.dsl.subdomains import Region
from stencilgen.exceptions import InvalidArgument, InvalidType, Unsupported, reject_unknown
from stencilgen.pickles import Entries, add_value


class Eq(Serialisable, sympy.Eq):
    """The assignment `lhs = rhs`, carried out at every point of the dimensions that it holds.

    Parameters
    ----------
    lhs : field, vector, tensor or Symbol
        What is written. The right side is evaluated at its points, if it is staggered.
    rhs : expression
        The value.
    subdomain : SubDomain or SubDomainSet, optional
        Where the equation runs. The default is everywhere.
    implicit_dims : Dimension or tuple of Dimension, optional
        Further dimensions to run along, or ConditionalDimensions whose conditions must hold.

    Examples
    --------
    >>> from stencilgen import Eq, Function, Grid, Operator
    >>> grid = Grid(shape=(4,))
    >>> f = Function(name="f", grid=grid)
    >>> _ = Operator(Eq(f, 1, subdomain=grid.interior)).apply()
    >>> f.data.tolist()
    [0.0, 1.0, 1.0, 0.0]
    """

    update: Literal["add", "min", "max"] | None = None
    is_Matrix = False
    is_evaluated = False  # Then its fields already stand where the left side needs them.
    is_implicit = False  # Then a solver inverts its right side, as in a Solve.
    subdomain: Region | None
    implicit_dims: tuple[Dimension, ...]

    def __new__(
        cls,
        lhs: Any,
        rhs: Any = 0,
        subdomain: Region | None = None,
        implicit_dims: Any = None,
        **extra: Any,
    ) -> Self:
        self: Self = cls._between(lhs, rhs)
        self._set_options(subdomain=subdomain, implicit_dims=implicit_dims, **extra)
        self.components()  # Refuses sides that do not fit, at the line where they were written.
        return self

    @classmethod
    def _between(cls, *sides: Any) -> Any:
        """A bare equation with these sides. Its options are still to be set."""
        what = f"Each side of an {cls.__name__}"
        return sympy.Basic.__new__(cls, *(lift(checks.expression(side, what)) for side in sides))

    def _set_options(self, subdomain: Any, implicit_dims: Any, **extra: Any) -> None:
        extra.pop("evaluate", None)  # sympy passes it; an assignment is never true or false.
        if extra.pop("coefficients", None) is not None:
            raise Unsupported("An Eq takes no `coefficients`. Give its derivatives `weights=`.")
        reject_unknown(type(self).__name__, extra, ("lhs", "rhs", "subdomain", "implicit_dims"))
        self.subdomain, self.implicit_dims = subdomain, checks.as_tuple(implicit_dims)
        if not isinstance(subdomain, Region | None):
            raise InvalidType(
                f"`subdomain` must be a SubDomain such as `grid.interior`, not {subdomain!r}."
            )
        if not all(isinstance(d, Dimension) for d in self.implicit_dims):
            raise InvalidType(f"`implicit_dims` must be Dimensions, unlike {implicit_dims!r}.")

    def components(self) -> list[Self]:
        """The scalar equations that this one stands for."""
        if not (self.lhs.is_Matrix or self.rhs.is_Matrix):
            return [self]
        return [self.func(*sides) for sides in component_pairs(self.lhs, self.rhs)]

    def func(self, lhs: Any = None, rhs: Any = None, **changes: Any) -> Self:
        """The same kind of equation, with other sides or options."""
        copy: Self = self._between(
            self.lhs if lhs is None else lhs, self.rhs if rhs is None else rhs
        )
        copy.__dict__ = dict(vars(self))
        if changes:
            options = {"subdomain": self.subdomain, "implicit_dims": self.implicit_dims}
            copy._set_options(**options | changes)
        return copy

    def _description(self) -> Entries:
        return {"lhs": self.lhs, "rhs": self.rhs, "options": dict(vars(self))}

    @classmethod
    def _from_description(cls, description: Entries) -> Any:
        self = sympy.Basic.__new__(cls, description["lhs"], description["rhs"])
        vars(self).update(description["options"])
        return self

    def subs(self, *args: Any, **options: Any) -> Self:
        sides = (lift(side).subs(*args, **options) for side in self.args)
        return self.func(*sides)

    @property
    def is_Reduction(self) -> bool:
        return self.update is not None

    # As a condition it behaves as sympy's Eq, whose own versions of these take `func` for a class.
    @property
    def negated(self) -> Any:
        return sympy.Ne(*self.args, evaluate=False)

    @property
    def canonical(self) -> Any:
        return sympy.Eq(*self.args, evaluate=False).canonical

    @property
    def reversedsign(self) -> Any:
        return sympy.Eq(*self.args, evaluate=False).reversedsign

    @property
    def reversed(self) -> Self:
        return self.func(self.rhs, self.lhs)

    def _hashable_content(self) -> tuple[Any, ...]:
        return (*self.args, *vars(self).values())

    @property
    def evaluate(self) -> Self:
        """The same equation, with every derivative written out as a sum."""
        if self.is_evaluated:
            return self
        if self.lhs.is_Matrix:
            values = self.rhs if self.rhs.is_Matrix else [self.rhs] * len(self.lhs)
            entries = map(evaluate, map(evaluated_for, values, self.lhs))
            result = self.func(self.lhs, type(self.lhs)(*self.lhs.shape, list(entries)))
        else:
            result = self.func(evaluate(self.lhs), evaluate(evaluated_for(self.rhs, self.lhs)))
        if any(any(field.staggered) for field in fields_in(self)):
            result.is_evaluated = True
        return result

    def _eval_simplify(self, **options: Any) -> Self:
        return self.func(self.lhs, sympy.simplify(self.rhs, **options))

    def _sympystr(self, printer: Any) -> str:
        return f"{type(self).__name__}({printer._print(self.lhs)}, {printer._print(self.rhs)})"

    _latex = latex_equation

    def _repr_latex_(self) -> str:
        return displayed(self)


class Inc(Eq):
    """The update `lhs += rhs`, summed over the dimensions that `lhs` lacks.

    Parameters
    ----------
    lhs, rhs, subdomain, implicit_dims
        As for `Eq`.

    Examples
    --------
    >>> from stencilgen import Function, Grid, Inc, Operator
    >>> f = Function(name="f", grid=Grid(shape=(2, 3)), initializer=1)
    >>> rows = Function(name="rows", grid=f.grid, dimensions=f.dimensions[:1])
    >>> _ = Operator(Inc(rows, f)).apply()
    >>> rows.data.tolist()
    [3.0, 3.0]
    """

    update = "add"


class ReduceMax(Eq):
    """The update `lhs = max(lhs, rhs)`, over the dimensions that `lhs` lacks.

    Parameters
    ----------
    lhs, rhs, subdomain, implicit_dims
        As for `Eq`.

    Examples
    --------
    >>> from stencilgen import Function, Grid, Operator, ReduceMax
    >>> f = Function(name="f", grid=Grid(shape=(2, 2)), initializer=[[1, 2], [4, 3]])
    >>> rows = Function(name="rows", grid=f.grid, dimensions=f.dimensions[:1], initializer=0)
    >>> _ = Operator(ReduceMax(rows, f)).apply()
    >>> rows.data.tolist()
    [2.0, 4.0]
    """

    update = "max"


class ReduceMin(Eq):
    """The update `lhs = min(lhs, rhs)`, over the dimensions that `lhs` lacks.

    Parameters
    ----------
    lhs, rhs, subdomain, implicit_dims
        As for `Eq`.

    Examples
    --------
    >>> from stencilgen import Function, Grid, Operator, ReduceMin
    >>> f = Function(name="f", grid=Grid(shape=(2, 2)), initializer=[[1, 2], [4, 3]])
    >>> rows = Function(name="rows", grid=f.grid, dimensions=f.dimensions[:1], initializer=9)
    >>> _ = Operator(ReduceMin(rows, f)).apply()
    >>> rows.data.tolist()
    [1.0, 3.0]
    """

    update = "min"


class Equations(list[Eq]):
    """A list of equations, to which `+` also adds a single one."""

    def __add__(self, other: Any) -> Equations:  # type: ignore[override]
        return Equations([*self, *checks.as_tuple(other)])

    def __iadd__(self, other: Any) -> Self:  # type: ignore[override]
        return super().__iadd__(checks.as_tuple(other))

    def __radd__(self, other: Any) -> Equations:
        return Equations([*checks.as_tuple(other), *self])

    def _repr_latex_(self) -> str | None:
        return displayed(*self) if self else None

    @property
    def evaluate(self) -> Equations:
        """The equations as they are: sparse points find their grid points only in a run."""
        return self


add_value(Equations, lambda equations: (list(equations),))


def component_pairs(lhs: Any, rhs: Any) -> list[tuple[Any, Any]]:
    """Each distinct entry of a left side with its value. A scalar value goes to all of them."""
    if not (lhs.is_Matrix or rhs.is_Matrix):
        return [(lhs, rhs)]
    if rhs.is_Matrix and (not lhs.is_Matrix or lhs.shape != rhs.shape):
        shape = lhs.shape if lhs.is_Matrix else "()"
        raise InvalidArgument(
            f"`{lhs}` has shape {shape}, and cannot take a value of shape {rhs.shape}."
        )
    values = {sympy.S.Zero: sympy.S.Zero} if rhs.is_Matrix else {}
    for entry, value in zip(lhs, rhs if rhs.is_Matrix else [rhs] * len(lhs), strict=True):
        known = values.setdefault(entry, value)
        if known != value and sympy.expand(known - value) != 0:
            whole = next((f.whole[0] for f in fields_in(lhs) if f.whole), lhs)
            kind = "diagonal" if entry == 0 else "symmetric"
            raise InvalidArgument(
                f"`{whole}` is {kind}, and its value is not: `{entry}` would be both `{known}` and "
                f"`{value}`. Make it with `{kind}=False`, or give it a {kind} value."
            )
    return [(lift(entry), lift(value)) for entry, value in values.items() if entry != 0]
