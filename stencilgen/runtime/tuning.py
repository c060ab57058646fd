"""Chooses the number of threads and the tile sizes. Neither changes a bit of the result."""

import math
from functools import cache
from pathlib import Path

from stencilgen.ir.evaluation import Scalars, integer
from stencilgen.ir.expr import Symbol
from stencilgen.ir.kernel import Tiling

_POINTS_PER_THREAD = 8192  # With fewer in a step, waiting for each other costs more than it gains.
_TILES_PER_THREAD = 4
_VECTOR = 16  # A row is cut only at multiples of this, so that its pieces stay aligned.


def thread_count(points: int, available: int) -> int:
    return max(1, min(available, points // _POINTS_PER_THREAD))


def tile_sizes(tiling: Tiling, scalars: Scalars, threads: int) -> dict[Symbol, int]:
    """Stream along the first axis, through a cross-section that stays in the level-2 cache."""
    extents = [max(integer(extent, scalars), 1) for extent in tiling.extents]
    sizes = list(extents)
    room = cache_bytes() // 2 // max(tiling.depth, 1)
    for axis in range(1, len(sizes)):
        inner = math.prod(sizes[axis + 1 :])
        sizes[axis] = _even_share(extents[axis], max(room // inner, 8))
    if threads > 1:
        tiles = math.prod(-(-extent // size) for extent, size in zip(extents, sizes, strict=True))
        for axis, extent in enumerate(extents):
            # Whole multiples of the team keep every thread busy to the end.
            pieces = min(extent, threads // math.gcd(threads, tiles))
            if sizes[axis] == extent:
                sizes[axis], tiles = -(-extent // pieces), tiles * pieces
    if tiling.contiguous and sizes[-1] < extents[-1]:
        sizes[-1] = -(-sizes[-1] // _VECTOR) * _VECTOR
    return dict(zip(tiling.sizes, sizes, strict=True))


def _even_share(extent: int, most: int) -> int:
    """The size of the fewest equal pieces that are no longer than `most`."""
    return -(-extent // -(-extent // most))


@cache
def cache_bytes() -> int:
    """The size of one core's level-2 cache."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
    except (OSError, ValueError, LookupError):
        return 1 << 20
