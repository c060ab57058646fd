"""Rearranges an equation that is linear in its target."""

from functools import cache
from typing import Any

import numpy as np
import sympy
from sympy.logic.boolalg import Boolean

from stencilgen.dsl import checks
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import (
    FieldAccess,
    evaluate,
    lift,
    plain,
    rewrite,
    with_written_form,
)
from stencilgen.dsl.expressions.fluxes import compact
from stencilgen.dsl.expressions.homes import place_of
from stencilgen.dsl.expressions.parentheses import Parentheses, without_parentheses, written_form
from stencilgen.dsl.expressions.search import accesses_in, nodes
from stencilgen.dsl.expressions.staggering import evaluated_for
from stencilgen.dsl.fields.tensors import TensorFunction
from stencilgen.exceptions import InvalidArgument, InvalidType

Position = tuple[Any, ...]


def solve(eq: Any, target: Any, **ignored: Any) -> Any:
    """Rearrange an equation into the expression for `target`.

    Without a time step in the equation, neighbours of the target stay on the right side, which
    gives one sweep of a relaxation. So do its derivatives, if it also occurs outside them.

    Parameters
    ----------
    eq : Eq or expression
        An equation that is linear in `target`. An expression is taken to equal zero.
    target : field, vector or tensor
        The unknown, such as `u.forward`.
    **ignored
        Keywords that are meant for `sympy.solve` have no effect.

    Examples
    --------
    >>> from stencilgen import Grid, TimeFunction, solve
    >>> u = TimeFunction(name="u", grid=Grid(shape=(8,)))
    >>> solve(u.dt - 1, u.forward).expand()
    dt + u(t, x)
    """
    eq, target = (_only(given) for given in (eq, target))
    eq = checks.expression(eq, "The equation given to `solve`")
    residual = eq.lhs - eq.rhs if isinstance(eq, sympy.Eq) else eq
    if not (isinstance(residual, sympy.Expr) or residual.is_Matrix) and residual != sympy.true:
        raise InvalidType(f"`solve` takes an Eq, or an expression equal to zero, not `{eq}`.")
    if getattr(target, "is_Matrix", False):
        if not residual.is_Matrix or residual.shape != target.shape:
            raise InvalidArgument(
                f"`solve` needs an equation of shape {target.shape} for `{target}`."
            )
        entries = [entry and solve(r, entry) for r, entry in zip(residual, target, strict=True)]
        return TensorFunction(*target.shape, entries)
    if not isinstance(target, FieldAccess | sympy.Symbol):
        raise InvalidType(f"`solve` needs a field such as `u.forward` as its target, not {target}.")
    lagged = isinstance(target, FieldAccess) and _is_bare_and_steady(residual, target)
    if isinstance(target, FieldAccess) and not lagged:
        residual = _expose(residual, target)
        _refuse_implicit(residual, target)
        _refuse_later_levels(residual, target)
    slope, rest = _split(residual, target, lagged)
    if slope == 0:
        raise InvalidArgument(
            f"`{target}` does not occur in the equation, so it cannot be solved for."
        )
    solution, form = -rest / slope, written_form(residual)
    opened = without_parentheses(form, around=target)
    may_round = slope.is_Add or accesses_in(slope)  # A plain `1/dt` cancels exactly.
    if may_round and (step := _as_increment(opened, target)) is not None:
        return with_written_form(solution, step)
    if form == residual:
        return lift(solution)
    slope, rest = _split(opened, target, lagged)
    return with_written_form(solution, written_form(-rest / slope))


