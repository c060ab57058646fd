"""The Operator: the one place that knows every layer."""

import logging
import re
import time
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from stencilgen.backends.c.source import exported_name, generate
from stencilgen.backends.c.toolchain import Compiler
from stencilgen.dsl import checks
from stencilgen.exceptions import (
    InvalidArgument,
    NonFinite,
    OutOfBounds,
    OutOfMemory,
    reject_extra,
    warn,
)
from stencilgen.ir.evaluation import Memory, integer
from stencilgen.ir.interpreter import interpret
from stencilgen.ir.kernel import OUT_OF_MEMORY
from stencilgen.ir.target import Target
from stencilgen.lowering.arguments import Arguments, Signature
from stencilgen.lowering.program import lower
from stencilgen.options import parse_opt
from stencilgen.passes.pipeline import run_passes
from stencilgen.runtime import cache, tuning
from stencilgen.runtime.bounds import Bounds
from stencilgen.runtime.execution import Executable, Outcome
from stencilgen.runtime.storage import aligned_copy
from stencilgen.runtime.summary import PerfEntry, PerformanceSummary
from stencilgen.settings import PERF, configuration, log, logs, resolve

_MOST_THREADS = 1024
_DEVITO_TUNING = re.compile(r"autotune|nthreads_nested|nthreads_nonaffine|\w+_blk\d+_size")
_CONFIGURED: Any = object()


