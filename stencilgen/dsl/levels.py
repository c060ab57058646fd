"""The view of a ring of time levels, in which a step number finds its slot."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Levels(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy view on which an integer time index wraps.

    Slices never wrap, and nor does any array that is made from this one.
    """

    _ring_axis: int | None = None

    def _wrapped(self, key: Any) -> Any:
        keys, axis = list(key) if isinstance(key, tuple) else [key], self._ring_axis
        if axis is None or axis >= len(keys) or not _is_step(keys[axis]):
            return key
        if not all(_is_step(k) or isinstance(k, slice) for k in keys[:axis]):
            return key  # Then that entry may belong to another axis.
        keys[axis] = int(keys[axis]) % self.shape[axis]
        return tuple(keys)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[self._wrapped(key)]

    def __setitem__(self, key: Any, values: Any) -> None:
        np.asarray(self)[self._wrapped(key)] = values

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))  # Else iteration would go round for ever.

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # An operation in place.
            return self
        return np.asarray(array)[()] if array.ndim == 0 else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def reset(self) -> None:
        """Set every value to zero."""
        self[...] = 0


def _is_step(key: Any) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def view_of(values: NDArray[Any], ring: tuple[int, int] | None) -> NDArray[Any]:
    """A new view of a field's values: a plain one, unless they are a ring."""
    if ring is None:
        return values.view()
    levels = values.view(Levels)
    levels._ring_axis = ring[0]
    return levels
