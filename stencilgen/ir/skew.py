"""How far each stage of a time loop must trail the others along an axis.

Stage s of step n runs at position `x + lags[s] + n*slope` of a skewed axis. No dependence points
backwards along that axis, so it may be cut anywhere, and the pieces run one after the other.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import product

from stencilgen.ir.algebra import add, distance, is_linear, substitute
from stencilgen.ir.expr import Array, Symbol
from stencilgen.ir.nodes import Axis, Iteration, Order, Sweep
from stencilgen.ir.regions import Region, Span, hulls, reads, writes
from stencilgen.ir.traversal import arrays_written, find

_STEEPEST = 64


class Obstacle(Exception):
    """Why an axis cannot be skewed, in words for the user."""


@dataclass(frozen=True)
class Skew:
    """`ranges` are the positions of each stage. One without the axis stands where it acts."""

    index: Symbol
    slope: int
    lags: tuple[int, ...]
    ranges: tuple[Axis, ...]


@dataclass(frozen=True)
class _Touch:
    """An access of a stage. `reach` is from the stage's position to the elements, if known."""

    stage: int
    region: Region
    written: bool
    reach: tuple[int, int] | None


def skew_along(
    loop: Iteration, index: Symbol, unit: int = 1, folded: Container[Array] = ()
) -> Skew:
    """The least slope and lags that are multiples of `unit`. A `folded` ring may lack a slot."""
    sweeps, changing = find(Sweep, loop.body), arrays_written(loop.body)
    regions = [
        [
            (region, written)
            for written in (True, False)
            for region in _changing(sweep, written, changing)
        ]
        for sweep in sweeps
    ]
    places = {
        region.array: position
        for own in reversed(regions)
        for region, _ in own
        for position, span in enumerate(region.spans)
        if span.base is index
    }
    ranges = tuple(_range(sweep, index, places) for sweep in sweeps)
    touches: dict[Array, list[_Touch]] = defaultdict(list)
    for stage, own in enumerate(regions):
        for region, written in own:
            place = places.get(region.array)
            reach = None if place is None else _reach(region.spans[place], ranges[stage])
            touches[region.array].append(_Touch(stage, region, written, reach))
    gaps: dict[tuple[int, int, int], int] = {}
    for earlier, later, steps in _meetings(touches, loop, folded):
        gap = -(-_gap(earlier, later, sweeps, ranges) // unit)
        key = (earlier.stage, later.stage, steps)
        gaps[key] = max(gaps.get(key, gap), gap)
    slope = bisect_left(range(_STEEPEST), True, key=lambda s: bool(_lags(gaps, s, len(sweeps))))
    if not (lags := _lags(gaps, slope, len(sweeps))):
        raise Obstacle(f"a step reaches over more than {_STEEPEST} points along `{index.name}`")
    return Skew(index, slope * unit, tuple(lag * unit for lag in lags), ranges)


def _changing(sweep: Sweep, written: bool, arrays: set[Array]) -> list[Region]:
    return hulls([r for r in (writes if written else reads)(sweep) if r.array in arrays], sweep)


def _range(sweep: Sweep, index: Symbol, places: dict[Array, int]) -> Axis:
    if axis := next((axis for axis in sweep.axes if axis.index is index), None):
        if axis.order is not Order.FREE and not _runs_in_pieces(sweep, axis):
            raise Obstacle(f"`{sweep.label}` is a recurrence or a sum along `{index.name}`")
        return axis
    for region in (*writes(sweep), *reads(sweep)):
        if region.array in places:
            span = region.spans[places[region.array]]
            if (position := add(span.base or 0, span.low)).is_uniform:
                return Axis(index, position, position)
    raise Obstacle(f"`{sweep.label}` has no place along `{index.name}`")


def _runs_in_pieces(sweep: Sweep, axis: Axis) -> bool:
    """A forward recurrence does. A sum would be rounded at the end of each piece."""
    alone = all(other is axis or other.order is Order.FREE for other in sweep.axes)
    moves = all(any(span.base is axis.index for span in r.spans) for r in writes(sweep))
    return axis.order is Order.FORWARD and alone and moves and not sweep.points


def _reach(span: Span, axis: Axis) -> tuple[int, int] | None:
    if span.base is axis.index:
        return span.low, span.high
    # A mirror image, or a fixed index, is near if the stage is only a few points thick.
    base, found = span.base or add(0), []
    for end in (axis.first, axis.last):
        gap = distance(end, substitute(base, {axis.index: end}))
        if gap is None or not is_linear(base, axis.index):
            return None
        found.append(gap)
    return min(found) + span.low, max(found) + span.high


def _meetings(
    touches: dict[Array, list[_Touch]], loop: Iteration, folded: Container[Array]
) -> Iterator[tuple[_Touch, _Touch, int]]:
    """Each earlier and later access that must keep their order, and the fewest steps between."""
    direction = -1 if loop.order is Order.BACKWARD else 1
    for array, own in touches.items():
        for earlier, later in product(own, repeat=2):
            if not (earlier.written or later.written):
                continue
            least = int(earlier.stage >= later.stage)
            steps = [least]
            for position, (a, b) in enumerate(
                zip(earlier.region.spans, later.region.spans, strict=True)
            ):
                if a.base is b.base is loop.index:
                    steps = [direction * k for k in range(a.low - b.high, a.high - b.low + 1)]
                    if slots := array.slot_count(position):
                        counts = (slots, slots - (array in folded))
                        steps = [least + (k - least) % count for k in steps for count in counts]
            if steps := [k for k in steps if k >= least]:
                yield earlier, later, min(steps)


def _gap(earlier: _Touch, later: _Touch, sweeps: list[Sweep], ranges: tuple[Axis, ...]) -> int:
    """How far ahead of the later access's position the earlier one's may be."""
    if earlier.reach and later.reach:
        return later.reach[1] - earlier.reach[0]
    axis = ranges[later.stage]
    if (earlier.stage, earlier.region) == (later.stage, later.region) and axis.order is Order.FREE:
        return 0  # Along a free axis, each point has its own elements.
    unknown = later if earlier.reach else earlier
    raise Obstacle(
        f"`{sweeps[unknown.stage].label}` uses `{unknown.region.array.name}` at no fixed distance "
        f"along `{axis.index.name}`, as a sum, a periodic axis or a computed index does"
    )


def _lags(gaps: dict[tuple[int, int, int], int], slope: int, count: int) -> list[int]:
    """The longest paths through the stages, or nothing if a cycle keeps on growing."""
    lags = [0] * count
    for _ in range(count + 1):
        before = list(lags)
        for (earlier, later, steps), gap in gaps.items():
            lags[later] = max(lags[later], lags[earlier] + gap - steps * slope)
        if lags == before:
            return lags
    return []
