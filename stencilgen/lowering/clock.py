"""Keeps track of the time step at which each field stands."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.dsl.discrete import Timed
from stencilgen.exceptions import InvalidArgument
from stencilgen.ir.algebra import add
from stencilgen.ir.evaluation import Scalars, integer
from stencilgen.ir.expr import Expr, Parameter
from stencilgen.ir.nodes import Iteration, Order, Sweep
from stencilgen.ir.regions import reads, writes
from stencilgen.ir.traversal import find
from stencilgen.lowering.catalogue import Catalogue


@dataclass(frozen=True)
class _Output:
    """A field whose newest level after a step is `level`, or `lead` steps on from that step."""

    field: Any
    level: Expr
    lead: int | None
    carries: bool  # Whether the next step reads what this one wrote.


class Clock:
    """The fields that one time loop moves on."""

    def __init__(self, loop: Iteration, catalogue: Catalogue) -> None:
        self.loop, self.dimension = loop, catalogue.dimensions[loop.index]
        self.direction = -1 if loop.order is Order.BACKWARD else 1
        sweeps = [sweep for sweep in find(Sweep, loop.body) if not sweep.fills_halo]
        read = [region for sweep in sweeps for region in reads(sweep)]
        outputs: dict[Any, _Output] = {}
        for region in (region for sweep in sweeps for region in writes(sweep)):
            field = catalogue.fields.get(region.array)
            if not isinstance(field, Timed):
                continue
            position = field.dimensions.index(field.time_dim)
            base, offset = region.spans[position].base, region.spans[position].low
            if (
                base
                and not base.arrays
                and all(s is loop.index or isinstance(s, Parameter) for s in base.symbols)
            ):
                spans = (r.spans[position] for r in read if r.array is region.array)
                carries = any((s.low, s.high) != (offset, offset) for s in spans if s.base is base)
                lead = offset if base is loop.index else None
                old = outputs.get(field)
                if old is None or self.direction * ((lead or 0) - (old.lead or 0)) > 0:
                    outputs[field] = _Output(field, add(base, offset), lead, carries)
        self._outputs = list(outputs.values())

    def steps(self, scalars: Scalars) -> range:
        """The steps of a run, in the order in which it takes them."""
        first, last = (integer(bound, scalars) for bound in (self.loop.first, self.loop.last))
        return range(first, last + 1)[:: self.direction]

    def record(self, step: int, scalars: Scalars, fields: dict[Any, Any]) -> None:
        """Note that the loop has run `step`. `fields` gives what stood in for each field."""
        for output in self._outputs:
            if isinstance(field := fields[output.field], Timed):
                field.stand_at(integer(output.level, {**scalars, self.loop.index: step}))

    def _state(self, fields: dict[Any, Any]) -> list[tuple[Any, int]]:
        """The fields that decide the next step, each with its distance from that step."""
        steady = [output for output in self._outputs if output.lead is not None]
        chosen = [o for o in steady if o.carries] or [o for o in steady if o.lead] or steady
        for output in chosen:
            if not isinstance(fields[output.field], Timed):
                raise InvalidArgument(
                    f"`advance` needs a field for `{output.field.name}`: an array has no time step."
                )
        return [(fields[o.field], (o.lead or 0) - self.direction) for o in chosen]

    def next_step(self, fields: dict[Any, Any], default: int | None) -> int:
        """The step that follows from where the fields stand. `default` is where `apply` starts."""
        state = self._state(fields)
        steps = {field.latest_step - gap: field for field, gap in state if field.has_run}
        if len(steps) > 1:
            listed = " and ".join(f"`{f.name}` at {f.latest_step}" for f in steps.values())
            raise InvalidArgument(
                f"The fields stand at different steps: {listed}. Set `latest_step` so that they agree."
            )
        if steps:
            return next(iter(steps))
        fresh = [field.latest_step - gap for field, gap in state if gap == 0]
        if self.direction < 0 and default is not None:
            return default
        return max([*fresh, default or 0])

    def _askew(self, step: int, fields: dict[Any, Any]) -> list[Any]:
        fresh = (f for f, gap in self._state(fields) if f.ring and not f.has_run and gap == 0)
        return [field for field in fresh if (step - field.latest_step) % field.time_size]

    def is_askew(self, step: int, fields: dict[Any, Any]) -> bool:
        """Whether `step` would read another slot than `latest`, in a field that has never run."""
        return bool(self._askew(step, fields))

    def align(self, step: int, fields: dict[Any, Any]) -> None:
        """Turn the rings of such fields."""
        for field in self._askew(step, fields):
            turn = step - field.latest_step
            field.data_with_halo = np.roll(field.data_with_halo, turn, field.ring[0])
            field.stand_at(step)
