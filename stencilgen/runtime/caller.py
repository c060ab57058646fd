"""Turns the keywords of a call into a KernelCall: it picks the build, and checks the arguments."""

import logging
import re
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stencilgen.dsl import checks
from stencilgen.exceptions import InvalidArgument, Unsupported
from stencilgen.ir.expr import Parameter
from stencilgen.lowering.clock import Fields
from stencilgen.lowering.program import Program, packings_of
from stencilgen.runtime.arguments.binding import Arguments, Binding
from stencilgen.runtime.arguments.signature import Signature
from stencilgen.runtime.build import Build, Chosen, CompileOptions
from stencilgen.runtime.call import KernelCall, bounds_of
from stencilgen.runtime.chunks import Chunk, Progress
from stencilgen.runtime.clock.timekeeper import Undo
from stencilgen.runtime.device import on_gpu, requested_gpu
from stencilgen.runtime.layouts.variants import Variants, layout_arguments
from stencilgen.runtime.repeats import Repeats
from stencilgen.runtime.spaces import Arrays
from stencilgen.runtime.summary import PerformanceSummary
from stencilgen.settings import PERF, configuration, log, logs

if TYPE_CHECKING:
    from stencilgen.runtime.mpi.call import Ranks

_WORTH_LOGGING = 0.005  # Seconds. A loop of shorter calls would only flood the log.
_DEVITO_TUNING = re.compile(r"autotune|nthreads_nested|nthreads_nonaffine|\w+_blk\d+_size")

Overrides = dict[str, Any]  # The keywords of `apply`.


class _Resolved(NamedTuple):
    """What the keywords of a call come to."""

    build: Build
    binding: Binding
    arguments: Arguments
    chosen: Chosen


