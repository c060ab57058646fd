"""The value of an expression in NumPy, at one point or over a whole box at once.

`MEANINGS` defines each `Op`. A back end must spell every one of them.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stencilgen.exceptions import OutOfMemory
from stencilgen.ir.expr import INT, Access, Array, Expr, Number, Op, Stencil, Symbol, once_per_node

Meaning = Callable[..., Any]


def _chained(binary: Meaning) -> Meaning:
    return lambda *operands: reduce(binary, operands)


def _pointwise(function: Callable[[float], float]) -> Meaning:
    def total(value: float) -> float:
        try:
            return function(value)
        except OverflowError:
            return math.inf
        except ValueError:
            return math.nan

    return np.vectorize(total, otypes=[float])


def _special(name: str) -> Meaning:
    """A function that NumPy lacks, from mpmath. That is slow, but comes with sympy."""

    def value(*operands: float) -> float:
        import mpmath

        try:
            result = getattr(mpmath, name)(*operands)
        except ValueError:  # At a pole.
            return math.nan
        return float(result.real) if result.imag == 0 else math.nan

    return np.vectorize(value, otypes=[float])


def _complex(real: Any, imaginary: Any) -> Any:
    result = np.empty(np.broadcast(real, imaginary).shape, complex)
    result.real, result.imag = real, imaginary
    return result


# Real functions that C's maths library has under these names, each worth many multiplications.
LIBRARY: dict[str, Meaning] = {
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "exp": np.exp, "log": np.log, "pow": np.power, "cbrt": np.cbrt, "hypot": np.hypot,
    "expm1": np.expm1, "exp2": np.exp2, "log1p": np.log1p, "log2": np.log2, "log10": np.log10,
    "erf": _pointwise(math.erf), "erfc": _pointwise(math.erfc),
    "tgamma": _pointwise(math.gamma), "lgamma": _pointwise(math.lgamma),
    # These have "sg_" in front, in `arithmetic.h`. The order of a Bessel function is whole.
    "besselj": _special("besselj"), "bessely": _special("bessely"), "digamma": _special("digamma"),
}  # fmt: skip

COMPARISONS: dict[str, Meaning] = {
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal,
}  # fmt: skip

# C's operators on bits. The count of these shifts lies below the width of their type.
BITWISE: dict[str, Meaning] = {
    "&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor,
    "<<": np.left_shift, ">>": np.right_shift,
}  # fmt: skip

MEANINGS: dict[str, Meaning] = {
    **LIBRARY,
    **BITWISE,
    "shl": np.left_shift,  # By any count: one that is negative or too large shifts all bits out.
    "shr": np.right_shift,
    **COMPARISONS,
    "add": _chained(np.add),
    "mul": _chained(np.multiply),
    "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    "chain": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),  # Even if the other is NaN.
    "nonzero": lambda value, instead: np.where(value == 0, instead, value),
    "floordiv": np.floor_divide,
    "mod": np.mod,
    # See `InPlaceBuffer.shift`. Only the first `steps` steps are taken in place.
    "slot_shift": lambda step, steps, slots: np.where(
        (steps > 0) & (step < steps), step % slots + 1 - step, 0
    ),
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "and": _chained(np.logical_and),
    "or": _chained(np.logical_or),
    "not": np.logical_not,
    "select": np.where,
    "real": np.real,
    "imag": np.imag,
    "complex": _complex,
    "cast": lambda value: value,  # Every result is converted to its node's type.
}
# Besides these, `bitcast(value)` reads the bits of a value as its own type,
# and `checked(index, first, last, code)` is an index that the kernel tests as it runs:
# outside its limits it is clamped, and `code` is reported as the kernel's status.
# `must_fit(value, fits, code)` is its value, and reports `code` as a misfit unless that `fits`.


# The commonest of those, for two of Python's own integers.
_ON_INTEGERS: dict[str, Meaning] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}

MOST_POINTS = 2**50  # Far more than any memory holds, and far from an overflow.
Scalars = Mapping[Symbol, Any]


class HostBuffer(Protocol):
    """The owner of some memory, whose newest values may be on a device."""

    def on_host(self, writing: bool) -> object: ...


@dataclass(frozen=True)
class Memory:
    """The values of an array, and where among them index 0 lies."""

    values: NDArray[Any]
    origin: tuple[int, ...]
    owner: HostBuffer | None = None

    @staticmethod
    def of_zeros(name: str, limits: Sequence[tuple[int, int]], dtype: Any) -> "Memory":
        """Read-only, and taking no room."""
        shape = tuple(last + 1 - first for first, last in limits)
        if math.prod(max(length, 1) for length in shape) > MOST_POINTS:
            raise OutOfMemory(f"`{name}` would need {shape} points with its halo. Use fewer.")
        values = np.broadcast_to(np.zeros((), dtype), shape)
        return Memory(values, tuple(-first for first, _ in limits))

    def current(self, writing: bool = False) -> NDArray[Any]:
        """The values, brought up to date for the host to read, or with `writing` to change."""
        if self.owner:
            self.owner.on_host(writing)
        return self.values

    @cached_property
    def address(self) -> int:
        """Of the element at index 0."""
        steps = zip(self.origin, self.values.strides, strict=True)
        return self.values.ctypes.data + sum(index * stride for index, stride in steps)

    @cached_property
    def limits(self) -> tuple[tuple[int, int], ...]:
        """The first and last index along each axis."""
        return tuple((-o, n - o - 1) for o, n in zip(self.origin, self.values.shape, strict=True))

    def part(self, limits: tuple[tuple[int, int], ...]) -> NDArray[Any]:
        """The view from the first to the last index given for each axis."""
        ranges = zip(self.origin, limits, strict=True)
        return self.values[tuple(slice(o + first, o + last + 1) for o, (first, last) in ranges)]


@dataclass
class Evaluator:
    """Evaluates under fixed values of the symbols, which may be arrays that broadcast."""

    scalars: Scalars
    memory: Mapping[Array, Memory] = field(default_factory=dict)
    faults: list[int] = field(default_factory=list)
    misfits: set[int] = field(default_factory=set)
    _known: dict[Expr, Any] = field(default_factory=dict, init=False)

    def __call__(self, node: Expr) -> Any:
        if node not in self._known:
            dtype: Any = node.dtype
            self._known[node] = np.asarray(self._compute(node)).astype(dtype, copy=False)
        return self._known[node]

    def _compute(self, node: Expr) -> Any:
        match node:
            case Number(value):
                return float(value) if node.dtype.kind == "f" else value
            case Symbol():
                return self.scalars[node]
            case Access(array):
                return self.memory[array].values[self.position(node)]
            case Op("checked", args):
                index, first, last, code = map(self, args)
                if np.any((index < first) | (index > last)):
                    self.faults.append(int(code))
                return np.clip(index, first, last)
            case Op("must_fit", (value, fits, code)):
                if not self(fits).all():
                    self.misfits.add(int(self(code)))
                return self(value)
            case Op("bitcast", (value,)):
                return self(value).view(node.dtype)
            case Op(name, args):
                return MEANINGS[name](*map(self, args))
            case Stencil(operand, axis, offsets, weights):
                terms = zip(weights, offsets, strict=True)
                return sum(self(weight) * self._moved(axis, k)(operand) for weight, k in terms)
        raise AssertionError(f"cannot evaluate {node}")

    def _moved(self, axis: Symbol, distance: int) -> "Evaluator":
        if axis not in self.scalars:
            return self
        scalars = {**self.scalars, axis: self.scalars[axis] + distance}
        return Evaluator(scalars, self.memory, self.faults, self.misfits)

    def position(self, access: Access) -> tuple[Any, ...]:
        """The NumPy index of an access. A negative one is an error, and does not wrap."""
        position = []
        for axis, index in enumerate(access.indices):
            slots = access.array.slot_count(axis)
            value = self(index) % slots if slots else self(index)
            position.append(value + self.memory[access.array].origin[axis])
            if np.any(position[-1] < 0):
                raise IndexError(f"{access.array.name} is accessed before its first element")
        return tuple(position)


def integer(node: Expr, scalars: Scalars) -> int:
    """The value of a bound or a count."""
    return _as_function(node)(scalars)


@once_per_node
def _as_function(node: Expr) -> Callable[[Scalars], int]:
    """Each call works out hundreds of bounds, on which Python is far quicker than NumPy."""
    if isinstance(node, Symbol):
        return lambda scalars: int(scalars[node])
    if isinstance(node, Number):
        value = node.value
        return lambda _: int(value)
    if (
        isinstance(node, Op)
        and node.name in _ON_INTEGERS
        and all(a.dtype == INT for a in node.args)
    ):
        first, *others = map(_as_function, node.args)
        return reduce(partial(_joined, _ON_INTEGERS[node.name]), others, first)
    return lambda scalars: int(Evaluator(scalars)(node))


def _joined(operation: Meaning, left: Meaning, right: Meaning) -> Callable[[Scalars], int]:
    return lambda scalars: operation(left(scalars), right(scalars))
