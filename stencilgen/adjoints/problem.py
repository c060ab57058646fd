"""One run that is to be differentiated: its arguments, its memory, its inputs and outputs."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.adjoints.choices import Choice, arrays_for, choices
from stencilgen.adjoints.derivation import Derivation
from stencilgen.adjoints.imaging import ImagingOperator, with_imaging
from stencilgen.adjoints.memory import (
    IndexRange,
    clear,
    copied,
    domain_of,
    ranges_of,
    spans_of,
    zeros,
)
from stencilgen.adjoints.routine import DerivedCall, Routine
from stencilgen.dsl.expressions.complex import ComplexPart
from stencilgen.dsl.symbols import Constant
from stencilgen.exceptions import InvalidArgument, InvalidType, Unsupported, warn
from stencilgen.indexmaps.forms import Limits
from stencilgen.ir import controls
from stencilgen.ir.box_tables import unrolled
from stencilgen.ir.evaluation import Memory, Scalars, integer
from stencilgen.ir.expr import Array
from stencilgen.ir.nodes import Node, Sweep
from stencilgen.ir.traversal import find
from stencilgen.operator import Operator
from stencilgen.passes.autodiff.activity import Variable
from stencilgen.runtime.arguments.binding import Binding
from stencilgen.runtime.arguments.coefficients import flags_of, private_copies
from stencilgen.runtime.arguments.points import scatter_table, shares_of
from stencilgen.runtime.caller import read_keywords
from stencilgen.runtime.clock.timekeeper import Timekeeper, Undo
from stencilgen.runtime.foreign import ExternalBuffer
from stencilgen.runtime.spaces import Arrays

if TYPE_CHECKING:
    from stencilgen.adjoints.ranks import SplitRun


class Problem:
    """Binds the `arguments` as `apply` does, and finds the derivation that serves the run.

    With `inputs`, which are values for `wrt`, it runs on copies and changes no field.
    """

    stays = False  # Whether its calls leave their arrays on a device, for the caller to fetch.

    def __init__(
        self,
        op: Any,
        outputs: Any,
        wrt: Any,
        arguments: dict[str, Any],
        inputs: Any = None,
        imaging: Any = None,
    ) -> None:
        if not isinstance(op, Operator):
            raise InvalidType(f"Only an Operator can be differentiated, and {op!r} is not one.")
        op._build.source.refuse_if_edited("its derivatives")
        combined = None if imaging is None else with_imaging(op, imaging)
        self.op = combined.op if combined else op
        self.build = self.op._build
        self.symbol_table = self.build.program.symbol_table
        self.binding = binding = self._bound(arguments)
        self.split = self._split_run()
        self.outputs = choices(outputs, "outputs", binding)
        self.wrt = choices(wrt, "wrt", binding, may_be_empty=bool(combined))
        self._adjoint_fields: dict[Array, Array] = {}
        self.images: set[Array] = set()  # The user's fields that imaging equations write.
        self.image_sums: set[Array] = set()  # Those of them that are sums over the steps.
        if combined:
            self._note_imaging(combined)
        with Undo() as undo:  # What is done for one run only is done again when that starts.
            self._start_from_latest(undo)
        self.copies: Arrays = {}
        if inputs is not None:
            self._take(arrays_for(self.wrt, inputs, "inputs"))
        bound = binding.arguments()
        # A side of a coefficient is left as it is if the user has filled it on any rank.
        flags = {flag: self.least(value) for flag, value in flags_of(binding).items()}
        self.scalars = bound.scalars | flags
        self.memory = bound.memory | private_copies(binding, bound.memory)
        if self.split:
            self.scalars |= self.split.room(self.build, bound)
        else:
            self.scalars |= self.build.bounds.room(self.scalars, self.memory)
        self.fields = set(self.symbol_table.fields) if inputs is None else set()
        self.derivation = self._derived()
        self._review()
        self.tables = self._tables()

    def _split_run(self) -> "SplitRun | None":
        if not (ranks := self.op._caller.ranks):
            return None
        if self.build.backend.device:
            raise self._not_under_mpi("differentiated on a GPU")
        from stencilgen.adjoints.ranks import SplitRun  # It starts MPI.

        return SplitRun(ranks, self.binding)

    def _not_under_mpi(self, what: str) -> Unsupported:
        return Unsupported(
            f"`{self.op.name}` cannot be {what} under MPI. Give each rank problems of its own, on "
            "a Grid with `comm=MPI.COMM_SELF`."
        )

    def largest(self, value: int) -> int:
        """The largest of the ranks' values, so that all make the same plan."""
        return self.split.largest(value) if self.split else value

    def least(self, value: int) -> int:
        return -self.largest(-value)

    def _held(self, array: Array, axis: int, ends: IndexRange) -> IndexRange:
        """What this rank holds of a range along one axis of an array."""
        splits = self.derivation.distributions.known.get(array)
        if self.split and splits and (split := splits[axis]):
            return self.split.held(*split, ends)
        return ends

    def spans(self, body: Iterable[Node]) -> dict[Array, list[list[IndexRange | None]]]:
        """As `spans_of`, as far as this rank must hold them."""
        return {
            array: [
                [ends and self._held(array, axis, ends) for ends in ranges]
                for axis, ranges in enumerate(axes)
            ]
            for array, axes in spans_of(body, self.scalars).items()
        }

    def _whole(self, variable: Variable, held: Memory, shape: tuple[int, ...]) -> NDArray[Any]:
        """What the user sees of a field or a derivative: its whole domain, or one number."""
        if self.split and isinstance(variable, Array) and variable in self.split.partitions:
            return self.split.gathered(variable, held)
        return _user_view(variable, held, shape)

    def _own(self, variable: Variable, held: Memory, values: Any) -> tuple[NDArray[Any], Any]:
        """The view in which this rank keeps some of the user's `values`, and those values."""
        if self.split and isinstance(variable, Array) and variable in self.split.partitions:
            return self.split.own_part(variable, held, values)
        return _user_view(variable, held, values.shape), values

    def _bound(self, arguments: dict[str, Any]) -> Binding:
        signature = self.op._caller.signature
        given, chosen = read_keywords(arguments, self.build, signature, ("memory",))
        self.threads, binding = chosen.get(controls.THREADS), Binding(signature, given)
        for field, bound_field in binding.bound_fields.items():
            if isinstance(bound_field.memory.owner, ExternalBuffer):
                raise Unsupported(
                    f"The array passed for `{field.name}` is on a GPU. To differentiate a run, "
                    "pass a field or an array of the host."
                )
        return binding

    def _note_imaging(self, combined: ImagingOperator) -> None:
        arrays = self.symbol_table.arrays
        self._adjoint_fields = {arrays[f]: arrays[own] for f, own in combined.adjoints.items()}
        self.images = {arrays[field] for field in combined.images if not field.is_transient}
        self.image_sums = {arrays[field] for field in combined.sums}
        if not self.images:
            raise InvalidArgument("`imaging` writes no field. Add to a Function with `Inc`.")
        if not self.images.isdisjoint(self.all_variables([*self.outputs, *self.wrt])):
            raise InvalidArgument(
                "The pullback computes the fields that `imaging` writes, so they cannot be among "
                "`outputs` or `wrt`."
            )

    def _start_from_latest(self, undo: Undo) -> None:
        """Arrange the time levels as `apply` would. Derivatives are by the levels after that."""
        scalars: dict[Any, Any] = {
            p: self.binding.value(s) for s, p in self.symbol_table.parameters.items()
        }
        for field, bound in self.binding.bound_fields.items():  # A sum may copy a whole level.
            limits = self.symbol_table.arrays[field].limits
            for symbols, ends in zip(limits, bound.memory.limits, strict=True):
                scalars |= dict(zip(symbols, ends, strict=True))
        for clock in self.build.program.clocks:
            Timekeeper(clock, self.binding, scalars).prepare(clock.steps(scalars), False, undo)

    def _take(self, inputs: list[NDArray[Any]]) -> None:
        """Bind copies of all that the run writes, and of `wrt` with these values."""
        bound_fields = self.binding.bound_fields
        pairs = zip(self.wrt, inputs, strict=True)
        values = {formal: part for choice, own in pairs for formal, part in choice.split(own)}
        self.binding.give({f: own[()] for f, own in values.items() if isinstance(f, Constant)})
        for field, bound_field in bound_fields.items():
            if not field.is_transient and (field in values or field in self.symbol_table.written):
                array = self.symbol_table.arrays[field]
                self.copies[array] = copy = copied(array, bound_field.memory)
                bound_fields[field] = replace(bound_field, memory=copy)
                if field in values:
                    view, own = self._own(array, copy, values[field])
                    view[...] = own

    def variables(self, formal: Any) -> list[tuple[Variable, complex]]:
        """What stands for a field or a Constant in the kernel.

        A complex Constant is two scalars. Each comes with its unit, which is 1 or 1j.
        """
        if not isinstance(formal, Constant):
            return [(self.symbol_table.arrays[formal], 1)]
        return [
            (parameter, 1j if isinstance(symbol, ComplexPart) and symbol.args[1] else 1)
            for symbol, parameter in self.symbol_table.parameters.items()
            if (symbol.args[0] if isinstance(symbol, ComplexPart) else symbol) is formal
        ]

    def all_variables(self, chosen: list[Choice]) -> frozenset[Any]:
        formals = (formal for choice in chosen for own in choice.components for formal in own)
        return frozenset(variable for formal in formals for variable, _ in self.variables(formal))

    def _derived(self) -> Derivation:
        """It is kept on the Operator. Sweeps whose boxes are empty in this run are left out."""
        sweeps = find(Sweep, unrolled(self.build.program.kernel.entry.body))
        boxes = (ranges_of(sweep, self.scalars).values() for sweep in sweeps)
        empty = frozenset(n for n, box in enumerate(boxes) if any(a > b for a, b in box))
        key = (self.all_variables(self.wrt), self.all_variables(self.outputs), empty)
        known = self.op._derivations
        if key not in known:
            known.setdefault(key, Derivation(self.build, *key, self._adjoint_fields, self.images))
        return known[key]

    def _review(self) -> None:
        """Refuse inputs that move sparse points, and warn of those that have no effect.

        The tables of sparse points are worked out before the run, where no derivative follows.
        """
        inputs = self.all_variables(self.wrt)
        for plan in self.symbol_table.tables.values():
            geometry = [*plan.sparse.grid.origin_symbols, *plan.sparse.grid.spacing_symbols]
            symbols = (symbol for value in geometry for symbol in value.free_symbols)
            for source in (*plan.sparse.sources, *(s for s in symbols if isinstance(s, Constant))):
                if any(variable in inputs for variable, _ in self.variables(source)):
                    raise Unsupported(
                        f"`{source.name}` decides the cells and weights of `{plan.sparse.name}`, "
                        "which cannot be differentiated. Leave it out of `wrt`."
                    )
        for choice in self.wrt:
            if self.all_variables([choice]).isdisjoint(self.derivation.active):
                warn(
                    f"No output changes smoothly with `{choice.name}`, so the derivative with "
                    "respect to it is zero."
                )

    def _tables(self) -> Arrays:
        """The tables of sparse points: those of the run, and of its transposed interpolations."""
        found = {a: held for a, held in self.memory.items() if a not in self.symbol_table.fields}
        for tables in self.derivation.interpolations.values():
            gather, scatter = tables.gather, tables.scatter
            cells, ids, weights = (
                found[array].values for array in (gather.points.cells, gather.ids, gather.weights)
            )
            shares = [
                shares_of(cells[:, axis], weights[:, axis]) for axis in range(len(gather.box))
            ]
            scalars, memory = scatter_table(scatter, ids, shares)
            self.scalars |= scalars
            found |= memory
        return found

    def _temporaries(self) -> dict[Array, Limits]:
        found = {}
        for array, live_out in self.derivation.live_out.items():
            origin = [integer(index, self.scalars) for index in array.origin] or [0] * array.rank
            shape = (max(integer(length, self.scalars), 1) for length in array.shape)
            whole = ((-o, n - o - 1) for o, n in zip(origin, shape, strict=True))
            found[live_out] = tuple(self._held(live_out, *pair) for pair in enumerate(whole))
        return found

    @contextmanager
    def running(self) -> Iterator[Arrays]:
        """All the memory of the run, once its indices have been checked."""
        with Undo() as undo:
            self._start_from_latest(undo)
            with self._staged() as fitted:
                own = {array: zeros(array, limits) for array, limits in self._temporaries().items()}
                yield fitted | own | self.tables

    def _staged(self) -> AbstractContextManager[Arrays]:
        if self.split:
            changed = self.build.bounds.written - self.copies.keys() - self.images
            return self.split.staging(self.memory, changed)
        return self.build.bounds.staging(self.scalars, self.memory, ())

    def run(
        self, routine: Routine, memory: Arrays, scalars: Scalars, fields: Collection[Array] = ()
    ) -> None:
        """`scalars` add to those of the run. `fields` are the arrays that are the user's own."""
        if routine.body:
            self._call(routine, memory, scalars, fields).run()

    def _call(
        self, routine: Routine, memory: Arrays, scalars: Scalars, fields: Collection[Array]
    ) -> DerivedCall:
        scalars = {**self.scalars, **scalars}
        if self.split and routine.distributions:
            call = self.split.call(routine, scalars, memory, self.threads)
        else:
            call = routine.call(self.binding, scalars, memory, self.threads)
        call.fields, call.stays = fields, self.stays
        return call

    def zeros(self, array: Array, limits: Limits) -> Memory:
        """Memory that one product with the Jacobian has to itself."""
        return zeros(array, limits)

    def values(self, memory: Arrays) -> list[Any]:
        """Copies of the outputs."""

        def of(formal: Any) -> NDArray[Any]:
            array = self.symbol_table.arrays[formal]
            memory[array].current()
            return self._whole(array, memory[array], self.binding.bound_fields[formal].shape)

        return [c.joined([of(own[0]) for own in c.components], c.dtype) for c in self.outputs]

    def put(
        self, chosen: list[Choice], arrays: list[NDArray[Any]], memory: Mapping[Variable, Memory]
    ) -> None:
        """Set the derivatives in `memory` from the user's arrays. A scalar's has one element."""
        is_set: set[Variable] = set()
        for choice, values in zip(chosen, arrays, strict=True):
            for formal, part in choice.split(values):
                for variable, unit in self.variables(formal):
                    if variable not in memory:
                        continue
                    view, own = self._own(variable, memory[variable], part)
                    own = own if isinstance(variable, Array) else (own / unit).real
                    # A field may be listed twice.
                    view[...] = view + own if variable in is_set else own
                    is_set.add(variable)

    def taken(self, chosen: list[Choice], memory: Mapping[Variable, Memory]) -> list[Any]:
        """New arrays for the user, from the derivatives in `memory`: the transpose of `put`."""
        results = []
        for choice in chosen:
            parts = [self._total(formals, memory, choice) for formals in choice.components]
            results.append(choice.joined(parts, choice.slope_type))
        return results

    def _total(self, formals: list[Any], memory: Mapping[Variable, Memory], choice: Choice) -> Any:
        """The sum of the derivatives of all that one component of a choice stands for."""
        shape, terms = choice.component_shape, []
        for variable, unit in (pair for formal in formals for pair in self.variables(formal)):
            if variable in memory:
                view = self._whole(variable, memory[variable], shape)
                terms.append(view if unit == 1 else unit * view)
        return sum(terms[1:], terms[0]) if terms else np.zeros(shape)


