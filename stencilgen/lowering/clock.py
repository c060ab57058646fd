"""Finds how a time loop moves each field on: which time levels a step reads, and which it writes.

    u.forward = 2*u - u.backward + k*u.laplace;  rec = u

Here each step writes the level of `u` that is one step on, its `lead`, and needs a `depth` of two
earlier levels. `u` is carried from step to step, and `rec` is a result that no step reads. From
this the runtime knows where `advance` must start, and where the fields stand after a run.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy

from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.expressions.differentiable import FieldAccess
from stencilgen.dsl.expressions.search import nodes
from stencilgen.dsl.fields.sparse import SparseFunction
from stencilgen.dsl.fields.timed import Timed
from stencilgen.dsl.runge_kutta import SAMPLES
from stencilgen.dsl.symbols import Origin
from stencilgen.ir.algebra import add, shift
from stencilgen.ir.analysis.regions import AccessRegion, Span, box_of, reads, writes
from stencilgen.ir.box import PartialBox
from stencilgen.ir.evaluation import Scalars, integer
from stencilgen.ir.expr import Access, Array, Expr, Op, Parameter, Symbol
from stencilgen.ir.nodes import Body, Expression, Iteration, Sweep
from stencilgen.ir.traversal import arrays_written, find
from stencilgen.lowering.rates import copy_of_earlier_level, terms_of_rates
from stencilgen.lowering.symbols import SymbolTable

Fields = dict[Any, Any]  # What stands in for each field in a run.


@dataclass(frozen=True)
class Output:
    """A field of which each step writes the level `lead` steps on."""

    lead: int
    depth: int  # How many earlier levels a step needs.
    is_read: bool
    amends: bool  # Whether a step uses what the new level held before.
    # The boxes of the new level that each step sets, and those that it may. They leave out time.
    filled: tuple[PartialBox, ...]
    written: tuple[PartialBox, ...]


class Clock:
    """The fields that one time loop moves on. `before` is all that runs ahead of the loop.

    The fields are sorted into three dicts. Each gives a field's gap: before the step `time`, its
    newest level is `time + gap`.

    - `carried` are written, and read by the next step.
    - `results` are written, and not read by the next step.
    - `inputs` are circular buffers that are only read.
    """

    def __init__(self, loop: Iteration, symbol_table: SymbolTable, before: Body = ()) -> None:
        self.loop, self.dimension = loop, symbol_table.dimensions[loop.index]
        self.direction = loop.order.direction  # 1, or -1 if the steps run backward.
        self.token = object()  # Stands for this loop in the fields' histories.
        # The length of a step is `dt_factor` times `dt`, or times a Constant that stands for that.
        factor, self.dt_symbol = symbol_table.step_along(self.dimension).as_coeff_Mul()
        self.dt_factor, self.dt_name = float(factor), self.dt_symbol.name
        self.origin = Origin.of(self.dimension)
        self.low, self.high = self.dimension.symbolic_min, self.dimension.symbolic_max
        self.first = self.low if self.direction > 0 else self.high
        sweeps = _of_equations(loop.body)
        read = self._spans([r for sweep in sweeps for r in reads(sweep)], symbol_table)
        written = self._spans([r for sweep in sweeps for r in writes(sweep)], symbol_table)
        self.levels: dict[Timed, Expr] = {}  # The newest level of each output after a step.
        self.outputs: dict[Timed, Output] = {}
        self.carried: dict[Timed, int] = {}
        self.inputs: dict[Timed, int] = {}
        self.results: dict[Timed, int] = {}
        # The fields of which only the present level is read.
        self.one_level = {
            field for field, spans in read.items() if all(s.low == s.high == 0 for s in spans)
        }
        # Those that get their first values from an equation before the loop.
        earlier = arrays_written(_of_equations(before))
        self.set_before = {f for f in (*read, *written) if symbol_table.arrays[f] in earlier}
        for field, spans in written.items():
            base, lead = spans[0].base, self._newest(spans)
            self.levels[field] = self._level(base, lead, symbol_table)
            if base is loop.index:
                own = read.get(field, [])
                carries = any((s.low, s.high) != (lead, lead) for s in own)
                (self.carried if carries else self.results)[field] = lead - self.direction
                self.outputs[field] = self._output(field, lead, own, symbol_table)
        # The outputs of which a step writes nothing but its new level.
        self.writes_one_level = {
            field
            for field, output in self.outputs.items()
            if all(s == Span(loop.index, output.lead, output.lead) for s in written[field])
        }
        for field, spans in read.items():
            if field.ring and field not in written and spans[0].base is loop.index:
                self.inputs[field] = self._newest(spans)
        # The names of the saved and sparse fields that have a sample for each step.
        sampled = {f for f in (*read, *written) if not f.ring and f not in self.carried}
        self.sampled = frozenset(field.name for field in sampled)
        self.traces_read = frozenset(field.name for field in sampled if field not in written)
        # A saved field knows the time of its newest level. Receivers keep nothing but samples.
        receivers = (field for field in sampled if isinstance(field, SparseFunction))
        self.traces = self.traces_read | {field.name for field in receivers}
        # Whether a step reads levels of several times, which it takes to lie `dt` apart.
        stepped = [self.outputs[field] for field in self.carried]
        self.is_multistep = len({o.lead for o in stepped}) > 1 or any(o.depth > 1 for o in stepped)
        # The saved and sparse fields that a Runge-Kutta stage reads between their levels.
        self.interpolated = [
            field
            for field, spans in read.items()
            if field not in written and any(map(_ends_a_cubic, spans))
        ]
        self._equations = symbol_table.couplings.equations
        self.earlier_copy = copy_of_earlier_level(self._equations, self.carried)
        self._arrays = {symbol_table.arrays[field]: field for field in self.carried}
        # Whether the equations write `time*dt`, which is the time only while `dt` stays the same.
        self.counts_steps = self.dimension in symbol_table.counted_times
        self.reads_time = self.counts_steps or self.origin in symbol_table.parameters

    @cached_property
    def terms(self) -> frozenset[Hashable] | None:
        """What stands for the terms of the fields' rates. A multistep scheme has none."""
        is_multistep = self.is_multistep or self.earlier_copy is not None
        return None if is_multistep else terms_of_rates(self._equations, self.carried)

    @cached_property
    def leapfrogs(self) -> list[tuple[Timed, Timed]]:
        """The pairs of fields that may stand half a step apart."""
        fields = {a: f for a, f in self._arrays.items() if self.outputs[f].depth == 1}
        levels = {a: (f.time_axis, self.outputs[f].lead) for a, f in fields.items()}
        pairs = _leapfrog_pairs(_of_equations(self.loop.body), self.loop.index, levels)
        return [(fields[first], fields[second]) for first, second in pairs]

    def _spans(
        self, regions: list[AccessRegion], symbol_table: SymbolTable
    ) -> dict[Timed, list[Span]]:
        """The time levels of each field that follow from the step alone."""
        found: dict[Timed, list[Span]] = {}
        for region in regions:
            field = symbol_table.fields.get(region.array)
            if not isinstance(field, Timed) or field.is_transient:
                continue
            span = region.spans[field.time_axis]
            if span.base is None or span.base.arrays:
                continue
            if all(s is self.loop.index or isinstance(s, Parameter) for s in span.base.symbols):
                found.setdefault(field, []).append(span)
        return found

    def _newest(self, spans: list[Span]) -> int:
        alike = [span for span in spans if span.base is spans[0].base]
        return max(s.high for s in alike) if self.direction > 0 else min(s.low for s in alike)

    def _level(self, base: Expr | None, lead: int, symbol_table: SymbolTable) -> Expr:
        """Going backward, the last snapshot that was taken is at this step or a later one."""
        index = add(base or 0, lead)
        if self.direction < 0 and base in symbol_table.subsampled:
            return add(shift(index, self.loop.index, -1), 1)
        return index

    def _output(
        self, field: Timed, lead: int, read: list[Span], symbol_table: SymbolTable
    ) -> Output:
        """What a step does to the new level of a field, of which it has `read` some levels."""
        array, axis = symbol_table.arrays[field], field.time_axis

        def is_new(region: AccessRegion) -> bool:
            if region.array is not array:
                return False
            span = region.spans[axis]
            return span.base is self.loop.index and span.low <= lead <= span.high

        filled, written, amends = list[PartialBox](), list[PartialBox](), False
        for sweep in _of_equations(self.loop.body):
            amends |= not written and any(map(is_new, reads(sweep)))
            for statement in find(Expression, sweep.body):
                if not isinstance(statement.target, Access):
                    continue
                if not is_new(region := AccessRegion.of(statement.target)):
                    continue
                if statement.update:
                    amends |= not written
                    continue
                box = _without(_box(region, sweep), axis)
                written.append(box)
                if None not in box and not sweep.guard and not sweep.points:
                    filled.append(box)
        ends = (end for s in read if s.base is self.loop.index for end in (s.low, s.high))
        depth = max((self.direction * (lead - end) for end in ends), default=0)
        return Output(lead, depth, bool(read), amends, tuple(filled), tuple(written))

    def steps(self, scalars: Scalars) -> range:
        """The steps of a run, in the order in which it takes them."""
        first, last = integer(self.loop.first, scalars), integer(self.loop.last, scalars)
        return range(first, last + 1)[:: self.direction]

    def steps_from(self, first: int, count: int) -> range:
        return range(first, first + self.direction * count, self.direction)

    def bounds(self, steps: range) -> dict[Any, int]:
        """`time_m` and `time_M` for some steps, of which there may be none."""
        return dict(zip((self.low, self.high), _ends_of(steps), strict=True))

    def keywords(self, steps: range) -> dict[str, int]:
        """The same by name, as `apply` takes them."""
        low, high = _ends_of(steps)
        return {self.low.name: low, self.high.name: high}


