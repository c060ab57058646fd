"""Mixed-precision accumulation: keeps long sums into float32 and float16 fields accurate.

Reductions get partial sums from the passes. This handles the other updates, in two ways.

An update that may reach an element many times, such as a sum into a computed index, works in a
wider temporary. If nothing else in a time loop writes the target, the first sweep goes before that
loop, and the sum runs on from step to step. Afterwards no update has a float16 target.

    sweep x, k: h[x] += f[x, k]
=>  sweep x: wide[x] = h[x];  sweep x, k: wide[x] += f[x, k];  sweep x: h[x] = wide[x]

A float32 sum over the steps of a time loop is spilled to float64 every 64 steps, which costs the
steps between nothing. A shorter run skips all of this.

    for time: image[x] += u[t, x]
=>  wide[x] = image[x];  image[x] = 0
    for time: image[x] += u[t, x];  if time % 64 == 0: wide[x] += image[x];  image[x] = 0
    image[x] = wide[x] + image[x]

Whether a sum is long may depend on the call: on where its sparse points lie, or on the sizes of
its overrides. The usual kernel then takes it to be short, under the guards that `long_sum_tests`
lists. A call that fails one gets a second kernel, from `with_wide_sums`.
"""

import math
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import groupby
from typing import Any

from stencilgen.dsl.fields.sparse import SparseFunction
from stencilgen.ir.algebra import (
    add,
    all_of,
    apply,
    cast,
    compare,
    conjuncts,
    is_computed,
    negative,
    number,
    subtract,
)
from stencilgen.ir.analysis.dependences import between, order_axes, reduction_of
from stencilgen.ir.analysis.liveness import around_loop
from stencilgen.ir.analysis.regions import reads
from stencilgen.ir.builders import WIDER, by_parts, chosen, converted, count_of, differs, neutral
from stencilgen.ir.expr import DOUBLE, HALF, SINGLE, Access, Array, Expr, Op, Symbol, Type, walk
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Axis, Body, Expression, Iteration, Node, Order, Sweep, Update
from stencilgen.ir.traversal import (
    arrays_in,
    arrays_written,
    find,
    map_bodies,
    transform,
    varying_in,
)
from stencilgen.lowering.symbols import SymbolTable

_FEW_TERMS = 64  # So many may be added in float32.
_CLUSTER = 256  # So many may where only a few cells get them, as under a carpet of receivers.
_STEPS = 64  # Between two spills of a sum over time.


def accumulate_accurately(body: Body, symbol_table: SymbolTable) -> Body:
    """The body with the temporaries and the stages that its long sums need."""
    body, settled = _spill_time_sums(body, symbol_table)
    return _widen_updates(body, symbol_table, settled)


def long_sum_tests(kernel: Kernel, symbol_table: SymbolTable) -> list[Expr]:
    """For each sum that a lowered kernel takes to be short, the test that a call makes it long."""
    return [test for _, _, test in _short_sums(kernel.entry.body, symbol_table)]


def with_wide_sums(kernel: Kernel, symbol_table: SymbolTable) -> Kernel:
    """A lowered kernel, with a wider temporary for each sum that it took to be short."""
    targets = {sweep: target for sweep, target, _ in _short_sums(kernel.entry.body, symbol_table)}

    def widened(sweep: Sweep) -> Body:
        if sweep not in targets:
            return (sweep,)
        return _through_temporary(sweep, targets[sweep], None, symbol_table)

    kernel = map_bodies(kernel, lambda body: transform(body, Sweep, widened))
    return kernel.with_facts(has_wide_sums=True)


def _short_sums(body: Body, symbol_table: SymbolTable) -> Iterator[tuple[Sweep, Access, Expr]]:
    """Each scatter that adds in single precision, its target, and the test that it is long."""
    sweeps = find(Sweep, body)
    widened = arrays_written(sweep for sweep in sweeps if sweep.widens)  # As for float16 targets.
    for node in body:
        is_loop = isinstance(node, Iteration)
        for sweep in node.body if isinstance(node, Iteration) else (node,):
            target = _single_scatter_target(sweep, symbol_table)
            if not isinstance(sweep, Sweep) or target is None or target.array in widened:
                continue
            if sweep.points:
                most = _CLUSTER if is_loop else _FEW_TERMS
                yield sweep, target, compare(">", sweep.points.most_repeats, most)
            else:
                yield sweep, target, compare(">", count_of(sweep.axes), _FEW_TERMS)


