"""The sweeps that set one time level of a field on, and beyond, its boundaries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy

from stencilgen.dsl.boundaries import Periodic, Robin
from stencilgen.dsl.differentiable import fields_in
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.discrete import DiscreteFunction
from stencilgen.dsl.staggering import located_at
from stencilgen.exceptions import InvalidOperator
from stencilgen.ir.algebra import add, all_of, number, substitute
from stencilgen.ir.dependences import order_axes
from stencilgen.ir.expr import Access, Expr, Parameter, walk
from stencilgen.ir.nodes import Axis, Expression, Sweep
from stencilgen.ir.regions import Span
from stencilgen.lowering.catalogue import Catalogue
from stencilgen.lowering.values import Translator

Depths = dict[int, tuple[int, ...]]  # By axis: how many points beyond the low and the high end.


@dataclass(frozen=True)
class Level:
    """One time level of a field, or all of a field without time, inside a loop over `time`."""

    field: DiscreteFunction
    when: Span | None
    tests: tuple[Expr, ...]  # What must hold for the level to exist.
    time: Expr | None

    @cached_property
    def sources(self) -> list[DiscreteFunction]:
        """The fields that its boundary values are made of."""
        sides = (s for pair in self.field.boundaries.values() for s in pair if isinstance(s, Robin))
        return [field for side in sides for value in side.values for field in fields_in(value)]


@dataclass(frozen=True)
class _Face:
    """One end of one axis. Positions are in points, and `edge` is that of the boundary."""

    field: DiscreteFunction
    dimension: Dimension
    side: int

    @property
    def rule(self) -> Any:
        return self.field.boundaries[self.dimension][self.side]

    @property
    def outward(self) -> int:
        return 2 * self.side - 1

    @property
    def edge(self) -> Any:
        return self.dimension.symbolic_size - 1 if self.side else sympy.S.Zero

    @property
    def stagger(self) -> Any:
        return sympy.Rational(self.field.place[self.dimension.axis])

    @property
    def overhangs(self) -> bool:
        """Whether the last point in the array lies half a cell outside the domain."""
        return isinstance(self.rule, Robin) and bool(self.stagger * self.outward > 0)

    @property
    def is_fixed(self) -> bool:
        """Whether the last point in the array is set by the condition."""
        return self.overhangs or (
            isinstance(self.rule, Robin) and bool(self.rule.b.is_zero) and not self.stagger
        )

    def at(self, index: Any) -> Any:
        return self.field[tuple(index if d == self.dimension else d for d in self.field.dimensions)]

    def values(self) -> list[Any]:
        """a, b and g on the boundary, beside each point of the field."""
        place = {a: at for a, at in self.field.place.items() if a != self.dimension.axis}
        place[self.dimension.axis] = 0
        return [
            located_at(value, place).subs(self.dimension, self.edge) for value in self.rule.values
        ]

    def ghost(self) -> Any:
        """The value of the point outside whose index is the dimension."""
        index = self.dimension
        if isinstance(self.rule, Periodic):
            return self.at(sympy.Mod(index, index.symbolic_size))
        a, b, g = self.values()
        mirror = self.at(2 * self.edge - 2 * self.stagger - index)
        distance = 2 * self.outward * (index + self.stagger - self.edge) * index.spacing
        if b.is_zero:
            return 2 * g / a - mirror
        if self.stagger and not a.is_zero:  # The boundary value is the mean of the two.
            return (2 * g * distance + mirror * (2 * b - a * distance)) / (2 * b + a * distance)
        return mirror + distance * (g - a * self.at(self.edge)) / b


def _faces(field: DiscreteFunction) -> Iterator[tuple[int, _Face]]:
    for position, dimension in enumerate(field.dimensions):
        for side, rule in enumerate(field.boundaries.get(dimension, ())):
            if rule is not None:
                yield position, _Face(field, dimension, side)


def free_range(
    field: DiscreteFunction, dimension: Dimension, catalogue: Catalogue
) -> tuple[Expr, Expr]:
    """The first and last index along a dimension that no condition sets."""
    low, high = (int(_Face(field, dimension, side).is_fixed) for side in (0, 1))
    return number(low), add(catalogue.parameter(dimension.symbolic_size), -1 - high)


def held_sweeps(level: Level, catalogue: Catalogue) -> list[Sweep]:
    """Set the points inside the array that the conditions decide."""
    sweeps = []
    for _, face in sorted(_faces(level.field), key=lambda item: item[1].overhangs):
        if face.is_fixed:
            a, _, g = face.values()
            value = face.ghost() if face.overhangs else g / a
            sweeps.append(_sweep(level, face, (0, 0), value, {}, catalogue))
    return sweeps


def ghost_sweeps(level: Level, depths: Depths, corners: bool, catalogue: Catalogue) -> list[Sweep]:
    """Fill the halo. With `corners`, each axis also covers the ghosts of the axes before it."""
    sweeps = []
    for position, face in _faces(level.field):
        if depth := depths.get(position, (0, 0))[face.side]:
            earlier = {p: d for p, d in depths.items() if p < position and corners}
            sweeps.append(_sweep(level, face, (1, depth), face.ghost(), earlier, catalogue))
            if isinstance(face.rule, Robin):
                catalogue.require_size(level.field, position, depth + 1 + face.overhangs)
    return sweeps


def _sweep(
    level: Level,
    face: _Face,
    beyond: tuple[int, int],
    value: Any,
    wider: Depths,
    catalogue: Catalogue,
) -> Sweep:
    """Assign `value` to the points from `beyond[0]` to `beyond[1]` past the end of the array."""
    field, name = level.field, level.field.name
    translate = Translator(catalogue, [face.at(0), value])
    target = translate.access(face.at(face.dimension))
    assigned = translate.assignable(value, target)
    axes = []
    for position, d in enumerate(field.dimensions):
        if d == face.dimension:
            ends = [face.edge + face.outward * k for k in beyond[:: face.outward]]
        else:
            low, high = wider.get(position, (0, 0))
            ends = [sympy.Integer(-low), d.symbolic_size - 1 + high]
        if not d.is_Time:
            axes.append(Axis(catalogue.index(d), *map(translate, ends)))
    end = f"{('low', 'high')[face.side]} end of {face.dimension}"
    label, doing = ("mirror", "Fills the halo of") if beyond[0] else ("hold", "Sets")
    sweep = Sweep(
        f"{'wrap' if isinstance(face.rule, Periodic) else label}_{name}_{face.dimension}",
        tuple(axes),
        (Expression(target, assigned),),
        all_of(level.tests),
        comment=f"{doing} {name} at the {end}.",
        fills_halo=True,
    )
    sweep = _at_level(sweep, level, catalogue)
    catalogue.record(sweep)
    return order_axes(sweep)


def _at_level(sweep: Sweep, level: Level, catalogue: Catalogue) -> Sweep:
    """Move a sweep that was written for the present step to the time of its level."""
    (statement,) = sweep.body
    assert isinstance(statement, Expression) and isinstance(statement.target, Access)
    field, target, value = level.field, statement.target, statement.value
    if level.when:
        position = field.dimensions.index(field.time_dim)
        index, time = add(level.when.base or 0, level.when.low), catalogue.index(field.time_dim)

        def at_level(access: Access) -> Access:
            return Access(
                access.array, (*access.indices[:position], index, *access.indices[position + 1 :])
            )

        own = (n for n in walk([value]) if isinstance(n, Access) and n.array is target.array)
        changes: dict[Expr, Expr] = {access: at_level(access) for access in own}
        if level.when.base is time or not (field.ring or field.time_dim.is_Conditional):
            changes[time] = index
        target, value = at_level(target), substitute(value, changes)
    known = {axis.index for axis in sweep.axes} | {level.time}
    for symbol in (target.symbols | value.symbols) - known:
        if not isinstance(symbol, Parameter):
            raise InvalidOperator(
                f"The boundary of `{field.name}` depends on `{symbol.name}`, which has no value where the "
                "field is used. Use it in an equation that runs over that dimension."
            )
    return replace(sweep, body=(Expression(target, value),))
