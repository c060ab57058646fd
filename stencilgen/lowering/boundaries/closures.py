"""Chooses, for each wall, the most accurate ghost points that are stable in its equations.

Ghosts of fourth order do not leave a derivative symmetric. Diffusion damps what that stirs up, and
in a uniform medium the frequencies of waves stay real. In any other medium some waves would grow.
`docs/boundaries.md` has a table of the cases.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from stencilgen.differences import walls
from stencilgen.dsl.dimensions import dimensions_in
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.search import fields_in, nodes
from stencilgen.dsl.expressions.taps import moved
from stencilgen.dsl.fields.boundaries import Robin
from stencilgen.dsl.fields.sparse import Injection
from stencilgen.lowering.boundaries.couplings import Couplings, DerivativeChain, stepped, target_of
from stencilgen.lowering.boundaries.faces import (
    BoundaryFace,
    Closure,
    FluxShares,
    GhostKind,
    boundary_values,
    faces_of,
)
from stencilgen.lowering.boundaries.shares import flux_shares
from stencilgen.lowering.operands import owner_of
from stencilgen.lowering.symbols import SymbolTable


def closure_of(face: BoundaryFace, symbol_table: SymbolTable, lead: int = 0) -> Closure:
    """The closure of a face in this Operator, for the time level `lead` steps ahead.

    A wall's formulas are evaluated at the time of that level, but the coefficients in its shares
    stay those of the present step.
    """
    if face not in symbol_table.closures:
        symbol_table.closures[face] = _chosen(face, symbol_table.couplings)
    closure: Closure = symbol_table.closures[face]
    if not (closure.shares and lead):
        return closure
    earlier = moved(closure.shares.expressions, face.field.grid.time_dim, -lead)
    return replace(closure, shares=FluxShares(*earlier))


def ghosts_of(face: BoundaryFace, couplings: Couplings) -> GhostKind:
    """The kind of ghost points that a face gets."""
    if not isinstance(face.rule, Robin) or face.rule.order == 2:
        return GhostKind.MIRRORED
    if face.rule.order == 4:
        return GhostKind.FOURTH_ORDER
    ghosts, _ = _best_ghosts(face, couplings)
    return ghosts


def _chosen(face: BoundaryFace, couplings: Couplings) -> Closure:
    if not isinstance(face.rule, Robin) or face.rule.order:
        return Closure(ghosts_of(face, couplings))
    ghosts, media = _best_ghosts(face, couplings)
    is_always_fourth_order = ghosts is GhostKind.FOURTH_ORDER and not media
    if not _has_flux(face) or is_always_fourth_order:
        return Closure(ghosts, media)
    return Closure(ghosts, media, _shares(face, couplings))


def _best_ghosts(face: BoundaryFace, couplings: Couplings) -> tuple[GhostKind, tuple[Any, ...]]:
    """The kind of ghosts, and the coefficients that must be smooth for it."""
    mirrors, fourth_order = (GhostKind.MIRRORED, ()), (GhostKind.FOURTH_ORDER, ())
    if _needs_mirrors(face, couplings) or _feeds_thin_core(face, couplings):
        return mirrors
    field = face.field
    chains = couplings.chains(field, couplings.loop(field))
    if not any(chain.partials for chain in chains):
        return fourth_order if _is_harmless(face, couplings) else mirrors
    if _is_rough_beside(face):
        return mirrors
    if couplings.diffuses(field):
        across = [chain for chain in chains if chain.along(face.dimension)]
        media = tuple(dict.fromkeys(m for c in across if c.field is field for m in c.media))
        is_testable = all(_can_be_tested(medium, face, couplings) for medium in media)
        return (GhostKind.FOURTH_ORDER, media) if is_testable else mirrors
    if _has_real_frequencies(face, couplings):
        return fourth_order
    return (GhostKind.SYMMETRIC, ()) if _can_be_symmetric(face, couplings) else mirrors


def _shares(face: BoundaryFace, couplings: Couplings) -> FluxShares | None:
    """Those of the field's second derivative across a Neumann or Robin wall, if they matter.

    An Operator that takes none, and only injects or interpolates, has those of `.dx2`.
    """
    field, dimension = face.field, face.dimension
    if np.dtype(field.dtype).kind not in "fc" or _highest_order(face, couplings) > 2:
        return None
    if not (face.is_robin or any(chain.media for chain in couplings.chains(field))):
        return None
    derivatives = couplings.second_derivatives(field, dimension)
    if not derivatives:
        if not couplings.transfers or field.shape_global[face.position] <= field.space_order:
            return None
        derivatives = [Derivative(field, (dimension, 2)).as_divergence()]
    shares = flux_shares(face, derivatives[0], couplings)
    if shares is None:
        return None
    if (shares.gain - 1).is_zero and (len(shares.weights) == 1 or not face.is_robin):
        return None  # The plain mirror does the same.
    inputs = sympy.Tuple(*{node for node in nodes(shares.expressions) if node.is_symbol})
    return shares if _can_be_read(inputs, face, couplings) else None


def _can_be_read(medium: Any, face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether a coefficient and its own ghost points are known wherever the wall's are filled."""
    if any(symbol in couplings.written for symbol in medium.free_symbols):
        return False
    if stepped(face.field) in _behind_ghosts(fields_in(medium), couplings):
        return False
    has_time = any(d.is_Time for d in dimensions_in(medium))
    return _lies_along(medium, face) and (not has_time or couplings.is_in_step(face.field))