def _single_scatter_target(node: Node, symbol_table: SymbolTable) -> Access | None:
    """If a node is a scatter in single precision that a wide temporary can serve, its target."""
    match node:
        case Sweep(body=(Expression(Access() as target, _, "add"),)) if _is_scatter(node):
            # A derivative's arrays are no fields. Its other scatters only fold ghost points back.
            is_looked_up = bool(node.points) or any(index.arrays for index in target.indices)
            may_be_long = is_looked_up or target.array in symbol_table.fields
            if may_be_long and _may_be_widened(node, target, symbol_table):
                return target if _repeats(node, target) else None
    return None


def _widen_updates(
    body: Body, symbol_table: SymbolTable, settled: Set[Array], loop: Iteration | None = None
) -> Body:
    """Give a wider temporary to each update that needs one.

    If `body` is that of a time `loop`, the result is that loop and what must precede it. The sums
    into `settled` arrays are accurate from step to step already.
    """
    before: list[Node] = []
    steps: list[Node] = []
    for node, *alike in _runs_into_same_bins(body, symbol_table):
        match node:
            case Iteration():
                steps += _widen_updates(node.body, symbol_table, settled, node)
            case Sweep(body=(Expression(Access() as target, _, str(update)),)):
                is_half = target.dtype == HALF
                is_single_sum = update == "add" and _may_be_widened(node, target, symbol_table)
                if _is_computed_in_split_field(target, symbol_table):
                    is_single_sum = False  # It is left to `with_wide_sums`.
                may_span = is_half or (is_single_sum and target.array not in settled)
                is_long = is_half or (is_single_sum and _is_long_scatter(node, loop, symbol_table))
                if loop and may_span and _spans_time_loop(node, target, loop):
                    load, *rest = _through_temporary(node, target, loop, symbol_table)
                    before += [load, _reloading(load)]
                    steps += rest
                elif is_long and _repeats(node, target):
                    load, first, store = _through_temporary(node, target, None, symbol_table)
                    steps += [load, first, *(_redirected(other, first) for other in alike), store]
                else:
                    steps += transform([node, *alike], Expression, _update_half_directly)
            case Sweep(body=(_, _, *_)):  # It passes a counter on, which must be stored each time.
                steps += transform([node], Expression, _update_half_directly)
            case _:
                steps.append(node)
    return (*before, replace(loop, body=tuple(steps))) if loop else tuple(steps)


def _runs_into_same_bins(body: Body, symbol_table: SymbolTable) -> list[list[Any]]:
    """The nodes, in runs that can share one wide copy, as the boxes of a SubDomainSet can."""

    def bins(node: Node) -> object:
        match node:
            case Sweep(body=(Expression(Access() as target, _, "add"),)) if target.dtype in WIDER:
                if not node.boxes and _copies_all_bins(node, target, symbol_table):
                    varying = varying_in(node)
                    still = [None if index.symbols & varying else index for index in target.indices]
                    return target.array, still, node.guard
        return object()

    return [list(run) for _, run in groupby(body, bins)]


def _redirected(sweep: Sweep, widened: Sweep) -> Sweep:
    """A sum into a target, changed to go into the wide copy that `widened` adds to."""
    (statement,), (other,) = find(Expression, sweep.body), find(Expression, widened.body)
    target, wide = statement.target, other.target
    assert isinstance(target, Access) and isinstance(wide, Access)
    element = Access(wide.array, _wide_element(sweep, target, wide.dtype).indices)
    return replace(sweep, body=(replace(statement, target=element, value=_term(statement)),))


def _may_be_widened(sweep: Sweep, target: Access, symbol_table: SymbolTable) -> bool:
    """Ranks cannot share the copying of elements that only their own terms pick out."""
    if target.dtype not in WIDER or sweep.boxes:
        return False
    is_split = any(field.partition for field in symbol_table.arrays)
    return not (is_split and _is_computed(target)) or _copies_all_bins(sweep, target, symbol_table)


