"""The errors that stencilgen raises, and the helpers that word them."""

import difflib
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, TypeVar

__all__ = [
    "CompilationError",
    "DeviceError",
    "DiskError",
    "InvalidArgument",
    "InvalidOperator",
    "InvalidType",
    "NonFinite",
    "NotConverged",
    "OutOfBounds",
    "OutOfMemory",
    "RankError",
    "StencilgenError",
    "Unsupported",
    "VanishingStep",
]

_INSIDE = ("stencilgen", "contextlib")  # The second wraps some of our functions.
_WARNED: dict[str, dict[Any, Any]] = {}  # For each file, the warnings that it has been given.
_Function = TypeVar("_Function", bound=Callable[..., Any])


class StencilgenError(Exception):
    """The base of every error that stencilgen raises."""


class InvalidArgument(StencilgenError, ValueError):
    """A value given to a constructor, a function or `apply` cannot be used."""


class InvalidType(InvalidArgument, TypeError):
    """An argument is of the wrong kind, or is not one that the callee takes."""


class OutOfBounds(InvalidArgument, IndexError):
    """An index would leave the memory of a field."""


class InvalidOperator(StencilgenError, ValueError):
    """The equations do not describe a computation."""


class Unsupported(InvalidOperator, NotImplementedError):
    """The request has a meaning that stencilgen does not implement."""


class CompilationError(StencilgenError, RuntimeError):
    """The C compiler is missing or failed, or its product cannot be stored or loaded."""


class DeviceError(StencilgenError, RuntimeError):
    """There is no GPU to run on, or it reported a fault."""


class RankError(StencilgenError, RuntimeError):
    """Under MPI, another rank has ended or failed, or the ranks are not doing the same."""


class OutOfMemory(StencilgenError, MemoryError):
    """A field or a temporary could not be allocated."""


class DiskError(StencilgenError, OSError):
    """A file could not be written or read back, as when the disk is full."""


class NonFinite(StencilgenError, FloatingPointError):
    """A run left NaN or infinity in a field, and `configuration['nonfinite']` is 'error'."""


class VanishingStep(StencilgenError, ArithmeticError):
    """A time step that `advance` chooses has fallen to zero, or is not a number."""


class NotConverged(StencilgenError, RuntimeError):
    """A `Solve` has not reached its tolerance, or its equation has no solution."""


# Devito's names, for programs that catch them.
DevitoError = StencilgenError
ExecutionError = DeviceError


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them when none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"The choices are: {', '.join(choices)}." if choices else "It takes none."


def reject_unknown(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
    """Raise for the first keyword in `given` that is not in `known`."""
    for name in given:
        if name not in known:
            raise InvalidType(f"{owner} has no argument `{name}`. {suggestion(name, known)}")


def keywords_of(kind: type) -> set[str]:
    """The keywords that the constructors of a class and of its bases name."""
    return {
        parameter.name
        for base in kind.__mro__
        if "__init__" in vars(base)
        for parameter in inspect.signature(vars(base)["__init__"]).parameters.values()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    } - {"self"}


def reject_extra(instance: object, extra: Collection[str]) -> None:
    """Raise for keywords that no constructor of `instance` took."""
    if extra:
        reject_unknown(type(instance).__name__, extra, keywords_of(type(instance)) - set(extra))


def suggesting(function: _Function) -> _Function:
    """Gives a function's unknown keywords the error that offers the nearest one."""
    code: Any = function.__code__
    known = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]} - {"self", "cls"}

    @wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        reject_unknown(function.__qualname__.removesuffix(".__init__"), keywords, known)
        return function(*args, **keywords)

    return checked  # type: ignore[return-value]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's program that called into stencilgen."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _INSIDE:
        frame = frame.f_back
    # `warnings.warn` would add its registry to the caller's globals, even while they are iterated.
    file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "<string>")
    registry = _WARNED.setdefault(file, {})
    warnings.warn_explicit(message, category, file, frame.f_lineno, module, registry)
