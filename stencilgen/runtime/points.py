"""Works out, in float64, the cells and weights of points off the grid, sorted by cell."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.runtime.storage import aligned_copy

Values = NDArray[Any]
Weigh = Callable[[Values], tuple[Values, Values]]


@dataclass(frozen=True)
class Frame:
    """One axis of the grid. Only the corners from `first` to `last` count."""

    origin: float
    spacing: float
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Table:
    """Entries sorted by cell, inside the box from `first` to `last`. See `ir.nodes.Points`."""

    cells: Values
    starts: Values
    ids: Values
    weights: Values
    first: list[int]
    last: list[int]
    outside: int  # How many of the points lie outside the grid.


def scatter_table(
    coordinates: Values, ids: Values, frames: tuple[Frame, ...], weigh: Weigh
) -> Table:
    """An entry and a weight for each corner that gets a share of each point."""
    lowest, weights, outside = _corners(coordinates, frames, weigh)
    steps = np.array(list(product(range(weights.shape[-1]), repeat=len(frames))))
    shares = weights[:, np.arange(len(frames)), steps].prod(axis=-1)
    # A corner without a share is left out: in the halo, the expression may be 1/0.
    point, corner = np.nonzero(shares)
    return _sorted(lowest[point] + steps[corner], ids[point], shares[point, corner], outside)


def gather_table(
    coordinates: Values, ids: Values, frames: tuple[Frame, ...], weigh: Weigh
) -> Table:
    """An entry for each point, at its lowest corner, with a row of weights for each axis."""
    lowest, weights, outside = _corners(coordinates, frames, weigh)
    width = weights.shape[-1]
    for axis, frame in enumerate(frames):
        # Slide corners that have no weight into the domain, so that they read real values.
        for first, last in ((frame.first, frame.last), (0, frame.size - 1)):
            cell, row = lowest[:, axis], weights[:, axis]
            inside = np.maximum(np.minimum(cell, last - width + 1), first)
            source = np.arange(width) + (inside - cell)[:, None]
            slid = np.take_along_axis(row, source % width, 1) * ((source >= 0) & (source < width))
            whole = np.count_nonzero(slid, axis=1) == np.count_nonzero(row, axis=1)
            cell[whole], row[whole] = inside[whole], slid[whole]
    return _sorted(lowest, ids, weights, outside)


def _corners(
    coordinates: Values, frames: tuple[Frame, ...], weigh: Weigh
) -> tuple[Values, Values, int]:
    origin, spacing, size, first, last = np.array([list(vars(f).values()) for f in frames], float).T
    positions = np.clip((coordinates - origin) / spacing, -(2.0**52), 2.0**52)
    # A point meant for the edge may have passed through float32 on its way here.
    inside = np.clip(positions, 0, size - 1)
    on_grid = np.abs(positions - inside) <= np.finfo(np.float32).eps * size
    lowest, weights = weigh(np.where(on_grid, inside, positions))
    corners = lowest[..., None] + np.arange(weights.shape[-1])
    counted = (corners >= first[:, None]) & (corners <= last[:, None])
    return lowest, weights * counted, int(np.count_nonzero(~on_grid.all(axis=1)))


def _sorted(cells: Values, ids: Values, weights: Values, outside: int) -> Table:
    order = np.lexsort(cells.T[::-1])  # Stable, so the points of one cell keep their order.
    cells, rank = cells[order], cells.shape[1]
    first = cells.min(axis=0).tolist() if len(cells) else [0] * rank
    last = cells.max(axis=0).tolist() if len(cells) else [-1] * rank
    starts = np.searchsorted(cells[:, 0], np.arange(first[0], last[0] + 2)).astype(np.int64)
    return Table(
        *map(aligned_copy, (cells, starts, ids[order], weights[order])), first, last, outside
    )  # type: ignore[call-arg]
