"""Explicit Runge-Kutta steps for a system `du/dt = rhs`."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
import sympy
from sympy import Rational

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, dimensions_in, displacement
from stencilgen.dsl.equations import Eq, Equations, ReduceMax, component_pairs
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import FieldAccess, rewrite
from stencilgen.dsl.expressions.functions import Abs
from stencilgen.dsl.expressions.physical_time import exact_time_derivative, is_formula_in_time
from stencilgen.dsl.expressions.search import fields_in, nodes
from stencilgen.dsl.expressions.taps import moved
from stencilgen.dsl.fields.boundaries import Robin
from stencilgen.dsl.fields.dense import Buffer, Function, TimeFunction
from stencilgen.dsl.fields.discrete import Indexed
from stencilgen.dsl.subdomains import Region
from stencilgen.exceptions import InvalidArgument, InvalidType, suggesting, warn
from stencilgen.pickles import Entries

_HALF, _THIRD, _QUARTER = Rational(1, 2), Rational(1, 3), Rational(1, 4)


class Coefficients(NamedTuple):
    """A stage is `u + sum(weight * (earlier stage - u)) + factor * dt * rate(previous stage)`.

    It stands for the solution that `fraction` of a step later.
    """

    weights: tuple[Any, ...]
    factor: Any
    fraction: Any


# By their number of stages: Heun's, Shu and Osher's, the classical one, and Merson's of order 4.
SCHEMES = {
    2: [Coefficients((), 1, 1), Coefficients((_HALF,), _HALF, 1)],
    3: [
        Coefficients((), 1, 1),
        Coefficients((_QUARTER,), _QUARTER, _HALF),
        Coefficients((0, 2 * _THIRD), 2 * _THIRD, 1),
    ],
    4: [
        Coefficients((), _HALF, _HALF),
        Coefficients((), _HALF, _HALF),
        Coefficients((), 1, 1),
        Coefficients((_THIRD, 2 * _THIRD, _THIRD), _THIRD / 2, 1),
    ],
    5: [
        Coefficients((), _THIRD, _THIRD),
        Coefficients((_HALF,), _THIRD / 2, _THIRD),
        Coefficients((Rational(3, 8),), Rational(3, 8), _HALF),
        Coefficients((3, 0, -4), 2, 1),
        Coefficients((-_HALF, 0, 4 * _THIRD, _THIRD), _THIRD / 2, 1),
    ],
}
# For each order, the `weights` of the stages that give a second solution, of one order less. Their
# number is that of the scheme's stages but the last. The classical scheme has no such solution.
_EMBEDDED = {2: (1,), 3: (0, 2), 4: (0, 0, 0, 1)}
# In units of the fields' epsilon: the usual rounding error of an estimate, and the least `rtol`.
_ROUNDING, _LEAST_RTOL = 2.5, 8
SAMPLES = 4  # Of a saved field or a trace, for its value between two steps.
_INHERITED = ("grid", "dimensions", "dtype", "space_order", "staggered", "avg_mode", "interp_order")


class StageFunction(TimeFunction):
    """Holds stage `number` of the field `stepped`. Its memory is part of a run's workspace."""

    is_transient = True
    stepped: TimeFunction
    number: int
    frozen: tuple[Any, ...] = ()  # What its system does not follow through the stages.

    @property
    def works_for(self) -> str:  # type: ignore[override]
        return self.stepped.name

    @property
    def storage(self) -> NoReturn:
        raise InvalidType(
            f"`{self.name}` is a stage of `runge_kutta`, which has values only while an Operator "
            f"runs. The result is in `{self.stepped.name}.latest`."
        )

    def _set_state(self, state: Entries) -> None:
        """Version 0.1.0 stored the values of a stage, and its number only in its name."""
        super()._set_state(state | {"data_with_halo": None, "part": None})
        if not hasattr(self, "number"):
            self.number = int(self.name[-1])


class Tolerance(NamedTuple):
    """The error that one step may make in a field: `atol + rtol * (its largest magnitude)`."""

    name: str
    rtol: float
    atol: float
    rounding: float  # So much of an estimate, relative to the magnitude, is no error of the step.


class ErrorEstimate(Function):
    """Is written by each step of an embedded pair, for `advance` to judge the step by.

    It has a row for each of `bounds`, with the largest error in that field, and its largest
    magnitudes before and after the step. The components of a vector or a tensor share a row.
    """

    order: int
    bounds: list[
        tuple[str, float, float, float]
    ]  # Each is a Tolerance, as a plain tuple for pickles.

    def blank_copy(self) -> Function:
        return Function(self.name, dimensions=self.dimensions, shape=self.shape, dtype=self.dtype)


