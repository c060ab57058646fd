"""The Grid: a box of points, and the dimensions that run over it."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.differences.axes import UnevenAxis
from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, SpaceDimension, SteppingDimension, TimeDimension
from stencilgen.dsl.display import grid_card
from stencilgen.dsl.distributor import Divided, described_comm, distribute
from stencilgen.dsl.expressions.coordinates import Coordinate
from stencilgen.dsl.expressions.differentiable import lift
from stencilgen.dsl.geometry import (
    GEOMETRIES,
    check_geometry,
    even_nodes,
    read_nodes,
    uneven_axes,
    whole_cell_volume,
)
from stencilgen.dsl.serialization import RemembersArguments
from stencilgen.dsl.subdomains import Domain, Interior, Region
from stencilgen.dsl.symbols import Constant, Origin, Spacing
from stencilgen.exceptions import InvalidArgument, InvalidType, reject_extra
from stencilgen.pickles import Entries


class Grid(RemembersArguments, checks.Declared, Divided):
    """A box of points, on which fields live. They are evenly spaced, unless it has `nodes`.

    Parameters
    ----------
    shape : tuple of int
        The number of points along each axis.
    extent : tuple of float, optional
        The distance from the first point to the last. By default every side has length 1.
    origin : tuple of float, optional
        The position of the first point. The default is zero.
    dimensions : tuple of SpaceDimension, optional
        The axes. The default is `x`, `y` and `z`, so more than three axes need this.
    spacing : tuple of float, optional
        The distance between neighbouring points, in place of `extent`.
    time_dimension : TimeDimension, optional
        The index of the time step. The default is `time`, with the spacing `dt`.
    dtype : dtype
        The default type of the fields on the grid. Geometry is always held in float64.
    subdomains : sequence of SubDomain, optional
        Subdomains to attach. They are then found in `grid.subdomains`, by name.
    comm : mpi4py.MPI.Comm, optional
        Under MPI, the ranks that share the grid. The default is all of them.
    topology : tuple or str, optional
        Under MPI, the number of ranks along each axis, with '*' to leave it open.
    periodic : bool or tuple of bool
        Whether all axes, or each, wrap round. There the point at `extent` is the first again.
    nodes : tuple of array_like, optional
        The increasing positions along each axis, in place of `shape`, `extent` and `origin`.
        Along an axis that they stretch, `grid.spacing` has the least distance between them.
    geometry : {'cartesian', 'axisymmetric', 'spherical'}
        The last two have the axes `(r, z)` and `(r,)`, and nothing on them depends on an angle.

    Examples
    --------
    >>> from stencilgen import Grid
    >>> grid = Grid(shape=(41, 21), extent=(4.0, 1.0))
    >>> grid.dimensions, grid.spacing
    ((x, y), (0.1, 0.05))
    """

    _fixed = ("shape", "extent", "spacing", "origin", "periodic", "dtype", "geometry")
    _unrecorded = ("subdomains",)  # They refer to the grid, and so come after it.

    def __init__(
        self,
        shape: Any = None,
        extent: Any = None,
        origin: Any = None,
        dimensions: Any = None,
        spacing: Any = None,
        time_dimension: TimeDimension | None = None,
        dtype: Any = np.float32,
        subdomains: Any = None,
        comm: Any = None,
        topology: Any = None,
        periodic: Any = False,
        nodes: Any = None,
        geometry: str = "cartesian",
        **extra: Any,
    ) -> None:
        reject_extra(self, extra)
        if nodes is not None:
            if any(given is not None for given in (shape, extent, origin, spacing)):
                raise InvalidArgument(
                    "A Grid's `nodes` decide its `shape`, `extent`, `origin` and `spacing`. "
                    "Leave those out."
                )
            nodes = read_nodes(nodes)
            shape, origin = [len(line) for line in nodes], [line[0] for line in nodes]
            spacing = [(float(line[-1]) - float(line[0])) / (len(line) - 1) for line in nodes]
        elif shape is None:
            raise InvalidType("A Grid needs a `shape`, or `nodes`.")
        what = "Each entry of a Grid's `shape`"
        self.shape = tuple(checks.whole(n, what, 1) for n in checks.as_tuple(shape))
        self.dim = len(self.shape)
        check_geometry(geometry, self.dim)
        self.geometry = geometry
        self.dtype = checks.data_type(dtype, "a Grid")
        self.dimensions = self._space_dimensions(dimensions)
        self.origin = self._per_axis(origin, "origin", 0.0)
        if extent is not None and spacing is not None:
            raise InvalidArgument("Give a Grid its `extent` or its `spacing`, not both.")
        flags = checks.as_tuple(periodic) if np.iterable(periodic) else (periodic,) * self.dim
        if len(flags) != self.dim or any(flag not in (True, False) for flag in flags):
            raise InvalidArgument(f"A Grid's `periodic` is True, False, or {self.dim} of those.")
        self.periodic = tuple(map(bool, flags))
        cells = [n if wraps else max(n - 1, 1) for n, wraps in zip(self.shape, flags, strict=True)]
        if spacing is None:
            self.extent = self._per_axis(extent, "extent", 1.0, positive=True)
            self.spacing = tuple(e / n for e, n in zip(self.extent, cells, strict=True))
        else:
            self.spacing = self._per_axis(spacing, "spacing", 1.0, positive=True)
            self.extent = tuple(h * n for h, n in zip(self.spacing, cells, strict=True))
        if nodes is None:
            self.far_end = tuple(o + e for o, e in zip(self.origin, self.extent, strict=True))
        else:
            lines = zip(nodes, self.spacing, self.periodic, strict=True)
            self.far_end = tuple(float(line[-1]) + (h if wraps else 0) for line, h, wraps in lines)
        self.uneven_axes = uneven_axes(self, nodes)
        if self.stretched_axes:
            least = {d: float(np.diff(axis.nodes).min()) for d, axis in self.stretched_axes.items()}
            vars(self)["spacing"] = tuple(map(least.get, self.dimensions, self.spacing))
        if time_dimension is None:
            time_dimension = TimeDimension("time", spacing=Spacing("dt"))
        elif not isinstance(time_dimension, TimeDimension):
            raise InvalidType("A Grid's `time_dimension` must be a TimeDimension.")
        self.time_dim = time_dimension
        stepping = "t" if time_dimension.name == "time" else f"{time_dimension.name}_s"
        self.stepping_dim = SteppingDimension(stepping, time_dimension)
        self.topology, self.distributor = topology, distribute(self, comm, topology)
        self.interior = Interior(grid=self)
        self.subdomains: dict[str, Region] = {
            "domain": Domain(grid=self),
            "interior": self.interior,
        }
        for region in checks.as_tuple(subdomains):
            if not isinstance(region, Region):
                raise InvalidType(f"A Grid's `subdomains` must be SubDomains, unlike {region!r}.")
            region.attach(self)
            self.subdomains[region.name] = region

    def _description(self) -> Entries:
        given = super()._description()
        return given | {"comm": described_comm(given["comm"])} if "comm" in given else given

    def _state(self) -> Entries:
        given = {k: v for k, v in self.subdomains.items() if type(v) not in (Domain, Interior)}
        return super()._state() | {"subdomains": given}

    def _set_state(self, state: Entries) -> None:
        super()._set_state(state)
        self.subdomains |= state.get("subdomains", {})

    def _space_dimensions(self, given: Any) -> tuple[Dimension, ...]:
        if given is None:
            if not 1 <= self.dim <= 3:
                raise InvalidArgument(
                    f"A Grid's `shape` has 1 to 3 entries, not {self.dim}. "
                    "For more, give `dimensions`."
                )
            return tuple(SpaceDimension(name) for name in GEOMETRIES[self.geometry][0][: self.dim])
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
                f"A Grid of shape {self.shape} needs {self.dim} values for `{name}`, "
                f"not {len(values)}."
            )
        if positive and min(values) <= 0:
            raise InvalidArgument(f"A Grid's `{name}` must be positive, not {values}.")
        return values

    @property
    def stretched_axes(self) -> dict[Dimension, UnevenAxis]:
        """Those of its `uneven_axes` whose nodes are not evenly spaced. The others are radii."""
        return {d: axis for d, axis in self.uneven_axes.items() if axis.is_stretched}

    @property
    def nodes(self) -> tuple[NDArray[Any], ...]:
        """The positions of the points along each axis, as new arrays."""
        return tuple(
            np.array(self.stretched_axes[d].nodes)
            if d in self.stretched_axes
            else even_nodes(self, axis)
            for axis, d in enumerate(self.dimensions)
        )

    @cached_property
    def fingerprint(self) -> str:
        """A text that is the same for grids with the same points, and on as many ranks."""
        box = self.shape, self.origin, self.extent, self.periodic
        return (
            f"{box} {self.geometry} {hash((*self.uneven_axes.values(),))} {self.distributor.nprocs}"
        )

    @property
    def spacing_symbols(self) -> tuple[Any, ...]:
        """The symbols for the spacings, such as `(h_x, h_y)`."""
        return tuple(d.unit for d in self.dimensions)

    @property
    def origin_offset(self) -> tuple[float, ...]:
        """How far from the origin this process's part of the grid begins."""
        return tuple(
            self.stretched_axes[d].nodes[n] - self.stretched_axes[d].nodes[0]
            if d in self.stretched_axes
            else n * h
            for d, n, h in zip(self.dimensions, self.origin_ioffset, self.spacing, strict=True)
        )

    @property
    def origin_ioffset(self) -> tuple[int, ...]:
        """The global index of the first point that this process holds."""
        return tuple(own.start for own in self.distributor.glb_slices.values())

    @cached_property
    def _spacings(self) -> dict[Any, float]:
        steps = zip(self.dimensions, self.spacing, strict=True)
        return {
            d.unit: h / float((d.spacing / d.unit).xreplace(_values_in(d.spacing)))
            for d, h in steps
        }

    @property
    def spacing_map(self) -> dict[Any, float]:
        """Each spacing symbol's value. Given to an Operator as `subs`, it bakes them in."""
        without_value = {d.unit for d in self.stretched_axes}
        return {symbol: h for symbol, h in self._spacings.items() if symbol not in without_value}

    def spacing_in_use(self, axis: int) -> float:
        """The value that a run gives an axis's spacing symbol. A Constant keeps its own."""
        symbol = self.dimensions[axis].unit
        return float(symbol.data) if isinstance(symbol, Constant) else self._spacings[symbol]

    @cached_property
    def origin_symbols(self) -> tuple[Origin, ...]:
        return tuple(Origin.of(d) for d in self.dimensions)

    @property
    def origin_map(self) -> dict[Any, float]:
        """The value of each symbol for the origin, such as `o_x`."""
        return dict(zip(self.origin_symbols, self.origin, strict=True))

    @property
    def volume_cell(self) -> Any:
        """The product of the spacings. On a stretched or radial grid it is an expression."""
        return whole_cell_volume(self) if self.uneven_axes else math.prod(self.spacing)

    @property
    def coordinates(self) -> tuple[Coordinate, ...]:
        """The physical position along each axis, as expressions."""
        return tuple(Coordinate(d, d, self) for d in self.dimensions)

    @property
    def time(self) -> Any:
        """The physical time of the present step, as an expression.

        A run that continues an earlier one starts it from the `latest_time` of its fields.
        """
        return lift(Origin.of(self.time_dim) + self.time_dim * self.time_dim.spacing)

    @property
    def root(self) -> "Grid":
        """The whole grid, as for a SubDomain."""
        return self

    def __repr__(self) -> str:
        return f"Grid[extent={self.extent}, shape={self.shape}, dimensions={self.dimensions}]"

    def _repr_html_(self) -> str:
        return grid_card(self)


def _values_in(expr: Any) -> dict[Constant, Any]:
    return {constant: constant.data for constant in expr.atoms(Constant)}
