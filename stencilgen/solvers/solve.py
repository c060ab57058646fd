"""`Solve`: a linear equation that holds at all points at once, among an Operator's equations.

This file reads and checks the equation. `linear/` solves it, and is imported only when needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.actions import HostEquation, Interlude
from stencilgen.dsl.equations import Eq, component_pairs
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import FieldAccess, lift, rewrite
from stencilgen.dsl.expressions.search import accesses_in
from stencilgen.dsl.fields.dense import Function, TempFunction
from stencilgen.dsl.fields.discrete import Indexed
from stencilgen.exceptions import InvalidArgument, InvalidType, Unsupported, suggesting
from stencilgen.lowering.operands import at_level, is_timed, value_of
from stencilgen.pickles import Entries

HANDING_OVER = "`linear_operator(...).tosparse()` gives the matrix to SciPy's solvers."


@dataclass(eq=False)
class Report:
    """What the last solve took. The copies that an Operator makes of a Solve share it."""

    iterations: int | None = None
    residual: float | None = None
    imbalance: float | None = None


class Solve(HostEquation):
    """A linear equation for a field, which is solved at all of its points together.

    It stands among the equations of an Operator, for elliptic problems and implicit time steps.
    The field's own boundary conditions hold, and its present value is the first guess. The method
    is conjugate gradients or BiCGStab, with multigrid as the preconditioner.

    Parameters
    ----------
    equation : Eq or expression
        Linear in `unknown`. An expression is to equal zero. The `subdomain` and `implicit_dims` of
        an Eq hold for the solve.
    unknown : Function, or a level of a TimeFunction such as `u.forward`
        What is solved for. A vector is solved for component by component.
    rtol, atol : float, default 1e-8 and 0
        It stops when the norm of the residual is at most `rtol` times that of the right side, or
        at most `atol`. In a time step, `rtol` is relative to the change of the field. If the
        coefficients differ much in size, an estimate of the error stands for the residual.
    maxiter : int, default 1000
        After so many iterations it raises `NotConverged`.
    remove_mean : bool, default False
        If no boundary fixes the unknown's value, a solution exists only if the sources balance.
        An imbalance that is larger than an error of the grid raises `NotConverged`, unless this
        asks to have it subtracted.

    Examples
    --------
    >>> from stencilgen import Dirichlet, Eq, Function, Grid, Operator, Solve
    >>> p = Function(name="p", grid=Grid(shape=(5,), extent=(4,)), space_order=2, bc=Dirichlet(0))
    >>> _ = Operator(Solve(Eq(p.laplace, -2), p)).apply()
    >>> p.data.tolist()
    [0.0, 3.0, 4.0, 3.0, 0.0]
    """

    is_implicit = True
    rtol: float
    atol: float
    maxiter: int
    remove_mean = False
    _report: Report

    @suggesting
    def __new__(
        cls,
        equation: Any,
        unknown: Any,
        rtol: float = 1e-8,
        atol: float = 0,
        maxiter: int = 1000,
        remove_mean: bool = False,
    ) -> Self:
        if isinstance(unknown, list | tuple) or isinstance(equation, list | tuple):
            raise Unsupported(
                "A Solve takes one equation for one field. Eliminate the others from a coupled "
                "system, or give each field a Solve of its own."
            )
        self: Self = cls._between(unknown, _residual_of(equation))
        self._set_options(
            getattr(equation, "subdomain", None), getattr(equation, "implicit_dims", None)
        )
        self.rtol, self.atol = checks.real(rtol, "`rtol`"), checks.real(atol, "`atol`")
        if min(self.rtol, self.atol) < 0 or not (self.rtol or self.atol):
            raise InvalidArgument(
                "One of `rtol` and `atol` must be positive, and neither negative."
            )
        self.maxiter, self._report = checks.whole(maxiter, "`maxiter`", 1), Report()
        self.remove_mean = bool(remove_mean)
        self._check()
        return self

    @property
    def iterations(self) -> int | None:
        """How many iterations its last solve took."""
        return self._report.iterations

    @property
    def residual(self) -> float | None:
        """The norm of the residual that its last solve left, relative to the right side's."""
        return self._report.residual

    @property
    def imbalance(self) -> float | None:
        """The constant that its last solve took from the right side, so that a solution exists."""
        return self._report.imbalance

    def _check(self) -> None:
        if self.lhs.is_Matrix != self.rhs.is_Matrix:
            raise InvalidArgument(f"A Solve needs one equation for each component of `{self.lhs}`.")
        pairs = component_pairs(self.lhs, self.rhs)
        for unknown, _ in pairs:
            _check_unknown(unknown)
        if any(not d.is_Time or d.is_Conditional for d in self.implicit_dims):
            raise Unsupported(
                f"The `implicit_dims` of a Solve can only be time, not {self.implicit_dims}."
            )
        for unknown, residual in pairs:
            residual = with_time_written_out(residual)
            held = {value_of(access) for access in accesses_in(residual)}
            if value_of(unknown) not in held:
                raise InvalidArgument(f"`{unknown}` does not occur in the equation of its Solve.")
            for other, _ in pairs:
                if other != unknown and value_of(other) in held:
                    raise Unsupported(
                        f"The equation for `{unknown.name}` also holds `{other}`, and a Solve "
                        "takes each component alone. Take that term at a known time level."
                    )
            linear_part(residual, unknown, sympy.S.Zero)

    def guess(self) -> Any:
        """The first guess. For the new level of a time step, that is the level before it."""
        _, level = value_of(self.lhs)
        return at_level(self.lhs, level - int(np.sign(level))) if level else self.lhs

    def stand_ins(self) -> list[Eq]:
        copy = field_like(self.lhs.function, f"{self.lhs.name}_guess", TempFunction)
        copy.boundaries = self.lhs.function.boundaries
        return [
            # A guess at the level that is solved for does not make the result depend on it.
            self.alike(copy, 0 if self.guess() == self.lhs else self.guess()),
            self.alike(self.lhs, with_unknown_as(self.rhs, self.lhs, copy)),
        ]

    def alike(self, lhs: Any, rhs: Any, everywhere: bool = False) -> Eq:
        """An ordinary equation that runs where and when the solve does."""
        grid = self.lhs.function.grid
        time = (grid.root.time_dim,) if is_timed(self) else ()
        return Eq(lhs, rhs, None if everywhere else self.subdomain, time)

    def interlude(self, site: Any) -> Interlude:
        from stencilgen.solvers.linear.problem import LinearProblem

        return LinearProblem(self, site)

    def _description(self) -> Entries:
        options = {name: value for name, value in vars(self).items() if name != "_report"}
        return super()._description() | {"options": options}

    @classmethod
    def _from_description(cls, description: Entries) -> Any:
        self = super()._from_description(description)
        self._report = Report()
        return self

    def _sympystr(self, printer: Any) -> str:
        return f"Solve(Eq({printer._print(self.rhs)}, 0), {printer._print(self.lhs)})"

    def _latex(self, printer: Any) -> str:
        return rf"{printer._print(self.rhs)} = 0 \quad \text{{for}}\ {printer._print(self.lhs)}"


