"""Makes a recent call again without checking everything anew.

A loop in Python mostly passes the same fields each time, with other time bounds or another value
of a real scalar. Those go straight into the kernel's context. Any other change, such as to a bound
in space or to a point's coordinates, sends the call down the ordinary path.
"""

import threading
import weakref
from functools import cached_property
from numbers import Integral, Number, Real
from typing import Any

import numpy as np
import sympy

from stencilgen.dsl.expressions.complex import ComplexPart
from stencilgen.dsl.symbols import Constant, FarEnd, Origin
from stencilgen.ir.context import sizing_symbols
from stencilgen.ir.expr import DOUBLE, Symbol
from stencilgen.lowering.clock import Fields
from stencilgen.runtime.arguments.sparse import sources_as_bound
from stencilgen.runtime.call import KernelCall
from stencilgen.runtime.chunks import Progress
from stencilgen.runtime.clock.timekeeper import Undo
from stencilgen.runtime.summary import PerformanceSummary
from stencilgen.storage.host import Storage

_USUAL_CALLS, _MOST_CALLS = 8, 64  # How many an Operator keeps.
_MOST_BYTES = 64 << 20  # Of the overrides that an Operator's kept calls may keep alive together.
_UNCHANGING = (Number, sympy.Basic, type(None))
_PLAIN = {int, float, type(None), np.int64, np.float32, np.float64}  # To spare `isinstance`.

Objects = tuple[tuple[str, int], ...]


class Repeats:
    """The recent calls of one Operator, of which the least recently used is dropped first.

    It keeps more only if dropped ones come back, since a loop over shots mostly passes new fields.
    """

    def __init__(self) -> None:
        self._calls: dict[tuple[Any, ...], _KeptCall] = {}
        self._capacity = _USUAL_CALLS
        self._dropped = weakref.WeakValueDictionary[int, Any]()  # The overrides of such calls.

    def make(
        self, overrides: dict[str, Any], workspace: Any, progress: Progress
    ) -> PerformanceSummary | None:
        """Make a kept call again. If none can serve, nothing runs, and the result is None."""
        key = _key(overrides, progress)
        # While a call is out of the table, no other thread can use its context.
        kept = self._calls.pop(key, None)
        if kept is None or not kept.follow(overrides):
            return None
        call = kept.call
        if progress.chunk:
            call.select(progress.chunk)
        undo = Undo()
        try:  # A short call would feel a `with`.
            call.prepare(progress.is_advance, undo)
            summary = call.make_again(workspace, progress)
        finally:
            for put_back in undo:
                put_back()
        self._calls[key] = kept
        return summary

    def covers(self, overrides: dict[str, Any], progress: Progress) -> bool:
        """Whether a kept call could be made with these keywords, which then need no checks."""
        kept = self._calls.pop(key := _key(overrides, progress), None)
        if kept is None or not kept.follow(overrides):
            return False
        self._calls[key] = kept
        return True

    def keep(self, call: KernelCall, overrides: dict[str, Any], progress: Progress) -> None:
        """Keep a call that has just been made, if it can be repeated."""
        tables = call.binding.symbol_table.tables.values()
        if (
            call.context is None
            or not all(isinstance(value, _UNCHANGING) for value in overrides.values())
            or any(plan.cached and plan.cached.outside for plan in tables)  # Each call must warn.
        ):
            return
        kept = _KeptCall(call, overrides)
        if sum(field.nbytes for field in kept.given_fields.values()) > _MOST_BYTES:
            return
        if kept.given_fields and all(map(self._dropped.__contains__, kept.given_fields)):
            self._capacity = min(self._capacity + 1, _MOST_CALLS)
        self._calls[_key(overrides, progress)] = kept
        sizes: dict[int, int] = {}
        for age, (key, other) in enumerate(reversed(list(self._calls.items()))):
            sizes |= {number: field.nbytes for number, field in other.given_fields.items()}
            if age >= self._capacity or sum(sizes.values()) > _MOST_BYTES:
                self._calls.pop(key, None)
                self._dropped.update(other.given_fields)

    def fields(self, overrides: dict[str, Any]) -> Fields | None:
        """The fields of a kept call that was given the same objects, if there is one."""
        objects = _objects(overrides)
        for key, kept in reversed(list(self._calls.items())):
            if key[0] == objects:
                return kept.call.binding.fields
        return None


def free_parameters(
    call: KernelCall, overrides: dict[str, Any]
) -> tuple[list[Symbol], list[range] | None]:
    """What may change without new checks: some scalars, and each time loop within a range."""
    kept = _KeptCall(call, overrides)
    return list(kept.free.values()), kept.steps_allowed


def _key(overrides: dict[str, Any], progress: Progress) -> tuple[Any, ...]:
    """Calls with one key differ only in numbers. Tiles depend on the number of steps."""
    chunk = progress.chunk
    steps = ("chunk", len(chunk.steps)) if chunk else progress.step_count
    return (_objects(overrides), steps, *overrides)


def _objects(overrides: dict[str, Any]) -> Objects:
    """All but numbers, by identity. A kept call holds on to them, so that it stays theirs."""
    if _PLAIN.issuperset(map(type, overrides.values())):
        return ()
    return tuple(
        [
            (name, id(value))
            for name, value in overrides.items()
            if isinstance(value, sympy.Basic) or not isinstance(value, Number)
        ]
    )


