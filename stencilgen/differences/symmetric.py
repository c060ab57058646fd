"""Weights along a stretched or radial axis that conserve energy, as those of an even axis do.

The polynomial weights of `axes.py` are the most accurate at each point. But their matrix is not
symmetric, so in a medium that varies some waves grow, and a source on the axis of symmetry loses
part of its strength. The weights here obey summation by parts. Each is a *link* between two points,
over the *volume* of the point where the derivative is taken:

    volume[i] * derivative[i] = sum(link[i, j] * area[i, j] * f[j])

| Derivative | Links |
|---|---|
| First, centred | The weights of an even axis |
| First, staggered | Polynomial one way, and their transpose on the way back |
| Second | Slopes over 1, 2, ... points, combined by Richardson extrapolation |

The area is 1, except along a radius. The volume is what makes the derivative exact for a straight
line, or for a parabola. The order is the scheme's as long as the spacing varies smoothly.
"""

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np

from stencilgen.differences import stencils
from stencilgen.differences.axes import LEAST_VOLUME, MARGIN, UnevenAxis, Values

_HALF = Fraction(1, 2)


class End(Enum):
    """What the operand of a derivative is beyond one end of the axis."""

    OPEN = auto()  # Whatever its halo holds.
    EVEN = auto()  # Its mirror image, but for the slope on the wall.
    ODD = auto()  # Its mirror image with the other sign, but for the value on the wall.
    SMOOTH = auto()  # Its smooth continuation, by ghost points of order 4.


class Weighting(Enum):
    """The choices for a derivative other than a `Symmetry`."""

    UNDECIDED = auto()  # It is written out before an Operator sees it.
    POLYNOMIAL = auto()
    MIDWAY = auto()  # On an even axis: as part of a flux, it is staggered at every order.


@dataclass(frozen=True)
class Symmetry:
    """Asks for symmetric weights. Of a staggered pair, the one at `anchor` stays polynomial."""

    ends: tuple[End, End]
    anchor: Fraction = Fraction(0)


@dataclass(frozen=True)
class Stencil:
    """A centred derivative of some `order`, whose result lies `target` cells above the nodes."""

    order: int
    target: Fraction
    points: int
    is_radial: bool

    @property
    def is_staggered(self) -> bool:
        return self.points % 2 == 0

    @property
    def has_symmetric_form(self) -> bool:
        """Whether the table above has it, and it is not a finite volume already."""
        if self.order == 1:
            return self.points > 2
        is_finite_volume = self.is_radial and self.points == 3
        return self.order == 2 and not self.is_staggered and not is_finite_volume


@lru_cache(maxsize=64)
def symmetric_weights(
    axis: UnevenAxis, stencil: Stencil, symmetry: Symmetry
) -> tuple[Values, Values]:
    """A row of weights for each row of the axis, and the volume of each row."""
    unused = stencil.points // 2 - _reach_that_fits(axis, stencil, symmetry.anchor)
    fitting = Stencil(stencil.order, stencil.target, stencil.points - 2 * unused, stencil.is_radial)
    rows = _Rows(axis, fitting, symmetry)
    weights = np.pad(rows.weights(), ((0, 0), (unused, unused)))
    offsets, source = range(stencil.points), stencil.target - Fraction(stencil.points - 1, 2)
    weigh = axis.radial_weights if stencil.is_radial else axis.derivative_weights
    for side, end in enumerate(symmetry.ends):
        if end is End.SMOOTH:
            polynomial = weigh(stencil.order, offsets, source, stencil.target)
            weights = np.where(_is_beside_wall(axis, stencil, side), polynomial, weights)
    if stencil.order == 1 and stencil.is_radial and axis.has_centre:
        weights = axis.folded_at_centre(weights, offsets, source)
    return weights, rows.volumes


def _is_beside_wall(axis: UnevenAxis, stencil: Stencil, side: int) -> Values:
    """The rows that stay polynomial beside ghost points of order 4, which are not symmetric anyway.

    The mirrored spacing has a kink at the wall, which would cost symmetric weights an order.
    """
    indices, width = axis.rows[:, None] + float(stencil.target), stencil.points // 2 * 2
    if not side:
        return indices < width
    first = len(axis.nodes) - 1 - width
    return indices > (max(first, 1 + width / 2) if axis.has_centre else first)


