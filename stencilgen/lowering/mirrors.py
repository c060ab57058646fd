"""Continues a coefficient across the boundaries of the field that it is used with."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.dsl.discrete import DiscreteFunction
from stencilgen.ir.evaluation import Memory
from stencilgen.lowering.overrides import Actual
from stencilgen.runtime.storage import Storage


class Continuation(IntEnum):
    """Where two fields ask for different ones, the higher is taken."""

    EVEN = 0
    SLOPED = 1
    WRAPPED = 2


@dataclass(frozen=True)
class Extension:
    depth: int
    continuation: Continuation


def mirrored(
    field: DiscreteFunction, actual: Actual, extensions: Mapping[tuple[int, int], Any]
) -> Memory:
    """A copy with an Extension in each (axis, side) of the halo that its owner left at zero."""
    held, shape = actual.memory, actual.shape
    halo = [[-first, last + 1 - n] for (first, last), n in zip(held.limits, shape, strict=True)]
    for (axis, side), extension in extensions.items():
        halo[axis][side] = max(halo[axis][side], extension.depth)
    storage = Storage(field.name, shape, tuple(map(tuple, halo)), np.dtype(field.dtype), True)
    copy = Memory(storage.with_halo, storage.origin, storage)
    copy.part(held.limits)[...] = held.current()
    for (axis, side), extension in sorted(extensions.items()):
        values, below = np.moveaxis(copy.values, axis, 0), halo[axis][side]
        half_cells = int(2 * field.place[field.dimensions[axis].axis])
        # Seen from its other end, the high side of an axis is a low one.
        if side:
            values, half_cells = values[::-1], -half_cells
        if not values[:below].any():
            _extend(values[: below + shape[axis]], below, half_cells, extension.continuation)
    return copy


def _extend(values: NDArray[Any], below: int, half_cells: int, continuation: Continuation) -> None:
    """Fill what lies outside the boundary. `values[below]` is `half_cells` inside it."""
    domain = values[below:]
    if continuation is Continuation.WRAPPED:
        values[:below] = domain.take(np.arange(-below, 0), axis=0, mode="wrap")
        return
    first = int(half_cells < 0 and len(domain) > 1)
    outside = np.arange(-below, first)
    if continuation is Continuation.EVEN:
        values[: below + first] = domain.take(-half_cells - outside, axis=0, mode="clip")
        return
    nearest = domain.take(first + np.arange(3), axis=0, mode="clip")
    near, far = np.diff(nearest.astype(np.result_type(values, np.float64)), axis=0)
    # The gentler of two slopes, so that a jump next to the boundary is not carried on.
    slope = np.where(abs(near) < abs(far), near, far)
    values[: below + first] = nearest[0] + np.multiply.outer(outside - first, slope)