def _is_computed_in_split_field(target: Access, symbol_table: SymbolTable) -> bool:
    """The wide copy of such a target has other bounds on each rank.

    All ranks must derive the same kernels for a gradient, so the copy is only added after that.
    """
    field = symbol_table.fields.get(target.array)
    return field is not None and bool(field.partition) and _is_computed(target)


def _is_scatter(sweep: Sweep) -> bool:
    """Whether a sum goes into elements that it looks up, and adds each term there by itself.

    Reductions have partial sums of their own, and so has a plain injection: see `accumulate`.
    """
    if sweep.points:
        return bool(sweep.points.runs or sweep.dense_axes)
    (statement,) = find(Expression, sweep.body)
    return any(map(is_computed, statement.target.args)) and not reduction_of(sweep)


def _is_long_scatter(sweep: Sweep, loop: Iteration | None, symbol_table: SymbolTable) -> bool:
    """Whether a sweep may bring many terms to one element, going by the declared sizes."""
    if not _is_scatter(sweep):
        return False
    if not sweep.points:
        return _likely_terms(sweep, symbol_table) > _FEW_TERMS
    own = (plan.sparse for plan in symbol_table.tables.values() if plan.points is sweep.points)
    return any(_is_crowded(sparse, bool(loop)) for sparse in own)


def _is_crowded(sparse: SparseFunction, in_loop: bool) -> bool:
    """Whether so many points call for a wide temporary, wherever they lie.

    In a time loop that would double the wavefield, so there they must be dense all over the grid.
    """
    count, width, grid = sparse.shape_global[-1], 2 * sparse.r, sparse.grid
    if count <= _FEW_TERMS or not in_loop:
        return count > _FEW_TERMS
    return bool(count * width**grid.dim > _FEW_TERMS * math.prod(grid.shape))


def _term(statement: Expression) -> Expr:
    """The value of an update, in the type of the wide copy of its target."""
    value = statement.value
    if value.dtype in WIDER:
        return converted(value, WIDER[value.dtype])
    value = value.args[0] if isinstance(value, Op) and value.name == "cast" else value
    return cast(value, DOUBLE if value.dtype == DOUBLE and value.arrays else SINGLE)


def _update_half_directly(statement: Expression) -> list[Node]:
    """Turn an update of a float16 element into an assignment that computes in a wider type."""
    target, update = statement.target, statement.update
    if not update or target.dtype != HALF:
        return [statement]
    term = _term(statement)
    operands = cast(target, term.dtype), term
    result = add(*operands) if update == "add" else apply(update, *operands)
    return [Expression(target, cast(result, HALF))]


def _reads_target(sweep: Sweep) -> bool:
    """Whether a sweep is a recurrence, which must see what it has stored."""
    return any(between(sweep, reads(sweep)))


def _repeats(sweep: Sweep, target: Access) -> bool:
    """Whether the sweep may come to one element twice."""
    injects = sweep.points and sweep.points.entry not in target.symbols
    is_ordered = any(axis.order is not Order.FREE for axis in sweep.axes)
    return bool(injects or is_ordered) and not _reads_target(sweep)


def _spans_time_loop(sweep: Sweep, target: Access, loop: Iteration) -> bool:
    """Whether every step updates the same elements, and nothing else writes them."""
    if _reads_target(sweep):
        return False
    places = [*target.indices, *([sweep.guard] if sweep.guard and _is_computed(target) else [])]
    written = arrays_written(loop.body)
    if any(loop.index in place.symbols or place.arrays & written for place in places):
        return False
    return target.array not in arrays_written(node for node in loop.body if node is not sweep)


def _is_computed(target: Access) -> bool:
    """Whether an index of the target is more than a loop index plus a constant."""
    return any(map(is_computed, target.indices))


