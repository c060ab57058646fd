"""A stencil whose weights differ from point to point, and how to find those of a given matrix.

Probing (`differences/colouring.py`) finds them without knowing how the matrix was written.

A matrix that reaches further than the offsets, as one of order 4 does, has its outer weights added
to inner ones of the same colour. That is close enough for a preconditioner.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from stencilgen.differences.colouring import colours_of
from stencilgen.solvers.linear.block import Array, Block, on_host
from stencilgen.storage.host import Storage

Offset = tuple[int, ...]
Points = tuple[Any, ...]  # An index that selects some points of a block.


def opposite(offset: Offset) -> Offset:
    return tuple(-k for k in offset)


def forward_half(offsets: tuple[Offset, ...]) -> tuple[Offset, ...]:
    """One of each pair of opposite offsets."""
    return tuple(offset for offset in offsets if offset > opposite(offset))


def box_offsets(ndim: int, radius: int) -> tuple[Offset, ...]:
    """All neighbours within a radius along each axis."""
    return tuple(k for k in product(range(-radius, radius + 1), repeat=ndim) if any(k))


def _as_slice(indices: Array) -> slice | None:
    """If they are evenly spaced. Slices are much the fastest way to index."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    return None if np.any(np.diff(indices) != step) else slice(indices[0], indices[-1] + 1, step)


def probes(
    block: Block, offsets: tuple[Offset, ...], is_wide: bool
) -> Iterator[tuple[list[Array], list[tuple[Offset, Points]]]]:
    """For each colour: where along each axis it lies, and the rows that see it at each offset."""
    radii = np.abs(offsets).max(0)
    colours = list(map(colours_of, block.shape_global, radii, block.periodic))

    def sees(axis: int, colour: int, shift: int) -> Array:
        owned, size = block.ranges[axis], block.shape_global[axis]
        neighbours = np.arange(owned.start, owned.stop) + shift
        exists = block.periodic[axis] | ((neighbours >= 0) & (neighbours < size))
        return exists & (colours[axis][neighbours % size] == colour)

    def having(axis: int, colour: int, shift: int) -> Array:
        """Outer weights of a colour that no neighbour has go to the nearest ones."""
        found = sees(axis, colour, shift)
        if is_wide and abs(shift) == 1:
            near = (sees(axis, colour, k) for k in range(-radii[axis], radii[axis] + 1))
            found |= ~np.any(list(near), 0)
        return np.flatnonzero(found)

    lines = {
        (axis, colour, shift): having(axis, colour, shift)
        for axis, radius in enumerate(radii)
        for colour in range(colours[axis].max() + 1)
        for shift in range(-radius, radius + 1)
    }
    slices = {key: _as_slice(line) for key, line in lines.items() if len(line)}
    for colour in product(*(range(line.max() + 1) for line in colours)):
        rows: list[tuple[Offset, Points]] = []
        for offset in offsets:
            keys = list(zip(range(block.ndim), colour, offset, strict=True))
            if all(key in slices for key in keys):
                box = tuple(slices[key] for key in keys)
                rows.append((offset, box if all(box) else np.ix_(*(lines[key] for key in keys))))
        yield list(map(np.equal, colours, colour)), rows


