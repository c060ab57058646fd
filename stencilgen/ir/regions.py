"""The box analysis: which part of which array a sweep touches from each of its points."""

from collections.abc import Iterable
from dataclasses import dataclass

from stencilgen.ir.algebra import add, shift, split_offset
from stencilgen.ir.expr import Access, Array, Expr, Stencil, walk
from stencilgen.ir.nodes import Expression, Sweep
from stencilgen.ir.traversal import find


@dataclass(frozen=True)
class Span:
    """The indices from `base + low` to `base + high`. Literal indices have no base."""

    base: Expr | None
    low: int
    high: int

    @staticmethod
    def at(index: Expr, width: int = 0) -> "Span":
        base, offset = split_offset(index)
        return Span(base, offset, offset + width)


@dataclass(frozen=True)
class Region:
    array: Array
    spans: tuple[Span, ...]

    @staticmethod
    def of(access: Access) -> "Region":
        return Region(access.array, tuple(map(Span.at, access.indices)))


def regions_read(roots: Iterable[Expr]) -> list[Region]:
    """What the expressions read, with the reach of nested stencils added up."""
    roots = list(roots)
    found: dict[Expr, list[Region]] = {}
    for node in walk(roots):
        regions = [region for arg in node.args for region in found[arg]]
        if isinstance(node, Access):
            regions.append(Region.of(node))
        elif isinstance(node, Stencil):
            regions = [wide for narrow in found[node.operand] for wide in _swept(narrow, node)]
            regions += [region for weight in node.weights for region in found[weight]]
        found[node] = list(dict.fromkeys(regions))
    return list(dict.fromkeys(region for root in roots for region in found[root]))


def _swept(region: Region, stencil: Stencil) -> list[Region]:
    axis, offsets = stencil.axis, stencil.offsets
    moving = [span for span in region.spans if span.base and axis in span.base.symbols]
    if all(span.base is axis for span in moving):
        spans = (
            Span(axis, s.low + min(offsets), s.high + max(offsets)) if s.base is axis else s
            for s in region.spans
        )
        return [Region(region.array, tuple(spans))]

    # An index such as 2*x does not move by the offsets themselves, so list each position.
    def moved(span: Span, offset: int) -> Span:
        if span.base is None:
            return span
        return Span.at(add(shift(span.base, axis, offset), span.low), span.high - span.low)

    return [Region(region.array, tuple(moved(s, k) for s in region.spans)) for k in offsets]


def writes(sweep: Sweep) -> list[Region]:
    targets = (statement.target for statement in find(Expression, sweep.body))
    return [Region.of(target) for target in targets if isinstance(target, Access)]


def reads(sweep: Sweep) -> list[Region]:
    """All that a sweep reads, apart from the old value that an update combines with."""
    roots = [sweep.guard] if sweep.guard else []
    for statement in find(Expression, sweep.body):
        roots += [*statement.target.args, statement.value]
    return regions_read(roots)
