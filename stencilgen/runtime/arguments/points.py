"""Works out the tables through which a kernel reads and writes points that lie off the grid.

The first half finds, in float64 and one axis at a time, the grid points around each sparse point
and their weights. The second half combines the axes into the tables that `ir/points.py` describes:
entries sorted by cell, with an index in which a tile can look up its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.differences.axes import UnevenAxis
from stencilgen.ir.evaluation import Memory
from stencilgen.ir.expr import Array, Symbol
from stencilgen.ir.points import PointTable, WallImages
from stencilgen.storage.host import HostMemory, aligned_copy

Values = NDArray[Any]


@dataclass(frozen=True)
class GridAxis:
    """One axis of the grid, as a call has it.

    A sparse point's corners are the grid points around it that have a weight. Only those from
    `first` to `last` count.
    """

    origin: float
    spacing: float
    size: int
    first: int
    last: int
    stagger: float  # Where in its cell the field on the grid lives.
    periodic: bool
    # The boundary conditions of the field that is injected into.
    walls: tuple[WallImages | None, WallImages | None] = (None, None)
    ends: tuple[int, int] = (0, 0)  # The corners that are its first and last points.
    stretched: UnevenAxis | None = None  # If given, it takes the place of `origin` and `spacing`.

    def each_wall(self) -> Iterator[tuple[WallImages, int, int]]:
        """Each boundary, with the end of the array there and the direction that leads out."""
        for wall, end, outward in zip(self.walls, self.ends, (-1, 1), strict=True):
            if wall:
                yield wall, end, outward


@dataclass(frozen=True)
class AxisWeights:
    """Along one axis: which `index` gets what `weight` of which `point`. Sorted by point.

    `factor` is as for an Image.
    """

    point: Values
    index: Values
    weight: Values
    factor: Values

    def taken(self, chosen: Values) -> "AxisWeights":
        return AxisWeights(*(column[chosen] for column in vars(self).values()))


def positions_in(grid_axes: tuple[GridAxis, ...], coordinates: Values) -> tuple[Values, int]:
    """Coordinates in cells, and how many points lie outside the grid."""
    positions, on_grid = np.empty(coordinates.shape), np.ones(len(coordinates), bool)
    for axis, grid_axis in enumerate(grid_axes):
        if grid_axis.stretched:
            position = grid_axis.stretched.indices_at(coordinates[:, axis])
        else:
            position = (coordinates[:, axis] - grid_axis.origin) / grid_axis.spacing
            position = np.clip(position, -(2.0**52), 2.0**52)
        if grid_axis.periodic:
            # Twice, because a tiny negative number wraps to the size itself.
            positions[:, axis] = (position - grid_axis.stagger) % grid_axis.size % grid_axis.size
            continue
        inside = np.clip(position, 0, grid_axis.size - 1)
        near = np.abs(position - inside) <= tolerance(grid_axis)
        positions[:, axis] = np.where(near, inside, position) - grid_axis.stagger
        if (
            grid_axis.stretched and grid_axis.stagger
        ):  # Its points are not halfway in the nodes' indices.
            positions[:, axis] = grid_axis.stretched.indices_at(
                coordinates[:, axis], grid_axis.stagger
            )
        on_grid &= near
    return positions, int(np.count_nonzero(~on_grid))


def shares_of(lowest: Values, weights: Values) -> AxisWeights:
    """The weights along an axis, from each point's lowest corner and its row of weights."""
    # A corner without a share is left out: in the halo, the expression may be 1/0.
    point, corner = np.nonzero(weights)
    return AxisWeights(point, lowest[point] + corner, weights[point, corner], np.zeros_like(point))


def scattered(grid_axis: GridAxis, lowest: Values, weights: Values) -> AxisWeights:
    """Where the weights of an injection go along one axis."""
    shares = shares_of(lowest, _counted(grid_axis, lowest, weights))
    if grid_axis.periodic:
        return replace(shares, index=shares.index % grid_axis.size)
    for wall, end, outward in grid_axis.each_wall():
        shares = _reflected(shares, wall, end, outward)
    for wall, end, _ in grid_axis.each_wall():
        if not wall.stagger:  # A node on a wall stands for half a cell.
            shares = replace(shares, weight=shares.weight * np.where(shares.index == end, 2, 1))
    return shares


def _reflected(shares: AxisWeights, wall: WallImages, end: int, outward: int) -> AxisWeights:
    """The weights, with that of each ghost point handed to its mirror images inside."""
    depth = outward * (shares.index - end)
    is_ghost = depth >= (0 if wall.sets_last_point else 1)
    if not is_ghost.any():
        return shares
    parts = [shares.taken(~is_ghost)]
    for image in wall.images:
        own = shares.taken(depth == image.depth)
        index = np.full_like(own.index, end - outward * image.inward)
        factor = np.full_like(own.factor, image.factor)
        parts.append(AxisWeights(own.point, index, own.weight * image.weight, factor))
    return _merged(parts)


