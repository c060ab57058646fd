"""`diffusion` and `advection`: differences of fluxes through the faces between a field's points.

What leaves one cell enters the next, so `integral(u)` changes only by what crosses the walls. Here
a flux with index `i` lies half a cell above point `i` of the field, wherever that is staggered to.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.dimensions import Dimension, dimensions_in
from stencilgen.dsl.expressions.coordinates import Coordinate
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import lift, rewrite
from stencilgen.dsl.expressions.fluxes import interpolated, interpolated_coefficient
from stencilgen.dsl.expressions.homes import home_of, place_of
from stencilgen.dsl.expressions.opaque import Opaque
from stencilgen.dsl.expressions.search import fields_in, grid_of, orders_in
from stencilgen.dsl.expressions.staggering import Place, derivative_between, sampled_at
from stencilgen.dsl.expressions.tables import table_along
from stencilgen.dsl.expressions.taps import moved
from stencilgen.dsl.expressions.uneven import as_divergence
from stencilgen.dsl.fields.boundaries import Robin
from stencilgen.dsl.fields.tensors import TensorFunction
from stencilgen.exceptions import InvalidArgument, InvalidType, Unsupported, suggesting

_HALF = Fraction(1, 2)
_SCHEMES = ("weno5", "upwind")
_CLOSED = 1e-4  # A wall is closed where the flow through it is this much less than one cell in.


@suggesting
def diffusion(k: Any, u: Any, order: int | None = None) -> Any:
    """`div(k*grad(u))` on the points of `u`, in conservative form.

    Parameters
    ----------
    k
        The diffusivity: any scalar expression, or a vector or tuple with one for each axis. It is
        taken midway between the points of `u`, so it may be staggered in any way.
    u
        A field or an expression. Of a vector, each component diffuses by itself.
    order
        The order of accuracy. By default it is the `space_order` of `u`, and at least 2.

    Examples
    --------
    >>> from stencilgen import Function, Grid, Neumann, diffusion, evaluate
    >>> u = Function(name="u", grid=Grid(shape=(5,), spacing=(1,)), bc=Neumann(0))
    >>> u.data[2] = 1
    >>> evaluate(diffusion(3, u)).tolist()
    [0.0, 3.0, -6.0, 3.0, 0.0]
    """
    u = checks.expression(u, "The `u` of `diffusion`")
    if u.is_Matrix:
        if getattr(grid_of(u), "geometry", "cartesian") != "cartesian":
            raise Unsupported(
                f"On a radial grid the components of `{u}` do not diffuse by themselves. "
                "Use its `.laplace`, or give `diffusion` a scalar."
            )
        return TensorFunction(*u.shape, [entry and diffusion(k, entry, order) for entry in u])
    if order is not None and checks.order(order, "The `order` of `diffusion`", 2) % 2:
        raise InvalidArgument(f"The `order` of `diffusion` must be even, not {order}.")
    axes = _cells_of(u, "diffusion", order)
    coefficients = _for_each_axis(k, len(axes), "The `k` of `diffusion`", is_scalar_allowed=True)
    return lift(sympy.Add(*map(_diffusion_along, axes, coefficients)))


@suggesting
def advection(v: Any, u: Any, scheme: str = "weno5", speed: Any = None) -> Any:
    """`div(v*u)` on the points of `u`, in conservative form, with fluxes that lean upwind.

    Parameters
    ----------
    v
        The velocity: a vector, or a tuple with an expression for each axis. It may be staggered
        in any way.
    u
        A field or an expression. Of a vector, each component is carried by itself.
    scheme
        "weno5" is of fifth order, and keeps jumps sharp without ringing. Step it with
        `runge_kutta`. "upwind" is of first order, and keeps a positive `u` positive.
    speed
        For a system in which signals outrun the flow, their greatest speed, such as `Abs(v) + c`
        in a gas. The flux is then split as by Lax and Friedrichs, with that speed at each face.

    Examples
    --------
    >>> from stencilgen import Function, Grid, advection, evaluate
    >>> u = Function(name="u", grid=Grid(shape=(4,), spacing=(1,), periodic=True))
    >>> u.data[1] = 1
    >>> evaluate(advection((2,), u, scheme="upwind")).tolist()
    [0.0, 2.0, -2.0, 0.0]
    """
    if scheme not in _SCHEMES:
        raise InvalidArgument(f"The `scheme` of `advection` is one of {_SCHEMES}, not {scheme!r}.")
    u = checks.expression(u, "The `u` of `advection`")
    if u.is_Matrix:
        return TensorFunction(
            *u.shape, [entry and advection(v, entry, scheme, speed) for entry in u]
        )
    axes = _cells_of(u, "advection")
    count = len(axes)
    velocities = _for_each_axis(v, count, "The `v` of `advection`", is_scalar_allowed=count == 1)
    speeds = [None] * count
    if speed is not None:
        speeds = _for_each_axis(speed, count, "The `speed` of `advection`", is_scalar_allowed=True)
    terms = (
        _advection_along(cells, velocity, scheme, own)
        for cells, velocity, own in zip(axes, velocities, speeds, strict=True)
    )
    return lift(sympy.Add(*terms))


class _Cells:
    """The cells around the points of an expression `u`, along one axis of its grid."""

    def __init__(self, u: Any, grid: Any, axis: Dimension, order: int) -> None:
        self.grid, self.axis, self.uneven = grid, axis, grid.uneven_axes.get(axis)
        self.place: Place = {d: Fraction(dict(place_of(u)).get(d, 0)) for d in grid.dimensions}
        self.faces: Place = self.place | {axis: self.place[axis] + _HALF}
        self.order = (
            self.uneven.conservative_order(self.place[axis], order) if self.uneven else order
        )
        self.walls = [
            side if isinstance(side, Robin) else None
            for side in getattr(home_of(u), "boundaries", {}).get(axis, (None, None))
        ]
        self.u = self.sampled(u, self.place)

    def sampled(self, expr: Any, place: Place) -> Any:
        """`expr` at a place in the cell. On a periodic axis, a formula repeats as a field does."""
        value = sampled_at(expr, place)
        if not self.grid.periodic[self.grid.dimensions.index(self.axis)]:
            return value
        size = self.axis.symbolic_size
        return self.with_coordinate(value, lambda X: X.func(Opaque("mod", X.args[0], size)))

    def with_coordinate(self, expr: Any, change: Callable[[Any], Any]) -> Any:
        """`expr` with each position along the axis changed, except inside a derivative."""

        def rule(node: Any) -> Any:
            if isinstance(node, Coordinate) and node.dimension == self.axis:
                return change(node)
            return node if isinstance(node, Derivative) else None

        return rewrite(expr, rule)

    def difference(self, flux: Any, **options: Any) -> Any:
        """The derivative of a flux on the faces, at the points."""
        return derivative_between(flux, self.faces, self.place, self.axis, **options)


def _cells_of(u: Any, taker: str, order: int | None = None) -> list[_Cells]:
    if not isinstance(u, sympy.Expr) or (grid := grid_of(u)) is None:
        raise InvalidType(f"`{taker}` needs a `u` that lies on a grid, unlike `{u}`.")
    order = order or _even_order(u)
    return [_Cells(u, grid, axis, order) for axis in grid.dimensions]


def _even_order(expr: Any) -> int:
    return max(min(orders_in(expr, time=False).values(), default=2) // 2 * 2, 2)


def _for_each_axis(given: Any, count: int, what: str, is_scalar_allowed: bool) -> list[Any]:
    if isinstance(given, tuple | list) or getattr(given, "is_Matrix", False):
        entries = [checks.expression(entry, what) for entry in given]
    else:
        entries = [checks.expression(given, what)] * (count if is_scalar_allowed else 1)
    if len(entries) != count or not all(
        isinstance(e, sympy.Expr) and not e.is_Matrix for e in entries
    ):
        raise InvalidArgument(
            f"{what} needs one scalar for each of {count} axes, unlike `{given}`."
        )
    return entries


# Diffusion


def _diffusion_along(cells: _Cells, k: Any) -> Any:
    slope = derivative_between(cells.u, cells.place, cells.faces, cells.axis, fd_order=cells.order)
    on_faces = interpolated_coefficient(cells.sampled(k, cells.faces), cells.order)
    flux = _mirrored_at_insulated_walls(cells, on_faces) * slope
    return as_divergence(cells.difference(flux, fd_order=cells.order))


def _mirrored_at_insulated_walls(cells: _Cells, k: Any) -> Any:
    """A formula gets the mirror image that a field has there, so that no flux crosses the wall."""
    low, high = (wall and wall.a.is_zero and wall.g.is_zero for wall in cells.walls)

    def mirrored(position: Any) -> Any:
        first, last = position.func(0), position.func(cells.axis.symbolic_size - 1)
        if low:
            position = first + Opaque("abs", position - first)
        if high:
            position = last - Opaque("abs", last - position)
        return position

    return cells.with_coordinate(k, mirrored)


# Advection


def _advection_along(cells: _Cells, velocity: Any, scheme: str, speed: Any) -> Any:
    is_on_faces = dict(place_of(velocity)).get(cells.axis, 0) != cells.place[cells.axis]
    is_on_faces &= bool(fields_in(velocity))
    # A face's own velocity times a reconstruction of `u` is of second order, unless it is constant.
    is_accurate = not _varies(velocity, cells.axis) or (is_on_faces and _even_order(velocity) == 2)
    if speed is None and (scheme == "upwind" or is_accurate):
        flux = _upwind_flux(cells, cells.sampled(velocity, cells.faces), scheme)
    else:
        at_points = interpolated(cells.sampled(velocity, cells.place), _even_order(velocity))
        signal = Opaque("abs", at_points) if speed is None else cells.sampled(speed, cells.place)
        flux = _split_flux(cells, at_points, signal, scheme)
    weights = _without_closed_walls(cells, velocity, *_flux_weights(cells))
    if weights == (-1 / cells.axis.spacing, 1 / cells.axis.spacing):
        return cells.difference(flux, fd_order=2)
    return cells.difference(flux, fd_order=2, weights=weights)


def _varies(expr: Any, axis: Dimension) -> bool:
    return any(d.axis == axis for d in dimensions_in(expr))


def _from_both_sides(value_at: Callable[[int, int], Any], scheme: str) -> list[Any]:
    """The values on a face from below and from above, of `value_at(offset, sign of the flow)`."""
    if scheme == "upwind":
        return [value_at(0, 1), value_at(1, -1)]
    below = Opaque("weno5", *(value_at(offset, 1) for offset in range(-2, 3)))
    above = Opaque("weno5", *(value_at(1 - offset, -1) for offset in range(-2, 3)))
    return [below, above]


def _upwind_flux(cells: _Cells, velocity: Any, scheme: str) -> Any:
    """The velocity on a face, times the value of `u` that it carries there."""

    def u_at(offset: int) -> Any:
        return moved(cells.u, cells.axis, offset)

    if scheme == "upwind":
        return Opaque("max", velocity, 0) * u_at(0) - Opaque("max", -velocity, 0) * u_at(1)
    # Choosing the cells first spares the reconstruction from the side that is not used.
    upwind = (Opaque("if_at_most", 0, velocity, u_at(k), u_at(1 - k)) for k in range(-2, 3))
    return velocity * Opaque("weno5", *upwind)


def _split_flux(cells: _Cells, velocity: Any, speed: Any, scheme: str) -> Any:
    """The local Lax-Friedrichs splitting of `velocity*u` into parts that each move one way."""
    fastest = Opaque("max", speed, moved(speed, cells.axis, 1))

    def part(offset: int, sign: int) -> Any:
        carrier = moved(velocity, cells.axis, offset) + sign * fastest
        return carrier * moved(cells.u, cells.axis, offset)

    return sympy.Add(*_from_both_sides(part, scheme)) / 2


def _flux_weights(cells: _Cells) -> tuple[Any, Any]:
    """Those of the fluxes below and above a point: the area of each face over the cell's volume."""
    if cells.uneven is None:
        return -1 / cells.axis.spacing, 1 / cells.axis.spacing
    below, above = cells.uneven.flux_weights(cells.place[cells.axis], cells.order).T
    return table_along(cells.axis, "face_below", below), table_along(
        cells.axis, "face_above", above
    )


