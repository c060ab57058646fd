"""An Operator's calls on a grid that is split over ranks.

`Ranks` adds the rank's bounds and routes to the arguments of a call. `DistributedCall` runs it,
checks that all ranks have the same problem, and combines their results.
"""

import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stencilgen import interrupts
from stencilgen.exceptions import InvalidArgument, Unsupported
from stencilgen.indexmaps.forms import Limits
from stencilgen.ir.algebra import number
from stencilgen.ir.box import PartialBox, contains, hull, is_empty, overlap, values_of
from stencilgen.ir.distribution import DeepHalo, SparseUse, Trapezoid
from stencilgen.ir.evaluation import Memory, Scalars, integer
from stencilgen.ir.expr import Array, Symbol
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.launch_plan import InPlaceUpdate
from stencilgen.ir.nodes import Axis
from stencilgen.lowering.program import Program
from stencilgen.runtime.arguments.binding import Arguments, Binding
from stencilgen.runtime.build import Build, Chosen
from stencilgen.runtime.call import KernelCall
from stencilgen.runtime.chunks import Progress
from stencilgen.runtime.device import set_default_gpu
from stencilgen.runtime.foreign import ExternalBuffer
from stencilgen.runtime.in_place import in_place_steps
from stencilgen.runtime.mpi.arrays import Parts, distributions_of, partitions_of, point_axes_of
from stencilgen.runtime.mpi.decomposition import Decomposition, TrapezoidSizer, period_of
from stencilgen.runtime.mpi.replicas import Contribution, checksum
from stencilgen.runtime.mpi.routes import Routes
from stencilgen.runtime.mpi.runner import CollectiveRunner, usable_threads
from stencilgen.runtime.mpi.sparse import SparseCopy, SparseRun, visited_points
from stencilgen.runtime.nonfinite import report_nonfinite
from stencilgen.runtime.summary import PerformanceSummary
from stencilgen.storage.host import Storage
from stencilgen.storage.mpi.partition import Partition
from stencilgen.storage.mpi.team import MPI

_PLANS_KEPT = 8