def _as_increment(residual: Any, target: Any) -> Any:
    """The solution as a known time level plus a change, or None if that form does not suit it.

        m*u.dt2 - f    =>    u + (m*(u - u.backward)/dt**2 + f)/(m/dt**2)

    In sympy's form, `u` is multiplied by `m/dt**2` and divided by it again. The rounding of that
    acts as a steady force, which in float32 moves the mean of a wave by a fifth in 5,000 steps.
    """
    if not isinstance(target, FieldAccess) or np.dtype(target.function.dtype).kind not in "fc":
        return None
    weights, rest = _by_time_level(residual, target)
    known = [level for level in weights if level != target]
    if not known or target in nodes(rest):
        return None
    slope, total = weights[target], sympy.Add(*weights.values())
    if _symbolic_terms(slope) & _symbolic_terms(total):
        return None  # An implicit decay. If it is stiff, the change would cancel all of the level.
    base = min(known, key=lambda level: abs(_steps(level) - _steps(target)))
    terms = [sympy.Mul(-1, total, base), sympy.Mul(-1, rest)]
    for level in (level for level in known if level != base):
        terms.append(sympy.Mul(weights[level], Parentheses(plain(base - level))))
    change = sympy.Mul(sympy.Add(*terms), sympy.Pow(slope, -1))
    return sympy.Add(base, Parentheses(change))


def _by_time_level(node: Any, target: FieldAccess) -> tuple[dict[Any, Any], Any]:
    """`node` as a weight for each time level at the target's point, and what is left over."""
    if _is_time_level(node, target):
        return {node: sympy.S.One}, sympy.S.Zero
    if node.is_Add:
        parts = [_by_time_level(term, target) for term in node.args]
        weights: dict[Any, Any] = {}
        for own, _ in parts:
            for level, weight in own.items():
                weights[level] = sympy.Add(weights.get(level, 0), weight)
        return weights, sympy.Add(*(rest for _, rest in parts))
    factors = node.args if node.is_Mul else ()
    chosen = [factor for factor in factors if target in nodes(factor)]
    chosen = chosen or [factor for factor in factors if _uses(factor, target)]
    if len(chosen) != 1 or not (target in nodes(node) or _is_time_level(chosen[0], target)):
        return {}, node
    others = sympy.Mul(*(factor for factor in factors if factor is not chosen[0]))
    weights, rest = _by_time_level(chosen[0], target)
    # They are multiplied out, so that those of a difference cancel in their sum.
    for level, weight in weights.items():
        terms = sympy.Add.make_args(weight)
        weights[level] = sympy.Add(*(sympy.Mul(others, term) for term in terms))
    return weights, sympy.Mul(others, rest)


def _is_time_level(node: Any, target: FieldAccess) -> bool:
    if not isinstance(node, FieldAccess) or node.function is not target.function:
        return False
    return _position(node, False) == _position(target, False) and _steps(node).is_number


def _symbolic_terms(total: Any) -> set[Any]:
    """The terms of a sum, without their numbers."""
    return {term.as_coeff_Mul()[1] for term in sympy.Add.make_args(total) if term != 0}


def _steps(access: FieldAccess) -> Any:
    """How many levels after the present one it lies."""
    pairs = zip(_position(access, True), _position(access.function, True), strict=True)
    return sympy.Add(*(index - present for index, present in pairs))


def _only(given: Any) -> Any:
    """The entry of a list of one, as `sympy.solve` takes it; anything else as it is."""
    return given[0] if isinstance(given, list | tuple) and len(given) == 1 else given


def _position(access: FieldAccess, time: bool) -> Position:
    """The indices in time, or the others, in a form that compares equal for one place."""
    pairs = zip(access.cells, access.function.dimensions, strict=True)
    indices = [index for index, d in pairs if d.is_Time == time]
    return tuple(i.xreplace({s: getattr(s, "axis", s) for s in i.free_symbols}) for i in indices)


def _uses(expr: Any, target: FieldAccess) -> list[FieldAccess]:
    """Each place at which `expr` reads the field of `target`."""
    return [access for access in accesses_in(expr) if access.function is target.function]


def _is_bare_and_steady(residual: Any, target: FieldAccess) -> bool:
    """Whether the target occurs outside derivatives, in an equation that takes no time step."""
    derivatives = [node for node in nodes(residual) if isinstance(node, Derivative)]
    levels = {_position(use, True) for use in (target.function, *_uses(residual, target))}
    if not derivatives or len(levels) > 1 or any(d.is_Time for n in derivatives for d in n.dims):
        return False
    return target in nodes(residual, skip=Derivative)


