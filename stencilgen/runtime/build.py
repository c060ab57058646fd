"""A Build: one optimised kernel of an Operator, with all that its calls share.

That is its source, its loaded library, the checks of its bounds, and the state of its tuner.
"""

import ctypes
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from stencilgen.backends.c.source import exported_name
from stencilgen.backends.choice import Backend
from stencilgen.exceptions import CompilationError
from stencilgen.ir.evaluation import Evaluator, Scalars
from stencilgen.ir.expr import Expr, Parameter, Symbol
from stencilgen.ir.kernel import Kernel, Target
from stencilgen.lowering.accumulation import long_sum_tests, with_wide_sums
from stencilgen.lowering.program import Program
from stencilgen.once import once
from stencilgen.passes.pipeline import Pass, UserPasses, pipeline, run_passes
from stencilgen.resources import usable_cores, yielding_threads
from stencilgen.runtime import cache
from stencilgen.runtime.arguments.bounds import Bounds
from stencilgen.runtime.autotune.tuner import Tunables, Tuner
from stencilgen.runtime.compiled import Executable
from stencilgen.runtime.device import Device
from stencilgen.runtime.execution import Runner
from stencilgen.runtime.magnitudes import Magnitudes, with_arithmetic
from stencilgen.runtime.nonfinite import ScanBudget
from stencilgen.runtime.pass_cache import Optimised, PassCache
from stencilgen.runtime.source import Source
from stencilgen.runtime.spaces import DeviceSpace, HostSpace
from stencilgen.settings import log

Chosen = dict[Parameter, int]  # The tunables, such as `nthreads`, that a call has set.


@dataclass(frozen=True)
class CompileOptions:
    """How each kernel of an Operator is made, also those for other layouts and for derivatives."""

    backend: Backend
    target: Target
    optimise: bool
    own: UserPasses

    @property
    def passes(self) -> list[Pass]:
        return pipeline(self.target, self.optimise, self.own)

    def optimised(self, lowered: Kernel) -> Kernel:
        return run_passes(lowered, self.target, self.optimise, self.own)


