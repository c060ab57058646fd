"""Eq and Inc: assignments, carried out at every point of their dimensions."""

from __future__ import annotations

from typing import Any, Literal, Self

import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.differentiable import evaluate, lift
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.subdomains import SubDomain
from stencilgen.exceptions import InvalidType, reject_unknown


class Eq(sympy.Eq):
    """`lhs = rhs`, in a `subdomain` or everywhere, and also along any `implicit_dims`."""

    update: Literal["add", "min", "max"] | None = None
    subdomain: SubDomain | None
    implicit_dims: tuple[Dimension, ...]

    def __new__(
        cls,
        lhs: Any,
        rhs: Any = 0,
        subdomain: SubDomain | None = None,
        implicit_dims: Any = None,
        **extra: Any,
    ) -> Self:
        extra.pop("evaluate", None)  # sympy passes it; an assignment is never true or false.
        reject_unknown(cls.__name__, extra, ("lhs", "rhs", "subdomain", "implicit_dims"))
        sides = (checks.expression(side, f"Each side of an {cls.__name__}") for side in (lhs, rhs))
        self: Self = sympy.Basic.__new__(cls, *map(lift, sides))
        self.subdomain, self.implicit_dims = subdomain, checks.as_tuple(implicit_dims)
        if not isinstance(subdomain, SubDomain | None):
            raise InvalidType(
                f"`subdomain` must be a SubDomain such as `grid.interior`, not {subdomain!r}."
            )
        if not all(isinstance(d, Dimension) for d in self.implicit_dims):
            raise InvalidType(f"`implicit_dims` must be Dimensions, unlike {implicit_dims!r}.")
        return self

    def func(self, lhs: Any, rhs: Any, **options: Any) -> Self:
        """The same kind of equation between other sides."""
        copy: Self = sympy.Basic.__new__(type(self), lift(lhs), lift(rhs))
        vars(copy).update(vars(self), **{k: v for k, v in options.items() if k in vars(self)})
        return copy

    def _hashable_content(self) -> tuple[Any, ...]:
        return (*self.args, *vars(self).values())

    @property
    def evaluate(self) -> Self:
        """The same equation, with every derivative written out as a sum."""
        return self.func(self.lhs, evaluate(self.rhs))

    def _eval_simplify(self, **options: Any) -> Self:
        return self.func(self.lhs, sympy.simplify(self.rhs, **options))

    def _sympystr(self, printer: Any) -> str:
        return f"{type(self).__name__}({printer._print(self.lhs)}, {printer._print(self.rhs)})"


class Inc(Eq):
    """`lhs += rhs`. It sums over the dimensions that `lhs` lacks."""

    update = "add"
