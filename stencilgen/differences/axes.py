"""Weights and volumes along an axis whose points are not all alike: a stretched or a radial one.

A derivative there has a row of weights for each point: those of the polynomial through the actual
positions, as in Fornberg's method. Three conventions hold throughout:

- A staggered point lies midway between two nodes.
- Beyond each end, the points are the mirror images of those inside.
- A table has a row for each index from `-MARGIN` to `size + MARGIN - 1`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

MARGIN = 64
_HALF = Fraction(1, 2)
FULL_ANGLE = {0: 1.0, 1: 2 * math.pi, 2: 4 * math.pi}  # By the power of the radius.
LEAST_VOLUME = 0.25  # That a point may stand for, as a share of its cell's.
_MOST_STRETCHING = 12  # Found by trial, on random nodes and media.
_ITERATIONS = 100
_LEAST_CORE = 4  # In cells. At that radius, ghosts of order 4 lose up to 1.3% of a wall's flux.


@dataclass(frozen=True)
class UnevenAxis:
    """The `nodes` of an axis, across which areas grow as the position to some `power`.

    That is 1 for the radius of a cylinder, 2 for that of a sphere, and otherwise 0.
    """

    nodes: tuple[float, ...]
    power: int
    is_stretched: bool

    @property
    def has_centre(self) -> bool:
        """Whether it is a radius that starts on the axis of symmetry."""
        return self.power > 0 and self.nodes[0] == 0

    @property
    def has_thin_core(self) -> bool:
        """Whether it is a radius whose inner wall is only a few cells from the axis, as in a well.

        No polynomial follows a solution such as `log(r)` there.
        """
        first, second = self.nodes[:2]
        return self.power > 0 and 0 < first < _LEAST_CORE * (second - first)

    @cached_property
    def rows(self) -> Values:
        """The index of each row of a table."""
        return np.arange(-MARGIN, len(self.nodes) + MARGIN)

    def is_rough(self, order: int, nodes: slice = slice(None)) -> bool:
        """Whether the spacing changes too fast for polynomial weights of this order to be stable.

        That is by a factor of 2.1 from cell to cell at order 4, of 1.2 at 8, and of 1.05 at 16.
        """
        changes = np.diff(np.log(np.diff(self.nodes[nodes])))
        return bool(np.any(np.abs(changes) > _MOST_STRETCHING / order**2))

    def positions(self, indices: Values, place: Fraction | float = 0) -> Values:
        """Where the points lie that are `place` cells above the nodes with these indices."""
        nodes = np.array(self.nodes)
        last, length = len(nodes) - 1, nodes[-1] - nodes[0]
        # Mirrored at both ends, the spacings repeat after two lengths.
        periods = np.ceil((indices + float(place) - last) / (2 * last))
        signed = indices + float(place) - 2 * last * periods
        inside = np.interp(np.abs(signed), np.arange(len(nodes)), nodes)
        return 2 * length * periods + np.where(signed < 0, 2 * nodes[0] - inside, inside)

    def indices_at(self, positions: Values, place: Fraction | float = 0) -> Values:
        """The inverse of `positions`, linear between the points. It ends with the tables."""
        return np.interp(positions, self.positions(self.rows, place), self.rows)

    def distances_from_end(self, side: int, count: int) -> tuple[float, ...]:
        """Those of the nodes nearest to the low (0) or high (1) end, in units of the first."""
        indices = len(self.nodes) - 1 - np.arange(count) if side else np.arange(count)
        distances = np.abs(self.positions(indices) - self.nodes[-side])
        return tuple(map(float, distances / distances[1]))

    def distances_for_extrapolation(self, innermost: int, place: Fraction, outward: int) -> Values:
        """How many points beyond the `innermost` one each ghost would be, if the axis went on.

        An extrapolation over the indices must go that far to reach the ghost's mirrored position.
        """
        counts = np.arange(4)
        known = self.positions(innermost - outward * counts, place)
        weights = _lagrange_weights(0, known - self.positions(self.rows, place)[:, None])
        return -(weights @ counts)

    def derivative_weights(
        self, order: int, offsets: Sequence[int], source: Fraction, target: Fraction
    ) -> Values:
        """For each row, the weights of the points at `offsets`, in a derivative of this `order`.

        The operand lies `source` cells above the nodes, and the result `target` cells.
        """
        distances = np.array(offsets) + float(source - target)
        return self.polynomial_weights(order, self.rows + float(target), distances)

    def polynomial_weights(self, order: int, indices: Values, distances: Values) -> Values:
        """The same at any `indices`, for the points at these `distances`. Both may be halves."""
        samples = self.positions(indices[:, None] + distances)
        return _lagrange_weights(order, samples - self.positions(indices)[:, None])

    def radial_weights(
        self, order: int, offsets: Sequence[int], source: Fraction, target: Fraction
    ) -> Values:
        """The same for the radial part of a divergence (order 1) or of a Laplacian (order 2).

        That is `(r**m * f).dr / r**m`, where `f` is the operand or its derivative. The shortest
        centred stencils are finite volumes, so that they conserve exactly.
        """
        distances = [offset + source - target for offset in offsets]
        if order == 1 and distances == [-_HALF, _HALF]:
            return self._finite_volume_weights(target)
        if order == 2 and distances == [-1, 0, 1]:
            below, above = self._finite_volume_weights(target).T
            gaps = np.diff(self.positions(self.rows[:, None] + np.arange(-1, 2), target))
            below, above = below / gaps[:, 0], above / gaps[:, 1]
            return np.stack([-below, below - above, above], axis=1)
        slope = self.derivative_weights(order, offsets, source, target)
        value = self.derivative_weights(order - 1, offsets, source, target)
        radius = self.positions(self.rows, target)[:, None]
        # On the axis `f` vanishes, and `f/r` tends to its slope.
        weights = slope + self.power * np.divide(value, radius, out=slope.copy(), where=radius != 0)
        if order == 1 and self.has_centre:
            return self.folded_at_centre(weights, offsets, source)
        return weights

    def folded_at_centre(self, weights: Values, offsets: Sequence[int], place: Fraction) -> Values:
        """A radial flux is odd in `r`, so its values at `-r` are taken from those at `r`."""
        samples = self.rows[:, None] + np.array(offsets) + float(place)
        is_image = (samples[:, :, None] == -samples[:, None, :]) & (samples[:, :, None] < 0)
        handed_on = np.einsum("rk,rkj->rj", weights, is_image)
        return np.where(is_image.any(axis=2), 0, weights) - handed_on

    def _cell_ends(self, place: Fraction) -> tuple[Values, Values, Values, Values]:
        """The ends of each point's cell, and whether each was cut short by a wall on the point."""
        on_low, on_high = (self.rows + float(place) == end for end in (0, len(self.nodes) - 1))
        low = np.where(on_low, self.nodes[0], self.positions(self.rows, place - _HALF))
        high = np.where(on_high, self.nodes[-1], self.positions(self.rows, place + _HALF))
        return low, high, on_low, on_high

    def _cell_volumes(self, place: Fraction) -> Values:
        low, high, _, _ = self._cell_ends(place)
        return (high ** (self.power + 1) - low ** (self.power + 1)) / (self.power + 1)

    def whole_cell_volumes(self, place: Fraction, is_radial: bool) -> Values:
        """Volumes without the angle, or else widths. A cell that a wall cuts counts twice."""
        axis = self if is_radial else replace(self, power=0)
        _, _, on_low, on_high = self._cell_ends(place)
        return axis._cell_volumes(place) * np.where(on_low | on_high, 2, 1)

    def _finite_volume_weights(self, place: Fraction) -> Values:
        """The weights of the fluxes half a cell below and above a point, in its divergence."""
        low, high, on_low, on_high = self._cell_ends(place)
        inflow, outflow = low**self.power, high**self.power
        # Through a wall that lies on the point itself, the flux is the mean of the two.
        wall = (on_high * outflow - on_low * inflow) / 2
        fluxes = np.stack([wall - ~on_low * inflow, wall + ~on_high * outflow], axis=1)
        volumes = self._cell_volumes(place)[:, None]
        return np.divide(fluxes, volumes, out=np.zeros_like(fluxes), where=volumes != 0)

    def conservative_order(self, place: Fraction, order: int) -> int:
        """`order`, if a divergence of that order conserves a sum with positive weights; else 2."""
        if order <= 2 or self.power or self.staggered_links(place, order) is None:
            return 2
        return order

    def volumes(self, place: Fraction, order: int) -> Values:
        """The weights of an integral: those under which a divergence of this order conserves."""
        return FULL_ANGLE[self.power] * self._cell_volumes(place) * self.volume_ratios(place, order)

    def flux_weights(self, place: Fraction, order: int) -> Values:
        """Of the fluxes below and above each point, in a difference that conserves `volumes`."""
        return self._finite_volume_weights(place) / self.volume_ratios(place, order)[:, None]

    def staggered_links(self, place: Fraction, order: int) -> Values | None:
        """The weights of a staggered derivative at `place`, each row times its point's width.

        The rows cover one period of the mirrored axis, and each flux's weights add up to zero.
        None means that the nodes are too rough for that.
        """
        found = _telescoping_derivative(self, place, order)
        return None if found is None else found[0]

    def volume_ratios(self, place: Fraction, order: int) -> Values:
        """`volumes` over those of the cells."""
        if self.conservative_order(place, order) == 2:
            return np.ones(len(self.rows))
        found = _telescoping_derivative(self, place, order)
        assert found is not None
        _, ratios = found
        return ratios[self.rows % len(ratios)]