class Build:
    """Making it runs the passes, unless their result is in the cache.

    The source is written and compiled when it is first needed.
    """

    def __init__(
        self, program: Program, compile_options: CompileOptions, usual: "Build | None" = None
    ) -> None:
        """`usual` is the build that this one stands in for: see `suited_to`."""
        self.program, self.compile_options = program, compile_options
        self.backend = compile_options.backend
        self._usual, self._careful = usual, dict[str, Build]()
        self._pass_cache = PassCache(program.kernel, compile_options)
        self._recalled = self._pass_cache.recall()
        self.kernel, text = self._recalled or (compile_options.optimised(program.kernel), None)
        self.backend.refuse_unfit(self.kernel)
        distribution = self.kernel.launch.distribution
        self.bounds = Bounds(distribution.checked if distribution else program.kernel.entry.body)
        self.tunables = Tunables(self.kernel)
        self.source = Source(self.kernel, self.backend, text)
        self.scan_budget = ScanBudget()

    @once
    def _magnitudes(self) -> Magnitudes:
        return Magnitudes(self.program.kernel if self.backend.language == "numpy" else self.kernel)

    @once
    def _long_sum_tests(self) -> list[Expr]:
        return long_sum_tests(self.program.kernel, self.program.symbol_table)

    @once
    def for_long_sums(self) -> "Build":
        """The build that carries in float64 the sums that this one takes to be short."""
        kernel = with_wide_sums(self.program.kernel, self.program.symbol_table)
        return Build(self.program.with_kernel(kernel), self.compile_options, self._usual or self)

    def suited_to(self, scalars: Scalars) -> "Build":
        """This build; or a more careful one, if its sums would be long or its constants extreme."""
        for is_long in self._long_sum_tests:
            if is_long.symbols <= scalars.keys() and Evaluator(scalars)(is_long):
                self.source.refuse_if_edited("a call that adds many terms to one element")
                return self.for_long_sums.suited_to(scalars)
        arithmetic = self._magnitudes.arithmetic_for(scalars)
        if arithmetic is None:
            return self
        self.source.refuse_if_edited("a call with very large or very small constants")
        if arithmetic not in self._careful:
            program = self.program.with_kernel(with_arithmetic(self.program.kernel, arithmetic))
            self._careful.setdefault(
                arithmetic, Build(program, self.compile_options, self._usual or self)
            )
        return self._careful[arithmetic].suited_to(scalars)

    def still_suits(self, scalars: Scalars, changed: Collection[Symbol]) -> bool:
        """Whether `suited_to` would choose it again, now that some scalars have changed."""
        if self._usual:
            return self._usual.suited_to(scalars) is self
        if self._magnitudes.symbols.isdisjoint(changed):
            return True
        return self._magnitudes.arithmetic_for(scalars, changed) is None

    def text(self) -> str:
        return self.source.text()

    def replace_source(self, source: Any) -> None:
        """The next run builds this text or cgen tree."""
        self.source.replace(source)
        for loaded in ("executable", "runner", "space"):
            vars(self).pop(loaded, None)

    def compile(self) -> Path:
        """Build its library without loading it, and return the path."""
        for source, compiler in self.backend.helpers(self.kernel):
            cache.built(source, compiler)
        compiler = self.source.compiler(self.compile_options.target.threaded)
        library = cache.built(self.text(), compiler)
        self._keep_for_later_processes()
        return library

    def _keep_for_later_processes(self) -> None:
        if not self._recalled:
            self._pass_cache.keep(Optimised(self.kernel, self.source.generated))

    @once
    def executable(self) -> Executable:
        backend, kernel = self.backend, self.kernel
        for source, compiler in backend.prerequisites() + backend.helpers(kernel):
            cache.load(source, compiler, ctypes.RTLD_GLOBAL)
        threaded = self.compile_options.target.threaded
        with yielding_threads():
            library = cache.load(self.source.settle(), self.source.compiler(threaded))
        self._keep_for_later_processes()
        specialise = None
        if self.source.is_rebuilt_for_long_runs():
            specialise = partial(_specialised, self.source, threaded)
        return Executable(kernel, library, partial(exported_name, kernel), specialise)

    @once
    def runner(self) -> Runner | None:
        """None says that NumPy interprets the program."""
        return None if self.backend.language == "numpy" else Runner(self.executable)

    @once
    def space(self) -> HostSpace:
        """The memory in which it runs: the host's, or a device's."""
        backend, kernel, bounds = self.backend, self.kernel, self.bounds
        if kernel.launch.layouts:
            bounds = bounds.replacing(kernel.launch.layouts.kept)
        if not backend.device:
            return HostSpace(bounds, kernel, self.executable if self.runner else None)
        device = Device(self.executable.library, (backend.language, backend.emulated))
        return DeviceSpace(bounds, kernel, self.executable, device)

    def tunable_values(
        self, scalars: Scalars, chosen: Chosen, usable: Callable[[int | None], int] | None = None
    ) -> dict[Symbol, int]:
        """The threads and tile sizes of a call: those that are `chosen`, and defaults for the rest.

        `usable` gives the threads that can be had, if that is not up to this process alone.
        """
        if not self.runner:
            return {}
        if not self.compile_options.target.threaded:
            return self.tunables.values(scalars, chosen, lambda _: 1)
        return self.tunables.values(scalars, chosen, usable or self.runner.usable_threads)

    def tuners(self, scalars: Scalars, chosen: Chosen, operations: int) -> dict[str, Tuner]:
        """One for each time loop that is worth tuning. Their results lie beside the library."""
        if not self.runner:
            return {}
        folder = Path(self.executable.library._name).parent
        return self.tunables.tuners(scalars, chosen, operations, folder)


@lru_cache  # Only the first Operator has anything to gain.
def start_building(backend: Backend, threaded: bool) -> None:
    """Let a second core work on the tile driver, while this one lowers and runs the passes.

    A compiler that the user has named is not started unasked.
    """
    is_usual = backend.language in ("C", "openmp") and not backend.requested_compiler
    if is_usual and usable_cores(within_quota=False) > 1:
        with suppress(CompilationError):  # A run will say that there is no compiler.
            cache.give_head_start(backend.compiler(threaded))


def _specialised(
    source: Source, threaded: bool, strides: dict[Parameter, int]
) -> ctypes.CDLL | None:
    """The library for long runs, with these strides as constants; or None if it fails to build."""
    source = source.for_long_run(strides)
    try:
        return cache.load(source.text(), source.compiler(threaded))
    except CompilationError as error:  # The run can go on with the library that it has.
        log(logging.WARNING, f"`{source.kernel.name}` runs without its strides built in. {error}")
        return None
