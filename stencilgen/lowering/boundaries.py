"""Adds the sweeps that make declared boundaries hold.

Before a sweep reads a field across a boundary, the ghost points that it reaches are filled: from
the other end of a periodic axis, and otherwise from their mirror images. Points on a Dirichlet
boundary are set before they are read and after they are written.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stencilgen.dsl.discrete import DiscreteFunction
from stencilgen.ir.algebra import apply
from stencilgen.ir.expr import Array, Expr, Parameter, Stencil, walk
from stencilgen.ir.nodes import Body, Expression, Iteration, Node, Order, Sweep
from stencilgen.ir.regions import Region, Span, reads, writes
from stencilgen.ir.traversal import arrays_in, arrays_written, find, symbols_in
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.ghosts import Depths, Level, free_range, ghost_sweeps, held_sweeps


def apply_boundaries(body: Body, catalogue: Catalogue) -> Body:
    if not any(field.boundaries for field in catalogue.arrays):
        return body
    _note_coefficients(body, catalogue)
    result: list[Node] = []
    outside = _Placer(catalogue, None)
    for node in body:
        if isinstance(node, Sweep):
            result += outside.around(node)
        elif isinstance(node, Iteration):
            result += [*outside.finish(), *_around_loop(node, catalogue)]
            outside = _Placer(catalogue, None)
    return (*result, *outside.finish())


def _around_loop(loop: Iteration, catalogue: Catalogue) -> list[Node]:
    placer, sweeps = _Placer(catalogue, loop.index), find(Sweep, loop.body)
    body = [new for sweep in sweeps for new in placer.around(sweep)] + placer.finish()
    written = arrays_written(sweeps)

    def changes(sweep: Sweep) -> bool:
        return loop.index in symbols_in([sweep]) or not written.isdisjoint(arrays_in([sweep]))

    while more := arrays_written(filter(changes, body)) - written:
        written |= more
    return [*(s for s in body if not changes(s)), replace(loop, body=tuple(filter(changes, body)))]


@dataclass
class _Placer:
    """Goes through a run of sweeps, and knows which levels are fit to be read."""

    catalogue: Catalogue
    time: Expr | None

    def __post_init__(self) -> None:
        self.held: set[Level] = set()
        self.filled: dict[Level, Depths] = {}
        self.written: dict[Level, None] = {}

    def around(self, sweep: Sweep) -> list[Sweep]:
        targets = [level for region in writes(sweep) for level in self._levels(region, sweep)]
        needs: dict[Level, list[Depths]] = {}
        for region in reads(sweep):
            for level in self._levels(region, sweep):
                needs.setdefault(level, []).append(self._depths(region, sweep))
        before: list[Sweep] = []
        for level, each in needs.items():
            depths = _deepest(each)
            # A field's own update of a boundary point is about to be replaced anyway.
            if (
                depths
                or any(level.field is not target.field for target in targets)
                or not targets
                or sweep.points
            ):
                before += self._hold(level)
            if depths and _deepest([depths, self.filled.get(level, {})]) != self.filled.get(level):
                corners = any(len(one) > 1 for one in each)
                before += ghost_sweeps(level, depths, corners, self.catalogue)
                self.filled[level] = depths if corners or len(depths) == 1 else {}
        stale = arrays_written([sweep])
        self.held = {level for level in self.held if not self._uses(level) & stale}
        self.filled = {
            level: d for level, d in self.filled.items() if not self._uses(level) & stale
        }
        self.written |= dict.fromkeys(targets)
        return [*before, self._sparing_boundary(sweep, targets)]

    def finish(self) -> list[Sweep]:
        return [sweep for level in self.written for sweep in self._hold(level)]

    def _hold(self, level: Level) -> list[Sweep]:
        sweeps = [] if level in self.held else held_sweeps(level, self.catalogue)
        self.held.add(level)
        return sweeps

    def _uses(self, level: Level) -> set[Array]:
        return {self.catalogue.array(field) for field in (level.field, *level.sources)}

    def _levels(self, region: Region, sweep: Sweep) -> Iterator[Level]:
        field = self.catalogue.fields.get(region.array)
        if field is not None and field.boundaries:
            spans = [s for s, d in zip(region.spans, field.dimensions, strict=True) if d.is_Time]
            guard = sweep.guard
            tests = guard.args if guard and getattr(guard, "name", "") == "and" else [guard]
            timed = [
                t
                for t in tests
                if t
                and not t.arrays
                and all(s is self.time or isinstance(s, Parameter) for s in t.symbols)
            ]
            for offset in range(spans[0].low, spans[0].high + 1) if spans else [0]:
                # A level that is not the step plus a constant may exist only under the guard.
                base = spans[0].base if spans else None
                guarded = tuple(timed) if spans and not field.ring else ()
                yield Level(
                    field, Span(base, offset, offset) if spans else None, guarded, self.time
                )

    def _depths(self, region: Region, sweep: Sweep) -> Depths:
        """How far beyond each end of each bounded axis a region may reach."""
        field = self.catalogue.fields[region.array]
        radius = self.catalogue.radius_of(sweep)
        found = {}
        for position, (span, d) in enumerate(zip(region.spans, field.dimensions, strict=True)):
            if d in field.boundaries:
                if span.base is self.catalogue.index(d):
                    found[position] = (max(radius - span.low, 0), max(span.high + radius, 0))
                else:
                    found[position] = field.halo[position]
        return {position: depth for position, depth in found.items() if any(depth)}

    def _sparing_boundary(self, sweep: Sweep, targets: list[Level]) -> Sweep:
        """A recurrence would read the boundary points that it has overwritten, so skip them."""
        axes = list(sweep.axes)
        for i, axis in enumerate(axes):
            for target in targets if axis.order is not Order.FREE and not sweep.points else ():
                for span, d in zip(writes(sweep)[0].spans, target.field.dimensions, strict=True):
                    if span == Span(axis.index, 0, 0) and d in target.field.boundaries:
                        first, last = free_range(target.field, d, self.catalogue)
                        axes[i] = replace(
                            axis,
                            first=apply("max", axis.first, first),
                            last=apply("min", axis.last, last),
                        )
        return replace(sweep, axes=tuple(axes))


def _deepest(each: list[Depths]) -> Depths:
    found: dict[int, Any] = {}
    for depths in each:
        for position, sides in depths.items():
            found[position] = tuple(map(max, found.get(position, sides), sides))
    return dict(sorted(found.items()))


def _note_coefficients(body: Body, catalogue: Catalogue) -> None:
    """Find the unchanging fields that are differentiated along with one that is mirrored."""
    written = arrays_written(body)
    for stencil in (
        n for n in walk(s.value for s in find(Expression, body)) if isinstance(n, Stencil)
    ):
        fields = [catalogue.fields[a] for a in stencil.operand.arrays if a in catalogue.fields]
        dimension = catalogue.dimensions[stencil.axis]
        for side in (0, 1):
            bounded = [f for f in fields if f.boundaries.get(dimension, (None, None))[side]]
            for field in (
                f for f in fields if bounded and f not in bounded and dimension in f.dimensions
            ):
                if catalogue.arrays[field] not in written:
                    _note_mirror(field, dimension, side, body, catalogue)


def _note_mirror(
    field: DiscreteFunction, dimension: Any, side: int, body: Body, catalogue: Catalogue
) -> None:
    position = field.dimensions.index(dimension)
    regions = (
        r for sweep in find(Sweep, body) for r in reads(sweep) if r.array is catalogue.arrays[field]
    )
    depth = max(
        max(-r.spans[position].low, r.spans[position].high)
        for r in regions
        if r.spans[position].base
    )
    catalogue.mirrored.setdefault(field, {})[position, side] = depth
