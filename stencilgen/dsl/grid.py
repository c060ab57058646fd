"""The Grid: a box of evenly spaced points, and the dimensions that run over it."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, SpaceDimension, SteppingDimension, TimeDimension
from stencilgen.dsl.subdomains import Domain, Interior, SubDomain
from stencilgen.dsl.symbols import Constant, Origin, Spacing
from stencilgen.exceptions import InvalidArgument, InvalidType, reject_extra


class Grid(checks.Unpicklable):
    """`shape` points, the first at `origin` and the last `extent` further on.

    Give `extent` or `spacing`; with neither, every side has length 1. `dtype` is the default
    type of the fields on the grid. Geometry is always held in float64.
    """

    def __init__(
        self,
        shape: Any,
        extent: Any = None,
        origin: Any = None,
        dimensions: Any = None,
        spacing: Any = None,
        time_dimension: TimeDimension | None = None,
        dtype: Any = np.float32,
        **extra: Any,
    ) -> None:
        reject_extra(self, extra)
        what = "Each entry of a Grid's `shape`"
        self.shape = tuple(checks.whole(n, what, 1) for n in checks.as_tuple(shape))
        self.dim = len(self.shape)
        self.dtype = checks.data_type(dtype, "a Grid")
        self.dimensions = self._space_dimensions(dimensions)
        self.origin = self._per_axis(origin, "origin", 0.0)
        if extent is not None and spacing is not None:
            raise InvalidArgument("Give a Grid its `extent` or its `spacing`, not both.")
        cells = [max(n - 1, 1) for n in self.shape]
        if spacing is None:
            self.extent = self._per_axis(extent, "extent", 1.0, positive=True)
            self.spacing = tuple(e / n for e, n in zip(self.extent, cells, strict=True))
        else:
            self.spacing = self._per_axis(spacing, "spacing", 1.0, positive=True)
            self.extent = tuple(h * n for h, n in zip(self.spacing, cells, strict=True))
        if time_dimension is None:
            time_dimension = TimeDimension("time", spacing=Spacing("dt"))
        elif not isinstance(time_dimension, TimeDimension):
            raise InvalidType("A Grid's `time_dimension` must be a TimeDimension.")
        self.time_dim = time_dimension
        stepping = "t" if time_dimension.name == "time" else f"{time_dimension.name}_s"
        self.stepping_dim = SteppingDimension(stepping, time_dimension)

    def _space_dimensions(self, given: Any) -> tuple[Dimension, ...]:
        if given is None:
            if not 1 <= self.dim <= 3:
                raise InvalidArgument(
                    f"A Grid's `shape` has 1 to 3 entries, not {self.dim}. For more, give `dimensions`."
                )
            return tuple(SpaceDimension(name) for name in "xyz"[: self.dim])
        found = checks.as_tuple(given)
        if not all(isinstance(d, Dimension) and d.is_Space for d in found):
            raise InvalidType(f"A Grid's `dimensions` must be SpaceDimensions, unlike {found}.")
        if len({d.root for d in found}) != self.dim or len(found) != self.dim:
            raise InvalidArgument(
                f"A Grid of shape {self.shape} needs {self.dim} distinct `dimensions`."
            )
        return found

    def _per_axis(
        self, given: Any, name: str, default: float, positive: bool = False
    ) -> tuple[float, ...]:
        if given is None:
            return (default,) * self.dim
        values = tuple(checks.real(v, f"A Grid's `{name}`") for v in checks.as_tuple(given))
        if len(values) != self.dim:
            raise InvalidArgument(
                f"A Grid of shape {self.shape} needs {self.dim} values for `{name}`, not {len(values)}."
            )
        if positive and min(values) <= 0:
            raise InvalidArgument(f"A Grid's `{name}` must be positive, not {values}.")
        return values

    @property
    def spacing_symbols(self) -> tuple[Any, ...]:
        return tuple(d.root.spacing for d in self.dimensions)

    @cached_property
    def _spacings(self) -> dict[Any, float]:
        values = {}
        for dimension, distance in zip(self.dimensions, self.spacing, strict=True):
            factor, symbol = dimension.spacing.as_coeff_Mul()
            if symbol.is_Symbol:
                values[symbol] = distance / float(factor)
        return values

    @property
    def spacing_map(self) -> dict[Any, float]:
        """Each spacing symbol's value. Given to an Operator as `subs`, it bakes them in."""
        return {s: s.data if isinstance(s, Constant) else h for s, h in self._spacings.items()}

    @cached_property
    def origin_symbols(self) -> tuple[Origin, ...]:
        return tuple(Origin(f"o_{d.root.name}", d.root) for d in self.dimensions)

    @property
    def origin_map(self) -> dict[Any, float]:
        return dict(zip(self.origin_symbols, self.origin, strict=True))

    @property
    def volume_cell(self) -> float:
        return math.prod(self.spacing)

    @cached_property
    def interior(self) -> SubDomain:
        """Everything but the outermost layer of points."""
        return Interior(grid=self)

    @cached_property
    def subdomains(self) -> dict[str, SubDomain]:
        return {"domain": Domain(grid=self), "interior": self.interior}

    def __repr__(self) -> str:
        return f"Grid[extent={self.extent}, shape={self.shape}, dimensions={self.dimensions}]"