def _merged(parts: list[AxisWeights]) -> AxisWeights:
    """The weights, with all that one point gives to one index, under one factor, added up."""
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    shares = AxisWeights(*map(np.concatenate, columns))
    shares = shares.taken(np.lexsort((shares.index, shares.factor, shares.point)))
    keys = np.stack([shares.point, shares.factor, shares.index])
    heads = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
    totals = np.add.reduceat(shares.weight, heads)
    return replace(shares.taken(heads), weight=totals).taken(totals != 0)


def on_dirichlet_walls(grid_axis: GridAxis, lowest: Values, weights: Values) -> Values:
    """Whether the centre of each point's weights lies on such a wall, which then cancels them."""
    found = np.zeros(len(lowest), bool)
    for wall, end, outward in grid_axis.each_wall():
        if wall.is_dirichlet:
            corners = lowest[:, None] + np.arange(weights.shape[-1])
            moment = (weights * (corners - (end - outward * wall.stagger))).sum(axis=1)
            found |= np.abs(moment) < tolerance(grid_axis) * np.abs(weights.sum(axis=1))
    return found


def tolerance(grid_axis: GridAxis) -> float:
    """How many cells a point may miss the edge by, since it may have passed through float32."""
    return float(np.finfo(np.float32).eps * grid_axis.size)


def gathered(grid_axis: GridAxis, lowest: Values, weights: Values) -> tuple[Values, Values]:
    """The lowest corners and the weights of an interpolation along one axis."""
    weights, width = _counted(grid_axis, lowest, weights), weights.shape[-1]
    # Slide corners that have no weight into the domain, so that they read real values.
    for first, last in ((grid_axis.first, grid_axis.last), (0, grid_axis.size - 1)):
        inside = np.maximum(np.minimum(lowest, last - width + 1), first)
        source = np.arange(width) + (inside - lowest)[:, None]
        slid = np.take_along_axis(weights, source % width, 1) * ((source >= 0) & (source < width))
        is_complete = np.count_nonzero(slid, axis=1) == np.count_nonzero(weights, axis=1)
        lowest = np.where(is_complete, inside, lowest)
        weights = np.where(is_complete[:, None], slid, weights)
    return lowest, weights


def _counted(grid_axis: GridAxis, lowest: Values, weights: Values) -> Values:
    """The weights, with zeros for the corners that do not count."""
    corners = lowest[:, None] + np.arange(weights.shape[-1])
    return weights * ((corners >= grid_axis.first) & (corners <= grid_axis.last))


# The tables


Table = tuple[dict[Symbol, int], dict[Array, Memory]]  # The values of its parameters and arrays.

# The index has so many buckets for each entry, or else so many in all, if the box is that large.
_BUCKETS_FOR_AN_ENTRY = 4
_LEAST_BUCKETS = 1 << 14


def gather_table(table: PointTable, ids: Values, lowest: Values, weights: Values) -> Table:
    """An entry for each point, at its lowest corner, with a row of weights for each axis."""
    order = _order(list(lowest.T))
    scalars, memory = _indexed(table, table_memory(lowest[order]))
    return scalars, memory | {
        table.ids: table_memory(ids[order]),
        table.weights: table_memory(weights[order]),
    }


def scatter_table(table: PointTable, ids: Values, shares: Sequence[AxisWeights]) -> Table:
    """An entry for each way to choose one of a point's `shares` along each axis."""
    runs, memory = table.points.runs, dict[Array, Memory]()
    run_ends = None
    if runs:
        assert table.run_weights is not None
        heads, lengths, weights = _as_runs(shares[-1], runs.longest)
        memory = {runs.lengths: table_memory(lengths), table.run_weights: table_memory(weights)}
        shares = [*shares[:-1], heads]
    choices = _combinations(shares, len(ids))
    sorted_by = slice(-1 if runs else None)  # The axes of the sort. Runs lie along the last.
    order = _order([own.index[i] for own, i in zip(shares[sorted_by], choices, strict=False)])
    cells = table_memory(np.broadcast_to(np.int64(0), (len(order), len(shares))))
    weights = np.ones(len(order))
    for axis, own in enumerate(shares):
        choices[axis] = choices[axis][order]
        cells.values[:, axis] = own.index[choices[axis]]
        weights *= own.weight[choices[axis]]
    memory[table.weights] = table_memory(weights)
    if table.factors:
        factors = [own.factor[choice] for own, choice in zip(shares, choices, strict=True)]
        memory[table.factors] = table_memory(np.stack(factors, axis=1))
    if runs:
        run_ends = (heads.index + lengths - 1)[choices[-1]]
        memory |= {
            runs.numbers: table_memory(choices[-1]),
            table.ids: table_memory(ids[shares[-1].point]),
        }
    else:
        memory[table.ids] = table_memory(ids[shares[-1].point[choices[-1]]])
    del choices, order, weights  # Together they are as large as the table.
    scalars, listed = _indexed(table, cells, run_ends)
    return scalars, memory | listed