class StencilMatrix:
    """The matrix `row_sum*v + sum(taps(offset)*(v[offset] - v))`, in float32.

    The weights are stored by edges, each from a point to its neighbour at a forward offset.
    `forward` has the point's weight on the neighbour, and `backward` the neighbour's on the point.
    In a symmetric matrix those are one array. A point that is no unknown has no weights at all.
    """

    def __init__(self, block: Block, offsets: tuple[Offset, ...]) -> None:
        self.block, self.offsets, self.radius = block, offsets, int(np.abs(offsets).max())
        self._edges = forward_half(offsets)
        self.forward = self.backward = self._edge_array()
        self.row_sum = block.allocate(np.float32)

    def _edge_array(self) -> Storage:
        return self.block.allocate(np.float32, self.radius, rows=len(self._edges))

    @property
    def is_symmetric(self) -> bool:
        return self.forward is self.backward

    def taps(self, offset: Offset) -> Array:
        """Each point's weight on its neighbour at an offset. It can be written."""
        if offset in self._edges:
            return on_host(self.forward)[self._edges.index(offset)]
        edges = self.backward.on_host().with_halo[self._edges.index(opposite(offset))]
        return self._shifted(edges, offset)

    def axial(self, axis: int, side: int) -> Array:
        """The weights on the nearest neighbour to one side along an axis."""
        return self.taps(tuple(side * (a == axis) for a in range(self.block.ndim)))

    def _shifted(self, with_halo: Array, offset: Offset) -> Array:
        """For each point, the value at an offset from it."""
        pairs = zip(offset, self.block.shape, strict=True)
        return with_halo[tuple(slice(self.radius + k, self.radius + k + n) for k, n in pairs)]

    def probe(
        self,
        times: Callable[[list[Array]], Array],
        is_symmetric: bool = False,
        is_wide: bool = False,
    ) -> None:
        """Find the weights of a matrix. The last product is that with ones.

        `times` multiplies it by the vector that is the product of a line along each axis.
        """
        if is_symmetric:
            self.backward = self.forward
        elif self.is_symmetric:
            self.backward = self._edge_array()
        if is_wide:
            for edges in (self.forward, self.backward):
                edges.on_host().with_halo[...] = 0
        offsets = self._edges if is_symmetric else self.offsets
        groups = [offsets]
        if all(np.count_nonzero(offset) == 1 for offset in offsets):
            # With no diagonal neighbours, whole planes can have one colour, which takes fewer.
            groups = [tuple(o for o in offsets if o[axis]) for axis in range(self.block.ndim)]
        for group in groups:
            for lines, rows_by_offset in probes(self.block, group, is_wide):
                column_sums = times(lines)
                for offset, rows in rows_by_offset:
                    if is_wide:
                        self.taps(offset)[rows] += column_sums[rows]
                    else:
                        self.taps(offset)[rows] = column_sums[rows]
        on_host(self.row_sum)[...] = times([np.ones(size) for size in self.block.shape_global])
        if is_symmetric:
            self.make_symmetric()

    def make_symmetric(self) -> None:
        """Keep only the forward weights. Edges that start beyond the block lie in the halo."""
        self.backward = self.forward
        self.block.fill_halo(self.forward)

    def drop_taps_outside(self, is_unknown: Array) -> None:
        """Clear the weights on points that are no unknowns, which only outer weights can fill."""
        for taps, is_kept in self._taps_on(is_unknown):
            taps *= is_kept

    def detach_fixed_points(self) -> None:
        """Take a point whose row has no neighbours for a boundary value of the others.

        Such rows fix the value in an obstacle, as in `mask*u.laplace + (1 - mask)*u`.
        """
        is_coupled = np.zeros(self.block.shape, bool)
        for offset in self.offsets:
            is_coupled |= self.taps(offset) != 0
        for taps, is_kept in self._taps_on(is_coupled):
            on_host(self.row_sum)[...] -= taps * (1 - is_kept)
            taps *= is_kept

    def _taps_on(self, is_chosen: Array) -> Iterator[tuple[Array, Array]]:
        """For each offset: its weights, and 1 where they fall on a chosen point."""
        mask = self.block.allocate(np.int8, self.radius)
        mask.domain[...] = is_chosen
        self.block.fill_halo(mask)
        return ((self.taps(k), self._shifted(mask.with_halo, k)) for k in self.offsets)

    def row_scales(self) -> tuple[float, float]:
        """The largest row's size over the least one's, and the largest share of a sum in its row.

        A row's size is that of its weights together. Rows of zeros do not count.
        """
        least, greatest, share = math.inf, 0.0, 0.0
        for rows in self.block.slabs():
            sums = np.abs(on_host(self.row_sum)[rows])
            sizes = sums + sum(np.abs(self.taps(offset)[rows]) for offset in self.offsets)
            least = min(least, float(sizes.min(where=sizes > 0, initial=math.inf)))
            greatest = max(greatest, float(sizes.max(initial=0)))
            share = max(
                share, float(np.divide(sums, sizes, out=sums, where=sizes > 0).max(initial=0))
            )
        least, greatest = -self.block.greatest(-least), self.block.greatest(greatest)
        return greatest / least, self.block.greatest(share)

    def weigh_rows(self, lines: list[Array]) -> None:
        """Multiply each row by a factor from each axis."""
        for axis, line in enumerate(lines):
            if np.ptp(line):
                factor = self.block.broadcast(axis, line.astype(np.float32))
                for values in (*map(self.taps, self.offsets), on_host(self.row_sum)):
                    values *= factor

    def upwind(self) -> float:
        """Add the least diffusion that keeps advection from making Jacobi's method diverge.

        Return the largest share that advection has in a row.
        """
        return self.block.greatest(max(map(self._upwind_rows, self.block.slabs())))

    def _upwind_rows(self, rows: slice) -> float:
        taps = {offset: self.taps(offset)[rows] for offset in self.offsets}
        row_sum = on_host(self.row_sum)[rows]
        sign, skew = np.sign(row_sum - sum(taps.values())), np.zeros_like(row_sum)
        for edge in self._edges:
            one, other = taps[edge], taps[opposite(edge)]
            excess = sign * np.minimum(np.maximum(one, other), -np.minimum(one, other)).clip(0)
            one -= excess
            other -= excess
            skew += np.abs(one - other)
        diagonal = np.abs(row_sum - sum(taps.values()))
        bound = np.maximum((diagonal + sum(map(np.abs, taps.values()))) / 2, diagonal)
        return float(np.divide(skew, bound, out=skew, where=bound > 0).max())

    def inverse(self) -> tuple[Array, int]:
        """The dense pseudo-inverse of a whole block's matrix, and the size of its null space."""
        shape, numbers = self.block.shape, np.arange(math.prod(self.block.shape))
        matrix = np.diag(on_host(self.row_sum).ravel().astype(np.float64))
        for offset in self.offsets:
            neighbours = np.roll(numbers.reshape(shape), opposite(offset), range(len(shape)))
            matrix[numbers, neighbours.ravel()] += self.taps(offset).ravel()
            matrix[numbers, numbers] -= self.taps(offset).ravel()
        sizes = np.abs(matrix).max(1)  # Small rows must not be taken for a null space.
        scales = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        scaled = scales[:, None] * matrix
        inverse = np.linalg.pinv(scaled, 1e-12)
        rank = round(np.sum(inverse * scaled.T))  # The trace of a projection.
        return (sizes > 0)[:, None] * inverse * scales, int(np.count_nonzero(sizes)) - rank
