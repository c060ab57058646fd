"""The general helpers that scripts import from `devito.tools`."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, wraps
from itertools import chain, combinations
from math import prod
from numbers import Integral
from typing import Any

import sympy

from stencilgen.dsl import checks
from stencilgen.exceptions import InvalidArgument
from stencilgen.missing import stand_ins_for

__all__ = [  # noqa: RUF022
    "as_tuple", "as_list", "flatten", "filter_ordered", "powerset", "prod", "is_integer",
    "memoized_func", "memoized_meth",
]  # fmt: skip


def as_tuple(item: Any, length: int | None = None) -> tuple[Any, ...]:
    """None as nothing, a sequence as itself, and anything else `length` times, or once."""
    items = (item,) if getattr(item, "is_Matrix", False) else checks.as_tuple(item)
    if length and len(items) == 1 and items[0] is item:
        return items * length
    if length and len(items) != length:
        raise InvalidArgument(f"{item!r} must have {length} entries.")
    return items


def as_list(item: Any, length: int | None = None) -> list[Any]:
    return list(as_tuple(item, length))


def flatten(items: Iterable[Any]) -> list[Any]:
    """The leaves of nested sequences."""
    leaves = []
    for item in items:
        nested = isinstance(item, Iterable) and not isinstance(item, str | bytes)
        leaves += flatten(item) if nested else [item]
    return leaves


def filter_ordered(items: Iterable[Any], key: Callable[[Any], Any] | None = None) -> list[Any]:
    """The items without their repeats."""
    first: dict[Any, Any] = {}
    for item in items:
        first.setdefault(key(item) if key else item, item)
    return list(first.values())


def powerset(items: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """All subsets, the smallest first."""
    pool = tuple(items)
    return chain.from_iterable(combinations(pool, size) for size in range(len(pool) + 1))


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral | sympy.Integer)


memoized_func = cache


def memoized_meth(method: Callable[..., Any]) -> Callable[..., Any]:
    """Remember a method's results for as long as its object lives."""

    @wraps(method)
    def remembering(self: Any, *args: Any, **options: Any) -> Any:
        results = vars(self).setdefault("_memoized", {})
        key = (method, args, tuple(options.items()))
        try:
            hash(key)
        except TypeError:
            return method(self, *args, **options)
        if key not in results:
            results[key] = method(self, *args, **options)
        return results[key]

    return remembering


__getattr__ = stand_ins_for(__name__)
