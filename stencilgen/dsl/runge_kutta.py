"""Explicit Runge-Kutta steps for a system `du/dt = rhs`."""

from collections.abc import Mapping
from typing import Any

import sympy
from sympy import Rational

from stencilgen.dsl import checks
from stencilgen.dsl.boundaries import Robin
from stencilgen.dsl.derivatives import Derivative, moved
from stencilgen.dsl.differentiable import Located, nodes, rewrite
from stencilgen.dsl.equations import Eq, Equations, component_pairs
from stencilgen.dsl.fields import Buffer, TimeFunction
from stencilgen.exceptions import InvalidArgument, InvalidType

_HALF, _THIRD, _QUARTER = Rational(1, 2), Rational(1, 3), Rational(1, 4)
# A stage is u + sum(weight * (earlier stage - u)) + factor * dt * rhs(previous stage), and
# stands for the solution that fraction of a step later: (weights, factor, fraction).
_SCHEMES = {
    2: [((), 1, 1), ((_HALF,), _HALF, 1)],
    3: [((), 1, 1), ((_QUARTER,), _QUARTER, _HALF), ((0, 2 * _THIRD), 2 * _THIRD, 1)],
    4: [
        ((), _HALF, _HALF),
        ((), _HALF, _HALF),
        ((), 1, 1),
        ((_THIRD, 2 * _THIRD, _THIRD), _THIRD / 2, 1),
    ],
}


def runge_kutta(system: Mapping[Any, Any], order: int = 4) -> Equations:
    """The equations of one time step of `{u: du/dt, ...}`, whose keys may be vectors or tensors.

    Orders 2 and 3 are the strong-stability-preserving schemes, and 4 is the classical one. Each
    stage has the boundary conditions of its field, at the stage's own time.
    """
    if order not in _SCHEMES:
        raise InvalidArgument(f"The `order` of `runge_kutta` is 2, 3 or 4, not {order!r}.")
    rates = _rates(system)
    equations = Equations()
    stages: list[dict[Any, Any]] = []
    previous: tuple[dict[Any, Any], Any] = ({u: u for u in rates}, 0)
    for number, (weights, factor, fraction) in enumerate(_SCHEMES[order], 1):
        last = number == order
        targets = {u: u.forward if last else _stage_field(u, number) for u in rates}
        for u, rate in rates.items():
            # Differences are kept whole: weights that sum to 1 only nearly would bias every step.
            earlier = (
                w * sympy.UnevaluatedExpr(s[u] - u) for w, s in zip(weights, stages, strict=False)
            )
            change = factor * u.time_dim.spacing * _at_stage(rate, u, *previous)
            equations.append(Eq(targets[u], u + sympy.Add(*earlier) + change))
            if not last:
                targets[u].boundaries = _stage_boundaries(u, targets, fraction)
        stages.append(targets)
        previous = (targets, fraction)
    return equations


def _rates(system: Mapping[Any, Any]) -> dict[TimeFunction, Any]:
    if not isinstance(system, Mapping):
        raise InvalidType("`runge_kutta` takes a dict from each field to its time derivative.")
    rates = {}
    for key, value in system.items():
        sides = (
            checks.expression(side, "Each key and value of the system") for side in (key, value)
        )
        for u, rate in component_pairs(*sides):
            if not isinstance(u, TimeFunction) or u != u.function:
                raise InvalidType(
                    f"`runge_kutta` steps TimeFunctions, and `{u}` is not one as such."
                )
            rates[u] = rate
    for u, rate in rates.items():
        for node in nodes(rate):
            timed = isinstance(node, Derivative) and any(d.is_Time for d in node.dims)
            if isinstance(node, Located) and node.function in rates:
                position = node.function.dimensions.index(node.function.time_dim)
                timed = getattr(node.cells[position], "axis", None) != node.function.time_dim.axis
            if timed:
                raise InvalidArgument(
                    f"The rate of `{u.name}` holds `{node}`, of another time level. Write the system in "
                    "first-order form, with rates that depend on the present level only."
                )
    return rates


def _stage_field(u: TimeFunction, number: int) -> TimeFunction:
    dimensions = tuple(u.grid.stepping_dim if d.is_Time else d for d in u.dimensions)
    return TimeFunction(
        name=f"{u.name}_stage{number}",
        grid=u.grid,
        dimensions=dimensions,
        shape=tuple(1 if d.is_Time else n for d, n in zip(dimensions, u.shape, strict=True)),
        save=Buffer(1),
        **{
            key: getattr(u, key)
            for key in ("dtype", "space_order", "staggered", "avg_mode", "interp_order")
        },
    )


def _stage_boundaries(u: TimeFunction, stage: dict[Any, Any], fraction: Any) -> dict[Any, Any]:
    return {
        dimension: tuple(
            side.mapped(lambda value: _at_stage(value, u, stage, fraction))
            if isinstance(side, Robin)
            else side
            for side in sides
        )
        for dimension, sides in u.boundaries.items()
    }


def _at_stage(expr: Any, u: TimeFunction, stage: dict[Any, Any], fraction: Any) -> Any:
    """`expr` with the stage's fields, and with time and saved fields a fraction of a step on."""

    def rule(node: Any) -> Any:
        if isinstance(node, Located) and node.function in stage:
            field = stage[node.function]
            return field[node.args] if node.is_Indexed else field.func(*node.args)
        if isinstance(node, Located) and node.function.ring:
            return node  # Its next level is not known yet.
        if isinstance(node, Located) or getattr(node, "is_Time", False):
            return moved(node, u.time_dim, fraction)
        return None

    return rewrite(expr, rule)