class RepeatedProblem(Problem):
    """For many products in a row, one at a time. Its memory and its calls are used again."""

    def __init__(
        self, op: Any, outputs: Any, wrt: Any, arguments: dict[str, Any], inputs: Any
    ) -> None:
        super().__init__(op, outputs, wrt, arguments, inputs)
        if self.split:
            raise self._not_under_mpi("made a linear operator")
        self._zeros: Arrays = {}
        self._calls: dict[Routine, tuple[Scalars, DerivedCall]] = {}

    def zeros(self, array: Array, limits: Limits) -> Memory:
        if array in self._zeros:
            clear(self._zeros[array])
        else:
            self._zeros[array] = zeros(array, limits)
        return self._zeros[array]

    def run(
        self, routine: Routine, memory: Arrays, scalars: Scalars, fields: Collection[Array] = ()
    ) -> None:
        last_scalars, call = self._calls.get(routine, (None, None))
        if not routine.body or (call and last_scalars == scalars and call.repeat(memory)):
            return
        call = self._call(routine, memory, scalars, fields)
        call.run()
        self._calls[routine] = (scalars, call)


def _user_view(variable: Variable, held: Memory, shape: tuple[int, ...]) -> NDArray[Any]:
    """What the user sees of a derivative: the domain of a field, or one number."""
    return domain_of(held, shape) if isinstance(variable, Array) else held.values[0, ...]