class Ranks:
    """What one Operator needs under MPI. Only running it takes all ranks; `bind` sends nothing."""

    def __init__(self, program: Program, language: str) -> None:
        if language == "numpy":
            raise Unsupported(
                "The language 'numpy' cannot run on a grid that is split over ranks. Choose 'C'."
            )
        self.program, self.distributions = program, distributions_of(program.symbol_table)
        self.point_axes = point_axes_of(program.symbol_table)
        self.team = program.symbol_table.fields[next(iter(self.distributions))].partition.mesh.team
        self._plans: dict[Any, Routes] = {}
        self._codes: dict[Build, str] = {}

    def threads(self, build: Build) -> Callable[[int | None], int]:
        """A function from the threads that are asked for, if any, to those that a run takes."""
        assert build.runner
        is_set = "OMP_NUM_THREADS" in os.environ
        return partial(usable_threads, build.runner, self.team, is_set=is_set)

    def bind(
        self, kernel: Kernel, binding: Binding, given: Arguments, chosen: Chosen, at_once: Scalars
    ) -> "DistributedArguments":
        """Add the rank's bounds and routes, and widen any memory that is too narrow for them."""
        sparse = self.sparse_partitions(binding)
        for array, partition in sparse.items():
            set_limits(given.scalars, array, partition.whole)
        arguments = self.bind_parts(kernel, self.parts_of(binding), given, chosen, at_once)
        for use in arguments.decomposition.distribution.sparse:
            arguments.copy_points(use, sparse[use.array])
        return arguments

    def sparse_partitions(self, binding: Binding) -> dict[Array, Partition]:
        """How the sparse fields that a call copies are split."""
        found = {}
        for array in self.point_axes:
            field = binding.bound_fields[binding.symbol_table.fields[array]].field
            if field.partition.mesh.team is not self.team:
                raise InvalidArgument(
                    f"`{field.name}` is split over other ranks than the fields that it is used "
                    "with. Give their grids the same `comm`."
                )
            found[array] = field.partition
        return found

    def parts_of(self, binding: Binding) -> Parts:
        """How the fields of a call are split."""
        mesh, cuts, partitions = partitions_of(
            self.distributions, binding.symbol_table, binding.bound_fields
        )
        if mesh.team is not self.team:
            raise InvalidArgument(
                f"`{self.program.kernel.name}` was built for the ranks of another communicator. "
                "Build an Operator for these fields."
            )
        return mesh, cuts, partitions

    def bind_parts(
        self, kernel: Kernel, parts: Parts, given: Arguments, chosen: Chosen, at_once: Scalars
    ) -> "DistributedArguments":
        """As `bind`, for any kernel whose arrays are split into these `parts`."""
        assert kernel.launch.distribution
        distribution, scalars = kernel.launch.distribution, given.scalars
        mesh, cuts, partitions = parts

        def steps_and_depth(phase: str | None) -> tuple[int, int | None]:
            """Those of a loop in this call, and the depth of its tiles if one is asked for."""
            plan = next((plan for plan in kernel.launch.time_tilings if plan.phase == phase), None)
            if plan is None:
                return 0, 0
            (time,) = (
                one.time for one in kernel.launch.phases if one.function == phase and one.time
            )
            return integer(time.extent, {**scalars, **at_once}), chosen.get(plan.depth)

        for halo in distribution.deep_halos:
            scalars[halo.period] = period_of(halo, cuts, *steps_and_depth(halo.phase))
        for trapezoid in distribution.trapezoids:
            bases = TrapezoidSizer(trapezoid, cuts, partitions, scalars)
            scalars[trapezoid.period] = bases.height(*steps_and_depth(trapezoid.phase))
            scalars |= bases.rank_bounds(mesh.coords)
        # All ranks must plan the same routes, and a checked index holds the limits of its array.
        common = dict(scalars)
        for array, split in partitions.items():
            set_limits(common, array, split.whole)
        decomposition = Decomposition(distribution, mesh, cuts, partitions, common)
        decomposition.refuse_unconfined()
        routes = self._routes(decomposition)
        arguments = DistributedArguments(scalars, given.memory, given.named, decomposition, routes)
        scalars |= decomposition.borders(mesh.coords) | routes.lengths
        arguments.memory[distribution.routes] = routes.table
        for array in partitions:
            arguments.make_room(array, is_tested=array in self.program.checked)
        for array in (one.array for one in distribution.deferred):
            if isinstance(given.memory[array].owner, ExternalBuffer):
                raise Unsupported(
                    f"The ranks combine `{array.name}` on the host, so it cannot be an array on a "
                    "device. Pass a field."
                )
        for one in distribution.partials:
            partition = partitions.get(one.like)
            limits = (
                partition.own(partition.whole) if partition else values_of(one.like.limits, scalars)
            )
            set_limits(scalars, one.array, tuple(limits[i] for i in one.positions) or ((0, 0),))
        return arguments

    def _routes(self, decomposition: Decomposition) -> Routes:
        """The routes of a call. They are kept, since a loop in Python seldom changes them."""
        key = (
            id(decomposition.distribution),  # The plan that is kept keeps it alive.
            *(cut.edges for cut in decomposition.cuts.values()),
            *decomposition.partitions.values(),
            *(decomposition.scalars.get(s) for s in decomposition.distribution.deciding),
        )
        if key not in self._plans:
            if len(self._plans) >= _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = Routes(decomposition)
        return self._plans[key]

    def call(self, build: Build, binding: Binding, arguments: Any) -> KernelCall:
        if build not in self._codes:
            self._codes[build] = f"checksum {zlib.crc32(build.text().encode()):08x}"
        return DistributedCall(build, binding, arguments, self._codes[build])


class DistributedArguments(Arguments):
    """The arguments of one rank."""

    def __init__(
        self, scalars: Any, memory: Any, named: Any, decomposition: Decomposition, routes: Routes
    ) -> None:
        super().__init__(scalars, memory, named)
        self.decomposition, self.routes = decomposition, routes
        self.originals: dict[Array, Memory] = {}  # Of those that a run gets a wider copy of.
        self.sparse: dict[Array, SparseCopy] = {}

    def copy_points(self, use: SparseUse, partition: Partition) -> None:
        """Give the run a copy of a sparse array, for the points that this rank visits."""
        array, points = use.array, visited_points(use, self.scalars, self.memory)
        self.sparse[array] = copy = SparseCopy(array, partition, self.memory[array], points)
        self.memory[array] = copy.memory
        set_limits(self.scalars, array, copy.memory.limits)
        for lookup in use.lookups:
            self.memory[lookup.columns] = copy.columns_of(self.memory[lookup.point.array].values)

    def make_room(self, array: Array, is_tested: bool) -> None:
        """Give the run a wider copy of an array, if its memory lacks room for what arrives.

        If the run `is_tested` for indices out of bounds, the limits are those of the whole array.
        """
        partition, held = self.decomposition.partitions[array], self.memory.get(array)
        needed = partition.own(partition.whole)
        if touched := self.routes.touched.get(array):  # It leaves out the time levels.
            axes = zip(partition.cuts, hull(needed, touched), needed, strict=True)
            needed = tuple(wider if cut else own for cut, wider, own in axes)
        limits = hull(partition.held, needed)
        if held and isinstance(held.owner, Storage) and contains(held.limits, needed):
            limits = held.limits
        elif held:
            storage = partition.allocate(array.name, array.dtype, limits)
            self.memory[array] = Memory(storage.with_halo, storage.origin, storage)
            self.originals[array] = held
            held.current()
            self.copy(array, held, self.memory[array])
        if is_tested:
            limits = partition.whole if held else hull(partition.whole, limits)
        set_limits(self.scalars, array, limits)

    def copy(self, array: Array, source: Memory, target: Memory) -> None:
        """Copy what the rank owns of an array."""
        box = self.decomposition.partitions[array].own(overlap(source.limits, target.limits))
        if not is_empty(box):
            target.part(box)[...] = source.part(box)