def _through_temporary(
    sweep: Sweep, target: Access, loop: Iteration | None, symbol_table: SymbolTable
) -> tuple[Sweep, ...]:
    """Three sweeps: copy the target to a wide temporary, update that, and round it back.

    With a `loop`, the first covers all the elements that any of its steps may update.
    """
    (statement,) = find(Expression, sweep.body)
    term = _term(statement)
    wide = _wide_element(sweep, target, term.dtype)

    def copying(verb: str, to: Access, source: Access, places: Sweep) -> Sweep:
        comment = f"Copies {source.array.name} to {to.array.name}."
        body = (Expression(to, converted(source, to.dtype)),)
        copy = replace(
            places, label=f"{verb}_{target.array.name}", body=body, comment=comment, plan=None
        )
        return copy if copy.points else order_axes(copy)

    update = replace(sweep, body=(replace(statement, target=wide, value=term),))
    if _copies_all_bins(sweep, target, symbol_table):
        stored, target, wide = _all_bins(sweep, target, wide)
        loaded = replace(stored, guard=None) if loop else stored
    else:
        loaded, stored = (
            _elements_updated(sweep, target, loop),
            _elements_updated(sweep, target, None),
        )
    load = replace(copying("widen", wide, target, loaded), widens=target.array)
    return load, update, copying("round", target, wide, stored)


def _copies_all_bins(sweep: Sweep, target: Access, symbol_table: SymbolTable) -> bool:
    """Whether to copy all of a computed target, and not just the elements that get a term.

    That is quicker if the terms outnumber the elements. On ranks it is the only way.
    """
    field, varying = symbol_table.fields.get(target.array), varying_in(sweep)
    if sweep.points or field is None or not _is_computed(target):
        return False
    if field.partition and (field.is_SparseFunction or target.dtype not in WIDER):
        return False
    if not _repeats(sweep, target):  # As on a coarser grid, each term has an element of its own.
        return False
    moves = [bool(index.symbols & varying) for index in target.indices]
    if any(target.array.slot_count(axis) for axis, does in enumerate(moves) if does):
        return False
    bins = math.prod(size for size, does in zip(field.shape_global, moves, strict=True) if does)
    is_split = any(other.partition for other in symbol_table.arrays)
    return is_split or bins <= _likely_terms(sweep, symbol_table)


def _all_bins(sweep: Sweep, target: Access, wide: Access) -> tuple[Sweep, Access, Access]:
    """A sweep along all the axes of a target that vary, and its elements of the two arrays."""
    varying = varying_in(sweep)
    axes, element = _over_bins(target, varying)
    # A test of time may be what keeps an index that stands still, such as `time // 4`, in range.
    has_still_index = len(axes) < len(target.indices)
    tests = (t for t in conjuncts(sweep.guard) if has_still_index and not t.symbols & varying)
    bins = tuple(axis.index for axis in axes) or wide.indices
    return Sweep("", axes, (), all_of(tests)), element, Access(wide.array, bins)


def _over_bins(target: Access, symbols: Set[Symbol]) -> tuple[tuple[Axis, ...], Access]:
    """An axis over all bins for each index that holds one of `symbols`, and the element there."""
    axes, indices = [], []
    for index, limits in zip(target.indices, target.array.limits, strict=True):
        if index.symbols & symbols:
            axes.append(Axis(Symbol("bin"), *limits))
            index = axes[-1].index
        indices.append(index)
    return tuple(axes), Access(target.array, tuple(indices))


def _likely_terms(sweep: Sweep, symbol_table: SymbolTable) -> float:
    extents = dict(symbol_table.likely_extents())
    return math.prod(extents.get(axis.index, math.inf) for axis in sweep.axes)


def _reloading(load: Sweep) -> Sweep:
    """A stage for when a run resumes, which reloads the elements that a callback has changed."""
    (statement,) = find(Expression, load.body)
    wide, reading = statement.target, walk([statement.value])
    target = next(n for n in reading if isinstance(n, Access) and n.array is load.widens)
    is_changed = differs(converted(wide, target.dtype), target)
    body = (replace(statement, value=chosen(is_changed, statement.value, wide)),)
    return replace(load, body=body, widens=None, resumes=True)


def _wide_element(sweep: Sweep, target: Access, dtype: Type) -> Access:
    """An element of an array like the target's, without the axes along which it stands still."""
    array, varying = target.array, varying_in(sweep)
    indices, shape, origin = [], [], []
    for axis, (index, (first, last)) in enumerate(zip(target.indices, array.limits, strict=True)):
        if index.symbols & varying:
            slots = array.slot_count(axis)
            indices.append(apply("mod", index, slots) if slots else index)
            shape.append(add(subtract(last, first), 1))
            origin.append(negative(first))
    name, lengths = f"{array.name}_wide", tuple(shape) or (number(1),)
    wide = Array(name, dtype, len(lengths), "shared", lengths, origin=tuple(origin))
    return Access(wide, tuple(indices) or (number(0),))