def clocks_of(body: Body, symbol_table: SymbolTable) -> tuple[Clock, ...]:
    """One for each time loop."""
    loops = ((position, node) for position, node in enumerate(body) if isinstance(node, Iteration))
    return tuple(Clock(loop, symbol_table, body[:position]) for position, loop in loops)


def counted_times(expressions: Iterable[Any], symbol_table: SymbolTable) -> set[Dimension]:
    """The time dimensions for which an expression has `time*dt`, and not `grid.time`."""
    found = set()
    for expr in expressions:
        for product in (node for node in nodes(expr, skip=FieldAccess) if node.is_Mul):
            bases = [factor.as_base_exp()[0] for factor in sympy.Mul.make_args(product)]
            for step in (base.as_coeff_Add()[1] for base in bases):
                if not (isinstance(step, Dimension) and step.is_Time):
                    continue
                dt = symbol_table.step_along(step).as_coeff_Mul()[1]
                if dt in bases and not expr.has(Origin.of(step)):
                    found.add(step.root)
    return found


def _ends_of(steps: range) -> tuple[int, int]:
    first, last = steps.start, steps.stop - steps.step
    return (first, last) if steps.step > 0 else (last, first)


def _ends_a_cubic(span: Span) -> bool:
    """Whether it is the last of the levels from `Max(time - 2, 0)` on."""
    return isinstance(span.base, Op) and span.base.name == "max" and span.high == SAMPLES - 1