class Caller:
    """Makes the calls of one program.

    `build` serves nearly all of them. Another is needed only for fields with layouts
    (`build_for`), and for long sums or constants of extreme size (`Build.suited_to`).
    """

    def __init__(
        self, program: Program, compile_options: CompileOptions, ranks: "Ranks | None"
    ) -> None:
        self.name, self.program, self.ranks = program.part_of or program.kernel.name, program, ranks
        self.compile_options = compile_options
        self.signature = Signature(self.name, program.symbol_table, program.clocks)
        self.repeats = Repeats()
        self._variants: Variants | None = None
        packings = packings_of(program) if compile_options.backend.language != "numpy" else ()
        if packings:
            defaults = Binding(self.signature, {}) if compile_options.optimise else None
            self._variants = Variants(program, compile_options, packings, defaults)
            self.build = self._variants.first
        else:
            self.build = Build(program, compile_options).suited_to({})

    # Running

    def run(
        self, overrides: Overrides, progress: Progress, quiet: bool = False
    ) -> PerformanceSummary:
        """Repeat a recent call if one will do, and otherwise make a new one."""
        workspace = None
        if "workspace" in overrides:
            overrides, workspace = self._split_off_workspace(overrides)
        summary = self.repeats.make(overrides, workspace, progress)
        if summary is None:
            with Undo() as undo, self._on_chosen_gpu(overrides):
                summary = self._make(overrides, workspace, progress, undo)
        elif not quiet and summary.seconds < _WORTH_LOGGING:
            quiet = not logs(PERF)
        return summary if quiet else self.logged(summary)

    def _make(
        self, overrides: Overrides, workspace: Any, progress: Progress, undo: Undo
    ) -> PerformanceSummary:
        with self.ranks.team.sharing_errors() if self.ranks else nullcontext():
            call = self.call(overrides, progress.chunk)
            call.prepare(progress.is_advance, undo)
            keepers = call.timekeepers
            if self.ranks and any(keeper.has_changed_data for keeper in keepers):
                # A call under MPI may hold copies of its fields, and those are now out of date.
                call = self.call(overrides, progress.chunk)
                call.timekeepers = keepers
                call.set_time_origins()
        stay = "devicerm" not in self.signature.meanings and overrides.get("devicerm") == 0
        summary = call.make(stay, workspace, progress)
        if not (call.build.backend.device or configuration["ignore-unknowns"]):
            self.repeats.keep(call, overrides, progress)
        return summary

    def call(self, overrides: Overrides, chunk: Chunk | None = None) -> KernelCall:
        """A call that is ready, and has not been made."""
        build, binding, arguments, chosen = self.bind(overrides, chunk)
        call = (self.ranks.call if self.ranks else KernelCall)(build, binding, arguments)
        call.select(chunk)
        call.tuners = build.tuners(call.scalars | call.chunk_bounds, chosen, call.operations)
        return call

    def logged(self, summary: PerformanceSummary) -> PerformanceSummary:
        """Write the time of a run to the log. Under MPI, only the first rank does."""
        if not (self.ranks and self.ranks.team.rank):
            log(logging.INFO, f"Operator `{self.name}` ran in {summary.seconds:.2f} s")
            if logs(PERF):
                log(PERF, repr(summary))
        return summary

    # Questions about a call, which run nothing

    def fields(self, overrides: Overrides) -> Fields:
        """The field or the array that stands for each declared field. It checks little."""
        return self.repeats.fields(overrides) or self.binding(overrides).fields

    def binding(self, overrides: Overrides) -> Binding:
        """The fields of a call, and its scalars on demand. Other keywords are passed over."""
        named = {k: v for k, v in overrides.items() if k in self.signature.meanings}
        return Binding(self.signature, self.signature.resolve(named))

    def build_for(self, overrides: Overrides) -> Build:
        """The build for the sizes of a call, and for the fields that `resident()` keeps packed."""
        if not self._variants:
            return self.build
        build = self._variants.serving(self.binding(overrides))
        if build is not self.build:
            self.build.source.refuse_if_edited(
                "a call with other sizes or with `resident()` layouts"
            )
        return build

    def checked(self, overrides: Overrides) -> tuple[Binding, Arguments, Arrays]:
        """Make all checks of a run. The last result is the memory as the kernel would get it."""
        build, binding, arguments, _ = self.bind(overrides)
        fitted = build.bounds.fit(arguments.scalars, arguments.memory)
        _, workspace = self._split_off_workspace(overrides)
        if workspace is not None:
            size = build.space.workspace_size(arguments.scalars, fitted)
            KernelCall(build, binding, arguments).users_workspace(workspace, size)
        return binding, arguments, fitted

    def workspace_size(self, overrides: Overrides) -> int:
        build, _, arguments, _ = self.bind(overrides)
        fitted = build.bounds.fit(arguments.scalars, arguments.memory)
        return build.space.workspace_size(arguments.scalars, fitted)

    def long_run_text(self, overrides: Overrides) -> str:
        """The source that a long run with these keywords executes."""
        build, _, arguments, _ = self.bind(overrides)
        if not build.runner or build.backend.device:
            return build.text()
        if build.kernel.launch.layouts and build.kernel.launch.layouts.kept:
            raise Unsupported(
                f"The strides of `{self.name}` are not known while its fields stay packed. "
                "Ask for `long_run_source` outside `resident()`."
            )
        scalars, memory, executable = arguments.scalars, arguments.memory, build.executable
        fitted = build.bounds.fit(scalars, memory, build.space.unfit(memory))
        context = executable.context(scalars, fitted)
        executable.plan(context)  # It sets the strides of the temporaries.
        strides = executable.named_strides(executable.strides_in(context))
        return build.source.for_long_run(strides).text()

    def replace_source(self, source: Any) -> None:
        self.build.replace_source(source)
        self.repeats = Repeats()  # The kept calls hold the old library.

    # Reading the keywords

    def _split_off_workspace(self, overrides: Overrides) -> tuple[Overrides, Any]:
        """The other keywords, and `workspace`. A field of that name hides the keyword."""
        if "workspace" not in overrides or "workspace" in self.signature.meanings:
            return overrides, None
        others = dict(overrides)
        return others, others.pop("workspace")

    def _on_chosen_gpu(self, overrides: Overrides) -> AbstractContextManager[None]:
        """Honours `deviceid`. A value that names no GPU is left for `read_keywords` to judge."""
        number = None if "deviceid" in self.signature.meanings else overrides.get("deviceid")
        if self.build.backend.device and isinstance(number, int | np.integer) and number >= 0:
            return on_gpu(int(number))
        return nullcontext()

    def bind(
        self, overrides: Overrides, chunk: Chunk | None = None, kind: type[Binding] = Binding
    ) -> _Resolved:
        """Give each parameter and array of the kernel its value."""
        keywords, _ = self._split_off_workspace(overrides)
        build = self.build_for(keywords)
        given, chosen = read_keywords(keywords, build, self.signature, ("workspace",))
        binding = kind(self.signature, given)
        if build.backend.device:
            build.space.receive(bound.memory for bound in binding.bound_fields.values())
        arguments = binding.arguments()
        if chunk and chunk.temporaries and chunk.temporaries.has_wide_sums:
            build = build.for_long_sums  # Even if a callback has spread the points out since.
        build = build.suited_to(arguments.scalars)
        tunables = tunables_by_name(build, self.signature)
        # Each build has parameters of its own, so those of another are matched by name.
        chosen = {tunables[p.name]: value for p, value in chosen.items() if p.name in tunables}
        # Tiles, and the steps between exchanges, are chosen for the steps that are taken at once.
        at_once, usable_threads = bounds_of(chunk, build.program), None
        if self.ranks:
            arguments = self.ranks.bind(build.kernel, binding, arguments, chosen, at_once)
            usable_threads = self.ranks.threads(build)
        scalars = arguments.scalars
        scalars |= build.bounds.room(scalars, arguments.memory)
        if build.kernel.launch.layouts:
            scalars |= layout_arguments(build.kernel.launch.layouts, binding, arguments)
        if build.runner:
            scalars |= build.tunable_values(scalars | at_once, chosen, usable_threads)
            arguments.named |= {name: scalars[tunable] for name, tunable in tunables.items()}
        return _Resolved(build, binding, arguments, chosen)