def _reach_that_fits(axis: UnevenAxis, stencil: Stencil, anchor: Fraction) -> int:
    """The most points on each side that leave every point a volume. Huge jumps allow fewer.

    It is the same for a derivative and for its transpose.
    """
    plain = Symmetry((End.OPEN, End.OPEN), anchor)
    places = (Fraction(0), _HALF) if stencil.is_staggered else (stencil.target,)
    for reach in range(stencil.points // 2, 1, -1):
        points = 2 * reach + stencil.points % 2
        kinds = (
            Stencil(stencil.order, place, points, is_radial)
            for place in places
            for is_radial in {False, axis.power > 0}
        )
        if all(_Rows(axis, kind, plain).has_room for kind in kinds):
            return reach
    return 1


class _Rows:
    """One derivative at all rows of an axis.

    `own` is a column with the index of each row's point, and `reads` has those of the points that
    it reads. Indices count nodes, so those of staggered points are halves.
    """

    def __init__(self, axis: UnevenAxis, stencil: Stencil, symmetry: Symmetry) -> None:
        self.axis, self.stencil, self.symmetry = axis, stencil, symmetry
        self.power = axis.power if stencil.is_radial else 0
        self.has_centre = stencil.is_radial and axis.has_centre
        self.edges = (0, len(axis.nodes) - 1)
        self.distances = np.arange(stencil.points) - (stencil.points - 1) / 2
        self.own = (axis.rows + float(stencil.target))[:, None]
        self.reads = self.own + self.distances
        self.gaps = axis.positions(self.reads) - axis.positions(self.own)

    def weights(self) -> Values:
        links = self.links * self._areas(self._mirrored_walls)
        for side in self._mirrored_walls:
            links = links + self._missing_flux(side)
        if self.stencil.order == 2:
            links[:, self.stencil.points // 2] -= links.sum(axis=1)
        volumes = self.volumes[:, None]
        weights = np.divide(links, volumes, out=np.zeros_like(links), where=volumes != 0)
        if self.has_centre:
            weights = self._with_mirrored_rows(weights, 0)
        for side in self._mirrored_walls:
            weights = self._with_mirrored_rows(weights, side)
        return weights

    @cached_property
    def links(self) -> Values:
        """Those of a Cartesian axis. A second derivative has none from a point to itself."""
        order, points, anchor = self.stencil.order, self.stencil.points, self.symmetry.anchor
        table = self.axis.staggered_links(anchor, points) if self.stencil.is_staggered else None
        if table is not None:
            taps = np.arange(points)
            if (self.stencil.target - anchor) % 1 == 0:
                return table[(self.own - float(anchor)).astype(int) % len(table), taps]
            return -table[(self.reads - float(anchor)).astype(int) % len(table), taps[::-1]]
        taylor = np.array(stencils.weights(order, range(points), Fraction(points - 1, 2)), float)
        if order == 1:
            return np.broadcast_to(taylor, self.reads.shape)
        return taylor * self.distances / np.where(self.distances == 0, 1, self.gaps)

    @cached_property
    def volumes(self) -> Values:
        """Each counts a whole cell, also where a wall cuts that in half."""
        volumes = self._volumes_from(self._areas())
        if self.axis.has_thin_core and 0 in self._mirrored_walls:
            # The wall's own tiny area would leave a node on it next to no volume, and a short step.
            cells = self.axis.whole_cell_volumes(self.stencil.target, is_radial=True)
            return np.where(self.own[:, 0] == 0, cells, volumes)
        return volumes

    @property
    def has_room(self) -> bool:
        """Whether no point has much less volume than its cell."""
        inside = (self.own[:, 0] >= 0) & (self.own[:, 0] <= self.edges[1])
        return bool((self.volumes >= LEAST_VOLUME * self._cell_volumes)[inside].all())

    def _volumes_from(self, areas: Values) -> Values:
        """Those that make it exact for the lowest power of the position that it does not remove."""
        position, gaps, power = self.axis.positions(self.own), self.gaps, self.power
        if not power:
            ratios = gaps**self.stencil.order / self.stencil.order
        elif self.stencil.order == 1:
            ratios = (position + gaps) / (power + 1)
        elif self._is_odd_about_centre:
            ratios = gaps * position / power
        else:
            ratios = gaps * (2 * position + gaps) / (2 * power + 2)
        return np.sum(self.links * areas * ratios, axis=1)

    @property
    def _cell_volumes(self) -> Values:
        low, high = (self.axis.positions(self.own[:, 0] + step) for step in (-0.5, 0.5))
        return (high * abs(high) ** self.power - low * abs(low) ** self.power) / (self.power + 1)

    # Along a radius

    @property
    def _is_odd_about_centre(self) -> bool:
        return self.has_centre and self.stencil.order == 2 and self.symmetry.ends[0] is End.ODD

    @property
    def _mirrored_walls(self) -> list[int]:
        """The sides of a radius at which the operand has a mirror image."""
        sides = (1,) if self.has_centre else (0, 1) if self.power else ()
        return [side for side in sides if self.symmetry.ends[side] in (End.EVEN, End.ODD)]

    def _areas(self, mirrored_walls: list[int] | None = None) -> Values:
        """The area of each link. Beyond a mirrored wall, symmetry needs that of the image."""
        reads = self.reads
        for side in mirrored_walls or ():
            reads = np.where(self._is_beyond(reads, side), 2 * self.edges[side] - reads, reads)
        areas = self._plain_areas(reads)
        if self.has_centre and not self._is_odd_about_centre:
            areas = areas + self._centre_correction * self._is_innermost(reads)
        return areas

    def _plain_areas(self, reads: Values) -> Values:
        near, far = self.axis.positions(self.own), self.axis.positions(reads)
        if self.stencil.order == 1 or not self.power:
            return abs(far) ** self.power
        # These give Taylor's weights back if the nodes are evenly spaced.
        return abs(near + far) / 2 if self.power == 1 else near * far

    @cached_property
    def _centre_correction(self) -> float:
        """What the innermost link gains in area, so that the first point has its cell's volume.

        A point source there then has its whole strength. Without this, the centre of a sphere
        would have no volume at all.
        """
        first = np.argmax(self.own >= 0)
        missing = self._cell_volumes - self._volumes_from(self._plain_areas(self.reads))
        return float(missing[first] / self._volumes_from(self._is_innermost(self.reads))[first])

    def _is_innermost(self, reads: Values) -> Values:
        """Whether each link goes through the flux that is nearest to the centre, and not on it."""
        if self.stencil.order == 1:
            through = abs(reads)
        else:
            through = np.where(abs(self.distances) == 1, abs(reads + self.own) / 2, 0)
        return through == through[through > 0].min()

    def _missing_flux(self, side: int) -> Values:
        """Links that restore what the mirrored areas take from a flux through the wall.

        They read only that flux, which is zero in the plain mirror image. So symmetry is kept.
        """
        is_first = self.stencil.order == 1
        if self.symmetry.ends[side] is not (End.ODD if is_first else End.EVEN):
            return np.zeros(self.reads.shape)
        mirrored = self.links * self._areas([side])
        lost = self.links * self._areas() - mirrored
        restored = np.sum(lost if is_first else lost * self.gaps, axis=1, keepdims=True)
        probe = self._flux_probe(side)
        return probe * (restored + self._flux_defect(side, mirrored + probe * restored))

    def _flux_probe(self, side: int) -> Values:
        """Weights that read the flux on a wall: the operand's value there, or else its slope."""
        from_wall = self.reads - self.edges[side]
        is_between = from_wall[0, 0] % 1 != 0
        if self.stencil.order == 1:
            return (abs(from_wall) == 0.5) / 2 if is_between else 1.0 * (from_wall == 0)
        step = 0.5 if is_between else 1
        (length,) = np.diff(self.axis.positions(self.edges[side] + np.array([-step, step])))
        return np.sign(from_wall) * (abs(from_wall) == step) / length

    def _flux_defect(self, side: int, links: Values) -> Values:
        """What the row nearest to a wall needs, so that a unit flux brings in just the wall's area.

        It is small unless the wall is within a few cells of the axis.
        """
        edge, outward = self.edges[side], 1 if side else -1
        wall, is_ghost = self.axis.nodes[edge], self._is_beyond(self.reads, side)
        # The operand that is zero inside, and has a unit flux on the wall.
        if self.stencil.order == 1:
            operand = 2 * is_ghost + (self.reads == edge)
        else:
            operand = 2 * is_ghost * (self.axis.positions(self.reads) - wall)
        depth = outward * (edge - self.own)
        share = np.where(depth == 0, 0.5, depth > 0)  # A point on the wall has half a cell.
        defect = outward * wall**self.power - np.sum(share * links * operand)
        return np.divide(defect, share, out=np.zeros(share.shape), where=(depth < 1) & (depth >= 0))

    def _with_mirrored_rows(self, weights: Values, side: int) -> Values:
        """A nested derivative reads rows beyond an end. Each is the image of a row inside."""
        images = 2 * self.edges[side] - self.own[:, 0] - float(self.stencil.target) + MARGIN
        mirrored = weights[np.clip(images.astype(int), 0, len(weights) - 1), ::-1]
        return np.where(
            self._is_beyond(self.own, side), (-1) ** self.stencil.order * mirrored, weights
        )

    def _is_beyond(self, indices: Values, side: int) -> Values:
        return indices > self.edges[1] if side else indices < 0
