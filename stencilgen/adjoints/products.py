"""Products with the Jacobian of a run, and with its transpose."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.adjoints.choices import Choice, arrays_for
from stencilgen.adjoints.derivation import PartKernels
from stencilgen.adjoints.disk import DiskHistory
from stencilgen.adjoints.history import History, MemoryHistory
from stencilgen.adjoints.memory import bytes_of, clear, copied, covering, zeros
from stencilgen.adjoints.on_device import DeviceHistory, budget_on_device
from stencilgen.adjoints.problem import Problem
from stencilgen.adjoints.routine import Routine
from stencilgen.dsl import checks
from stencilgen.exceptions import InvalidArgument, InvalidType, Unsupported
from stencilgen.indexmaps.forms import Limits
from stencilgen.ir.evaluation import Memory
from stencilgen.ir.expr import Array, Symbol
from stencilgen.passes.autodiff.activity import Variable
from stencilgen.passes.autodiff.reverse import Accuracy
from stencilgen.passes.autodiff.storage import adjoint_of
from stencilgen.passes.autodiff.thinning import TAPE_FORMATS
from stencilgen.runtime.nonfinite import is_plainly_finite, report_nonfinite
from stencilgen.runtime.spaces import Arrays

_SCALAR = ((0, 0),)  # The limits of the array that holds the derivative of a scalar.


def values_alone(problem: Problem, arrays: Arrays) -> list[Any]:
    """Run the problem on `arrays`, and return its outputs."""
    problem.run(problem.derivation.plain, arrays, {}, problem.fields)
    return problem.values(arrays)


# Forward mode


def values_and_changes(problem: Problem, tangents: Any) -> tuple[list[Any], list[Any]]:
    with problem.running() as arrays:
        changes = Pushforward(problem, problem.derivation.tangent, arrays)(tangents)
        return problem.values(arrays), changes


class Pushforward:
    """Runs a tangent `routine` on some `arrays`, and on tangents of its own.

    Before it is called a second time, the arrays that the routine carries must be put back.
    """

    def __init__(self, problem: Problem, routine: Routine, arrays: Arrays) -> None:
        self.problem, self.routine = problem, routine
        self._by_variable: dict[Variable, Memory] = {}
        self._scalars: dict[Symbol, Memory] = {}
        self._memory = dict(arrays)
        self._carried: list[Memory] = []
        self._has_run = False
        for variable, tangent in problem.derivation.tangents.items():
            limits = arrays[variable].limits if isinstance(variable, Array) else _SCALAR
            self._by_variable[variable] = held = zeros(adjoint_of(variable), limits)
            if not isinstance(tangent, Array):
                self._scalars[tangent] = held
                continue
            self._memory[tangent] = held
            if tangent in routine.carried:
                self._carried.append(held)

    def __call__(self, tangents: Any) -> list[Any]:
        """The tangents of the outputs, from those of the inputs."""
        problem = self.problem
        arrays = arrays_for(problem.wrt, tangents, "tangents")
        for held in self._carried if self._has_run else ():
            clear(held)
        self._has_run = True
        problem.put(problem.wrt, arrays, self._by_variable)
        scalars = {tangent: float(held.values[0]) for tangent, held in self._scalars.items()}
        problem.run(self.routine, self._memory, scalars, problem.fields)
        changes = problem.taken(problem.outputs, self._by_variable)
        return _reviewed(problem.outputs, changes, "tangent", problem)


# Reverse mode


@dataclass(frozen=True)
class TapeOptions:
    """How a run is kept for its gradient. `vjp` describes the options."""

    memory: int | None = None
    accuracy: Accuracy = field(default_factory=Accuracy)
    directory: Path | None = None

    @staticmethod
    def checked(memory: Any, every: Any, tape: Any, directory: Any) -> "TapeOptions":
        if memory is not None:
            memory = checks.whole(memory, "`memory`, in bytes,", 0)
        if tape is not None and (not isinstance(tape, str) or tape not in TAPE_FORMATS):
            raise InvalidArgument(
                f"`tape` is 'bfloat16' or 'float32', not {tape!r}. The first has 16 bits, and "
                "unlike float16 it has the range that wavefields need."
            )
        if not isinstance(directory, str | os.PathLike | None):
            raise InvalidType(f"`directory` must be a path, not {directory!r}.")
        if directory is not None and not Path(directory).is_dir():
            raise InvalidArgument(
                f"There is no directory `{directory}` for the tape. Make it first."
            )
        accuracy = Accuracy(checks.whole(every, "`every`", 1), tape)
        return TapeOptions(memory, accuracy, None if directory is None else Path(directory))


def values_and_pullback(problem: Problem, options: TapeOptions) -> tuple[list[Any], "Pullback"]:
    with problem.running() as arrays:
        pullback = Pullback(problem, arrays, options)
        return problem.values(arrays), pullback


class Pullback:
    """Making it runs the problem on `arrays`. It does not see what happens to them after that."""

    def __init__(self, problem: Problem, arrays: Arrays, options: TapeOptions) -> None:
        self.problem, self._options = problem, options
        if options.accuracy.every > 1 and "every" in problem.binding.signature.meanings:
            raise InvalidArgument(
                f"`every` is an option of `vjp`, and also a name in `{problem.op.name}`. Rename "
                "that object, or set its `.data`."
            )
        self._kernels = kernels = problem.derivation.reverse(options.accuracy, problem.scalars)
        arrays = arrays | self._coefficients()
        limits = {a: held.limits for a, held in arrays.items() if a not in problem.tables}
        self.histories = [self._history(part, limits) for part in kernels.parts]
        self._adjoints = {
            adjoint: self._covering(adjoint, _limits_of_adjoint(variable, adjoint, limits))
            for variable, adjoint in kernels.adjoints.items()
        }
        imaging = problem.derivation.imaging
        self._imaging = {array: self._covering(array, limits[array]) for array in imaging.arrays}
        for history, budget in zip(self.histories, self._budgets(arrays), strict=True):
            history.record(arrays, budget)

    def __call__(self, cotangents: Any) -> list[Any]:
        problem, kernels = self.problem, self._kernels
        arrays = arrays_for(problem.outputs, cotangents, "cotangents")
        adjoints = {array: problem.zeros(array, own) for array, own in self._adjoints.items()}
        by_variable = {variable: adjoints[own] for variable, own in kernels.adjoints.items()}
        problem.put(problem.outputs, arrays, by_variable)
        images = self._images()
        problem.run(kernels.before_imaging, images, {})
        for history in reversed(self.histories):
            history.undo(adjoints | images)
        problem.run(kernels.after_imaging, images, {})
        self._store(images)
        return _reviewed(problem.wrt, problem.taken(problem.wrt, by_variable), "gradient", problem)

    def __reduce__(self) -> Any:
        raise Unsupported(
            f"A pullback of `{self.problem.op.name}` cannot be pickled or copied, since it holds "
            "compiled code and tapes. Pickle the Operator, and call `vjp` where it is loaded."
        )

    # Memory

    def _coefficients(self) -> Arrays:
        """The arrays that hold the averages of coefficients during the forward run."""
        coefficients = self._kernels.coefficients
        sweeps = (sweep for part in self._kernels.parts for sweep in part.reversal.sweeps)
        spans = self.problem.spans(sweeps) if coefficients else {}
        return {a: zeros(a, covering(spans[a], ((0, 0),) * a.rank)) for a in coefficients}

    def _history(self, part: PartKernels, limits: Mapping[Array, Limits]) -> History:
        adjoints = {*self._kernels.adjoints.values(), *self.problem.derivation.imaging.arrays}
        if self._options.directory and part.reversal.loop and part.reversal.tapes:
            return DiskHistory(self.problem, part, limits, adjoints, self._options.directory)
        kind = DeviceHistory if self.problem.build.backend.device else MemoryHistory
        return kind(self.problem, part, limits, adjoints)

    def _covering(self, array: Array, limits: Limits) -> Limits:
        """Some limits, widened to all that the reverse kernels touch of an array."""
        for history in self.histories:
            limits = covering(history.spans.get(array), limits)
        return limits

    def _users_own(self) -> list[Memory]:
        copies = set(map(id, self.problem.copies.values()))
        bound = (bound_field.memory for bound_field in self.problem.binding.bound_fields.values())
        return [held for held in bound if id(held) not in copies]

    def _fixed(self, arrays: Arrays) -> int:
        """The bytes that are needed however the steps are kept."""
        problem = self.problem
        users_own = set(map(id, self._users_own()))
        made = [(a, held.limits) for a, held in arrays.items() if id(held) not in users_own]
        made += [*self._adjoints.items(), *self._imaging.items()]
        return (
            sum(bytes_of(array, limits) for array, limits in made)
            + sum(choice.nbytes for choice in (*problem.outputs, *problem.wrt))
            + sum(history.fixed for history in self.histories)
            + max((history.workspace_size(self._adjoints) for history in self.histories), default=0)
        )

    def _budgets(self, arrays: Arrays) -> list[int]:
        """The bytes for each history. Those that want the least get all that they want first."""
        memory = self._options.memory
        fixed = self.problem.largest(self._fixed(arrays))
        least = fixed + sum(history.least for history in self.histories)
        if memory is None:
            split = self.problem.split
            own = default_memory() // (split.ranks.team.local_size if split else 1)
            memory = max(self.problem.least(own), least)
        elif memory < least:
            raise InvalidArgument(
                f"`memory={memory}` is too small to differentiate `{self.problem.op.name}`. "
                f"The least that would work is {least} bytes."
            )
        memory = budget_on_device(self.histories, self._users_own(), least, memory)
        # A little is left for Python's objects, and for the rounding up to huge pages.
        spare, budgets = (memory - least) * 63 // 64, {}
        waiting = sorted(self.histories, key=lambda history: history.most - history.least)
        for position, history in enumerate(waiting):
            extra = min(history.most - history.least, spare // (len(waiting) - position))
            budgets[history] = history.least + extra
            spare -= extra
        return [budgets[history] for history in self.histories]

    # Imaging

    def _images(self) -> Arrays:
        """All that the imaging equations write. The user's fields start as they are now."""
        problem, images = self.problem, {}
        for array, limits in self._imaging.items():
            if array in problem.images:
                images[array] = copied(array, problem.memory[array], limits)
            else:
                images[array] = zeros(array, limits)
        # A sum that gets only some steps is scaled up afterwards, apart from its old value.
        for array in problem.image_sums if self._options.accuracy.every > 1 else ():
            images[array].values[...] /= self._options.accuracy.every
        return images

    def _store(self, images: Arrays) -> None:
        """Copy the images back to the user's fields."""
        problem = self.problem
        for array in problem.images & images.keys():
            held = problem.memory[array]
            values = images[array].part(held.limits)
            if array in problem.image_sums:
                values *= self._options.accuracy.every
            held.current(writing=True)[...] = values
            if array.dtype.kind in "fc":
                report_nonfinite(array.name, values, f"`{problem.op.name}`, in its imaging")
        if problem.split:
            problem.split.hand_back(problem.images)


def _limits_of_adjoint(
    variable: Variable, adjoint: Array, limits: Mapping[Array, Limits]
) -> Limits:
    """Those of its variable, but for the number of time levels."""
    if not isinstance(variable, Array):
        return _SCALAR
    own = list(limits[variable])
    if adjoint.slots:
        axis, count = adjoint.slots
        own[axis] = (0, count - 1)
    return tuple(own)


def _reviewed(chosen: list[Choice], results: list[Any], what: str, problem: Problem) -> list[Any]:
    """The results, once any NaN or infinity in them has been reported."""
    for choice, values in zip(chosen, results, strict=True):
        if not is_plainly_finite(np.ravel(values)):
            report_nonfinite(choice.name, values, f"`{problem.op.name}`, in its {what}")
    return results


def default_memory() -> int:
    """A quarter of the machine's memory, or of its container's limit."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes) // 4
