"""Values at points off the grid, and the equations that move them onto it and back."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stencilgen.differences.interpolation import linear_weights
from stencilgen.dsl import checks
from stencilgen.dsl.differentiable import Located, rewrite
from stencilgen.dsl.dimensions import Dimension, PointDimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.fields import DiscreteFunction, Function, Timed, layout
from stencilgen.dsl.grid import Grid
from stencilgen.exceptions import InvalidArgument, InvalidType, reject_extra


class Transfer(Eq):
    """An equation that holds between the `points` and the grid around each of them."""

    points: SparseFunction

    @classmethod
    def at(cls, points: SparseFunction, lhs: Any, rhs: Any, implicit_dims: Any) -> Self:
        self = cls(lhs, rhs, implicit_dims=implicit_dims)
        self.points = points
        return self


class Injection(Transfer):
    """Adds the weighted right side to the left side at each corner around each point."""

    update = "add"


class Interpolation(Transfer):
    """Sets the left side to the weighted sum of the right side over a point's corners."""


class Equations(list[Eq]):
    """A list of equations to which a single one can be added too."""

    def __add__(self, other: Any) -> Equations:  # type: ignore[override]
        return Equations([*self, *checks.as_tuple(other)])

    def __radd__(self, other: Any) -> Equations:
        return Equations([*checks.as_tuple(other), *self])


class SparseFunction(DiscreteFunction):
    """One value at each of `npoint` positions in a grid.

    `coordinates.data` holds the positions, one row each, in the grid's physical units.
    """

    r = 1  # How many grid points a point reaches on each side.

    def __init__(
        self,
        name: str | None = None,
        grid: Grid | None = None,
        npoint: int | None = None,
        coordinates: Any = None,
        space_order: int = 0,
        dimensions: Any = None,
        shape: Any = None,
        dtype: Any = None,
        **extra: Any,
    ) -> None:
        reject_extra(self, extra)
        name = checks.name_of(name, type(self).__name__)
        if not isinstance(grid, Grid):
            raise InvalidType(f"`{name}` needs a `grid`, on which its points lie.")
        self.npoint = checks.whole(npoint, f"The `npoint` of `{name}`", 0)
        given = [d for d in checks.as_tuple(dimensions) if not getattr(d, "is_Time", True)]
        self.point_dim = given[0] if given else PointDimension(f"p_{name}", self.npoint)
        sizes = self._leading_sizes() | {self.point_dim: self.npoint}
        dimensions, shape = layout(name, None, dimensions or tuple(sizes), shape, sizes)
        if any(sizes.get(d, n) != n for d, n in zip(dimensions, shape, strict=True)):
            raise InvalidArgument(f"The `shape` of `{name}`, {shape}, does not agree with {sizes}.")
        super().__init__(name, grid, dimensions, shape, dtype, space_order)
        self.coordinates = self._coordinates(coordinates)

    def _leading_sizes(self) -> dict[Dimension, int]:
        return {}

    def _coordinates(self, given: Any) -> Function:
        shape = (self.npoint, self.grid.dim)
        if isinstance(given, Function) and given.shape == shape:
            return given
        dimensions = (self.point_dim, Dimension("d"))
        field = Function(f"{self.name}_coords", None, 0, dimensions, shape, np.float64)
        try:
            if given is not None:
                values = np.asarray(given, float)
                field.data[:] = values.reshape(shape) if values.shape == (field.size,) else values
        except (TypeError, ValueError):
            raise InvalidArgument(
                f"The `coordinates` of `{self.name}` must be numbers of shape {shape}."
            ) from None
        return field

    @property
    def coordinates_data(self) -> NDArray[Any]:
        return self.coordinates.data

    def weights_at(self, positions: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """For positions in cells: each one's lowest corner, and its 2r weights an axis."""
        return linear_weights(positions)

    def interpolate(
        self, expr: Any, increment: bool = False, implicit_dims: Any = None
    ) -> Equations:
        """Equations that set this field to the value of `expr` at each point, or add it."""
        equation = Interpolation.at(self.function, self, expr, implicit_dims)
        equation.update = "add" if increment else None
        return Equations([equation])

    def inject(self, field: Any, expr: Any, implicit_dims: Any = None) -> Equations:
        """Equations that add `expr` to `field` around each point. Both may be sequences."""
        fields, values = checks.as_tuple(field), checks.as_tuple(expr)
        if not all(isinstance(target, Located) for target in fields):
            raise InvalidType(f"`{self.name}` can be injected into a field, but not into {field}.")
        if len(values) not in (1, len(fields)):
            raise InvalidArgument(
                f"`{self.name}.inject` got {len(fields)} fields and {len(values)} expressions. "
                "Give one expression, or one for each field."
            )
        pairs = zip(fields, values * len(fields), strict=False)
        return Equations(Injection.at(self.function, f, value, implicit_dims) for f, value in pairs)


class SparseTimeFunction(Timed, SparseFunction):
    """A trace of `nt` time levels at each of `npoint` positions in a grid."""

    def __init__(
        self,
        name: str | None = None,
        grid: Grid | None = None,
        npoint: int | None = None,
        nt: int | None = None,
        time_order: int = 1,
        time_dim: Dimension | None = None,
        **options: Any,
    ) -> None:
        self.nt = checks.whole(nt, f"The `nt` of `{name}`", 1)
        given = (
            d for d in checks.as_tuple(options.get("dimensions")) if getattr(d, "is_Time", False)
        )
        self.time_dim = next(given, time_dim or getattr(grid, "time_dim", None))  # type: ignore[arg-type]
        super().__init__(name, grid, npoint, **options)
        self._time_order = checks.whole(time_order, f"The `time_order` of `{name}`", 0)

    def _leading_sizes(self) -> dict[Dimension, int]:
        return {self.time_dim: self.nt}

    def interpolate(  # type: ignore[override]
        self,
        expr: Any,
        u_t: Any = None,
        p_t: Any = None,
        increment: bool = False,
        implicit_dims: Any = None,
    ) -> Equations:
        """As for a SparseFunction. `u_t` and `p_t` replace the time of `expr` and of the trace."""
        (equation,) = super().interpolate(expr, increment, implicit_dims)
        return Equations([equation.func(_at_time(equation.lhs, p_t), _at_time(equation.rhs, u_t))])

    def inject(  # type: ignore[override]
        self, field: Any, expr: Any, u_t: Any = None, p_t: Any = None, implicit_dims: Any = None
    ) -> Equations:
        """As for a SparseFunction. `u_t` and `p_t` replace the time of `field` and of `expr`."""
        equations = super().inject(field, expr, implicit_dims)
        return Equations(e.func(_at_time(e.lhs, u_t), _at_time(e.rhs, p_t)) for e in equations)


def _at_time(expr: Any, time: Any) -> Any:
    if time is None:
        return expr
    time = checks.expression(time, "A time index")
    return rewrite(expr, lambda node: time if getattr(node, "is_Time", False) else None)