def _as_runs(shares: AxisWeights, longest: int) -> tuple[AxisWeights, Values, Values]:
    """Join each point's neighbouring shares: where each run starts, its length and its weights."""
    places = np.arange(len(shares.point))
    follows = np.zeros(len(places), bool)
    is_alike = (np.diff(shares.point) == 0) & (np.diff(shares.factor) == 0)
    follows[1:] = is_alike & (np.diff(shares.index) == 1)
    offsets = (places - np.maximum.accumulate(np.where(follows, 0, places))) % longest
    heads = np.flatnonzero(offsets == 0)
    weights = np.zeros((len(heads), longest))
    weights[np.cumsum(offsets == 0) - 1, offsets] = shares.weight
    starts = replace(shares.taken(heads), weight=np.ones(len(heads)))
    return starts, np.diff(heads, append=len(places)), weights


def _combinations(shares: Sequence[AxisWeights], points: int) -> list[Values]:
    """For each axis, the number of the share that each entry takes. They are in order of point."""
    point, choices = np.arange(points), list[Values]()
    for own in shares:
        counts = np.bincount(own.point, minlength=points)
        firsts, copies = np.cumsum(counts) - counts, counts[point]
        # The k-th copy of an entry takes the k-th share of its point.
        choice = np.repeat(firsts[point] - (np.cumsum(copies) - copies), copies)
        choice += np.arange(len(choice))
        choices = [*(np.repeat(earlier, copies) for earlier in choices), choice]
        point = own.point[choice]
    return choices


def _order(columns: list[Values]) -> Values:
    """The permutation that sorts entries by cell. Those of one cell keep their order."""
    count = len(columns[0])
    sizes = [int(column.max() - column.min()) + 1 if count else 0 for column in columns]
    if not 0 < count * math.prod(sizes) < 2**63:
        return np.lexsort(columns[::-1])
    # Sorting one array of numbers stays in the caches, as following an index does not.
    keys = np.zeros(count, np.int64)
    for column, size in zip([*columns, np.arange(count)], [*sizes, count], strict=True):
        keys *= size
        keys += column - column.min()
    keys.sort()
    return keys % count


def _indexed(table: PointTable, held: Memory, run_ends: Values | None = None) -> Table:
    """Sorted cells, with their box and their index. `run_ends` has the last cell of each run."""
    points, cells = table.points, held.values
    first = [int(column.min()) if len(cells) else 0 for column in cells.T]
    last = [int(column.max()) if len(cells) else -1 for column in cells.T]
    is_head = np.zeros(len(cells), bool)
    is_head[:1] = True
    for column in cells.T[: -1 if points.runs else None]:
        is_head[1:] |= column[1:] != column[:-1]
    deepest = 0
    if run_ends is not None and len(cells):
        last[-1] = int(run_ends.max())
        deepest = _deepest_overlap(is_head, cells[:, -1], run_ends)
    starts, bucket = _starts(cells, first, last)
    memory = {points.cells: held, points.starts: table_memory(starts)}
    heads, repeats = np.flatnonzero(is_head), np.zeros(len(cells), np.int64)
    repeats[heads] = np.diff(heads, append=len(cells))
    memory[points.repeats] = table_memory(repeats)
    scalars: dict[Symbol, int] = {points.count: len(cells), points.bucket: bucket}
    scalars[points.most_repeats] = deepest or int(repeats.max(initial=0))
    for axis, low, high in zip(table.box, first, last, strict=True):
        assert isinstance(axis.first, Symbol) and isinstance(axis.last, Symbol)
        scalars |= {axis.first: low, axis.last: high}
    return scalars, memory


def _deepest_overlap(starts_row: Values, firsts: Values, lasts: Values) -> int:
    """The most runs that cover one cell. Those of a row are together, from its `starts_row` on."""
    # Lay the rows end to end. The deepest place is then at the start of some run.
    starts = np.cumsum(starts_row) * (lasts.max() - firsts.min() + 1)
    ends = starts + lasts
    starts += firsts
    starts.sort()  # In place, since these arrays are as long as the table.
    ends.sort()
    ended = np.searchsorted(ends, starts)
    del starts, ends
    return int((np.arange(1, len(ended) + 1) - ended).max())


def _starts(cells: Values, first: list[int], last: list[int]) -> tuple[Values, int]:
    """Where each bucket's entries start, and how wide a bucket is along the second axis."""
    rows = last[0] - first[0] + 1
    if len(first) == 1:
        return np.searchsorted(cells[:, 0], first[0] + np.arange(rows + 1)), 1
    width, room = last[1] - first[1] + 1, max(_BUCKETS_FOR_AN_ENTRY * len(cells), _LEAST_BUCKETS)
    bucket = max(math.ceil(width / max(room // max(rows, 1), 1)), 1)
    columns = math.ceil(width / bucket) + 1  # An empty one closes each row.
    keys = (cells[:, 0] - first[0]) * columns + (cells[:, 1] - first[1]) // bucket
    counts = np.bincount(keys, minlength=rows * columns)
    return (np.cumsum(counts) - counts).reshape(rows, columns), bucket


def table_memory(values: Values) -> Memory:
    """A copy that a kernel can read, and that may stay on a device."""
    return Memory(aligned_copy(values), (0,) * values.ndim, HostMemory())
