"""Finds how a second derivative shares the flux through a wall among the points beside it.

The ghost point `d` points beyond a Neumann or Robin wall is the mirror image, less `2*d*slope`. The
images alone make `.dx2` or `(k*u.dx).dx` a symmetric matrix that conserves. The slope then takes
`t[i]*slope` from each point `i` near the wall, where the shares `t` follow from the stencil and
from `k`. Their sum is a mean of `k` near the wall. So the slope is scaled by a `gain`, which makes
the flux that of `k` on the wall itself, however thin a layer lies there.

On a Robin wall the slope depends on `u`. If it is proportional to `sum(t[i]*u[i])`, the wall adds
`-c*outer(t, t)` to the matrix, with `c > 0`. That is symmetric and negative, so nothing grows. With
`t` scaled to a sum of 1, that sum is the value of `u` at the `centre` of the shares. So

    u on the wall = sum(t[i]*u[i]) - centre*slope        slope = h*(a*u - g)/b on the wall

which is exact for straight lines. `BoundaryFace` solves the two for the slope.

Two centred differences in a row do not act on the wave `(-1)**x`, so any error that stirs it up
lasts. Where `k` slopes, the kink in its mirror image would do that. The ghosts then bend, to
`2*(d + bend*d**2)*slope`, by as much as makes the shares orthogonal to that wave.

No ghosts make a mixed derivative such as `u.dxdy` symmetric. Its waves keep real frequencies if a
Robin wall lies midway between two points, but short ones grow if it lies on a node. There the
condition is put on the means of neighbouring nodes, which obey the same stencil, and lie midway.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from operator import mul
from typing import Any

import numpy as np
import sympy

from stencilgen.differences.axes import MARGIN, UnevenAxis, Values
from stencilgen.dsl.expressions.complex import is_complex
from stencilgen.dsl.expressions.differentiable import FieldAccess, rewrite
from stencilgen.dsl.expressions.fluxes import compact
from stencilgen.dsl.expressions.opaque import Opaque
from stencilgen.dsl.expressions.search import accesses_in
from stencilgen.dsl.expressions.tables import TableEntry
from stencilgen.dsl.fields.discrete import DiscreteFunction, Indexed
from stencilgen.lowering.boundaries.couplings import Couplings, stepped
from stencilgen.lowering.boundaries.faces import BoundaryFace, FluxShares, linear_coefficients
from stencilgen.lowering.expressions.functions import LargestSize

# In a rough medium the shares may nearly cancel. The largest may be so many times their sum: few
# on a Robin wall, where that ratio shortens the stable time step, and many on a Neumann one.
_MOST_CANCELLATION = {True: 4, False: 64}


def flux_shares(face: BoundaryFace, derivative: Any, couplings: Couplings) -> FluxShares | None:
    """The shares for a second derivative across a wall, placed at the field's own points.

    The result is None if the derivative is not linear in the field.
    """
    stencil = _WallStencil(face, derivative, couplings)
    straight = stencil.shares(power=1)
    if not straight:
        return None
    # These differ only if the coefficient beyond the wall is not its mirror image.
    reflected = _each_access(sympy.Tuple(*straight), _reflected, face)
    symmetric = [(one + other) / 2 for one, other in zip(straight, reflected, strict=True)]
    bend, curved = sympy.S.Zero, [0] * len(straight)
    stirred = _zigzag(symmetric)
    if stencil.misses_zigzag() and stirred.has(FieldAccess) and not is_complex(stirred):
        curved = stencil.shares(power=2)
        bend = _bounded_ratio(-stirred, _zigzag(curved), len(straight), face.field)

    def combined(factors: Sequence[Any]) -> Any:
        """The sum of each share times its factor."""
        first, second = (sympy.Add(*map(mul, factors, own)) for own in (straight, curved))
        return first + bend * second

    weights = [one + bend * other for one, other in zip(straight, curved, strict=True)]
    total = combined([1] * len(straight))
    moment = combined([stencil.distance(row) for row in range(len(straight))])
    if face.is_robin and not face.stagger and _drives_mixed_waves(face, couplings):
        weights = _for_means_of_neighbours(weights)
        moment = sympy.Add(*(stencil.distance(row) * own for row, own in enumerate(weights)))
    divisor = total
    if not (total.is_number or is_complex(total)):  # Its sign cancels in the slope.
        least = LargestSize(*straight) / _MOST_CANCELLATION[face.is_robin]
        divisor = LargestSize(total, least, _tiny(face.field))
    mean = sympy.Add(*symmetric)
    leak = sympy.Add(*straight) - mean  # The flux that the plain images then carry.
    on_wall = _each_access(sympy.Add(*straight), _on_wall, face)
    return FluxShares(
        weights=tuple(weights),
        total=total,
        divisor=divisor,
        centre=_ratio(moment, divisor) * _ratio(total, divisor),
        gain=_ratio(on_wall + leak, divisor),
        bend=bend,
    )


def _drives_mixed_waves(face: BoundaryFace, couplings: Couplings) -> bool:
    """Whether the field is a wave that is stepped by a mixed derivative across the wall."""
    chains = couplings.chains(face.field, couplings.loop(face.field))
    across = (chain for chain in chains if chain.order_along(face.dimension) == 1)
    is_mixed = any(sum(partial.order for partial in chain.partials) == 2 for chain in across)
    return is_mixed and not couplings.diffuses(face.field)


def _for_means_of_neighbours(shares: list[Any]) -> list[Any]:
    """Each share is spread by 1/4, 1/2 and 1/4. What passes the wall goes to its mirror image."""
    spread = [sympy.S.Zero] * (len(shares) + 1)
    for row, share in enumerate(shares):
        spread[abs(row - 1)] += share / 4
        spread[row] += share / 2
        spread[row + 1] += share / 4
    return spread


class _WallStencil:
    """A second derivative at the points beside a wall, which are its rows, nearest first.

    Lengths are in units of the spacing at the wall. There are no rows unless it is linear.
    """

    def __init__(self, face: BoundaryFace, derivative: Any, couplings: Couplings) -> None:
        self.face, self.taps = face, _taps_across(face, couplings.written_out(derivative))
        self.rows = range(max(self.taps, default=0))
        self.axis = face.field.grid.root.uneven_axes.get(face.dimension.axis)
        self.volumes = _volumes_of(derivative, face, self.axis) if self.axis else None

    def shares(self, power: int) -> list[Any]:
        """What ghosts of `2*d**power` give each row, times the volume of its cell."""
        face, shares = self.face, []
        for row in self.rows:
            # The tap `k` reads the mirror image of the row `k - own`.
            own = row + bool(face.stagger)
            taps = (item for item in self.taps.items() if item[0] > row)
            share = sympy.Add(*(2 * self.distance(k - own) ** power * tap for k, tap in taps))
            share = rewrite(share, partial(self._looked_up, row)) if self.axis else share
            share = share.xreplace({face.dimension: face.index_inside(row)})
            shares.append(share * self._volume(row))
        return shares

    def misses_zigzag(self) -> bool:
        """Whether the mirror allows the wave `(-1)**x`, and the stencil does not act on it."""
        response = sympy.Add(*(-tap if offset % 2 else tap for offset, tap in self.taps.items()))
        return not self.face.stagger and response == 0

    def distance(self, row: int) -> Any:
        """How far a row lies from the wall."""
        face = self.face
        if not (axis := face.stretched_axis):
            return abs(face.stagger) + row
        position = axis.positions(np.array(self._index(row)), face.stagger)
        return sympy.Float(abs(position - axis.nodes[-face.side])) / face.spacing

    def _volume(self, row: int) -> Any:
        face = self.face
        if self.volumes is None:
            return sympy.S.One if row or face.stagger else sympy.S.Half
        own, nearest = (self.volumes[self._index(count) + MARGIN] for count in (row, 0))
        return sympy.Float(own / nearest)

    def _looked_up(self, row: int, node: Any) -> Any:
        """The weights along a stretched or radial axis are known before the run."""
        dimension = self.face.dimension
        if isinstance(node, TableEntry) and node.args[0].free_symbols == {dimension}:
            return sympy.Float(node.values[int(node.args[0].subs(dimension, self._index(row)))])
        return None

    def _index(self, row: int) -> int:
        face = self.face
        size = {face.dimension.symbolic_size: face.field.shape_global[face.position]}
        return int(face.index_inside(row).subs(size))


def _volumes_of(derivative: Any, face: BoundaryFace, axis: UnevenAxis) -> Values:
    """For each row of a stretched or radial axis, its weight in the sum that is conserved."""
    for taps in compact(derivative).taps:
        if taps.dimension.axis == face.dimension.axis and taps.volumes is not None:
            is_on_wall = np.isin(axis.rows + float(face.stagger), (0, len(axis.nodes) - 1))
            return np.where(is_on_wall, taps.volumes / 2, taps.volumes)
    if not derivative.partials[0].is_radial:
        axis = replace(axis, power=0)
    return axis.volumes(Fraction(face.stagger), face.field.space_order // 2 * 2)


def _taps_across(face: BoundaryFace, written_out: Any) -> dict[int, Any]:
    """The weight of the point that lies so far outwards of the present one, if it is linear."""
    own = {a for a in accesses_in(written_out) if stepped(a.function) is stepped(face.field)}
    taps: dict[int, Any] = {}
    for access, coefficient in (linear_coefficients(written_out, own) or {}).items():
        offset = face.outward * (access.cells[face.position] - face.dimension)
        if not offset.is_Integer:
            return {}
        weight = sympy.Add(*(term * face.spacing**2 for term in sympy.Add.make_args(coefficient)))
        taps[int(offset)] = taps.get(int(offset), 0) + weight
    return taps


def _zigzag(shares: list[Any]) -> Any:
    return sympy.Add(*((-1) ** row * share for row, share in enumerate(shares)))


def _bounded_ratio(top: Any, bottom: Any, limit: int, field: DiscreteFunction) -> Any:
    """`top/bottom` up to a size of `1/limit`. Beyond that it falls off again, and has no pole."""
    larger = LargestSize(bottom, limit * top, _tiny(field))
    return sympy.UnevaluatedExpr(_ratio(top, larger) * _ratio(bottom, larger))


def _ratio(top: Any, bottom: Any) -> Any:
    """One division, which sympy must not merge with others and so take out of range."""
    ratio = top / bottom
    return ratio if ratio.is_number else sympy.UnevaluatedExpr(ratio)


def _tiny(field: DiscreteFunction) -> Any:
    """A number that keeps a divisor from zero, and is lost in rounding otherwise."""
    return sympy.Float(np.finfo(np.result_type(field.dtype, np.float32)).tiny * 2)


def _each_access(expr: Any, change: Callable[[Any, BoundaryFace], Any], face: BoundaryFace) -> Any:
    """Change the reads of those fields that meet a wall. `change` gets the field's own face."""
    changes = {}
    for access in set(accesses_in(expr)):
        field = access.function
        if face.dimension in field.dimensions:
            own = BoundaryFace(field, field.dimensions.index(face.dimension), face.side)
            changes[access] = change(access, own)
    return rewrite(expr, changes.get)


def _reflected(access: FieldAccess, face: BoundaryFace) -> Any:
    """The same read, on the other side of the wall."""
    indices = list(access.cells)
    indices[face.position] = 2 * face.edge - 2 * face.stagger - indices[face.position]
    return Indexed(face.field, *indices)


def _on_wall(access: FieldAccess, own: BoundaryFace) -> Any:
    """The value on the wall of the coefficient that `access` reads near it."""
    field = own.field
    first = own.edge - own.outward if own.stagger * own.outward > 0 else own.edge

    def inside(count: int) -> Any:
        indices = list(access.cells)
        indices[own.position] = first - own.outward * count
        return Indexed(field, *indices)

    nearest, kind = inside(0), np.dtype(field.dtype).kind
    if not own.stagger or kind not in "fc" or field.shape_global[own.position] <= 3:
        return nearest
    near, far = inside(1) - nearest, inside(2) - inside(1)
    if kind == "c":
        return nearest - near / 2
    # Half a point along the gentler of two slopes, but never so far that the sign changes.
    slope = Opaque("if_at_most", LargestSize(far), LargestSize(near), far, near)
    half = _ratio(LargestSize(nearest), 2 * LargestSize(nearest, slope, _tiny(field)))
    return nearest - half * slope
