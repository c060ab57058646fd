"""Function and TimeFunction: sympy expressions that own an array."""

from __future__ import annotations

import gc
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import sympy
from numpy.typing import NDArray

from stencilgen.dsl import checks
from stencilgen.dsl.derivatives import Derivative, moved
from stencilgen.dsl.differentiable import Located
from stencilgen.dsl.dimensions import Dimension, displacement
from stencilgen.dsl.grid import Grid
from stencilgen.dsl.symbols import serial_numbers
from stencilgen.exceptions import InvalidArgument, InvalidType, reject_extra
from stencilgen.runtime.storage import Storage

_COLLECT_AFTER = 256 << 20  # Bytes allocated between two searches for dead fields.


class DiscreteFunction(checks.Unpicklable, Located):
    """What all fields share. `f` and a moved copy such as `f.forward` share their state."""

    _allocated_since_collection = 0
    _iterable = False
    __iter__ = None  # Else Python would iterate with `__getitem__`, and never stop.

    def __new__(cls, *args: Any, **_: Any) -> Self:
        return sympy.Expr.__new__(cls)  # type: ignore[no-any-return]

    def __init__(
        self,
        name: str,
        grid: Grid | None,
        dimensions: tuple[Dimension, ...],
        shape: tuple[int, ...],
        dtype: Any,
        space_order: int,
    ) -> None:
        self.function, self.name, self.serial = self, name, next(serial_numbers)
        self._grid, self._dimensions, self.shape = grid, dimensions, shape
        if dtype is None:
            dtype = np.float32 if grid is None else grid.dtype
        self.dtype = checks.data_type(dtype, f"`{name}`")
        self._space_order = checks.whole(space_order, f"The `space_order` of `{name}`", 0)
        self._time_order = 0
        self.halo = tuple((self._space_order * d.is_Space,) * 2 for d in dimensions)
        self._args = dimensions

    def func(self, *indices: Any) -> Self:
        """The field at other indices."""
        if indices == self.function.args:
            return self.function  # type: ignore[no-any-return]
        copy: Self = sympy.Expr.__new__(type(self), *self._checked(indices))
        copy.__dict__ = self.__dict__
        return copy

    def _checked(self, indices: tuple[Any, ...]) -> list[Any]:
        if len(indices) != self.ndim:
            raise InvalidArgument(
                f"`{self.name}` takes an index for each of {self.dimensions}, not {len(indices)}."
            )
        what = f"An index of `{self.name}` (slices belong on `{self.name}.data`)"
        return [checks.expression(index, what) for index in indices]

    def __getitem__(self, indices: Any) -> Indexed:
        indices = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        return Indexed(self.function, *self._checked(indices))

    @property
    def indexed(self) -> Self:
        return self.function  # type: ignore[no-any-return]

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        return self._dimensions

    @property
    def grid(self) -> Any:
        return self._grid

    @property
    def space_order(self) -> int:
        return self._space_order

    @property
    def time_order(self) -> int:
        return self._time_order

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def shape_with_halo(self) -> tuple[int, ...]:
        return tuple(n + sum(sides) for n, sides in zip(self.shape, self.halo, strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ring(self) -> tuple[int, int] | None:
        """The position and length of the axis that holds a ring of time levels."""
        return next(
            ((i, self.shape[i]) for i, d in enumerate(self.dimensions) if d.is_Stepping), None
        )

    @cached_property
    def storage(self) -> Storage:
        """The memory, allocated and zeroed when first asked for."""
        _collect_before_allocating(math.prod(self.shape_with_halo) * np.dtype(self.dtype).itemsize)
        aligned_rows = self.dimensions[-1].is_Space
        return Storage(self.name, self.shape, self.halo, np.dtype(self.dtype), aligned_rows)

    @property
    def data(self) -> NDArray[Any]:
        """The values in the domain, as a NumPy view."""
        return self.storage.domain.view()

    @data.setter
    def data(self, values: Any) -> None:
        self.storage.domain[...] = values  # Python assigns after `f.data *= 2`, too.

    @property
    def data_with_halo(self) -> NDArray[Any]:
        return self.storage.with_halo.view()

    @data_with_halo.setter
    def data_with_halo(self, values: Any) -> None:
        self.storage.with_halo[...] = values

    def along_extra_dimension(self) -> list[Self]:
        """The field at each index of its one dimension that is neither space nor time."""
        extra = [i for i, d in enumerate(self.dimensions) if not (d.is_Space or d.is_Time)]
        if len(extra) != 1:
            raise InvalidArgument(
                f"As `weights`, `{self.name}` needs one dimension that numbers them."
            )
        (i,) = extra
        return [self.subs(self.dimensions[i], k) for k in range(self.shape[i])]

    def _expanded(self) -> Any:
        """Between its points, a field is interpolated."""
        for position, (index, own) in enumerate(zip(self.args, self.dimensions, strict=True)):
            found = displacement(index, own)
            if found and (fraction := found[1] % 1):
                dimension = found[0]
                indices = list(self.args)
                indices[position] = dimension + math.floor(found[1]) * dimension.spacing
                x0 = dimension + sympy.Rational(fraction) * dimension.spacing
                return Derivative(self.func(*indices), (dimension, 0), fd_order=2, x0=x0)
        return None


def _collect_before_allocating(size: int) -> None:
    """sympy's caches keep dead fields alive, so empty them before taking much more memory."""
    DiscreteFunction._allocated_since_collection += size
    if DiscreteFunction._allocated_since_collection > _COLLECT_AFTER:
        DiscreteFunction._allocated_since_collection = 0
        sympy.core.cache.clear_cache()
        gc.collect()


class Indexed(Located):
    """One element of a field's array, as in `f[x + 1, 0]`."""

    is_Indexed = True

    def __new__(cls, function: DiscreteFunction, *indices: Any) -> Self:
        self: Self = sympy.Expr.__new__(cls, *indices)
        self.function = function
        return self

    def func(self, *indices: Any) -> Indexed:
        return Indexed(self.function, *indices)

    @property
    def name(self) -> str:
        return self.function.name  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Indexed, (self.function, *self.args)


def layout(
    name: str, grid: Any, dimensions: Any, shape: Any, known: dict[Dimension, int] | None = None
) -> tuple[tuple[Dimension, ...], tuple[int, ...]]:
    """A field's dimensions and shape. What is not given comes from the grid, or is `known`."""
    if grid is not None and not isinstance(grid, Grid):
        raise InvalidType(f"The `grid` of `{name}` must be a Grid, not {grid!r}.")
    sizes = dict(known or {})
    if grid is not None:
        sizes |= zip(grid.dimensions, grid.shape, strict=True)
    elif dimensions is None:
        raise InvalidType(f"`{name}` needs a `grid`, or both `dimensions` and `shape`.")
    dimensions = tuple(sizes) if dimensions is None else checks.as_tuple(dimensions)
    if not dimensions or not all(isinstance(d, Dimension) for d in dimensions):
        raise InvalidType(f"The `dimensions` of `{name}` must be Dimensions, unlike {dimensions}.")
    if len(set(dimensions)) != len(dimensions):
        raise InvalidArgument(f"The `dimensions` of `{name}` must differ, unlike {dimensions}.")
    if shape is None:
        if missing := [d for d in dimensions if d not in sizes]:
            raise InvalidType(
                f"`{name}` needs a `shape`, since the size of `{missing[0]}` is not known."
            )
        return dimensions, tuple(sizes[d] for d in dimensions)
    shape = tuple(checks.whole(n, f"The `shape` of `{name}`", 0) for n in checks.as_tuple(shape))
    if len(shape) != len(dimensions):
        raise InvalidArgument(
            f"The `shape` of `{name}`, {shape}, needs an entry for each of {dimensions}."
        )
    for dimension, size in zip(dimensions, shape, strict=True):
        if dimension.is_Space and sizes.get(dimension, size) != size:
            raise InvalidArgument(
                f"The `shape` of `{name}` has {size} points along `{dimension}`, "
                f"but its grid has {sizes[dimension]}."
            )
    return dimensions, shape


class Function(DiscreteFunction):
    """A field on a `grid`, or on `dimensions` and a `shape` of its own.

    `space_order` is the order of its derivatives in space, and the width of its halo.
    """

    def __init__(
        self,
        name: str | None = None,
        grid: Grid | None = None,
        space_order: int = 1,
        dimensions: Any = None,
        shape: Any = None,
        dtype: Any = None,
        **extra: Any,
    ) -> None:
        reject_extra(self, extra)
        name = checks.name_of(name, type(self).__name__)
        super().__init__(name, grid, *layout(name, grid, dimensions, shape), dtype, space_order)


@dataclass(frozen=True)
class Buffer:
    """As `save=Buffer(n)`: keep the last `n` time levels in a ring."""

    value: int


class Timed:
    """What a field with a time dimension can do."""

    time_dim: Dimension

    @property
    def forward(self) -> Any:
        """The field one step later."""
        return moved(self, self.time_dim, 1)

    @property
    def backward(self) -> Any:
        """The field one step earlier."""
        return moved(self, self.time_dim, -1)


class TimeFunction(Timed, Function):
    """A field that changes in time.

    It keeps `time_order + 1` levels in a ring, in which step n is at index n modulo the
    length. `save=n` keeps all of n levels instead, and `save=Buffer(n)` a ring of n.
    """

    def __init__(
        self,
        name: str | None = None,
        grid: Grid | None = None,
        time_order: int = 1,
        save: int | Buffer | None = None,
        time_dim: Dimension | None = None,
        dimensions: Any = None,
        shape: Any = None,
        **options: Any,
    ) -> None:
        name = checks.name_of(name, type(self).__name__)
        time_order = checks.whole(time_order, f"The `time_order` of `{name}`", 0)
        levels = (
            save.value if isinstance(save, Buffer) else time_order + 1 if save is None else save
        )
        levels = checks.whole(levels, f"The `save` of `{name}`", 1)
        given = (d for d in checks.as_tuple(dimensions) if getattr(d, "is_Time", False))
        time_dim = next(given, time_dim)
        if time_dim is None and isinstance(grid, Grid):
            time_dim = grid.stepping_dim if isinstance(save, Buffer | None) else grid.time_dim
        known = None if time_dim is None else {time_dim: levels}
        dimensions, shape = layout(name, grid, dimensions, shape, known)
        if (
            not isinstance(time_dim, Dimension)
            or not time_dim.is_Time
            or time_dim not in dimensions
        ):
            raise InvalidArgument(f"`{name}` needs a time dimension, such as `grid.stepping_dim`.")
        super().__init__(name, grid, dimensions=dimensions, shape=shape, **options)
        self.time_dim, self.save, self._time_order = time_dim, save, time_order
        self.time_size = shape[dimensions.index(time_dim)]
        if self.time_size < 1 or (save is not None and self.time_size != levels):
            raise InvalidArgument(f"The `shape` of `{name}` must have {levels} time levels.")