def _without_closed_walls(cells: _Cells, velocity: Any, below: Any, above: Any) -> tuple[Any, Any]:
    """The weights, with no flux through those points of a wall at which the velocity vanishes.

    A velocity with a `bc` sees to that itself. Any other need not be odd about the wall.
    """
    axis, stagger = cells.axis, cells.place[cells.axis]
    is_declared = all(axis in field.boundaries for field in fields_in(velocity))
    if not _varies(velocity, axis) or (is_declared and not velocity.has(Coordinate)):
        return below, above
    on_nodes = sampled_at(velocity, cells.place | {axis: Fraction(0)})
    weights = [below, above]
    for side, edge, outward in ((0, 0, -1), (1, axis.symbolic_size - 1, 1)):
        if cells.walls[side] is None:
            continue
        to_wall = outward if stagger * outward > 0 else 0  # From the last point inside.
        on_wall, inside = (
            Opaque("abs", moved(on_nodes, axis, k)) for k in (to_wall, to_wall - outward)
        )
        is_closed = Opaque("if_at_most", on_wall, _CLOSED * inside, 1, 0)
        is_last = Opaque("if_at_most", outward * (edge - axis - to_wall), 0, 1, 0)
        leak = (below, above)[side] * is_closed * is_last
        weights[side] -= leak
        if not stagger:  # The flux through a wall on the nodes is the mean of the two.
            weights[1 - side] -= leak
    return weights[0], weights[1]