@suggesting
def runge_kutta(
    system: Mapping[Any, Any],
    order: int = 4,
    subdomain: Region | None = None,
    frozen: Any = (),
    rtol: float | None = None,
    atol: float | Mapping[Any, float] | None = None,
) -> Equations:
    """Return the equations of one explicit Runge-Kutta step of a system `du/dt = rate`.

    Each stage has the boundary conditions of its field, at the stage's own time. An Operator also
    computes again for each stage all that the rates depend on: fields and sums that earlier
    equations give, other systems, and sources that are injected into `u.forward`.

    Parameters
    ----------
    system : dict
        The rate of each TimeFunction. Keys may be vectors or tensors.
    order : {2, 3, 4}, default 4
        Orders 2 and 3 are the strong-stability-preserving schemes. Order 4 is the classical one,
        or with `rtol` Merson's, which has five stages.
    subdomain : SubDomain, optional
        Where the fields are stepped. Elsewhere, a stage has the values of the start of the step.
    frozen : field or list of fields, optional
        Fields and scalars to hold fixed during a step, which is of order 1 in time.
    rtol : float, optional
        With this, `advance` chooses each step so that its estimated error in each field is at
        most `atol + rtol * m`, where `m` is the largest magnitude in that field.
    atol : float or dict, optional
        One number for all fields, or one for each of some keys of `system`. The default is zero.

    Examples
    --------
    >>> from stencilgen import Grid, Operator, TimeFunction, runge_kutta
    >>> u = TimeFunction(name="u", grid=Grid(shape=(3,)))
    >>> u.latest = 1
    >>> summary = Operator(runge_kutta({u: -u}, rtol=1e-5)).advance(until=1)
    >>> round(float(u.latest[0]), 4)
    0.3679
    """
    order = checks.whole(order, "The `order` of `runge_kutta`")
    if order not in _EMBEDDED:
        raise InvalidArgument(f"The `order` of `runge_kutta` is 2, 3 or 4, not {order}.")
    if rtol is None and atol is not None:
        raise InvalidArgument("`runge_kutta` takes an `atol` only with an `rtol`, which may be 0.")
    rates = _rates(system)
    held = _frozen(frozen, rates)
    scheme = SCHEMES[order if rtol is None else len(_EMBEDDED[order]) + 1]
    equations = Equations()
    stages: list[dict[Any, Any]] = []
    previous: tuple[dict[Any, Any], Any] = ({u: u for u in rates}, 0)
    for number, (weights, factor, fraction) in enumerate(scheme, 1):
        last = number == len(scheme)
        # Not `forward`, which is two steps on from time_order 4.
        targets = {
            u: moved(u, u.time_dim, 1) if last else _stage_field(u, number, held) for u in rates
        }
        for u, rate in rates.items():
            change = factor * u.time_dim.spacing * at_stage(rate, u.time_dim, *previous, held)
            equations.append(Eq(targets[u], u + _changes(u, weights, stages) + change, subdomain))
            if not last:
                targets[u].boundaries = _stage_boundaries(u, targets, fraction, held)
        stages.append(targets)
        previous = (targets, fraction)
    if rtol is not None:
        equations += _estimating(stages, order, _tolerances(system, rtol, atol), subdomain)
    return equations


def _changes(u: Any, weights: tuple[Any, ...], stages: list[dict[Any, Any]]) -> Any:
    """A weighted sum of the differences between the first stages of a field and its start."""
    # Differences are kept whole: weights that sum to 1 only nearly would bias every step.
    differences = (sympy.UnevaluatedExpr(stage[u] - u) for stage in stages)
    return sympy.Add(*(w * d for w, d in zip(weights, differences, strict=False)))