def _elements_updated(sweep: Sweep, target: Access, loop: Iteration | None) -> Sweep:
    """A sweep over all elements that this one may update: in one step, or in all of a `loop`."""
    tests, varying = list(conjuncts(sweep.guard)), varying_in(sweep)
    needed = target.symbols | {axis.index for axis in sweep.axes if axis not in sweep.dense_axes}
    if _is_computed(target):
        needed = needed.union(*(test.symbols for test in tests))
    else:
        dropped = (varying - needed) | ({loop.index} if loop else set())
        tests = [test for test in tests if not test.arrays and not test.symbols & dropped]
    axes = tuple(axis for axis in sweep.axes if axis.index in needed)
    return replace(sweep, axes=axes, guard=all_of(tests))


def _spill_time_sums(body: Body, symbol_table: SymbolTable) -> tuple[Body, set[Array]]:
    """The body with its sums over time spilled to float64, and the targets of those sums."""
    if (parts := around_loop(body)) is None:
        return body, set()
    prologue, loop, epilogue = parts
    targets = [array for array in _only_added_to(loop) if _is_spilled(array, loop, symbol_table)]
    places = dict.fromkeys(own for array in targets for own in _places(array, loop))
    sums = [_TimeSum(target, sweep, loop) for target, sweep in places]
    if not sums:
        return body, set()
    needed_after = [own for own in sums if own.target.array in arrays_in(epilogue)]
    stages = (
        *prologue,
        *(stage for own in sums for stage in own.starting()),
        *(stage for own in sums for stage in own.splitting()),
        replace(loop, body=(*loop.body, *(stage for own in sums for stage in own.spilling()))),
        *(stage for own in needed_after for stage in own.finishing()),
        *epilogue,
        # The places of two sums may overlap, so they are joined in the opposite order.
        *(stage for own in reversed(sums) for stage in own.joining()),
    )
    return stages, set(targets)


class _TimeSum:
    """The stages that carry one sum over time. During the steps its value is `wide + target`.

    Whenever they stop, as for a callback, the target gets the whole value, and `recent` keeps what
    it held. So the sum goes on with the same bits, unless the target has been changed.
    """

    def __init__(self, target: Access, places: Sweep, loop: Iteration) -> None:
        self.target, self.places, self.time = target, places, loop.index
        self.wide = _wide_element(places, target, WIDER[target.dtype])
        self.recent = _wide_element(places, target, target.dtype)
        self.is_long = compare(">=", subtract(loop.last, loop.first), _STEPS)
        self.widened, self.zero = converted(target, self.wide.dtype), neutral("add", target.dtype)

    def starting(self) -> list[Sweep]:
        """Once, before the loop: move the target's value to `wide`."""
        stages = [self._stage(self.wide, self.widened), self._stage(self.recent, self.zero)]
        return [replace(stage, widens=self.target.array) for stage in stages]

    def splitting(self) -> list[Sweep]:
        """Whenever steps start or resume: take the whole value in the target apart again."""
        is_changed = differs(self._total(self.recent), self.target)
        stages = [
            self._stage(self.recent, chosen(is_changed, self.zero, self.recent)),
            self._stage(self.wide, chosen(is_changed, self.widened, self.wide)),
            self._stage(self.target, self.recent),
        ]
        return [replace(stage, resumes=True) for stage in stages]

    def spilling(self) -> list[Sweep]:
        """At the end of every 64th step: add the target to `wide`, and clear it."""
        is_due = compare("==", apply("mod", self.time, _STEPS), 0)
        return [
            self._stage(self.wide, self.widened, "add", is_due),
            self._stage(self.target, self.zero, None, is_due),
        ]

    def finishing(self) -> list[Sweep]:
        """After the loop, for later equations that use the sum: put all of it in the target."""
        return [
            self._stage(self.target, self._total(self.target)),
            self._stage(self.wide, neutral("add", self.wide.dtype)),
        ]

    def joining(self) -> list[Sweep]:
        """Whenever steps stop: give the target the whole value."""
        stages = [
            self._stage(self.recent, self.target),
            self._stage(self.target, self._total(self.recent)),
        ]
        return [replace(stage, closes_run=True) for stage in stages]

    def _total(self, recent: Access) -> Expr:
        total = by_parts(add, self.wide, converted(recent, self.wide.dtype))
        return converted(total, self.target.dtype)

    def _stage(
        self, target: Access, value: Expr, update: Update | None = None, when: Expr | None = None
    ) -> Sweep:
        name = self.target.array.name
        stage = Sweep(
            f"carry_{name}",
            self.places.axes,
            (Expression(target, value, update),),
            all_of([self.is_long, *conjuncts(when), *conjuncts(self.places.guard)]),
            comment=f"Carries a long sum over time, {name}, in float64.",
        )
        return order_axes(stage)