def _residual_of(equation: Any) -> Any:
    equation = checks.expression(equation, "The equation of a Solve")
    if isinstance(equation, sympy.Eq) and not getattr(equation, "update", None):
        lhs, rhs = equation.args
        if lhs.is_Matrix and not rhs.is_Matrix:
            return lhs.applyfunc(lambda entry: entry - rhs)
        return lhs - rhs
    if isinstance(equation, sympy.Expr) or equation.is_Matrix:
        return equation
    raise InvalidType(f"A Solve takes an Eq, or an expression equal to zero, not `{equation}`.")


def _check_unknown(unknown: Any) -> None:
    field, level = value_of(unknown)
    is_level = isinstance(field, Function) and isinstance(level, int | None)
    if not is_level or unknown != at_level(field, level or 0):
        raise InvalidType(
            f"A Solve is for a Function, or a time level such as `u.forward`, and not `{unknown}`."
        )
    axes = [d for d in field.dimensions if not d.is_Time]
    if field.grid is None or not 1 <= len(axes) <= 3 or not all(d.is_Space for d in axes):
        raise Unsupported(
            f"A Solve needs a field along one to three axes of a grid, and `{field.name}` has "
            f"{field.dimensions}. {HANDING_OVER}"
        )
    if np.dtype(field.dtype).kind != "f":
        raise Unsupported(
            f"A Solve needs a field of real numbers, and `{field.name}` has "
            f"{np.dtype(field.dtype)}. {HANDING_OVER}"
        )