class DistributedCall(KernelCall):
    """A call that all ranks make together. `code` is a checksum of the kernel's source."""

    def __init__(
        self, build: Build, binding: Binding, arguments: DistributedArguments, code: str
    ) -> None:
        self.arguments, self.decomposition, self.code = arguments, arguments.decomposition, code
        super().__init__(build, binding, arguments)
        self.team = self.decomposition.mesh.team
        self.collective = CollectiveRunner(
            build.executable, self.team, arguments.routes, build.backend
        )
        self.runner = self.collective

    def _counting_scalars(self) -> Scalars:
        """Points that a neighbour computes too are not counted."""
        return self.scalars | self.decomposition.borders(self.decomposition.mesh.coords, deep=False)

    def make(self, stay: bool, buffer: Any, progress: Progress) -> PerformanceSummary:
        with interrupts.held(), self.team.sharing_errors():
            summary = self._make_together(stay, buffer, progress)
            self._review_extremes()
            return summary

    def _make_together(self, stay: bool, buffer: Any, progress: Progress) -> PerformanceSummary:
        name = self.build.kernel.name
        with ExitStack() as cleanup:
            if self.build.backend.device:
                set_default_gpu(self.team.local_rank)
            self.team.agree(f"a run of `{name}`", self._facts())
            cleanup.callback(self._copy_back)
            self._fetch_consulted()
            contributions = self._contributions()
            is_complete = False  # Until all ranks have come to the same step.
            try:
                summary = super().make(stay, buffer, progress)
                self.team.agree(f"the end of `{name}`")
                is_complete = True
            except KeyboardInterrupt:
                is_complete = self.collective.has_stopped
                raise
            finally:
                self.context = None  # No call is repeated, since each opens with an agreement.
                for one in contributions:
                    if is_complete:
                        one.combine()
                    else:
                        one.undo()
            return self._for_all_ranks(summary)

    def _contributions(self) -> list[Contribution | SparseRun]:
        """Get ready those arrays whose results the ranks bring together after the run."""
        distribution, sparse = self.decomposition.distribution, self.arguments.sparse
        found: list[Contribution | SparseRun] = [
            Contribution(one, self.decomposition, self.memory[one.array])
            for one in distribution.deferred
            if one.array not in sparse
        ]
        for use in distribution.sparse:
            box = self._touched(use)
            if box:
                found.append(
                    SparseRun(sparse[use.array], box, self.decomposition, self.is_output(use.array))
                )
        return found

    def _touched(self, use: SparseUse) -> Limits | None:
        """The box of a sparse array that the steps of this call use, be they only a chunk."""
        scalars = self.scalars | self.chunk_bounds

        def in_chunk(time: Axis) -> Axis:
            first, last = (number(integer(end, scalars)) for end in (time.first, time.last))
            return replace(time, first=first, last=last)

        requests = (replace(one, axes=tuple(map(in_chunk, one.axes))) for one in use.touched)
        whole = self.arguments.sparse[use.array].partition.whole
        return self.decomposition.hull_of(requests, whole)

    @property
    def _extremes(self) -> list[Array]:
        """Until the ranks combine these, one that has none of their points holds an infinity."""
        deferred = self.decomposition.distribution.deferred
        return [one.array for one in deferred if one.update in ("min", "max")]

    def is_reviewed(self, array: Array) -> bool:
        return super().is_reviewed(array) and array not in self._extremes

    def _review_extremes(self) -> None:
        name = self.build.kernel.name
        for array in self._extremes:
            copy = self.arguments.sparse.get(array)
            held = copy.part if copy else self.owned(array, self.memory[array])
            report_nonfinite(array.name, held.values, f"`{name}`")
            self.team.agree(f"the results of `{name}`")

    def _facts(self) -> dict[str, Any]:
        """What must be the same on all ranks, or they would compute parts of different problems."""
        symbol_table = self.binding.symbol_table
        facts: dict[str, str | None] = {"the Operator's code": self.code}
        for symbol, parameter in symbol_table.parameters.items():
            facts[f"`{symbol}`"] = str(np.asarray(self.scalars[parameter]).item())
        distribution = self.decomposition.distribution
        blocks: list[DeepHalo | Trapezoid] = [*distribution.deep_halos, *distribution.trapezoids]
        for block in blocks:
            facts[f"the depth of the tiles of {block.phase}"] = str(self.scalars[block.period])
        for field, array in symbol_table.arrays.items():
            bound_field = self.binding.bound_fields[field]
            facts[f"the shape of `{field.name}`"] = str(bound_field.shape)
            if not field.partition and not array.is_transient:
                is_current = self.build.space.holds(bound_field.memory)
                what = f"the values of `{field.name}`, of which each holds a copy"
                facts[what] = checksum(bound_field.memory.values) if is_current else None
        return facts

    def coefficient_flags(self) -> dict[Symbol, int]:
        """A side is left as it is if the user has filled it on any rank."""
        own = super().coefficient_flags()
        flags = np.array(list(own.values()))
        self.team.agree(f"the start of `{self.build.kernel.name}`")
        self.team.comm.Allreduce(MPI.IN_PLACE, flags, MPI.MIN)
        return dict(zip(own, flags.tolist(), strict=True))

    def _fetch_consulted(self) -> None:
        """Fetch the values that decide which elements are touched, for the check of the bounds.

        Those that the run writes are tested by the run itself.
        """
        for array in self.decomposition.distribution.consulted:
            if array in self.memory and array not in self.build.space.bounds.written:
                held = self.memory[array]
                held.current(writing=True)
                self.decomposition.partitions[array].fill_from_owners(held)

    def _copy_back(self) -> None:
        """Move results from the run's wider copies to the fields."""
        for array, original in self.arguments.originals.items():
            if self.is_output(array):
                original.current(writing=True)
                self.memory[array].current(writing=True)
                self.arguments.copy(array, self.memory[array], original)

    def _may_update_in_place(self, scalars: Scalars) -> bool:
        self.team.agree(f"the start of `{self.build.kernel.name}`")
        return self.team.comm.bcast(super()._may_update_in_place(scalars))

    def _in_place_steps(
        self, in_place: InPlaceUpdate, scalars: Scalars, memory: dict[Array, Memory]
    ) -> int:
        """The steps that all ranks can take in place.

        Each rank compares the levels on the points that it owns, of which any rank may read some.
        """
        own = {**scalars, **self.decomposition.borders(self.decomposition.mesh.coords, deep=False)}
        anywhere = {**scalars, **self.decomposition.borders(None)}

        def fixed(box: PartialBox, values: Scalars) -> PartialBox:
            return tuple(
                e and (number(integer(e[0], values)), number(integer(e[1], values))) for e in box
            )

        buffers = tuple(
            replace(
                buffer,
                filled=tuple(fixed(box, own) for box in buffer.filled),
                written=tuple(fixed(box, own) for box in buffer.written),
                read=tuple(fixed(box, anywhere) for box in buffer.read),
            )
            for buffer in in_place.buffers
        )
        owned = {buffer.array: self.owned(buffer.array, memory[buffer.array]) for buffer in buffers}
        steps = in_place_steps(replace(in_place, buffers=buffers), scalars, owned)
        self.team.agree(f"the start of `{self.build.kernel.name}`")
        return self.team.comm.allreduce(steps, MPI.MIN)

    def owned(self, array: Array, held: Memory) -> Memory:
        """The part that the rank owns. The room for the values of neighbours may hold anything."""
        if not (partition := self.decomposition.partitions.get(array)):
            return held
        box = partition.own(held.limits)
        return Memory(held.part(box), tuple(-first for first, _ in box))

    def _for_all_ranks(self, summary: PerformanceSummary) -> PerformanceSummary:
        total = summary.total
        counts = self.team.comm.allreduce(np.array([total.points, total.flops, total.traffic]))
        points, flops, traffic = counts.tolist()
        summary.total = replace(total, points=points, flops=flops, traffic=traffic)
        return summary


def set_limits(scalars: dict[Any, Any], array: Array, limits: Limits) -> None:
    """Give values to the symbols that stand for an array's first and last indices."""
    for symbols, ends in zip(array.limits, limits, strict=True):
        scalars.update(zip(symbols, ends, strict=True))
