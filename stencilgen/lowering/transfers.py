"""Makes injection and interpolation into sweeps over a sorted list of grid cells."""

from dataclasses import dataclass, field, replace
from typing import Any

from stencilgen.dsl.fields import DiscreteFunction
from stencilgen.dsl.sparse import Injection, SparseFunction, Transfer
from stencilgen.ir.algebra import cast, mul, number, substitute
from stencilgen.ir.dependences import order_axes
from stencilgen.ir.expr import DOUBLE, INT, Access, Array, Expr, Op, Parameter, Stencil, Symbol
from stencilgen.ir.nodes import Axis, Expression, Order, Points, Sweep
from stencilgen.ir.traversal import find, with_values
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.values import unify
from stencilgen.runtime.points import Table


@dataclass
class PointPlan:
    """The IR objects through which a kernel reads one table, and the table it last had."""

    sparse: SparseFunction
    target: DiscreteFunction | None  # The field that is injected into.
    points: Points
    box: tuple[Axis, ...]
    ids: Array
    weights: Array
    cached: tuple[Any, Any, Table] | None = field(default=None, repr=False)


def at_points(equation: Transfer, sweep: Sweep, catalogue: Catalogue) -> Sweep:
    """`sweep`, which runs over every point and every cell, narrowed to the pairs that meet."""
    injects = isinstance(equation, Injection)
    plan = _plan(equation.points, equation.lhs.function if injects else None, catalogue)
    point, entry = catalogue.index(equation.points.point_dim), plan.points.entry
    cell_indices = [axis.index for axis in plan.box]
    others = tuple(axis for axis in sweep.axes if axis.index not in (point, *cell_indices))
    (statement,) = find(Expression, sweep.body)
    value = statement.value
    if isinstance(value, Op) and value.name == "cast":
        value = value.args[0]
    (value,) = unify([value], real=True)
    if injects:
        value = mul(cast(Access(plan.weights, (entry,)), value.dtype), value)
        axes = order_axes(replace(sweep, axes=(*plan.box, *others), points=plan.points)).axes
    else:
        value = _gathered(value, plan)
        # Cells may be taken in any order if the points may.
        own = (next(axis for axis in sweep.axes if axis.index is point), *others)
        first, *rest = order_axes(replace(sweep, axes=own)).axes
        order = Order.FREE if first.order is Order.FREE else Order.FORWARD
        axes = (*(replace(axis, order=order) for axis in plan.box), *rest)
    numbered: dict[Expr, Expr] = {point: Access(plan.ids, (entry,))}
    statement = replace(statement, value=cast(value, statement.target.dtype))
    label = f"{'inject' if injects else 'interpolate'}_{equation.points.name}"
    body = (with_values(statement, lambda e: substitute(e, numbered)),)
    guard = sweep.guard and substitute(sweep.guard, numbered)
    return Sweep(label, axes, body, guard, plan.points)


def _gathered(value: Expr, plan: PointPlan) -> Expr:
    offsets = tuple(range(2 * plan.sparse.r))
    for position, axis in reversed(list(enumerate(plan.box))):
        weights = (
            Access(plan.weights, (plan.points.entry, number(position), number(k))) for k in offsets
        )
        value = Stencil(value, axis.index, offsets, tuple(cast(w, value.dtype) for w in weights))
    return value


def _plan(
    sparse: SparseFunction, target: DiscreteFunction | None, catalogue: Catalogue
) -> PointPlan:
    if (sparse, target) not in catalogue.tables:
        catalogue.array(sparse)
        catalogue.array(sparse.coordinates)
        name, indices = sparse.name, [catalogue.index(d) for d in sparse.grid.dimensions]
        box = tuple(
            Axis(i, Parameter(f"{name}_{i.name}_m"), Parameter(f"{name}_{i.name}_M"))
            for i in indices
        )
        cells, starts = Array(f"{name}_cells", INT, 2), Array(f"{name}_starts", INT, 1)
        points = Points(
            Symbol("entry"), Parameter(f"{name}_entries"), len(box), cells, starts, box[0].first
        )
        weights = Array(f"{name}_weights", DOUBLE, 3 if target is None else 1)
        plan = PointPlan(sparse, target, points, box, Array(f"{name}_ids", INT, 1), weights)
        catalogue.tables[sparse, target] = plan
    return catalogue.tables[sparse, target]  # type: ignore[no-any-return]