def _tolerances(system: Mapping[Any, Any], rtol: Any, atol: Any) -> dict[Tolerance, list[Any]]:
    """The tolerance of each key of a system, with the fields that make it up."""
    rtol, found = checks.real(rtol, "`rtol`"), {}
    by_key = atol if isinstance(atol, Mapping) else dict.fromkeys(system, atol or 0)
    for key in by_key:
        if key not in system:
            raise InvalidArgument(f"`atol` has the key `{key}`, which the system lacks.")
    for key in system:
        own, fields = checks.real(by_key.get(key, 0), "`atol`"), fields_in(key)
        if not 0 <= rtol < 1 or own < 0 or not (rtol or own):
            raise InvalidArgument(
                f"`rtol` must lie from 0 to 1, `atol` cannot be negative, and one must be above 0; "
                f"unlike {rtol} and {own}."
            )
        name = getattr(key, "name", None) or fields[0].name
        if np.dtype(fields[0].dtype).kind not in "fc":
            raise InvalidArgument(f"`{name}` holds integers, so its error cannot be estimated.")
        epsilon = float(np.finfo(fields[0].dtype).eps)
        least = _LEAST_RTOL * epsilon
        if 0 < rtol < least:
            warn(
                f"`{name}` is of {np.dtype(fields[0].dtype).name}, so its `rtol` is {least:.1e} "
                f"and not {rtol}. For more accuracy, use float64."
            )
        found[Tolerance(name, max(rtol, least), own, _ROUNDING * epsilon)] = fields
    return found


def _estimating(
    stages: list[dict[Any, Any]],
    order: int,
    tolerances: dict[Tolerance, list[Any]],
    subdomain: Region | None,
) -> list[Eq]:
    """The equations that fill an ErrorEstimate, from the difference between two solutions."""
    name = f"{next(iter(tolerances)).name}_error_estimate"
    axes = Dimension(f"{name}_row"), Dimension(f"{name}_column")
    estimate = ErrorEstimate(name, dimensions=axes, shape=(len(tolerances), 3), dtype=np.float64)
    estimate.order, estimate.bounds = order, [tuple(one) for one in tolerances]  # type: ignore[misc]
    equations: list[Eq] = []
    for row, fields in enumerate(tolerances.values()):
        for u in fields:
            new = stages[-1][u]
            error = sympy.UnevaluatedExpr(new - u) - _changes(u, _EMBEDDED[order], stages)
            for column, value in enumerate((error, u, new)):
                equations.append(ReduceMax(estimate[row, column], Abs(value), subdomain))
    return equations


def _frozen(given: Any, rates: dict[TimeFunction, Any]) -> tuple[Any, ...]:
    found: list[Any] = []
    for item in [given] if getattr(given, "is_Matrix", False) else checks.as_tuple(given):
        if isinstance(item, sympy.Symbol):
            found.append(item)
        elif isinstance(item, FieldAccess) or getattr(item, "is_Matrix", False):
            found += fields_in(item)
        else:
            raise InvalidType(f"`frozen` takes fields and scalars, and `{item}` is not one.")
    for field in found:
        if field in rates:
            raise InvalidArgument(f"`{field.name}` is in the system, so it cannot be `frozen`.")
    return tuple(found)


def _rates(system: Mapping[Any, Any]) -> dict[TimeFunction, Any]:
    """The checked rate of each scalar field, with vectors and tensors taken apart."""
    if not isinstance(system, Mapping) or not system:
        raise InvalidType("`runge_kutta` takes a dict from each field to its time derivative.")
    what, rates = "Each key and value of the system", {}
    for key, value in system.items():
        for u, rate in component_pairs(*(checks.expression(side, what) for side in (key, value))):
            _check_field(u)
            if u in rates:
                raise InvalidArgument(f"`{u.name}` has two rates in the system. Give it one.")
            rates[u] = with_exact_time_derivatives(rate)
    for u, rate in rates.items():
        for dimension in dimensions_in(rate):
            if dimension.is_Time and dimension.is_Conditional and dimension.factor is not None:
                raise InvalidArgument(
                    f"The rate of `{u.name}` runs over `{dimension}`, so it would have a value at "
                    "some steps only. Interpolate its fields to every step first."
                )
        for node in nodes(rate):
            if _is_of_another_level(node, rates):
                raise InvalidArgument(
                    f"The rate of `{u.name}` holds `{node}`, of another time level. Write the "
                    "system in first-order form, with rates that depend on the present level only."
                )
    return rates


def with_exact_time_derivatives(expr: Any) -> Any:
    """`sin(grid.time).dt` as `cos(grid.time)`. A forward difference would be of order 1 only."""

    def rule(node: Any) -> Any:
        if not isinstance(node, Derivative) or not is_formula_in_time(node.expr):
            return None
        partial, *others = node.partials
        is_chosen = partial.x0 is not None or node.weights or node.transposed
        if others or is_chosen or partial.side is not None or not partial.dimension.is_Time:
            return None
        formula = rewrite(node.expr, rule)
        exact = exact_time_derivative(formula, partial.dimension, partial.order)
        # Only the difference sees a jump.
        has_jump = formula.has(sympy.Piecewise) or exact.has(sympy.DiracDelta, sympy.Derivative)
        return None if has_jump else exact

    return rewrite(expr, rule)


