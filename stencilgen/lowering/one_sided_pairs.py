"""Finds two fields that feed each other through one-sided differences which lean the same way.

    q = -u.dx;  u.forward = u - dt*q.dx                       heat flow, with a stored flux
    v.forward = v + dt*p.dx;  p.forward = p + dt*v.forward.dx      a wave, with no staggering

At orders 1 and 2, `.dx` is a two-point difference. Two that lean the same way make the shortest
wave on the grid grow, however short the step. Within one expression, `dsl/expressions/fluxes.py`
centres them. That would move a stored field, which is for its author to do, so this is warned of.

Upwinding and viscosity can make such a pair stable. So there is no warning if its fields, or those
that they exchange values with, have any other stencil along that axis.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby
from typing import Any, NamedTuple

from stencilgen import conventions
from stencilgen.dsl.actions import HostEquation
from stencilgen.dsl.dimensions import Dimension, displacement
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import FieldAccess
from stencilgen.dsl.expressions.fluxes import compact
from stencilgen.dsl.expressions.search import fields_in, nodes
from stencilgen.dsl.expressions.staggering import evaluated_for
from stencilgen.dsl.expressions.taps import Partial
from stencilgen.dsl.fields.sparse import PointTransfer
from stencilgen.dsl.runge_kutta import StageFunction
from stencilgen.exceptions import warn
from stencilgen.lowering.operands import is_timed, owner_of
from stencilgen.lowering.temporaries import with_inherited_loops


class Read(Enum):
    """How an equation reads a field, along one axis."""

    AT_THE_POINT = auto()
    FORWARD = auto()
    BACKWARD = auto()
    OTHER_STENCIL = auto()


class Link(NamedTuple):
    """An equation for `target` reads `source`. Each is a field or a scalar."""

    target: Any
    source: Any
    read: Read


def warn_of_one_sided_pairs(equations: list[Eq]) -> None:
    """Warn if these scalar equations have such a pair."""
    if not conventions.current.compact_nested_derivatives or not _candidate_axes(equations):
        return
    for is_loop, group in groupby(with_inherited_loops(equations), is_timed):
        loop = list(group)
        for axis in _candidate_axes(loop) if is_loop else ():
            if link := _unstable_link(list(_links(loop, axis))):
                warn(_message(link.target.name, link.source.name, axis.name))
                return


def _message(first: str, second: str, axis: str) -> str:
    return (
        f"`{first}` and `{second}` are each computed from the other's `.d{axis}`, which at "
        "`space_order` 1 or 2 is one-sided. Both lean the same way, so a long run blows up at "
        f"any time step. Declare one field with `staggered={axis}` and the other with "
        f"`staggered=NODE`; or write `.d{axis}c` at `space_order=2`; or choose each "
        "derivative's points with `side=`."
    )


def _is_left_to_default(derivative: Derivative, partial: Partial) -> bool:
    """Whether it is a first derivative in space of low order, whose points nobody has chosen."""
    is_chosen = partial.side is not None or partial.x0 is not None or partial.rotated
    is_low_first = partial.order == 1 and partial.fd_order <= 2
    return is_low_first and partial.dimension.is_Space and not (is_chosen or derivative.weights)


def _candidate_axes(equations: list[Eq]) -> list[Dimension]:
    found = []
    for equation in equations:
        for node in nodes(equation.rhs, skip=FieldAccess):
            if isinstance(node, Derivative):
                found += [p.dimension.axis for p in node.partials if _is_left_to_default(node, p)]
    return list(dict.fromkeys(found))


# Which field reads which


def _field_of(node: Any) -> Any:
    """The field of an access, or a scalar itself. A Runge-Kutta stage counts as its field."""
    owner = owner_of(node)
    return owner.stepped if isinstance(owner, StageFunction) else owner


def _links(loop: list[Eq], axis: Dimension) -> Iterator[Link]:
    """The reads of all that changes in a time loop."""
    changing = {_field_of(equation.lhs) for equation in loop}
    assigned: set[Any] = set()
    for equation in loop:
        lhs, target = equation.lhs, _field_of(equation.lhs)
        if isinstance(equation, HostEquation):  # An implicit step may damp whatever it touches.
            yield from (Link(f, f, Read.OTHER_STENCIL) for f in fields_in(equation))
            continue
        if isinstance(equation, PointTransfer) or _sets_one_plane(lhs):
            continue
        is_whole = equation.subdomain is None and not equation.update
        is_reused = is_whole and lhs in assigned and not equation.rhs.has(lhs)
        if is_reused or _is_shifted(lhs, axis):  # Its links may then be no cycle at all.
            yield Link(target, target, Read.OTHER_STENCIL)
        if is_whole:
            assigned.add(lhs)
        rhs = equation.rhs if equation.is_evaluated else evaluated_for(equation.rhs, lhs)
        for source, read in _reads(rhs, axis, changing):
            yield Link(target, source, read)


def _sets_one_plane(lhs: Any) -> bool:
    """As a boundary condition that is written as an equation does."""
    if not isinstance(lhs, FieldAccess):
        return False
    cells = zip(lhs.function.dimensions, lhs.cells, strict=True)
    return any(dimension.is_Space and displacement(cell) is None for dimension, cell in cells)


def _is_shifted(node: Any, axis: Dimension) -> bool:
    if not isinstance(node, FieldAccess):
        return False
    for dimension, cell in zip(node.function.dimensions, node.cells, strict=True):
        if dimension.axis == axis:
            found = displacement(cell)
            return found is None or found[1] != 0
    return False


def _reads(expr: Any, axis: Dimension, changing: set[Any]) -> set[tuple[Any, Read]]:
    """Each changing field in `expr`, and how it is read by a wave that varies along `axis` only."""
    if isinstance(expr, FieldAccess) or expr.is_Symbol:
        read = Read.OTHER_STENCIL if _is_shifted(expr, axis) else Read.AT_THE_POINT
        return {(_field_of(expr), read)} if _field_of(expr) in changing else set()
    if isinstance(expr, Derivative):
        return _reads_of_derivative(compact(expr), axis, changing)
    parts = [_reads(argument, axis, changing) for argument in expr.args]
    if expr.is_Mul:  # In `k(u)*u.dx`, the first factor is only a coefficient.
        slopes = [own for own in parts if any(read is not Read.AT_THE_POINT for _, read in own)]
        parts = slopes or parts
    return set().union(*parts)


def _reads_of_derivative(
    derivative: Derivative, axis: Dimension, changing: set[Any]
) -> set[tuple[Any, Read]]:
    found = _reads(derivative.expr, axis, changing)
    for position, partial in enumerate(derivative.partials):
        if partial.dimension.axis == axis:
            outer = _lean(derivative, position)
            found = {
                (source, outer if inner is Read.AT_THE_POINT else Read.OTHER_STENCIL)
                for source, inner in found
            }
        elif partial.dimension.is_Space and partial.order:
            return set()
    return found


def _lean(derivative: Derivative, position: int) -> Read:
    if not _is_left_to_default(derivative, derivative.partials[position]):
        return Read.OTHER_STENCIL
    offsets = set(derivative.taps_of(position).offsets)
    if offsets == {0, 1}:
        return Read.FORWARD
    return Read.BACKWARD if offsets == {-1, 0} else Read.OTHER_STENCIL


# The search among the links


def _unstable_link(links: list[Link]) -> Link | None:
    """One of two links that lean the same way, there and back, with nothing to offset them."""
    known = set(links)
    sources = _sources(links)
    pointwise = _sources([link for link in links if link.read is Read.AT_THE_POINT])

    def may_offset(link: Link, lean: Read) -> bool:
        if link.read is Read.AT_THE_POINT:
            return False
        # A first derivative of a field in its own equation is advection, which may be upwind.
        return link.read is not lean or link.target in _reached(link.source, pointwise)

    for link in sorted(links, key=lambda link: (link.target.name, link.source.name)):
        target, source, lean = link
        if lean not in (Read.FORWARD, Read.BACKWARD) or Link(source, target, lean) not in known:
            continue
        coupled = {own for own in _reached(target, sources) if target in _reached(own, sources)}
        among = (own for own in links if own.target in coupled and own.source in coupled)
        if not any(may_offset(own, lean) for own in among):
            return link
    return None


def _sources(links: list[Link]) -> dict[Any, set[Any]]:
    found: dict[Any, set[Any]] = defaultdict(set)
    for link in links:
        found[link.target].add(link.source)
    return found


def _reached(start: Any, sources: dict[Any, set[Any]]) -> set[Any]:
    """`start`, and all that it is computed from."""
    found, pending = {start}, [start]
    while pending:
        new = sources[pending.pop()] - found
        found |= new
        pending += new
    return found
