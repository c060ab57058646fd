"""Matches the `div(grad(p))` of a Solve to the staggered derivatives around it.

    Solve(div(grad(p)) - div(v), p);  Eq(v, v - grad(p))

From order 4 on, `div(grad(p))` is two centred differences on an even axis. If `v` is staggered, the
corrector's `grad(p)` is another stencil, and the projection would amplify short waves. So there the
Solve takes its flux midway between the points, as `dsl/expressions/fluxes.py` does at order 2.
"""

from dataclasses import replace
from functools import cache
from typing import Any

from stencilgen.differences.symmetric import Weighting
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.derivatives import Derivative
from stencilgen.dsl.expressions.differentiable import rewrite
from stencilgen.dsl.expressions.search import fields_in
from stencilgen.lowering.boundaries.couplings import Couplings, target_of


def with_staggered_projections(equations: list[Eq]) -> list[Eq]:
    """The equations, with fluxes midway in each Solve that belongs to a staggered scheme."""
    fields = {field for equation in equations for field in fields_in(equation)}
    couplings = Couplings(equations, also_follow=fields)
    return [
        _with_fluxes_midway(own, _staggered_axes(own, couplings)) if own.is_implicit else own
        for own in equations
    ]


def _staggered_axes(solve: Eq, couplings: Couplings) -> set[Dimension]:
    """Those along which a staggered first derivative leads to the unknown, or away from it."""
    found = set()
    for equation in couplings.equations:
        places = getattr(target_of(equation), "place", {})
        for chain in couplings.chains_in(equation.rhs):
            is_related = equation is solve or chain.field is target_of(solve)
            if not is_related or [partial.order for partial in chain.partials] != [1]:
                continue
            axis = chain.partials[0].dimension.axis
            if axis in places and chain.field.place.get(axis, places[axis]) != places[axis]:
                found.add(axis)
    return found


def _with_fluxes_midway(solve: Eq, axes: set[Dimension]) -> Eq:
    @cache
    def rule(node: Any) -> Any:
        if not isinstance(node, Derivative):
            return None
        marked = node.of(rewrite(node.args[0], rule))
        for position, partial in enumerate(node.partials):
            if partial.dimension.axis in axes:
                marked = marked.with_partial(position, replace(partial, weighting=Weighting.MIDWAY))
        return marked

    return solve.func(rhs=rewrite(solve.rhs, rule)) if axes else solve