def _of_equations(body: Body) -> list[Sweep]:
    """The sweeps that come from the user's equations, and not from boundary conditions."""
    return [sweep for sweep in find(Sweep, body) if not sweep.fills_halo]


def _box(region: AccessRegion, sweep: Sweep) -> PartialBox:
    """What a sweep touches along each axis, where a call's scalars tell that."""
    fixed = (span.ends for span in region.spans)
    ends = (swept or own for swept, own in zip(box_of(region, sweep), fixed, strict=True))
    known = not sweep.points
    return tuple(pair if known and all(end.is_uniform for end in pair) else None for pair in ends)


def _without(box: PartialBox, axis: int) -> PartialBox:
    return (*box[:axis], *box[axis + 1 :])


# An array, whether its new level is read, and whether that is through a stencil.
_Use = tuple[Array, bool, bool]


def _leapfrog_pairs(
    sweeps: list[Sweep], time: Symbol, new_levels: Mapping[Array, tuple[int, int]]
) -> list[tuple[Array, Array]]:
    """The fields that leapfrog, as velocity and stress do, or E and H.

        v.forward = v + dt*p.dx;  p.forward = p + dt*v.forward.dx    =>    (v, p)

    Such a scheme is of order 2 only because one field stands half a step from the other.
    `new_levels` has the axis of time of each stepped field, and the lead of its new level.
    """
    sources: dict[Array, set[_Use]] = defaultdict(set)
    for sweep in sweeps:
        found: set[_Use] = set()
        for region in reads(sweep):
            array, is_stencil = region.array, _is_stencil(region, time)
            if array in new_levels:
                axis, lead = new_levels[array]
                is_new = region.spans[axis].low <= lead <= region.spans[axis].high
                found.add((array, is_new, is_stencil))
                inherited = {source for source in sources[array] if is_new and source[1]}
            else:  # A helper hands on all that it was computed from.
                inherited = sources[array]
            found |= {(other, new, far or is_stencil) for other, new, far in inherited}
        for region in writes(sweep):
            sources[region.array] |= found

    def uses(reader: Array, array: Array, is_new: bool) -> set[bool]:
        return {far for other, new, far in sources[reader] if other is array and new == is_new}

    pairs = []
    for first in new_levels:
        for second in (other for other in new_levels if other is not first):
            there, back = uses(second, first, is_new=True), uses(first, second, is_new=False)
            if there and back and any(there | back) and not uses(second, first, is_new=False):
                pairs.append((first, second))
    return pairs


def _is_stencil(region: AccessRegion, time: Symbol) -> bool:
    in_space = (span for span in region.spans if span.base not in (None, time))
    return any(span.low or span.high for span in in_space)
