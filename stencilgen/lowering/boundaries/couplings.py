"""Analyses how the equations of an Operator use the derivatives of a field, and what feeds back.

Which ghost points are stable depends on the kind of equation: diffusion or waves, in a uniform
medium or a varying one. `closures.py` asks these questions.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import sympy

from stencilgen.dsl.dimensions import Dimension, dimensions_in
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import FieldAccess, evaluate, rewrite
from stencilgen.dsl.expressions.search import accesses_in, fields_in, nodes
from stencilgen.dsl.expressions.staggering import evaluated_for
from stencilgen.dsl.expressions.taps import Partial
from stencilgen.dsl.expressions.uneven import is_odd_about_centre
from stencilgen.dsl.fields.sparse import PointTransfer
from stencilgen.dsl.runge_kutta import StageFunction
from stencilgen.lowering.operands import owner_of, value_of


@dataclass(frozen=True)
class DerivativeChain:
    """The derivatives in space that are taken of one read of a field, innermost first."""

    field: Any
    partials: tuple[Partial, ...] = ()
    media: tuple[Any, ...] = ()  # Factors that vary in space, and stand inside a derivative.
    is_standard: bool = True  # No derivative has weights of the user's.

    def along(self, dimension: Dimension) -> list[Partial]:
        return [p for p in self.partials if p.order and p.dimension.axis == dimension.axis]

    def order_along(self, dimension: Dimension) -> int:
        return sum(partial.order for partial in self.along(dimension))


class _Linearity(IntEnum):
    """What an expression is, as a function of the values that change from step to step."""

    UNIFORM = 0  # It is the same everywhere, and holds none of them.
    SOURCE = 1  # It varies in space, but holds none of them.
    LINEAR = 2  # With coefficients that are the same everywhere.
    VARYING = 3  # It is nonlinear, or has coefficients that vary in space.


class Couplings:
    """The analysis of one Operator. A Runge-Kutta stage counts as the field that it steps.

    It follows the derivatives of the fields that have boundaries, and of those in `also_follow`.
    """

    def __init__(self, equations: Sequence[Eq], also_follow: Collection[Any] = ()) -> None:
        self.equations, self._also_follow = equations, also_follow
        self.written = {target_of(equation) for equation in equations}
        self.transfers = [equation for equation in equations if isinstance(equation, PointTransfer)]
        self.chains_in = cache(self._find_chains)
        self._linearity_of = cache(self._find_linearity)
        self._loop_of = cache(self._find_loop)
        self.written_out = cache(_as_elements)

    def chains(self, field: Any, equations: Sequence[Eq] | None = None) -> list[DerivativeChain]:
        """The derivatives that are taken of a field in some equations, by default in all."""
        chosen = self.equations if equations is None else equations
        found = (chain for equation in chosen for chain in self.chains_in(equation.rhs))
        return [chain for chain in found if stepped(chain.field) is stepped(field)]

    def second_derivatives(self, field: Any, dimension: Dimension) -> list[Derivative]:
        """The terms such as `u.dx2` and `(k*u.dx).dx`, where they are taken at the field's points.

        Those of its feedback loop come first.
        """
        found: list[Derivative] = []
        for equation in dict.fromkeys([*self.loop(field), *self.equations]):
            place = getattr(owner_of(equation.lhs), "place", {})
            is_at_field = place.get(dimension.axis) == field.place[dimension.axis]
            if not is_at_field or isinstance(equation, PointTransfer):
                continue
            if any(chain.order_along(dimension) == 2 for chain in self.chains(field, [equation])):
                rhs = equation.rhs
                rhs = rhs if equation.is_evaluated else evaluated_for(rhs, equation.lhs)
                found += self._second_derivatives_in(rhs, stepped(field), dimension)
        return found

    def _second_derivatives_in(
        self, node: Any, field: Any, dimension: Dimension
    ) -> Iterator[Derivative]:
        own = [chain for chain in self.chains_in(node) if stepped(chain.field) is field]
        if max((chain.order_along(dimension) for chain in own), default=0) != 2:
            return
        if isinstance(node, Derivative) and any(d.axis == dimension.axis for d in node.dims):
            yield node
        else:
            for argument in node.args:
                yield from self._second_derivatives_in(argument, field, dimension)

    def loop(self, field: Any) -> list[Eq]:
        """The feedback loop of a field: the equations whose results come back to it.

        Only through those can it grow.
        """
        return self._loop_of(stepped(field))

    def diffuses(self, field: Any) -> bool:
        """Whether a field is real, and stepped from one level by its own second derivatives."""
        highest = 0
        for equation in self.loop(field):
            chains = [chain for chain in self.chains(field, [equation]) if chain.partials]
            if not chains:
                continue
            if target_of(equation) is not stepped(field) or _reads_two_levels(equation):
                return False
            highest = max(highest, *(sum(p.order for p in c.partials) for c in chains))
        return highest == 2 and not field.is_complex_valued

    def is_driven_by_divergence(self, field: Any, radius: Dimension) -> bool:
        """Whether a field is stepped or solved for by a radial divergence or Laplacian."""
        for equation in self.equations:
            chains = self.chains(field, [equation])
            if not any(partial.is_radial for chain in chains for partial in chain.along(radius)):
                continue
            # As in `Eq(new, old + dt*old.laplace)`, which Python may repeat with the two swapped.
            is_update = not (is_odd_about_centre(field) or all(chain.partials for chain in chains))
            if equation.is_implicit or is_update or equation in self.loop(field):
                return True
        return False

    def is_uniform(self, field: Any) -> bool:
        """Whether a field obeys linear equations whose coefficients are the same everywhere."""
        regions: dict[Any, Any] = {}
        for equation in self.loop(field):
            kind = self._linearity_of(equation.rhs)
            if kind is _Linearity.VARYING:
                return False
            if kind is _Linearity.LINEAR:
                region = equation.subdomain, equation.implicit_dims
                if regions.setdefault(target_of(equation), region) != region:
                    return False
        return True

    def is_stepped(self, field: Any) -> bool:
        """Whether a field is computed from its own earlier values."""
        return stepped(field) in self._sources.get(stepped(field), ())

    def is_in_step(self, field: Any) -> bool:
        """Whether a field is used only in a time loop, at fixed offsets from the present step."""
        for equation in self.equations:
            own = [a for a in accesses_in(equation) if stepped(a.function) is stepped(field)]
            if own and not any(d.is_Time for d in dimensions_in(equation)):
                return False
            for access in own:
                for dimension, cell in zip(access.function.dimensions, access.cells, strict=True):
                    is_offset = (cell - dimension).is_Integer and not dimension.is_Conditional
                    if dimension.is_Time and not is_offset:
                        return False
        return True

    def changes(self, owner: Any) -> bool:
        """Whether a field or a scalar may have another value at each step."""
        return stepped(owner) in self.written or getattr(owner, "is_TimeFunction", False)

    @cached_property
    def _sources(self) -> dict[Any, set[Any]]:
        """What each field or scalar is computed from."""
        found: dict[Any, set[Any]] = {}
        for equation in self.equations:
            read = (n for n in nodes(equation.rhs) if isinstance(n, FieldAccess | sympy.Symbol))
            found.setdefault(target_of(equation), set()).update(stepped(owner_of(n)) for n in read)
        return found

    def _find_loop(self, field: Any) -> list[Eq]:
        """The equations of all that the field is computed from, however indirectly."""
        upstream = {field}
        if field not in self.written and self.changes(field):
            # Another Operator steps it, perhaps from a field that this one steps.
            upstream |= {own for own in self.written if getattr(own, "is_TimeFunction", False)}
        while more := set().union(*(self._sources.get(own, ()) for own in upstream)) - upstream:
            upstream |= more
        return [equation for equation in self.equations if target_of(equation) in upstream]

    def _find_chains(self, node: Any) -> tuple[DerivativeChain, ...]:
        if isinstance(node, FieldAccess):
            is_followed = node.function.boundaries or node.function in self._also_follow
            return (DerivativeChain(node.function),) if is_followed else ()
        if isinstance(node, Derivative):
            return tuple(dict.fromkeys(self._differentiated(node)))
        return tuple(dict.fromkeys(c for argument in node.args for c in self.chains_in(argument)))

    def _differentiated(self, node: Derivative) -> Iterator[DerivativeChain]:
        operand, weights = node.args[0], node.weights
        partials = tuple(partial for partial in node.partials if partial.dimension.is_Space)
        factors = tuple(self._media_in(operand)) if partials else ()
        for chain in self.chains_in(operand):
            media = tuple(dict.fromkeys(chain.media + factors))
            is_standard = chain.is_standard and not weights
            yield DerivativeChain(chain.field, chain.partials + partials, media, is_standard)

    def _media_in(self, node: Any) -> Iterator[Any]:
        """In each product, the factors that multiply what changes, or its derivative."""
        if node.is_Mul:
            yield from self._media_in_product(node.args)
        elif not isinstance(node, Derivative | FieldAccess):
            for argument in node.args:
                yield from self._media_in(argument)

    def _media_in_product(self, factors: Sequence[Any]) -> Iterator[Any]:
        varying = [
            factor for factor in factors if self._linearity_of(factor) is not _Linearity.UNIFORM
        ]
        if varying:
            main = max(varying, key=lambda f: (f.has(Derivative), bool(self.chains_in(f))))
            varying.remove(main)
            yield from self._media_in(main)
        if varying:
            yield sympy.Mul(*varying)

    def _find_linearity(self, node: Any) -> _Linearity:
        if isinstance(node, FieldAccess) or not node.args:
            if self.changes(owner_of(node)):
                return _Linearity.LINEAR
            return (
                _Linearity.SOURCE
                if any(d.is_Space for d in dimensions_in(node))
                else _Linearity.UNIFORM
            )
        # The weights of `.dx2` vary along a stretched or radial axis, but the medium does not.
        is_second_derivative = isinstance(node, Derivative) and node.deriv_order == (2,)
        kinds = sorted(
            map(self._linearity_of, node.args[:3] if is_second_derivative else node.args)
        )
        if kinds[-1] is not _Linearity.LINEAR or node.is_Add:
            return kinds[-1]
        is_scaling = node.is_Mul or isinstance(node, Derivative | sympy.UnevaluatedExpr)
        return _Linearity.LINEAR if is_scaling and not any(kinds[:-1]) else _Linearity.VARYING


def stepped(field: Any) -> Any:
    """The field of which this is a Runge-Kutta stage, or else the field itself."""
    return field.stepped if isinstance(field, StageFunction) else field


def target_of(equation: Eq) -> Any:
    return stepped(owner_of(equation.lhs))


def _as_elements(expr: Any) -> Any:
    """`expr` with its derivatives and means written out, as sums of elements of the fields."""
    return rewrite(evaluate(expr), lambda n: n.indexify() if isinstance(n, FieldAccess) else None)


def is_constraint(equation: Eq) -> bool:
    """Whether it is solved for a field whose past does not matter, such as a pressure."""
    return equation.is_implicit and len(_own_levels(equation)) == 1 and not _order_in_time(equation)


def _reads_two_levels(equation: Eq) -> bool:
    """Whether it reads its own field at two known times, as a wave equation does."""
    unknown = 1 if equation.is_implicit else 0
    return len(_own_levels(equation)) > 1 + unknown or _order_in_time(equation) > unknown


def _own_levels(equation: Eq) -> set[Any]:
    field = target_of(equation)
    return {value_of(access) for access in accesses_in(equation.rhs) if access.function is field}


def _order_in_time(equation: Eq) -> int:
    """That of the highest derivative in time that it takes of its own field."""
    derivatives = (node for node in nodes(equation.rhs) if isinstance(node, Derivative))
    own = (node for node in derivatives if target_of(equation) in fields_in(node))
    orders = (max(order, 1) for node in own for d, order in node.variable_count if d.is_Time)
    return max(orders, default=0)
