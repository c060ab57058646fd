"""Chooses the weights of the derivatives along each stretched or radial axis.

Polynomial weights are the most accurate at each point, and symmetric ones conserve energy (see
`differences/symmetric.py`). An Operator takes the symmetric ones along an axis where its solution
could otherwise grow, or lose a source. `docs/geometry.md` has a table of the cases.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any

from stencilgen.differences.axes import UnevenAxis, Values
from stencilgen.differences.symmetric import End, Symmetry, Weighting
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import rewrite
from stencilgen.dsl.expressions.search import fields_in
from stencilgen.dsl.expressions.taps import Partial
from stencilgen.dsl.expressions.uneven import location_along
from stencilgen.dsl.fields.boundaries import Robin
from stencilgen.lowering.boundaries.closures import ghosts_of
from stencilgen.lowering.boundaries.couplings import (
    Couplings,
    DerivativeChain,
    is_constraint,
    target_of,
)
from stencilgen.lowering.boundaries.faces import BoundaryFace, GhostKind
from stencilgen.lowering.operands import is_timed
from stencilgen.lowering.source_volumes import (
    axes_with_volume,
    ratios_in,
    ratios_in_integral,
    spreading_equation,
    with_volume_ratios,
)


@dataclass(frozen=True)
class SymmetricAxis:
    """What all parts of an Operator must know of an axis that has symmetric weights."""

    anchor: Fraction  # See `Symmetry`.
    volume_ratios: dict[str, Values]  # For each field that has a source. See `source_volumes.py`.


SymmetricAxes = Mapping[Dimension, SymmetricAxis]


def symmetric_axes(equations: Sequence[Eq]) -> SymmetricAxes:
    """The axes along which these equations need symmetric weights."""
    if not (fields := _fields_on_uneven_grids(equations)):
        return {}
    couplings = Couplings(equations, also_follow=fields)
    spreading = _equations_that_spread_sources(couplings)
    needed = [(dimension, target_of(equation)) for (_, dimension), equation in spreading.items()]
    needed += [
        (dimension, field)
        for field in sorted(fields, key=lambda field: field.name)
        for dimension, axis in field.grid.root.uneven_axes.items()
        if _could_lose_inflow(field, dimension, axis, couplings)
        or _could_grow(field, dimension, axis, couplings)
    ]
    symmetric = {d: SymmetricAxis(_anchor_for(field, d), {}) for d, field in needed}
    weighted = _with_weightings(list(spreading.values()), symmetric, Couplings(equations))
    for (name, dimension), equation in zip(spreading, weighted, strict=True):
        symmetric[dimension].volume_ratios[name] = ratios_in(equation, dimension, couplings)
    return symmetric


def _equations_that_spread_sources(couplings: Couplings) -> dict[tuple[str, Dimension], Eq]:
    """By the name of a field whose source is divided by `grid.volume_cell`, and by the axis."""
    found = {}
    for injection in couplings.transfers:
        field = target_of(injection)
        for dimension in axes_with_volume(injection):
            if (equation := spreading_equation(field, dimension, couplings)) is not None:
                found[field.name, dimension] = equation
    return found


def _anchor_for(field: Any, dimension: Dimension) -> Fraction:
    """Where the polynomial one of a staggered pair is taken, to suit the first wall of a field.

    Its transpose is as accurate only for an operand that is odd about the wall.
    """
    walls = [rule for rule in field.boundaries.get(dimension, ()) if isinstance(rule, Robin)]
    is_odd = bool(walls and walls[0].b.is_zero)
    place = Fraction(field.place.get(dimension, 0))
    return (place if is_odd else place + Fraction(1, 2)) % 1


def _fields_on_uneven_grids(equations: Sequence[Eq]) -> set[Any]:
    fields = {field for equation in equations for field in fields_in(equation)}
    return {field for field in fields if field.grid and field.grid.root.uneven_axes}


def _could_lose_inflow(
    field: Any, dimension: Dimension, axis: UnevenAxis, couplings: Couplings
) -> bool:
    """Whether polynomial weights could lose what enters a field at or near the axis of symmetry."""
    is_near_axis = axis.has_centre or axis.has_thin_core
    return is_near_axis and couplings.is_driven_by_divergence(field, dimension)


def _could_grow(field: Any, dimension: Dimension, axis: UnevenAxis, couplings: Couplings) -> bool:
    """Whether polynomial weights along an axis could make a field grow in time."""
    loop = couplings.loop(field)
    partials = [p for chain in couplings.chains(field, loop) for p in chain.along(dimension)]
    if not partials or not any(map(is_timed, loop)):
        return False
    if axis.is_rough(max(partial.fd_order for partial in partials)):
        return True
    # Diffusion damps what a slight asymmetry stirs up, and a constraint such as that on a pressure
    # leaves no waves. In a uniform medium each axis has waves of its own, which do not mix.
    is_damped = couplings.diffuses(field) or any(map(is_constraint, loop))
    return not (is_damped or couplings.is_uniform(field))


def with_chosen_weights(equations: Sequence[Eq], symmetric: SymmetricAxes) -> list[Eq]:
    """The equations with a `weighting` for each derivative along a stretched or radial axis."""
    if not _fields_on_uneven_grids(equations):
        return list(equations)
    weighted = _with_weightings(equations, symmetric, Couplings(equations))
    return [_with_source_volumes(equation, symmetric) for equation in weighted]


def _with_source_volumes(equation: Eq, symmetric: SymmetricAxes) -> Eq:
    for dimension in axes_with_volume(equation):
        field = target_of(equation)
        if dimension in symmetric and field.name in symmetric[dimension].volume_ratios:
            ratios = symmetric[dimension].volume_ratios[field.name]
        else:
            ratios = ratios_in_integral(field, dimension)
        equation = with_volume_ratios(equation, dimension, ratios)
    return equation


def _with_weightings(
    equations: Sequence[Eq], symmetric: SymmetricAxes, couplings: Couplings
) -> list[Eq]:
    @cache
    def rule(node: Any) -> Any:
        if not isinstance(node, Derivative):
            return None
        if (nested := _as_second_derivatives(node, symmetric)) is not None:
            return rule(nested)
        chosen = node.of(rewrite(node.args[0], rule))
        for position, partial in enumerate(node.partials):
            if location_along(node, partial.dimension) is None:
                continue
            weighting: Symmetry | Weighting = Weighting.POLYNOMIAL
            if partial.dimension.axis in symmetric:
                chains = couplings.chains_in(node.args[0])
                weighting = _symmetry_of(partial, chains, symmetric, couplings)
            chosen = chosen.with_partial(position, replace(partial, weighting=weighting))
        return chosen

    return [equation.func(rhs=rewrite(equation.rhs, rule)) for equation in equations]


def _as_second_derivatives(derivative: Derivative, symmetric: SymmetricAxes) -> Derivative | None:
    """A fourth derivative along a stretched axis is symmetric as the second one of the second."""
    for position, partial in enumerate(derivative.partials):
        location = location_along(derivative, partial.dimension)
        if location is None or location.dimension not in symmetric:
            continue
        is_plain = not (partial.side or derivative.weights)
        if partial.order == 4 and is_plain and location.uneven_axis.is_stretched:
            accuracy = max(partial.fd_order - 2, 2)  # That of the stencil that it replaces.
            inner = Derivative(derivative.args[0], (partial.dimension, 2), fd_order=accuracy)
            outer = replace(partial, order=2, fd_order=accuracy)
            return derivative.with_partial(position, outer).of(inner)
    return None


def _symmetry_of(
    partial: Partial,
    chains: Sequence[DerivativeChain],
    symmetric: SymmetricAxes,
    couplings: Couplings,
) -> Symmetry:
    """That for a partial of an operand that holds these `chains`."""
    dimension = partial.dimension
    # In a flux such as `k*u.dx` it is the differentiated field that counts.
    highest = max((chain.order_along(dimension) for chain in chains), default=0)
    fields = [chain.field for chain in chains if chain.order_along(dimension) == highest]
    is_flux = highest % 2 == 1
    low, high = (_end_of(fields, dimension, side, is_flux, couplings) for side in (0, 1))
    if partial.source is None or partial.x0 is None:
        return Symmetry((low, high), symmetric[dimension.axis].anchor)
    # `diffusion` conserves `integral` only if it is polynomial at the points of its field.
    return Symmetry((low, high), anchor=Fraction(partial.x0 if is_flux else partial.source) % 1)


def _end_of(
    fields: list[Any], dimension: Dimension, side: int, is_flux: bool, couplings: Couplings
) -> End:
    """What a product of the fields is beyond one end, or with `is_flux` its derivative."""
    holding = (field for field in fields if dimension in field.dimensions)
    faces = [BoundaryFace(field, field.dimensions.index(dimension), side) for field in holding]
    walls = [face for face in faces if isinstance(face.rule, Robin)]
    if not walls:
        return End.OPEN
    if all(ghosts_of(face, couplings) is GhostKind.FOURTH_ORDER for face in walls):
        return End.SMOOTH
    is_odd = any(face.gives_value != is_flux for face in walls)
    return End.ODD if is_odd else End.EVEN