def tunables_by_name(build: Build, signature: Signature) -> dict[str, Parameter]:
    """Such as `nthreads` and the tile sizes. A name in the equations hides one of these."""
    return {p.name: p for p in build.tunables.least if p.name not in signature.meanings}


def read_keywords(
    keywords: Overrides, build: Build, signature: Signature, also: tuple[str, ...]
) -> tuple[dict[Any, Any], Chosen]:
    """Sort keywords into values for the objects in the equations, and values for the tunables.

    None stands for the default. `also` are keywords that have been taken out already, and that an
    error may suggest.
    """
    tunables, named, chosen = tunables_by_name(build, signature), {}, {}
    for name, value in keywords.items():
        if name in signature.meanings:
            named[name] = value
        elif tunable := tunables.get(name):
            if value is not None:
                chosen[tunable] = checks.whole(value, f"`{name}`", build.tunables.least[tunable])
        elif name in ("devicerm", "deviceid"):
            if value is not None:
                _check_device_argument(name, value)
        elif _DEVITO_TUNING.fullmatch(name):
            log(PERF, f"`{name}={value}` has no effect in stencilgen")
        else:
            named[name] = value  # `resolve` refuses it.
    return signature.resolve(named, (*tunables, "devicerm", *also)), chosen


def _check_device_argument(name: str, value: Any) -> None:
    is_number = isinstance(value, Real | np.bool_)
    if name == "devicerm" and not (is_number and value in (0, 1)):
        raise InvalidArgument(f"`devicerm` is 0 or 1, not {value!r}.")
    # Devito's -1 leaves the choice to the driver.
    if name == "deviceid" and not (is_number and value in (0, -1, requested_gpu())):
        raise Unsupported(
            f"`deviceid` cannot be {value!r} here. It is the number of a GPU, for a run of an "
            "Operator in 'cuda' or 'openacc'. Elsewhere, choose one with CUDA_VISIBLE_DEVICES."
        )