def _expose(residual: Any, target: FieldAccess) -> Any:
    """Write out the derivatives that reach the target's time level, and no others."""
    level, place = _position(target, True), _position(target, False)

    def rule(node: Any) -> Any:
        if isinstance(node, Derivative):
            if not _uses(node, target):
                return node
            if any(d.is_Time for d in node.dims):
                return rewrite(node._expanded(), rule)
            operand = rewrite(node.expr, rule)
            reaches = any(_position(use, True) == level for use in _uses(operand, target))
            return rewrite(_written_out(node, target), rule) if reaches else node
        if isinstance(node, FieldAccess) and node.function is target.function:
            average = node._expanded()
            if average is not None:
                return rewrite(average, rule)
            same = (_position(node, True), _position(node, False)) == (level, place)
            return target if same else node
        return None

    return rewrite(residual, rule)


def _written_out(derivative: Derivative, target: FieldAccess) -> Any:
    """One step of `evaluate`. A compact flux keeps its coefficients on the points where it is."""
    home = place_of(target)
    lives_together = all(place_of(access) == home for access in accesses_in(derivative))
    if lives_together or compact(derivative) == derivative:
        return derivative._expanded()

    def pinned(node: Any) -> Any:
        """As an element, it is not averaged again when the result is assigned to the target."""
        return node.indexify() if isinstance(node, FieldAccess) and place_of(node) != home else None

    return rewrite(evaluate(evaluated_for(derivative, target)), pinned)


def _refuse_implicit(residual: Any, target: FieldAccess) -> None:
    """Raise if a time step couples the target to its neighbours at the same level."""
    level, others = _position(target, True), [u for u in _uses(residual, target) if u != target]
    neighbours = [use for use in others if _position(use, True) == level]
    steps_in_time = len(neighbours) < len(others) or level != _position(target.function, True)
    if neighbours and steps_in_time:
        raise InvalidArgument(
            f"The equation is implicit in `{target}`: it also holds `{neighbours[0]}` of the same "
            "time level. Take the space derivatives at a level that is already known, or put "
            "`Solve(equation, target)` among the Operator's equations."
        )


def _refuse_later_levels(residual: Any, target: FieldAccess) -> None:
    """Raise if the equation reads a level that comes after the target's."""
    ahead = _steps(target)
    for use in _uses(residual, target):
        beyond = (_steps(use) - ahead) * ahead
        if beyond.is_number and beyond > 0:
            raise InvalidArgument(
                f"The equation holds `{use}`, which is not known yet when `{target}` is computed. "
                "Solve for that level, or use a centred derivative such as `.dt2`."
            )


def _split(residual: Any, target: Any, lagged: bool) -> tuple[Any, Any]:
    """`residual` as `slope * target + rest`. With `lagged`, derivatives are part of the rest."""
    zero = sympy.S.Zero

    @cache
    def split(node: Any) -> tuple[Any, Any]:
        if node == target:
            return sympy.S.One, zero
        if isinstance(node, sympy.Tuple | Boolean) and node.args:
            return (sympy.S.One if node.has(target) else zero), node  # Judged by what holds it.
        opaque = isinstance(node, FieldAccess) or (lagged and isinstance(node, Derivative))
        parts = [] if opaque else [split(arg) for arg in node.args]
        holding = [i for i, (slope, _) in enumerate(parts) if slope != 0]
        if not holding:
            return zero, node
        if node.is_Add:
            return sympy.Add(*(s for s, _ in parts)), sympy.Add(*(r for _, r in parts))
        if node.is_Mul and len(holding) == 1:
            others = sympy.Mul(*(arg for i, arg in enumerate(node.args) if i != holding[0]))
            return others * parts[holding[0]][0], others * parts[holding[0]][1]
        if isinstance(node, Derivative):
            return split(node._expanded())
        if isinstance(node, sympy.Piecewise) and not any(c.has(target) for _, c in node.args):
            slopes, rests = ([(split(e)[k], c) for e, c in node.args] for k in (0, 1))
            return sympy.Piecewise(*slopes), sympy.Piecewise(*rests)
        raise InvalidArgument(
            f"The equation is not linear in `{target}`, because of `{node}`. "
            "Take that term at a time level that is already known."
        )

    return split(residual)