class _KeptCall:
    """A call that has been made, and all on which its checks have depended."""

    def __init__(self, call: KernelCall, overrides: dict[str, Any]) -> None:
        assert call.runner is not None
        self.call, self._runner, self._overrides = call, call.runner, dict(overrides)
        binding = call.binding
        bound_fields = binding.bound_fields
        self.given_fields = {  # By identity.
            id(bound.field): bound.field
            for formal, bound in bound_fields.items()
            if bound.field is not formal
        }
        fields = [bound.field for bound in bound_fields.values()]
        self._spacings = {d.unit for f in fields if f.grid for d in f.grid.root.dimensions}
        used = [
            symbol.args[0] if isinstance(symbol, ComplexPart) else symbol
            for symbol in binding.symbol_table.parameters
        ]
        used += [s for step in binding.symbol_table.dt_formulas.values() for s in step.free_symbols]
        factors = [getattr(d, "factor", None) for field in fields for d in field.dimensions]
        symbols = (*used, *self._spacings, *factors, *overrides.values())
        self._constants = {s: s.data for s in symbols if isinstance(s, Constant)}
        self._positions = [
            source
            for plan in binding.symbol_table.tables.values()
            for source in sources_as_bound(plan, binding.extents)
        ]
        self._storages = [m.owner for m in call.memory.values() if isinstance(m.owner, Storage)]
        self._python_thread = threading.get_ident()
        self._threads = () if call.build.backend.device else self._runner.thread_state()

    @cached_property
    def steps_allowed(self) -> list[range] | None:
        """For each time loop; or None if the bounds depend on more than the sizes."""
        call, fields = self.call, self.call.binding.symbol_table.fields
        return call.build.space.bounds.steps_allowed(call.scalars, call.memory, fields)

    @cached_property
    def free(self) -> dict[Any, Symbol]:
        """The scalars whose values decide nothing before the run, with their parameters."""
        symbol_table, build = self.call.binding.symbol_table, self.call.build
        times = {end for clock in build.program.clocks for end in (clock.low, clock.high)}
        deciding = build.space.bounds.deciding | sizing_symbols(build.kernel)
        fixed = {*self._spacings, *symbol_table.baked, *self._overrides.values()}
        fixed.update(*(formula.free_symbols for formula in symbol_table.dt_formulas.values()))
        return {
            symbol: parameter
            for symbol, parameter in symbol_table.parameters.items()
            if (symbol in times or parameter.dtype == DOUBLE)
            and not isinstance(symbol, Origin | FarEnd | ComplexPart)
            and symbol not in fixed
            and parameter not in deciding
        }

    @cached_property
    def _free_keywords(self) -> dict[str, tuple[Any, Symbol]]:
        """The call's keywords whose values may change, with their scalars and parameters.

        A scalar that has been given under two names, such as `time` and `time_M`, may not.
        """
        binding = self.call.binding
        meanings, parameters = binding.signature.meanings, binding.symbol_table.parameters
        origins = (clock.origin for clock in self.call.build.program.clocks)
        free = self.free | {one: parameters[one] for one in origins if one in parameters}
        symbols = {name: meanings[name][0] for name in self._overrides if name in meanings}
        return {
            name: (symbol, free[symbol])
            for name, symbol in symbols.items()
            if isinstance(symbol, sympy.Symbol)
            and symbol in free
            and sum(other is symbol for other in symbols.values()) == 1
        }

    def follow(self, overrides: dict[str, Any]) -> bool:
        """Bring the call up to date with new keywords and Constants, if that can be done."""
        call = self.call
        if not self._is_unchanged():
            return False
        changes = self._changes(overrides)
        if changes is None:
            return False
        if changes:
            call.scalars |= changes
            if not (call.build.still_suits(call.scalars, changes) and self._follow_steps()):
                return False
            self._overrides = dict(overrides)
            self._runner.executable.write(call.context, changes)
        return True

    def _is_unchanged(self) -> bool:
        """Whether the threads, the memory and the sparse points are as they were."""
        if self._python_thread != threading.get_ident():
            self._python_thread = threading.get_ident()
            for storage in self._storages:
                storage.note_thread()
        for storage in self._storages:
            if storage.replica:
                return False
        for values, old_bytes in self._positions:
            if old_bytes != (values.data if values.flags.c_contiguous else values.tobytes()):
                return False
        return self.steps_allowed is not None and self._threads == self._runner.thread_state()

    def _follow_steps(self) -> bool:
        """Move the time loops to their new bounds, if the fields hold those steps."""
        call = self.call
        assert self.steps_allowed is not None
        ranges = [clock.steps(call.scalars) for clock in call.build.program.clocks]
        for new, old, allowed in zip(ranges, call.run_ranges, self.steps_allowed, strict=True):
            if new and not (new[0] in allowed and new[-1] in allowed):
                return False
            if len(new) != len(old) and not call.chunk:  # A chunk's length is part of the key.
                return False
        call.run_ranges = call.ranges = ranges
        return True

    def _changes(self, overrides: dict[str, Any]) -> dict[Symbol, Any] | None:
        """The new values of parameters; or None if something has changed that needs checks."""
        binding, changes = self.call.binding, {}
        for constant, old in self._constants.items():
            if constant.data is not old and not (
                isinstance(old, Integral) and constant.data == old
            ):
                if constant not in self.free or constant in binding.given:
                    return None
                changes[self.free[constant]] = self._constants[constant] = constant.data
        for name, value in overrides.items():
            old = self._overrides[name]
            if value is old or (type(value) is type(old) and value == old):
                continue
            if name not in self._free_keywords or old is None:
                return None
            symbol, parameter = self._free_keywords[name]
            if parameter.dtype != DOUBLE:
                if type(value) not in (int, np.int64) or abs(value) >= 2**62:
                    return None
                changes[parameter] = int(value)
            elif type(value) is float or isinstance(value, Real):
                changes[parameter] = binding.checked(symbol, value)
            else:
                return None
        return changes