def _behind_ghosts(fields: Iterable[Any], couplings: Couplings) -> set[Any]:
    """These fields, and all from which their ghost points may be made."""
    found: set[Any] = set()
    more = set(fields)
    while more:
        found.add(stepped(field := more.pop()))
        inputs = [boundary_values(field)]
        if any(_has_flux(face) for face in faces_of(field)):
            inputs += [medium for chain in couplings.chains(field) for medium in chain.media]
        more |= {own for own in fields_in(sympy.Tuple(*inputs)) if stepped(own) not in found}
    return found


def _has_flux(face: BoundaryFace) -> bool:
    """Whether it is a Neumann or Robin wall, through which something may flow."""
    return isinstance(face.rule, Robin) and not (face.gives_value or face.rule.is_symmetric)


def _highest_order(face: BoundaryFace, couplings: Couplings) -> int:
    """The order of the highest derivative that is taken across the wall."""
    chains = couplings.chains(face.field)
    return max((chain.order_along(face.dimension) for chain in chains), default=0)


def _needs_mirrors(face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether only mirror images will do, whatever kind of equation steps the field."""
    field = face.field
    if field.space_order < 4 or np.dtype(field.dtype).kind not in "fc":
        return True
    if field.shape_global[face.position] <= walls.POINTS:
        return True
    if face.rule.is_symmetric and not _is_curved_for(face, couplings):
        return True
    highest = _highest_order(face, couplings)
    # A plate or a dispersive wave needs a second condition, which only the mirror implies.
    if highest >= 4 or (highest == 3 and stepped(field) in couplings.written):
        return True
    # Only with mirrors is injection the exact adjoint of interpolation, and a run reciprocal.
    return any(
        transfer.lhs.function is field if isinstance(transfer, Injection) else highest == 0
        for transfer in couplings.transfers
    )


def _is_curved_for(face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether a field meets a curved wall, beside which no solution is odd or even.

    A coefficient does not count: its mirror image keeps `div(k*grad(u))` symmetric.
    """
    chains = couplings.chains(face.field)
    across = (partial for chain in chains for partial in chain.along(face.dimension))
    if not any(partial.is_radial and partial.fd_order >= 4 for partial in across):
        return False
    others = (chain for e in couplings.equations for chain in couplings.chains_in(e.rhs))
    media = sympy.Tuple(*(medium for chain in others for medium in chain.media))
    return face.field not in fields_in(media) or couplings.is_stepped(face.field)


def _feeds_thin_core(face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether a field is stepped or solved for beside a wall such as that of a well.

    Only mirror images let the right flux through that.
    """
    axis = face.field.grid.root.uneven_axes.get(face.dimension.axis)
    if face.side or axis is None or not axis.has_thin_core:
        return False
    return couplings.is_driven_by_divergence(face.field, face.dimension)


def _is_rough_beside(face: BoundaryFace) -> bool:
    """Whether the nodes from which ghosts of order 4 are made are too uneven for stable steps."""
    nearest = slice(-walls.POINTS - 1, None) if face.side else slice(walls.POINTS + 1)
    axis = face.stretched_axis
    return axis is not None and axis.is_rough(face.field.space_order, nearest)


def _is_harmless(face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether a field that no derivative feeds back into has no hand-written stencil that does."""
    field = face.field
    own = [equation for equation in couplings.loop(field) if couplings.chains(field, [equation])]
    reads = (node for equation in own for node in nodes(equation.rhs) if owner_of(node) is field)
    return all(read.cells[face.position] == face.dimension for read in reads)


def _can_be_tested(medium: Any, face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether the kernel can tell if a coefficient is smooth, when it fills the halo."""
    others = (owner_of(node) for node in nodes(medium) if owner_of(node) is not face.field)
    if medium.has(Derivative) or any(map(couplings.changes, others)):
        return False
    if any(d.is_Time and d not in face.field.dimensions for d in dimensions_in(medium)):
        return False
    return _lies_along(medium, face)


def _lies_along(medium: Any, face: BoundaryFace) -> bool:
    """Whether a coefficient has a value at each point of the field."""
    field = face.field
    sizes = dict(zip(field.dimensions, field.shape_global, strict=True))
    return all(d in sizes or d.is_Time for d in dimensions_in(medium)) and all(
        dimension.is_Time or sizes.get(dimension) == size
        for other in fields_in(medium)
        for dimension, size in zip(other.dimensions, other.shape_global, strict=True)
    )


def _has_real_frequencies(face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether waves separate into one problem for each axis, of a kind that order 4 suits."""
    field = face.field
    rules = [own.rule for own in faces_of(field) if isinstance(own.rule, Robin)]
    if any(d.is_Space for rule in rules for d in dimensions_in(rule.a) + dimensions_in(rule.b)):
        return False
    return couplings.is_uniform(field) and all(
        _suits_fourth_order(chain, target_of(equation), face)
        for equation in couplings.loop(field)
        for chain in couplings.chains(field, [equation])
        if chain.partials
    )


def _suits_fourth_order(chain: DerivativeChain, target: Any, face: BoundaryFace) -> bool:
    """Whether these derivatives keep real eigenvalues with ghosts of fourth order."""
    axes = {partial.dimension.axis for partial in chain.partials}
    if len(axes) > 1 or not chain.is_standard:
        return False
    (axis,), orders = axes, [partial.order for partial in chain.partials]
    if orders == [1]:
        # As in acoustics: from the nodes to the half points of this axis alone, or back.
        places = stepped(chain.field).place, getattr(target, "place", {})
        moves = {d for d, at in places[0].items() if places[1].get(d, at) != at}
        return moves == {axis} and sum(map(bool, (*places[0].values(), *places[1].values()))) == 1
    return orders == [2] or (orders == [1, 1] and not face.is_robin)


def _can_be_symmetric(face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether symmetric ghosts apply. They are made for `.dx2`, and suit no other stencil."""
    field = face.field
    if field.shape_global[face.position] < field.space_order + 2 or face.stretched_axis:
        return False
    if any(transfer.points.r > 1 for transfer in couplings.transfers):
        return False
    across = [chain for chain in couplings.chains(field) if chain.along(face.dimension)]
    return bool(across) and all(map(_is_plain_second_derivative, across))


def _is_plain_second_derivative(chain: DerivativeChain) -> bool:
    partial, *others = chain.partials
    is_usual = (partial.order, partial.fd_order) == (2, chain.field.space_order)
    is_centred = not (partial.side or partial.x0 or partial.fd_order % 2)
    is_usual = is_usual and not partial.is_radial
    return is_usual and is_centred and chain.is_standard and not (others or chain.media)
