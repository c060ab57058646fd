"""Takes an Operator's equations through lowering and the passes, to a Caller that can run them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stencilgen import limits
from stencilgen.backends.choice import Backend
from stencilgen.dsl.actions import HostEquation, Observer, items_of
from stencilgen.dsl.schedule import Requests
from stencilgen.exceptions import Unsupported
from stencilgen.inspection import read_passes
from stencilgen.ir.kernel import Target
from stencilgen.lowering.operands import is_timed
from stencilgen.lowering.parts import lower_whole, timed_between_steps, with_stand_ins
from stencilgen.lowering.program import Program, lower, saved_arrays, substituted
from stencilgen.lowering.projections import with_staggered_projections
from stencilgen.lowering.uneven_axes import symmetric_axes
from stencilgen.options import Options
from stencilgen.passes.pipeline import LOWERING
from stencilgen.runtime.actions import SplitCaller
from stencilgen.runtime.build import CompileOptions, start_building
from stencilgen.runtime.caller import Caller

if TYPE_CHECKING:
    from stencilgen.runtime.mpi.call import Ranks


@dataclass(frozen=True)
class Compilation:
    """What an Operator was asked for, besides its equations. `requests` are its schedule."""

    backend: Backend
    options: Options
    subs: Mapping[Any, Any] | None
    requests: Requests = ()
    passes: Mapping[str, Any] | None = None

    @limits.within_the_stack()
    def caller_for(self, name: str, equations: list[Any]) -> Caller:
        """Lower the equations and run the passes. No kernel is built until it is needed."""
        if self.options.optimise:
            start_building(self.backend, self._is_threaded)
        if any(isinstance(equation, HostEquation) for equation in equations):
            return self._in_parts(name, equations)
        return self._optimised(lower(name, equations, self.subs, self.requests))

    def _optimised(self, program: Program) -> Caller:
        own_passes = read_passes(self.passes)
        for step in own_passes.pop(LOWERING, ()):
            program = program.with_kernel(step(program.kernel))
        ranks = _ranks_of(program, self.backend.language)
        streamed = saved_arrays(program.symbol_table, self.options.gpu_fit)
        target = Target(self._is_threaded, self.backend.device, streamed)
        if ranks:
            target = replace(target, distributions=ranks.distributions, point_axes=ranks.point_axes)
        options = CompileOptions(self.backend, target, self.options.optimise, own_passes)
        return Caller(program, options, ranks)

    def _in_parts(self, name: str, equations: list[Any]) -> Caller:
        """A kernel for each run of equations between those that Python carries out."""
        if self.requests:
            raise Unsupported(
                f"`{name}` has a Solve, and so takes no `schedule`. Give the equations that are to "
                "be scheduled an Operator of their own."
            )
        equations, numbers = substituted(equations, self.subs)
        equations = with_staggered_projections(timed_between_steps(equations))
        symmetric = symmetric_axes(equations)

        @limits.within_the_stack()
        def compile_part(own_name: str, own_equations: list[Any]) -> Caller:
            program = replace(lower(own_name, own_equations, numbers, (), symmetric), part_of=name)
            return self._optimised(program.with_kernel(program.kernel))

        target = Target(self._is_threaded, self.backend.device)
        shared = CompileOptions(self.backend, target, self.options.optimise, {})
        return SplitCaller(lower_whole(name, equations, numbers), equations, shared, compile_part)

    @property
    def _is_threaded(self) -> bool:
        asked = self.options.openmp
        threaded = self.backend.language == "openmp" if asked is None else asked
        return bool(threaded and not self.backend.device)


def equations_and_observers(expressions: Any) -> tuple[list[Any], list[Observer]]:
    """The items of an Operator in one list. The equations of Observers end the time loop."""
    items = list(items_of(expressions))
    observers = [item for item in items if isinstance(item, Observer)]
    if not observers:
        return items, []
    equations, _ = substituted([item for item in items if not isinstance(item, Observer)], None)
    added = [own for observer in observers for own in observer.equations(with_stand_ins(equations))]
    end = max((n for n, equation in enumerate(equations, 1) if is_timed(equation)), default=0)
    return [*equations[:end], *added, *equations[end:]], observers


def _ranks_of(program: Program, language: str) -> "Ranks | None":
    if not any(field.partition for field in program.symbol_table.arrays):
        return None
    from stencilgen.runtime.mpi.call import Ranks  # It starts MPI.

    return Ranks(program, language)