def _only_added_to(loop: Iteration) -> list[Array]:
    """The arrays in single precision that the loop adds to, and never reads."""
    sweeps = find(Sweep, loop.body)
    unfit = {region.array for sweep in sweeps for region in reads(sweep)}
    for sweep in sweeps:
        is_dense_stage = sweep in loop.body and not sweep.points
        for statement in find(Expression, sweep.body):
            target = statement.target
            if not isinstance(target, Access):
                continue
            is_single_sum = statement.update == "add" and target.dtype in WIDER
            if not (is_dense_stage and is_single_sum):
                unfit.add(target.array)
    written = arrays_written(loop.body) - unfit
    return [array for array in arrays_in(loop.body) if array in written]


def _updates_of(array: Array, loop: Iteration) -> list[tuple[Access, Sweep]]:
    """The target of each statement in the loop that writes an array, with its sweep."""
    return [
        (statement.target, sweep)
        for sweep in find(Sweep, loop.body)
        for statement in find(Expression, sweep.body)
        if isinstance(statement.target, Access) and statement.target.array is array
    ]


def _is_spilled(array: Array, loop: Iteration, symbol_table: SymbolTable) -> bool:
    """Whether a sum over time is spilled. One sweep with a computed index is widened instead."""
    updates = _updates_of(array, loop)
    if any(loop.index in target.symbols for target, _ in updates):
        return all(_has_few_bins_in_time(target, loop, symbol_table) for target, _ in updates)
    if not any(_is_computed(target) for target, _ in updates):
        return True
    is_single = len(updates) == 1 and not updates[0][1].boxes
    return not (is_single or array.slots or symbol_table.fields[array].partition)


def _has_few_bins_in_time(target: Access, loop: Iteration, symbol_table: SymbolTable) -> bool:
    """Whether many steps add to each of a few bins, as in `mean[time % 8, x]`.

    Each spill goes through all of them, and so costs no more than one sweep in each step.
    """
    field = symbol_table.fields.get(target.array)
    if field is None or field.partition or any(d.is_Time for d in field.dimensions):
        return False
    pairs = zip(target.indices, field.shape_global, strict=True)
    bins = [(index, size) for index, size in pairs if loop.index in index.symbols]
    return all(is_computed(index) for index, _ in bins) and math.prod(n for _, n in bins) <= _STEPS


def _places(array: Array, loop: Iteration) -> list[tuple[Access, Sweep]]:
    """Each element that the loop adds to, with a sweep that comes to each of those once."""
    updates = _updates_of(array, loop)
    if len(updates) == 1:  # Its own axes keep the spills in the tiles of the time loop.
        ((target, sweep),) = updates
        bins, element = _over_bins(target, {loop.index})
        updates = [(element, replace(sweep, axes=(*bins, *sweep.axes)))]
    if any(_is_computed(target) for target, _ in updates):
        axes = tuple(Axis(Symbol("bin"), *limits) for limits in array.limits)
        return [(Access(array, tuple(axis.index for axis in axes)), Sweep("", axes, ()))]
    found = []
    for target, sweep in updates:
        places = _elements_updated(sweep, target, loop)
        found.append((target, Sweep("", places.axes, (), None if sweep.boxes else places.guard)))
    return found