def field_like(
    field: Function,
    name: str,
    kind: type[Function] = Function,
    dtype: Any = np.float64,
    least_halo: int = 0,
) -> Function:
    """A field on the points of one time level of another, with no `bc` of its own."""
    axes = tuple(d for d in field.dimensions if not d.is_Time)
    halo = [tuple(max(depth, least_halo) for depth in field.halo[d]) for d in axes]
    made = kind(
        name=name,
        grid=field.grid,
        dimensions=axes,
        dtype=dtype,
        space_order=(field.space_order, halo),
        staggered=field.staggered or None,
        interp_order=field.interp_order,
    )
    made.works_for = field.name_in_messages
    return made


def with_time_written_out(expr: Any) -> Any:
    """`expr` with a sum of time levels for each derivative in time."""

    def rule(node: Any) -> Any:
        if isinstance(node, Derivative) and any(d.is_Time for d in node.dims):
            return rewrite(node._expanded(), rule)
        return None

    return rewrite(expr, rule)


def with_unknown_as(expr: Any, unknown: Any, field: Function) -> Any:
    """`expr` with a field that has no time in place of each read of the unknown level."""

    def rule(node: Any) -> Any:
        if not isinstance(node, FieldAccess) or value_of(node) != value_of(unknown):
            return None
        pairs = zip(node.args, node.function.dimensions, strict=True)
        indices = [index for index, d in pairs if not d.is_Time]
        return Indexed(field, *indices) if node.is_Indexed else field.func(*indices)

    return rewrite(with_time_written_out(expr), rule)


def linear_part(expr: Any, unknown: Any, zero: Any) -> Any:
    """`expr` without the terms that lack the unknown. It is refused if it is not linear.

    Inside a derivative such a term is multiplied by `zero` instead, so that the derivative keeps
    the stencil that it has in the whole expression.
    """

    @cache
    def holds(node: Any) -> bool:
        is_unknown = isinstance(node, FieldAccess) and value_of(node) == value_of(unknown)
        return is_unknown or any(map(holds, node.args))

    def part(node: Any, without: Callable[[Any], Any]) -> Any:
        if not holds(node):
            return without(node)
        holding = [argument for argument in node.args if holds(argument)]
        if isinstance(node, FieldAccess) and not holding:
            return node
        if node.is_Add or isinstance(node, sympy.UnevaluatedExpr):
            args = [part(argument, without) for argument in node.args]
        elif node.is_Mul and len(holding) == 1:
            args = [part(a, without) if holds(a) else a for a in node.args]
        elif isinstance(node, Derivative) and holding == [node.args[0]]:
            args = [part(node.args[0], lambda term: zero * term), *node.args[1:]]
        elif isinstance(node, sympy.Piecewise) and not any(holds(test) for _, test in node.args):
            args = [(part(value, without), test) for value, test in node.args]
        else:
            raise InvalidArgument(
                f"The equation is not linear in `{unknown}`, because of `{node}`. Take that term "
                "at a time level that is known, or from a copy of the field, and repeat the solve."
            )
        return node if tuple(args) == node.args else node.func(*args)

    return lift(part(expr, lambda term: sympy.S.Zero))
