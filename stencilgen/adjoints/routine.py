"""A derived kernel, which is built and called in the way of the Operator that it comes from."""

import contextvars
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from stencilgen.adjoints.memory import limit_values
from stencilgen.exceptions import Unsupported
from stencilgen.ir import controls
from stencilgen.ir.algebra import factors_of
from stencilgen.ir.analysis.constants import Factors, fits_double, symbols_of
from stencilgen.ir.analysis.regions import reads, writes
from stencilgen.ir.evaluation import Memory, Scalars
from stencilgen.ir.expr import DOUBLE, Array, Symbol
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Body, Expression, Node, Sweep
from stencilgen.ir.traversal import arrays_in, arrays_written, find, subexpressions
from stencilgen.once import once
from stencilgen.runtime import device
from stencilgen.runtime.arguments.binding import Arguments, Binding
from stencilgen.runtime.build import Build, Chosen
from stencilgen.runtime.call import KernelCall
from stencilgen.runtime.chunks import Progress


class DerivedDistributions:
    """How the arrays of derived kernels are split over ranks. Without MPI, none is."""

    def __init__(self, source: Build) -> None:
        self.known = dict(source.compile_options.target.distributions)
        self._fields: dict[Array, Array] = {}
        dimensions = [split[0] for axes in self.known.values() for split in axes if split]
        self._by_index: dict[Any, Any] = {
            one.bounds[0].index: one for one in dimensions if one.bounds[0].index
        }
        self._seen = set(source.program.symbol_table.fields)

    def field_of(self, array: Array) -> Array:
        """The array of the field from which one is derived, or else itself."""
        return self._fields.get(array, array)

    def add_alike(self, derived: Mapping[Any, Any]) -> None:
        """Split each of the values, such as an adjoint, as its key is."""
        for original, array in derived.items():
            if original in self._seen:
                self._seen.add(array)
                self._fields[array] = self.field_of(original)
            if original in self.known:
                self.known[array] = self.known[original]

    def add_by_indices(self, body: Iterable[Node]) -> None:
        """Split the other arrays, such as tapes, along the axes that a split dimension indexes."""
        for sweep in find(Sweep, body) if self.known else ():
            for region in (*writes(sweep), *reads(sweep)):
                dimensions = [self._by_index.get(span.base) for span in region.spans]
                axes = [dimension.axis for dimension in dimensions if dimension]
                if region.array not in self._seen and axes and len(set(axes)) == len(axes):
                    self.known[region.array] = tuple(one and (one, 0) for one in dimensions)
                self._seen.add(region.array)


class Routine:
    """The kernel with this `body`. Its name is that of the `source`, followed by its `role`."""

    def __init__(
        self, source: Build, role: str, body: Body, derived: DerivedDistributions, is_adjoint: bool
    ) -> None:
        self.body, self.written = body, arrays_written(body)
        tables = (sweep.points for sweep in find(Sweep, body) if sweep.points)
        listed = (array for points in tables for array in points.arrays)
        self.arrays = list(dict.fromkeys([*arrays_in(body), *listed]))
        self._source, self._role, self.derived = source, role, derived
        self._is_adjoint = is_adjoint
        derived.add_by_indices(body)
        self.distributions = {a: derived.known[a] for a in self.arrays if a in derived.known}

    @once
    def build(self) -> Build:
        own = self._source.program
        kernel = Kernel.of(f"{own.kernel.name}_{self._role}", self.body)
        extents = own.kernel.facts.likely_extents
        kernel = kernel.with_facts(likely_extents=extents, is_adjoint=self._is_adjoint)
        options = self._source.compile_options
        target = replace(options.target, distributions=self.distributions, point_axes={})
        return Build(own.with_kernel(kernel), replace(options, target=target))

    @once
    def _constants(self) -> list[Factors]:
        """The products of constants that the chain rule has formed."""
        nodes = (node for node in subexpressions(self.body) if node.is_uniform)
        return [factors_of(node) for node in nodes if node.dtype == DOUBLE]

    def build_for(self, scalars: Scalars) -> Build:
        """The build whose arithmetic suits these constants."""
        known = (own for own in self._constants if symbols_of(own) <= scalars.keys())
        if not all(fits_double(factors, scalars) for factors in known):
            raise Unsupported(
                f"The derivative of `{self._source.kernel.name}` multiplies its constants "
                "together, and their product is beyond the range of float64. Use units in which "
                "the fields are nearer to 1."
            )
        return self.build.suited_to(scalars)

    def workspace_size(self, scalars: Scalars, threads: int | None) -> int:
        if self.distributions:
            return 0  # It depends on the messages, which are not planned yet.
        build = self.build_for(scalars)
        if not build.runner or not build.executable.has(controls.WORKSPACE):
            return 0
        return build.space.workspace_size(_with_tunables(build, scalars, threads)[0], {})

    def call(
        self,
        binding: Binding,
        scalars: Scalars,
        memory: Mapping[Array, Memory],
        threads: int | None,
    ) -> "DerivedCall":
        build = self.build_for(scalars)
        values, chosen = _with_tunables(build, scalars, threads)
        arguments = self.arguments(build, values, memory)
        call = DerivedCall(build, binding, arguments)
        call.tuners = build.tuners(call.scalars, chosen, call.operations)
        return call

    def arguments(
        self, build: Build, scalars: Scalars, memory: Mapping[Array, Memory]
    ) -> Arguments:
        own = {array: memory[array] for array in self.arrays}
        values = dict(scalars)
        if build.kernel.facts.has_wide_sums:  # A float64 copy takes its size from its target.
            values = limit_values({array: held.limits for array, held in own.items()}) | values
        return Arguments(values, own, {})

    @once
    def carried(self) -> set[Array]:
        """The arrays that it writes, and in which it may see what an earlier call has left."""
        carried: set[Array] = set()
        read: set[Array] = set()
        for node in self.body:
            sweeps = find(Sweep, [node])
            read.update(region.array for sweep in sweeps for region in reads(sweep))
            for sweep in sweeps:
                updates = any(statement.update for statement in find(Expression, sweep.body))
                written = arrays_written([sweep])
                carried |= written if updates else written & read
        return carried


def _with_tunables(
    build: Build, scalars: Scalars, threads: int | None
) -> tuple[dict[Symbol, Any], Chosen]:
    chosen = {controls.THREADS: threads} if threads else {}
    return {**scalars, **build.tunable_values(scalars, chosen)}, chosen


class DerivedCall(KernelCall):
    """A call that leaves the user's fields alone, unless they are among its `fields`."""

    fields: Collection[Array] = ()  # They have their clocks moved on, and are checked for NaN.
    stays = False  # Whether its arrays are left on a device.
    _thread_state: object = None  # At its last run. A fork, or another number of threads, shows.

    def run(self) -> None:
        # The user's `resident()` does not count, since the host may need the arrays sooner.
        context = contextvars.copy_context()
        context.run(device.current_scope.set, None)
        context.run(self.make, self.stays, None, Progress())
        if self.runner and self.context is not None and not self.build.backend.device:
            self._thread_state = self.runner.thread_state()

    def repeat(self, memory: Mapping[Array, Memory]) -> bool:
        """Run again with no new checks, if it has run on this very `memory`. Say whether it has."""
        if not self.runner or self._thread_state != self.runner.thread_state():
            return False
        if any(memory[array] is not held for array, held in self.memory.items()):
            return False
        self.make_again(None, Progress())
        return True

    def _record(self, progress: Progress) -> None:
        if self.fields:
            super()._record(progress)

    def is_reviewed(self, array: Array) -> bool:
        return array in self.fields and super().is_reviewed(array)
