"""Chooses the number of threads and the tile sizes. Neither changes a bit of the result."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

from stencilgen.exceptions import InvalidArgument
from stencilgen.ir.evaluation import Scalars, integer
from stencilgen.ir.expr import Parameter, Symbol
from stencilgen.ir.kernel import Kernel, Tiling

_POINTS_PER_THREAD = 8192  # With fewer in a step, waiting for each other costs more than it gains.
_MOST_THREADS = 1024
_THINNEST = 16  # A thinner tile reads too much of its neighbours.
_SHORTEST_ROW = 4096  # The prefetchers need long runs.
_VECTOR = 16  # A row is cut only at multiples of this, so that its pieces stay aligned.


def knobs(kernel: Kernel) -> list[Parameter]:
    return [kernel.threads, kernel.streaming, *(size for t in kernel.tilings for size in t.sizes)]


def tune(
    kernel: Kernel,
    scalars: Scalars,
    chosen: dict[Parameter, int],
    usable: Callable[[int | None], int],
) -> dict[Symbol, int]:
    """A value for each knob. `usable` gives the threads that can be had for those asked for."""
    wanted = chosen.get(kernel.threads)
    if wanted and wanted > _MOST_THREADS:
        raise InvalidArgument(f"`nthreads` can be at most {_MOST_THREADS}, not {wanted}.")
    points = max((integer(tiling.points, scalars) for tiling in kernel.tilings), default=0)
    threads = usable(wanted) if wanted else thread_count(points, usable(None))
    traffic = max((integer(s.points, scalars) * s.bytes for s in kernel.sections), default=0)
    values: dict[Symbol, int] = {kernel.streaming: int(should_stream(traffic))}
    for tiling in kernel.tilings:
        values |= tile_sizes(tiling, scalars, threads)
    values |= {knob: min(value, 2**40) for knob, value in chosen.items()}
    return values | {kernel.threads: threads}


def thread_count(points: int, available: int) -> int:
    return max(1, min(available, points // _POINTS_PER_THREAD))


def tile_sizes(tiling: Tiling, scalars: Scalars, threads: int) -> dict[Symbol, int]:
    """Stream along the first axis, through a cross-section that stays in the level-2 cache."""
    extents = [max(integer(extent, scalars), 1) for extent in tiling.extents]
    sizes = list(extents)
    room = cache_bytes(2) // max(tiling.depth, 1)
    for axis in range(1, len(sizes)):
        is_row = tiling.contiguous and axis == len(sizes) - 1
        most = max(room // math.prod(sizes[axis + 1 :]), _SHORTEST_ROW if is_row else _THINNEST)
        sizes[axis] = _pieces(extents[axis], _pieces(extents[axis], most))
    # Each thread gets a slab of its own, or if those would be thin, several tiles.
    sizes[0] = max(_pieces(extents[0], threads), min(extents[0], _THINNEST))
    for axis, extent in enumerate(extents):
        if (tiles := math.prod(map(_pieces, extents, sizes))) < threads:
            sizes[axis] = _pieces(extent, _pieces(extent, sizes[axis]) * _pieces(threads, tiles))
    if tiling.contiguous and sizes[-1] < extents[-1]:
        sizes[-1] = _pieces(sizes[-1], _VECTOR) * _VECTOR
    return dict(zip(tiling.sizes, sizes, strict=True))


def should_stream(traffic: int) -> bool:
    """Whether a sweep that moves so many bytes would push its own results out of the cache."""
    return traffic > cache_bytes(3)


def _pieces(length: int, size: int) -> int:
    return -(-length // size)


@cache
def cache_bytes(level: int) -> int:
    try:
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size").read_text().strip()
        return int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
    except (OSError, ValueError, LookupError):
        return {2: 1 << 20, 3: 32 << 20}[level]
