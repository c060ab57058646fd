"""Extends a coefficient evenly across the boundaries of the field that it is differentiated with."""

import numpy as np

from stencilgen.dsl.discrete import DiscreteFunction
from stencilgen.ir.evaluation import Memory
from stencilgen.lowering.overrides import Actual
from stencilgen.runtime.storage import Storage


def mirrored(field: DiscreteFunction, actual: Actual, depths: dict[tuple[int, int], int]) -> Memory:
    """A copy with mirror images in each (axis, side) of the halo that its owner left at zero."""
    held, shape = actual.memory, actual.shape
    halo = tuple(
        (
            max(-first, depths.get((axis, 0), 0)),
            max(last + 1 - shape[axis], depths.get((axis, 1), 0)),
        )
        for axis, (first, last) in enumerate(held.limits)
    )
    storage = Storage(field.name, shape, halo, np.dtype(field.dtype), True)
    copy = Memory(storage.with_halo, storage.origin)
    copy.part(held.limits)[...] = held.values
    for (axis, side), depth in sorted(depths.items()):
        size, values = shape[axis], np.moveaxis(copy.values, axis, 0)
        outside = np.arange(size, size + depth) if side else np.arange(-depth, 0)
        image = 2 * side * (size - 1) - int(2 * field.place[field.dimensions[axis].axis]) - outside
        if not values[outside + copy.origin[axis]].any():
            values[outside + copy.origin[axis]] = values[
                np.clip(image, 0, size - 1) + copy.origin[axis]
            ]
    return copy