class Operator(checks.Unpicklable):
    """Compiles equations, and runs them in order, each over its whole domain.

    `subs` replaces symbols for good; `grid.spacing_map` bakes the spacings in. `opt`,
    `language`, `platform` and `compiler` default to the entries of `configuration`.
    """

    def __init__(
        self,
        expressions: Any,
        name: str = "Kernel",
        subs: Mapping[Any, Any] | None = None,
        opt: Any = _CONFIGURED,
        language: str | None = None,
        platform: str | None = None,
        compiler: str | None = None,
        **extra: Any,
    ) -> None:
        reject_extra(self, extra)
        self.name = checks.name_of(name, "Operator")
        options = parse_opt(configuration["opt"] if opt is _CONFIGURED else opt)
        for key, value in (("platform", platform), ("mpi", None)):
            resolve(key, value)  # Refuses what we cannot run on.
        self._language, self._compiler = (
            resolve("language", language),
            resolve("compiler", compiler),
        )
        threaded = self._language == "openmp" if options.openmp is None else options.openmp
        self._target = Target(threaded=threaded)
        self._program = lower(self.name, expressions, subs)
        self._signature = Signature(self.name, self._program.catalogue)
        self._bounds = Bounds(self._program.kernel.entry.body)
        self._kernel = run_passes(self._program.kernel, self._target, options.optimise)
        knobs = [
            self._kernel.threads,
            self._kernel.streaming,
            *(size for t in self._kernel.tilings for size in t.sizes),
        ]
        self._knobs = {k.name: k for k in knobs if k.name not in self._signature.meanings}

    @cached_property
    def ccode(self) -> Any:
        """The generated source, as a cgen tree. `str` of it is the text."""
        return generate(self._kernel)

    def __str__(self) -> str:
        return f"{self.ccode}\n"

    def __repr__(self) -> str:
        return f"<Operator {self.name!r}>"

    @cached_property
    def _executable(self) -> Executable:
        library = cache.load(str(self), Compiler.find(self._compiler, self._target.threaded))
        return Executable(self._kernel, library, partial(exported_name, self._kernel))

    def arguments(self, /, **overrides: Any) -> dict[str, Any]:
        """The values that `apply` would run with, after all of its checks."""
        arguments = self._bind(overrides)
        self._bounds.fit(arguments.scalars, arguments.memory)
        return arguments.named

    def apply(self, /, **overrides: Any) -> PerformanceSummary:
        """Run. Keywords give bounds, spacings, Constants, fields and arrays by their names."""
        arguments = self._bind(overrides)
        scalars, sections = arguments.scalars, self._kernel.sections
        points = [integer(s.points, scalars) * integer(s.steps, scalars) for s in sections]
        timers = aligned_copy(np.zeros(len(sections)))
        with self._bounds.staging(scalars, arguments.memory) as memory:
            if self._language == "numpy":
                started = time.perf_counter()
                outcome = Outcome(interpret(self._program.kernel, scalars, memory), fp_faults=True)
            else:
                operations = sum(
                    n * (s.flops + s.bytes) for n, s in zip(points, sections, strict=True)
                )
                memory, started = (
                    memory | {self._kernel.timers: Memory(timers, (0,))},
                    time.perf_counter(),
                )
                outcome = self._executable.run(scalars, memory, operations)
            seconds = time.perf_counter() - started
        self._report(outcome, arguments)
        entries = [
            PerfEntry(s.label, float(elapsed), n, n * s.flops, n * s.bytes)
            for s, n, elapsed in zip(sections, points, timers, strict=True)
        ]
        grid_points = max((n for n, s in zip(points, sections, strict=True) if s.dense), default=0)
        summary = PerformanceSummary(entries, seconds, grid_points)
        log(logging.INFO, f"Operator `{self.name}` ran in {seconds:.2f} s")
        if logs(PERF):
            log(PERF, repr(summary))
        return summary

    __call__ = apply

    def _bind(self, overrides: dict[str, Any]) -> Arguments:
        chosen = {}
        for keyword in [k for k in overrides if k not in self._signature.meanings]:
            if keyword in self._knobs:
                knob = self._knobs[keyword]
                least = 0 if knob is self._kernel.streaming else 1
                chosen[knob] = checks.whole(overrides.pop(keyword), f"`{keyword}`", least)
            elif _DEVITO_TUNING.fullmatch(keyword):
                log(PERF, f"`{keyword}={overrides.pop(keyword)}` has no effect in stencilgen")
        arguments = self._signature.bind(overrides, also=tuple(self._knobs))
        if self._language != "numpy":
            self._tune(arguments, chosen)
        return arguments

    def _tune(self, arguments: Arguments, chosen: dict[Any, int]) -> None:
        """Add the number of threads and the tile sizes, unless the caller has `chosen` them."""
        kernel, scalars = self._kernel, arguments.scalars
        wanted = chosen.pop(kernel.threads, None)
        if wanted and wanted > _MOST_THREADS:
            raise InvalidArgument(f"`nthreads` can be at most {_MOST_THREADS}, not {wanted}.")
        threads = self._executable.usable_threads(wanted) if self._target.threaded else 1
        if not wanted:
            work = max((integer(tiling.points, scalars) for tiling in kernel.tilings), default=0)
            threads = tuning.thread_count(work, threads)
        scalars[kernel.threads] = threads
        traffic = max((integer(s.points, scalars) * s.bytes for s in kernel.sections), default=0)
        scalars[kernel.streaming] = int(tuning.should_stream(traffic))
        for tiling in kernel.tilings:
            scalars |= tuning.tile_sizes(tiling, scalars, threads)
        scalars |= {size: min(value, 2**40) for size, value in chosen.items()}
        arguments.named |= {name: scalars[knob] for name, knob in self._knobs.items()}

    def _report(self, outcome: Outcome, arguments: Arguments) -> None:
        if outcome.status == OUT_OF_MEMORY:
            raise OutOfMemory(
                f"The Operator `{self.name}` could not allocate its temporaries, and has changed nothing. "
                "Use a smaller grid, or `opt='noop'`, which needs none."
            )
        if outcome.status:
            name = self._program.checked[outcome.status - 1].name
            raise OutOfBounds(
                f"An index computed during the run lay outside `{name}`. No other memory was touched, but "
                f"what `{self.name}` wrote is not valid. Keep the index in range, with Min and Max if need be."
            )
        if outcome.fp_faults and (policy := configuration["nonfinite"]) != "ignore":
            for array, held in arguments.memory.items():
                if array in self._bounds.written and not _is_finite(held):
                    message = (
                        f"`{array.name}` holds NaN or infinity after `{self.name}`. "
                        "Look for an unstable time step, or a division by zero."
                    )
                    if policy == "error":
                        raise NonFinite(message)
                    warn(message, RuntimeWarning)


def _is_finite(held: Memory) -> bool:
    return bool(np.isfinite(held.values.min(initial=0)) and np.isfinite(held.values.max(initial=0)))
