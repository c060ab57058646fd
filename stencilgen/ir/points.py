"""The tables through which a sweep visits the grid cells around sparse points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.ir.algebra import mul
from stencilgen.ir.evaluation import Memory
from stencilgen.ir.expr import DOUBLE, INT, Access, Array, Expr, Parameter, Symbol
from stencilgen.ir.nodes import Axis, CellList, CellRuns, Sweep

TILED_AXES = 2  # Tiles are cut along so many leading axes, and a list of cells is indexed by them.


@dataclass(frozen=True)
class Image:
    """Of the weight `depth` points beyond an array, its point `inward` from the end gets so much.

    The kernel multiplies that by the factor with the number `factor`, unless that is 0.
    """

    depth: int
    inward: int
    weight: float
    factor: int = 0


@dataclass(frozen=True)
class WallImages:
    """One end of an axis of a field with a `bc` there."""

    images: tuple[Image, ...]
    stagger: float  # How far the last point of the array lies beyond the wall.
    sets_last_point: bool  # Then that counts as a ghost point, at depth 0.
    is_dirichlet: bool


@dataclass(frozen=True)
class PointTable:
    """A list of cells inside a `box`, with the number of each entry's point and its weights.

    A gather has an entry for each point, at its lowest corner, and `weights[entry, axis, corner]`.
    A scatter has an entry and a weight for each corner. If its entries are runs of corners, `ids`
    has an element for each run, and `run_weights[run, offset]` is its last axis's weight.
    Beside some walls, `factors[entry, axis]` is the number of a factor that the kernel works out.
    """

    points: CellList
    box: tuple[Axis, ...]
    ids: Array
    weights: Array
    run_weights: Array | None = None
    factors: Array | None = None

    @staticmethod
    def for_gather(name: str, indices: Sequence[Symbol]) -> "PointTable":
        points, box = _listed(name, indices, None)
        ids, weights = Array(f"{name}_ids", INT, 1), Array(f"{name}_weights", DOUBLE, 3)
        return PointTable(points, box, ids, weights)

    @staticmethod
    def for_scatter(name: str, indices: Sequence[Symbol], longest_run: int) -> "PointTable":
        """Runs keep the table of wide weights small. They lie along an axis that no tile cuts."""
        ids, weights = Array(f"{name}_ids", INT, 1), Array(f"{name}_weights", DOUBLE, 1)
        if longest_run <= 2 or len(indices) <= TILED_AXES:
            return PointTable(*_listed(name, indices, None), ids, weights)
        numbers, lengths = Array(f"{name}_runs", INT, 1), Array(f"{name}_lengths", INT, 1)
        runs = CellRuns(Symbol("offset"), longest_run, numbers, lengths)
        run_weights = Array(f"{name}_run_weights", DOUBLE, 2)
        return PointTable(*_listed(name, indices, runs), ids, weights, run_weights)

    @property
    def point(self) -> Expr:
        """The number of the sparse point that an entry belongs to."""
        entry, runs = self.points.entry, self.points.runs
        return Access(self.ids, (runs.of(entry) if runs else entry,))

    @property
    def weight(self) -> Expr:
        """Of a scatter's corner."""
        entry, runs = self.points.entry, self.points.runs
        weight = Access(self.weights, (entry,))
        if runs is None or self.run_weights is None:
            return weight
        return mul(weight, Access(self.run_weights, (runs.of(entry), runs.offset)))


def _listed(
    name: str, indices: Sequence[Symbol], runs: CellRuns | None
) -> tuple[CellList, tuple[Axis, ...]]:
    box = tuple(
        Axis(index, Parameter(f"{name}_{index.name}_m"), Parameter(f"{name}_{index.name}_M"))
        for index in indices
    )
    indexed = box[:TILED_AXES]
    points = CellList(
        entry=Symbol("entry"),
        count=Parameter(f"{name}_entries"),
        rank=len(box),
        cells=Array(f"{name}_cells", INT, 2),
        starts=Array(f"{name}_starts", INT, len(indexed)),
        origin=tuple(axis.first for axis in indexed),
        bucket=Parameter(f"{name}_bucket"),
        repeats=Array(f"{name}_repeats", INT, 1),
        runs=runs,
        most_repeats=Parameter(f"{name}_most_repeats"),
    )
    return points, box


def listed_cells(
    sweep: Sweep, count: int, box: Mapping[Symbol, range], memory: Mapping[Array, Memory]
) -> dict[Symbol, NDArray[Any]]:
    """The values that a sweep's indices take at its listed cells inside `box`, in order."""
    points = sweep.points
    assert points is not None
    indices = [axis.index for axis in sweep.axes[: points.rank]]
    columns = dict(zip(indices, memory[points.cells].values[:count].T, strict=True))
    columns[points.entry] = np.arange(count)
    if runs := points.runs:
        lengths = memory[runs.lengths].values[memory[runs.numbers].values[:count]]
        entries, offsets = np.nonzero(np.arange(runs.longest) < lengths[:, None])
        columns = {symbol: column[entries] for symbol, column in columns.items()}
        columns[runs.offset] = offsets
        columns[indices[-1]] += offsets
    inside = np.ones(len(columns[points.entry]), bool)
    for index in indices:
        inside &= np.isin(columns[index], box[index])
    return {symbol: column[inside] for symbol, column in columns.items()}
