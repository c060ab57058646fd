"""Memory for the arrays that derived kernels have of their own: its limits, and its allocation.

Such an array has no declared shape. It covers whatever the sweeps touch of it in the run at hand.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.indexmaps.forms import Limits
from stencilgen.ir.analysis.regions import AccessRegion, reads, writes
from stencilgen.ir.evaluation import Memory, Scalars, integer
from stencilgen.ir.expr import Array, Expr, Symbol
from stencilgen.ir.nodes import Node, Sweep
from stencilgen.ir.traversal import find
from stencilgen.storage.host import ALIGNMENT, MARGIN, Storage, padded_strides

IndexRange = tuple[int, int]  # The first and the last index along one axis.


def ranges_of(sweep: Sweep, scalars: Scalars) -> dict[Expr | None, IndexRange]:
    """The range of each index that a sweep runs over, apart from time."""
    counters = sweep.points.counters if sweep.points else ()
    return {
        axis.index: (integer(axis.first, scalars), integer(axis.last, scalars))
        for axis in (*sweep.axes, *counters)
        if axis.first.symbols <= scalars.keys()
    }


def _touched(sweep: Sweep) -> list[AccessRegion]:
    return reads(sweep) + writes(sweep)


def spans_of(
    body: Iterable[Node],
    scalars: Scalars,
    regions: Callable[[Sweep], list[AccessRegion]] = _touched,
) -> dict[Array, list[list[IndexRange | None]]]:
    """For each axis of each array, the ranges over which the sweeps use it.

    None stands for an index that does not simply run with the sweep, such as a time level.
    """
    found: dict[Array, list[list[IndexRange | None]]] = {}
    for sweep in find(Sweep, body):
        ranges = ranges_of(sweep, scalars)
        for region in regions(sweep):
            axes = found.setdefault(region.array, [[] for _ in region.spans])
            for position, span in enumerate(region.spans):
                own = None if region.array.slot_count(position) else ranges.get(span.base)
                axes[position].append(own and (own[0] + span.low, own[1] + span.high))
    return found


def covering(spans: list[list[IndexRange | None]] | None, least: Limits | None = None) -> Limits:
    """The limits that hold some spans of an array, and the `least` limits too.

    An axis of which neither tells anything has one element.
    """
    if spans is None:
        return least or ()
    found = []
    for position, own in enumerate(spans):
        ranges = list(filter(None, own))
        if least:
            ranges.append(least[position])
        firsts, lasts = zip(*(ranges or [(0, 0)]), strict=True)
        found.append((min(firsts), max(lasts)))
    return tuple(found)


def limit_values(limits: Mapping[Array, Limits]) -> dict[Symbol, Any]:
    """The values of the symbols that stand for the first and last indices of these arrays."""
    values: dict[Symbol, Any] = {}
    for array, own in limits.items():
        for symbols, ends in zip(array.limits, own, strict=False):
            values.update(zip(symbols, ends, strict=True))
    return values


def shape_of(limits: Limits) -> list[int]:
    return [max(last + 1 - first, 0) for first, last in limits]


def strides_of(array: Array, limits: Limits) -> list[int]:
    dtype: Any = array.dtype
    # The rows of a grid start on cache lines. A short last axis is not worth that.
    is_aligned = bool(array.zero_extended) or shape_of(limits)[-1] * dtype.itemsize >= ALIGNMENT
    return padded_strides(shape_of(limits), dtype.itemsize, is_aligned)


def bytes_of(array: Array, limits: Limits) -> int:
    return strides_of(array, limits)[0] * shape_of(limits)[0] + MARGIN


class _Carved(Storage):
    """Storage in a block of bytes that it is given."""

    is_reviewed = False  # The user would not know its name.

    def __init__(self, array: Array, limits: Limits, block: NDArray[np.uint8]) -> None:
        dtype: Any = array.dtype
        self.origin = tuple(-first for first, _ in limits)
        self._lay_out(block, shape_of(limits), strides_of(array, limits), dtype)
        self.domain = self.with_halo


def carved(array: Array, limits: Limits, block: NDArray[np.uint8]) -> Memory:
    """Memory at the start of a block, which has at least `bytes_of` the array."""
    storage = _Carved(array, limits, block)
    return Memory(storage.with_halo, storage.origin, storage)


def zeros(array: Array, limits: Limits) -> Memory:
    block = Storage(array.name, (bytes_of(array, limits),), ((0, 0),), np.dtype(np.uint8), False)
    return carved(array, limits, block.with_halo)


def clear(held: Memory) -> None:
    """Set to zero all of some memory that this module has made."""
    assert isinstance(held.owner, Storage)
    held.owner.with_padding.view(np.uint8).fill(0)


def copied(array: Array, held: Memory, limits: Limits | None = None) -> Memory:
    """A copy, with zeros wherever the `limits` are wider than those that are `held`."""
    copy = zeros(array, limits or held.limits)
    copy.part(held.limits)[...] = held.current()
    return copy


def domain_of(held: Memory, shape: tuple[int, ...]) -> NDArray[Any]:
    """The view that a field's `.data` would be."""
    return held.part(tuple((0, length - 1) for length in shape))
