"""The owner-computes rule: a rank runs those points of a sweep whose results it owns.

    sweep x in a..b: u[x + 1] = f[x - 2]
=>  sweep x in max(a, own_m - 1)..min(b, own_M - 1)

The index that picks the rank, here `x + 1`, is the sweep's owner index. Where all ranks hold a copy
of the target, it is the index of a value that the sweep reads.

A recurrence along a split axis cannot be divided so. A short one, such as a mirror, runs if one
rank owns all of it, and the others are refused.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

from stencilgen.exceptions import Unsupported
from stencilgen.ir.algebra import (
    add,
    all_of,
    apply,
    compare,
    conjuncts,
    distance,
    mul,
    split_offset,
    substitute,
)
from stencilgen.ir.analysis.dependences import meetings
from stencilgen.ir.analysis.regions import AccessRegion, Span, reads, writes
from stencilgen.ir.distribution import (
    ArrayDistribution,
    ArrayDistributions,
    RankRange,
    SingleOwnerRule,
    SplitDimension,
)
from stencilgen.ir.expr import Access, Array, Expr, Number, Op, Parameter
from stencilgen.ir.nodes import Axis, Body, Expression, Halo, Order, ScanStatement, Sweep
from stencilgen.ir.traversal import arrays_in, arrays_written, find, subexpressions


@dataclass(frozen=True)
class OwnerIndex:
    """A rank runs the points at which `position`, an index of a dimension, is within `bounds`."""

    dimension: SplitDimension
    position: Expr
    bounds: RankRange

    @property
    def tests(self) -> list[Expr]:
        """The conditions for that."""
        low, high = self.bounds
        return [compare("<=", low, self.position), compare("<=", self.position, high)]


class Ownership:
    """Knows how each array is distributed, the temporaries that the lowering has made included."""

    def __init__(self, body: Body, distributions: ArrayDistributions) -> None:
        self.distributions = dict(distributions)
        # For the float64 accumulator of a sum: its target, and the axes that it has of that.
        self.accumulators: dict[Array, tuple[Array, tuple[int, ...]]] = {}
        for sweep in find(Sweep, body):
            statement = sweep.body[0] if sweep.widens else None
            if (
                sweep.widens
                and isinstance(statement, Expression)
                and isinstance(statement.target, Access)
                and statement.target.array.is_transient  # In a derivative it is an argument.
            ):
                wide, source = statement.target.array, sweep.widens
                ends = [first.symbols for first, _ in source.limits]
                positions = tuple(ends.index(origin.symbols) for origin in wide.origin)
                self.accumulators[wide] = source, positions
                self.distributions[wide] = tuple(
                    self.array_distribution(source)[i] for i in positions
                )

    def array_distribution(self, array: Array) -> ArrayDistribution:
        return self.distributions.get(array) or (None,) * array.rank

    def positions(self, region: AccessRegion) -> Iterator[tuple[int, SplitDimension, Span]]:
        """Each axis of a region that is cut, with its span in the indices of the dimension."""
        pairs = zip(self.array_distribution(region.array), region.spans, strict=True)
        for position, (cut, span) in enumerate(pairs):
            if cut:
                yield position, cut[0], Span(span.base, span.low + cut[1], span.high + cut[1])

    def of(self, sweep: Sweep, time: Axis | None, halo: Halo | None) -> "OwnedSweep":
        """A sweep with its owner indices. It may stand in a `time` loop, and in a `halo`."""
        targets = [self._owner_indices(region) for region in writes(sweep)]
        is_scattered = any(own != targets[0] for own in targets)
        # The reverse of a mirror writes a ghost point and its image, which one rank must own.
        is_mirror = sweep.fills_halo and all(own.keys() == targets[0].keys() for own in targets)
        if is_scattered and not is_mirror:
            raise Unsupported(
                f"`{sweep.label}` hands a running value from point to point, which cannot be done "
                "across ranks. Run it on a Grid with `comm=MPI.COMM_SELF`."
            )
        owner_indices, axes = dict(targets[0]), {axis.index: axis for axis in sweep.axes}
        spans = [(dimension, s) for r in reads(sweep) for _, dimension, s in self.positions(r)]
        # A loop comes first, and then a fixed index.
        spans.sort(key=lambda pair: (pair[1].base not in axes, not pair[1].ends[0].is_uniform))
        for dimension, span in spans:
            position = span.base if span.base in axes else span.ends[0]
            owner_indices.setdefault(
                dimension.axis, OwnerIndex(dimension, position, dimension.bounds)
            )
        partial = tuple(sorted(owner_indices.keys() - targets[0].keys()))
        return OwnedSweep(sweep, time, halo, tuple(owner_indices.values()), partial, self)

    def separated(self, sweep: Sweep) -> list[Sweep]:
        """Loop fission, for those sweeps of a derivative whose statements need one each."""
        parts = [replace(sweep, body=(statement,)) for statement in sweep.body]
        targets = [isinstance(one, Expression) and one.target for one in sweep.body]
        if len(parts) < 2 or not all(isinstance(target, Access) for target in targets):
            return [sweep]
        # The reverse of a periodic wrap writes on two ranks. It moves values from ghost points to
        # points of the domain, so none of its points depends on another.
        bases = (span.base for region in writes(sweep) for _, _, span in self.positions(region))
        if sweep.fills_halo and any(isinstance(base, Op) and base.name == "mod" for base in bases):
            return parts
        # A value and its tangent each need their own exchange, or their own reduction.
        is_replicated = any(region.array not in self.distributions for region in writes(sweep))
        are_independent = all(
            arrays_written([one]).isdisjoint(arrays_in([other]))
            for one, other in permutations(parts, 2)
        )
        return parts if are_independent and (is_replicated or sweep.rule == "wrap") else [sweep]

    def _owner_indices(self, target: AccessRegion) -> dict[int, OwnerIndex]:
        cut = self.positions(target)
        return {
            dimension.axis: OwnerIndex(dimension, span.ends[0], dimension.bounds)
            for _, dimension, span in cut
        }


@dataclass(frozen=True)
class OwnedSweep:
    """A sweep and its owner indices.

    Along the `partial` axes of the mesh, each rank holds a copy of the target, and so computes
    only a part of its value.
    """

    sweep: Sweep
    time: Axis | None
    halo: Halo | None  # That of which it is a face.
    owner_indices: tuple[OwnerIndex, ...]
    partial: tuple[int, ...]
    ownership: Ownership

    def on_own_points(self) -> "OwnedSweep":
        """The same sweep without its ghost zones."""
        owner_indices = tuple(
            replace(owner, bounds=owner.dimension.bounds) for owner in self.owner_indices
        )
        return (
            self
            if owner_indices == self.owner_indices
            else replace(self, owner_indices=owner_indices)
        )

    def scatters_along(self, owner: OwnerIndex) -> bool:
        """Whether it also writes at other indices of a dimension than the owner index."""
        return any(
            dimension is owner.dimension and span.ends[0] != owner.position
            for region in writes(self.sweep)
            for _, dimension, span in self.ownership.positions(region)
        )

    def loop_of(self, owner: OwnerIndex) -> Axis | None:
        """The loop whose bounds can be clipped to apply an owner index, if there is one."""
        base = split_offset(owner.position)[0]
        match base:
            case Op("floordiv", (index, Number(step))) if step > 0:
                base = index
        return next((axis for axis in self.sweep.axes if axis.index is base), None)

    @cached_property
    def clipped(self) -> tuple[tuple[Axis, ...], tuple[Expr, ...]]:
        """The axes that a rank runs over, and the tests of the owner indices that are not loops."""
        axes, tests = {axis.index: axis for axis in self.sweep.axes}, list[Expr]()
        for owner in self.owner_indices:
            low, high = owner.bounds
            if (loop := self.loop_of(owner)) is None:
                tests += owner.tests
                continue
            (base, offset), axis = split_offset(owner.position), axes[loop.index]
            start, stop = add(low, -offset), add(high, -offset)
            if isinstance(base, Op):
                start, stop = mul(base.args[1], start), add(mul(base.args[1], add(stop, 1)), -1)
            first, last = apply("max", axis.first, start), apply("min", axis.last, stop)
            if self.sweep.points:  # Even an empty range is looked up in their table.
                first = apply("min", first, add(loop.last, 1))
                last = apply("max", last, add(loop.first, -1))
            axes[loop.index] = replace(axis, first=first, last=last)
        return tuple(axes.values()), tuple(tests)

    def confine(self, sweep: Sweep) -> Sweep:
        """This sweep, or one with its axes, on the points of one rank."""
        axes, tests = self.clipped
        # A computed index may be safe only under the guard, and the guard only on the owner.
        fixed = [test for test in tests if not test.arrays]
        guard = all_of([*fixed, *conjuncts(sweep.guard), *tests])
        own = {axis.index: axis for axis in axes}
        body = tuple(
            replace(s, across=tuple(own[a.index] for a in s.across))
            if isinstance(s, ScanStatement)
            else s
            for s in sweep.body
        )
        return replace(sweep, axes=axes, guard=guard, body=body)

    @cached_property
    def wall(self) -> tuple[int, Axis] | None:
        """For a sweep that sets a physical boundary: that axis of the array, and its loop."""
        if self.sweep.rule not in ("value", "mirror", "wrap"):
            return None
        layers = {a.index: a for a in self.sweep.axes if distance(a.first, a.last) is not None}
        spans = enumerate(writes(self.sweep)[0].spans)
        walls = [(position, layers[s.base]) for position, s in spans if s.base in layers]
        return walls[0] if len(walls) == 1 else None

    @property
    def outside(self) -> int | None:
        """The axis of the target along which all that is written lies beyond the domain."""
        return self.wall[0] if self.wall and self.sweep.rule != "value" else None

    @property
    def wraps(self) -> bool:
        """Whether it wraps a periodic axis that is split. An exchange then does all its work."""
        if self.outside is None or self.sweep.rule != "wrap":
            return False
        return bool(self.ownership.array_distribution(writes(self.sweep)[0].array)[self.outside])

    @cached_property
    def computed_indices(self) -> frozenset[Array]:
        """The split arrays whose values are used in an index."""
        accesses = (node for node in subexpressions([self.sweep]) if isinstance(node, Access))
        used = frozenset[Array]().union(*(i.arrays for a in accesses for i in a.indices))
        return used & self.ownership.distributions.keys()


def recurrences(one: OwnedSweep) -> list[tuple[OwnerIndex, Axis | None]]:
    """The owner indices along which a point may read what another one writes."""
    if not any(other in reads(one.sweep) for _, other, _ in meetings(one.sweep)):
        return []
    loops = ((a, one.loop_of(a)) for a in one.owner_indices if not a.position.is_uniform)
    return [(a, loop) for a, loop in loops if not (loop and loop.order is Order.FREE)]


def confined(one: OwnedSweep) -> Iterator[SingleOwnerRule]:
    """The preconditions that a sweep's mirrors and short recurrences lie within one rank's part."""
    for owner in one.owner_indices:
        loop, name = one.loop_of(owner), owner.dimension.name
        is_mirror = bool(one.wall and one.wall[1] is loop and not one.wraps)
        if one.scatters_along(owner) and not loop:
            raise Unsupported(f"`{one.sweep.label}` writes all over `{name}`. {_remedy(owner)}")
        if loop and (is_mirror or one.scatters_along(owner)):
            regions = reads(one.sweep) + writes(one.sweep)
            cut = (p for r in regions for p in one.ownership.positions(r))
            spans = [span for _, dimension, span in cut if dimension is owner.dimension]
            indices = [end for span in spans for end in span.ends]
            why = f"The boundary of `{writes(one.sweep)[0].array.name}` along `{name}`"
        elif loop and (owner, loop) in recurrences(one) and not one.wraps:
            indices, why = [], f"The recurrence `{one.sweep.label}` along `{name}`"
        else:
            continue
        ends = [
            substitute(index, {loop.index: end})
            for index in (owner.position, *indices)
            for end in (loop.first, loop.last)
        ]
        if not all(end.is_uniform for end in ends):
            raise Unsupported(f"{why} depends on values from all over that axis. {_remedy(owner)}")
        refusal = f"{why} reaches over more than one rank's part. Use fewer ranks along it."
        yield SingleOwnerRule(owner.dimension, loop, tuple(dict.fromkeys(ends)), refusal)


def refuse_unfit(one: OwnedSweep) -> None:
    """Refuse a long recurrence, a scan or a sort along a split axis."""
    label = one.sweep.label
    for owner, loop in recurrences(one):
        bases = {split_offset(end)[0] for end in (loop.first, loop.last)} if loop else set()
        spans_axis = len(bases) == 2 and all(isinstance(base, Parameter) for base in bases)
        if not loop or spans_axis or owner.dimension.axis in one.partial:
            raise Unsupported(
                f"`{label}` is a recurrence along `{owner.dimension.name}`, which is split over "
                f"ranks: each would have to wait for the one before. {_remedy(owner)}"
            )
    whole = {axis.index for axis in one.sweep.axes if axis.order is Order.WHOLE}
    for owner in one.owner_indices if one.sweep.scans else ():
        if owner.position.symbols & whole or owner.dimension.axis in one.partial:
            raise Unsupported(
                f"`{label}` scans or sorts values that are split over ranks along "
                f"`{owner.dimension.name}`, and needs whole lines on each rank. {_remedy(owner)}"
            )


def _remedy(owner: OwnerIndex) -> str:
    """How to keep the dimension of an owner index whole."""
    if owner.dimension.numbers_points:
        return "Put the values in a Function without a `grid`, of which each rank holds all."
    return "Give the Grid a `topology` with 1 along that axis."