def _check_field(u: Any) -> None:
    if not isinstance(u, TimeFunction) or u != u.function:
        raise InvalidType(
            f"`runge_kutta` steps TimeFunctions, and `{u}` is not one as such. Give it the field "
            "itself, with no `.forward`, shift or index."
            if isinstance(u, TimeFunction)
            else f"`runge_kutta` steps TimeFunctions, and `{u}` is not one."
        )
    if u.time_dim.is_Conditional:
        raise InvalidArgument(
            f"`{u.name}` keeps only some steps, so `runge_kutta` cannot step it. "
            "Step another field, and copy that into it."
        )


def _is_of_another_level(node: Any, rates: dict[TimeFunction, Any]) -> bool:
    if isinstance(node, FieldAccess) and node.function in rates:
        time = node.function.time_dim
        index = node.cells[node.function.dimensions.index(time)]
        return bool(getattr(index, "axis", None) != time.axis)
    in_time = isinstance(node, Derivative) and any(d.is_Time for d in node.dims)
    return in_time and not rates.keys().isdisjoint(fields_in(node))


def _stage_field(u: TimeFunction, number: int, frozen: tuple[Any, ...]) -> StageFunction:
    shape = tuple(1 if d.is_Time else n for d, n in zip(u.dimensions, u.shape_global, strict=True))
    inherited = {key: getattr(u, key) for key in _INHERITED} | {"layout": u.layout}
    stage = StageFunction(f"{u.name}_stage{number}", shape=shape, save=Buffer(1), **inherited)
    stage.stepped, stage.number, stage.frozen = u, number, frozen
    return stage


def _stage_boundaries(
    u: TimeFunction, stage: dict[Any, Any], fraction: Any, frozen: tuple[Any, ...]
) -> dict[Any, Any]:
    def later(side: Any) -> Any:
        if not isinstance(side, Robin):
            return side
        return side.mapped(lambda value: at_stage(value, u.time_dim, stage, fraction, frozen))

    return {dimension: tuple(map(later, sides)) for dimension, sides in u.boundaries.items()}


def in_field(access: FieldAccess, field: Any) -> Any:
    """Another field at the same indices."""
    return Indexed(field, *access.args) if access.is_Indexed else field.func(*access.args)


def at_stage(
    expr: Any, time: Any, stage: Mapping[Any, Any], fraction: Any, unmoved: Container[Any]
) -> Any:
    """`expr` with the stage's fields, and with time and saved fields a fraction of a step on.

    The `unmoved` fields are read where they were.
    """

    def rule(node: Any) -> Any:
        if not isinstance(node, FieldAccess):
            return moved(node, time, fraction) if getattr(node, "is_Time", False) else None
        if node.function in stage:
            return in_field(node, stage[node.function])
        is_sampled = not node.function.ring and any(d.is_Time for d in dimensions_in(node))
        if is_sampled and node.function not in unmoved:
            if 0 < fraction < 1 and (axis := _axis_of_samples(node)) is not None:
                return _between_samples(node, axis, fraction)
            return (1 - fraction) * node + fraction * moved(node, time, 1)
        if is_sampled or node.function.ring:
            return node  # The next level of a ring is not known yet.
        return None  # An index may hold a field of the system.

    return rewrite(expr, rule)


def _axis_of_samples(access: FieldAccess) -> int | None:
    """The axis of time, if it has levels enough for a cubic and is read at a fixed offset."""
    field = access.function
    for axis, (dimension, index) in enumerate(zip(field.dimensions, access.cells, strict=True)):
        if dimension.is_Time and field.shape_global[axis] >= SAMPLES:
            found = displacement(index)
            return axis if found is not None and found[0] == dimension.root else None
    return None


def _between_samples(access: FieldAccess, axis: int, fraction: Any) -> Any:
    """A field that fraction of a step later, from the cubic through four of its levels.

    They end with the next one, since another Operator may be computing them a step at a time.
    """
    indices, present = list(access.args), access.cells[axis]
    first = sympy.Max(present + 2 - SAMPLES, 0, evaluate=False)
    place, terms = present + fraction - first, []
    for sample in range(SAMPLES):
        others = (other for other in range(SAMPLES) if other != sample)
        weight = sympy.Mul(*((place - other) / (sample - other) for other in others))
        indices[axis] = first + sample
        terms.append(weight * access.func(*indices))
    return sympy.Add(*terms)