@lru_cache(maxsize=16)
def _telescoping_derivative(
    axis: UnevenAxis, place: Fraction, order: int
) -> tuple[Values, Values] | None:
    """`staggered_links`, and the factors that turn the widths of the cells into its widths.

    Such a derivative combines the differences between neighbouring fluxes. Its weighted sum
    telescopes if each difference gets a total weight of 1. That is a banded system over one period
    of the mirrored axis, which Jacobi's iteration solves.
    """
    period, offsets = np.arange(2 * len(axis.nodes) - 2), np.arange(-order // 2, order // 2)
    points = period + float(place)
    widths = axis.positions(points + 0.5) - axis.positions(points - 0.5)
    weights = axis.polynomial_weights(1, points, offsets + 0.5) * widths[:, None]
    of_differences = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    of_differences[:, 0] = 0  # The weights of a row add up to that, but for rounding.

    def at_fluxes(table: Values) -> Values:
        return np.sum([np.roll(table[:, i], offset) for i, offset in enumerate(offsets)], axis=0)

    ratios = np.ones(len(period))
    for _ in range(_ITERATIONS):
        residual = 1 - at_fluxes(ratios[:, None] * of_differences)
        ratios = ratios + residual / of_differences[:, order // 2]
        if not LEAST_VOLUME < ratios.min() <= ratios.max() < 1 / LEAST_VOLUME:
            return None
        if np.abs(residual).max() < 2e-15:
            break
    else:
        return None
    # The transpose is a derivative at the fluxes, which must have widths of their own.
    links = ratios[:, None] * weights
    gaps = axis.positions(points[:, None] + offsets + 0.5) - axis.positions(points)[:, None]
    between = axis.positions(points + 1) - axis.positions(points)
    return (links, ratios) if (at_fluxes(links * gaps) > LEAST_VOLUME * between).all() else None


def _lagrange_weights(order: int, distances: Values) -> Values:
    """Each row has the distances of some points from where their derivative is wanted."""
    weights = np.empty(distances.shape)
    for own in range(distances.shape[1]):
        # The lowest Taylor coefficients of the polynomial that is 1 here, and 0 at the others.
        series = np.zeros((order + 1, len(distances)))
        series[0] = 1
        for root in np.delete(distances, own, axis=1).T:
            times_distance = np.concatenate([np.zeros_like(series[:1]), series[:-1]])
            series = (times_distance - root * series) / (distances[:, own] - root)
        weights[:, own] = math.factorial(order) * series[order]
    return weights
