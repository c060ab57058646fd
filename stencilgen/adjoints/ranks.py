"""Derivatives on a grid that is split over ranks.

Derived kernels go through the pass `distribute` like any other, so their exchanges follow from what
they read. Tapes, checkpoints and adjoints are split as the fields are. The user's inputs and
results are whole arrays, alike on all ranks.
"""

import zlib
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

from numpy.typing import NDArray

from stencilgen.adjoints.routine import DerivedCall, Routine
from stencilgen.indexmaps.forms import Limits
from stencilgen.ir import controls
from stencilgen.ir.box import hull
from stencilgen.ir.evaluation import Memory, Scalars
from stencilgen.ir.expr import Array, Symbol
from stencilgen.runtime.arguments.binding import Arguments, Binding
from stencilgen.runtime.build import Build, Chosen
from stencilgen.runtime.mpi.call import DistributedCall, Ranks, set_limits
from stencilgen.runtime.mpi.sparse import SparseCopy
from stencilgen.runtime.spaces import Arrays
from stencilgen.storage.mpi.data import DistributedData
from stencilgen.storage.mpi.partition import Partition
from stencilgen.storage.mpi.team import MPI


class SplitRun:
    """What a `Problem` needs if its fields are split. All ranks must call each method together."""

    def __init__(self, ranks: Ranks, binding: Binding) -> None:
        self.ranks, self.binding, self.comm = ranks, binding, ranks.team.comm
        self.mesh, self.cuts, self.partitions = ranks.parts_of(binding)
        ranks.team.agree(f"a derivative of `{ranks.program.kernel.name}`")
        halos = (width for one in self.partitions.values() for sides in one.halo for width in sides)
        self._halo = max(halos)
        self._sparse = [self._whole(*pair) for pair in ranks.sparse_partitions(binding).items()]

    def _whole(self, array: Array, partition: Partition) -> SparseCopy:
        """Bind a copy of a sparse field that has all its points, as its derivative will."""
        bound_fields, field = self.binding.bound_fields, self.binding.symbol_table.fields[array]
        copy = SparseCopy(array, partition, bound_fields[field].memory)
        copy.fill(partition.whole)
        bound_fields[field] = replace(bound_fields[field], memory=copy.memory)
        return copy

    def hand_back(self, written: Set[Array]) -> None:
        """Put what has been `written` to the copies of sparse fields into the fields."""
        for copy in self._sparse:
            if copy.array in written:
                copy.keep_own(copy.partition.whole)

    @contextmanager
    def staging(self, memory: Arrays, written: Set[Array]) -> Iterator[Arrays]:
        """Around the run. Nothing is fitted here, since only each call knows a rank's bounds."""
        yield memory
        self.hand_back(written)

    def largest(self, value: int) -> int:
        largest: int = self.comm.allreduce(value, MPI.MAX)
        return largest

    def room(self, build: Build, bound: Arguments) -> dict[Symbol, Any]:
        """The limits against which the Operator's kernel checks its computed indices."""
        copy = Arguments(dict(bound.scalars), dict(bound.memory), {})
        arguments = self.ranks.bind(build.kernel, self.binding, copy, _single_steps(build), {})
        return dict(build.bounds.room(arguments.scalars, arguments.memory))

    def held(self, dimension: Any, start: int, ends: tuple[int, int]) -> tuple[int, int]:
        """What this rank holds of a range along a split axis. It is at least one index."""
        cut = self.cuts[dimension].moved(start)
        low, high = cut.owned(self.mesh.coords[cut.axis])
        first, last = ends
        return min(max(low - self._halo, first), last), max(min(high + self._halo, last), first)

    def gathered(self, array: Array, held: Memory) -> NDArray[Any]:
        """The whole domain of a field, or of its derivative, from each rank's memory for it."""
        partition = self.partitions[array]
        own = held.part(partition.own(partition.domain))
        whole: NDArray[Any] = DistributedData.of(own, partition.placement(partition.domain)).whole()
        return whole

    def own_part(self, array: Array, held: Memory, whole: Any) -> tuple[NDArray[Any], Any]:
        """What this rank owns of a field's domain: in its memory, and in values for the whole."""
        partition = self.partitions[array]
        return held.part(partition.own(partition.domain)), partition.part_of(whole)

    def call(
        self,
        routine: Routine,
        scalars: Scalars,
        memory: Mapping[Array, Memory],
        threads: int | None,
    ) -> DerivedCall:
        """A call of a routine that uses split arrays."""
        build = routine.build_for(scalars)
        distribution = build.kernel.launch.distribution
        assert distribution
        given = routine.arguments(build, scalars, memory)
        limits = self.comm.allgather([memory[array].limits for array in routine.distributions])
        partitions = {
            array: self._partition(routine, array, reduce(hull, parts))
            for array, *parts in zip(routine.distributions, *limits, strict=True)
        }
        for partial in distribution.partials:
            if partial.like not in partitions:
                set_limits(given.scalars, partial.like, memory[partial.like].limits)
        chosen = _single_steps(build) | ({controls.THREADS: threads} if threads else {})
        parts = (self.mesh, self.cuts, partitions)
        arguments = self.ranks.bind_parts(build.kernel, parts, given, chosen, {})
        values = arguments.scalars
        values |= build.bounds.room(values, arguments.memory)
        values |= build.tunable_values(values, chosen, self.ranks.threads(build))
        code = f"checksum {zlib.crc32(build.text().encode()):08x}"
        return _SplitCall(build, self.binding, arguments, code)

    def _partition(self, routine: Routine, array: Array, whole: Limits) -> Partition:
        """An array that is derived from a field has its shape, which a periodic axis needs."""
        cuts = tuple(
            None if split is None else self.cuts[split[0]].moved(split[1])
            for split in routine.distributions[array]
        )
        field = self.partitions.get(routine.derived.field_of(array))
        shape = field.shape if field else tuple(last + 1 for _, last in whole)
        halo = tuple((-first, last + 1 - n) for (first, last), n in zip(whole, shape, strict=True))
        return Partition(self.mesh, cuts, shape, halo)


class _SplitCall(DerivedCall, DistributedCall):
    def is_output(self, array: Array) -> bool:
        """The ghost points of a coefficient count too, since later calls rely on them."""
        return array in self.build.space.bounds.written


def _single_steps(build: Build) -> Chosen:
    """The tunables that keep a run from being tiled in time."""
    return {plan.depth: 0 for plan in build.kernel.launch.time_tilings}
