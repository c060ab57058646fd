"""Computes what the rates of a Runge-Kutta system depend on again for each stage.

    f = F(u);  s = u + dt*f;  u.forward = (u + s + dt*f)/2;  u.forward += source
=>  f = F(u);  s = u + dt*f;  s += source;
    f = F(s);  u.forward = (u + s + dt*f)/2;  u.forward += source/2;  f = F(u)

A helper such as `f` that kept its value through the step would make any scheme one of order 1.
The last equation leaves it as the user's own equation does. All the systems of one scheme in a time
loop take their stages together, so they may read each other, and equations that prescribe their
boundary points hold in each stage. What cannot be followed is refused.
"""

from itertools import groupby
from typing import Any, NoReturn

import sympy

from stencilgen.dsl.actions import HostEquation
from stencilgen.dsl.dimensions import displacement
from stencilgen.dsl.equations import Eq, Inc
from stencilgen.dsl.expressions.differentiable import FieldAccess, evaluate, rewrite
from stencilgen.dsl.expressions.search import accesses_in, fields_in
from stencilgen.dsl.fields.sparse import Injection
from stencilgen.dsl.runge_kutta import (
    SCHEMES,
    ErrorEstimate,
    StageFunction,
    at_stage,
    in_field,
    with_exact_time_derivatives,
)
from stencilgen.exceptions import InvalidOperator
from stencilgen.lowering.boundaries.faces import boundary_values
from stencilgen.lowering.operands import (
    Value,
    at_level,
    is_recurrence,
    is_timed,
    owner_of,
    value_of,
    values_in,
    values_read,
)
from stencilgen.lowering.temporaries import dimensions_of, with_inherited_loops


def complete_stages(equations: list[Eq]) -> list[Eq]:
    """The equations, with all that a stage depends on repeated in front of it."""
    if not any(isinstance(owner_of(equation.lhs), StageFunction) for equation in equations):
        return equations
    result: list[Eq] = []
    for is_loop, group in groupby(with_inherited_loops(equations), is_timed):
        loop = list(group)
        for count in SCHEMES if is_loop else ():
            if stepped := _stages_of_scheme(loop, count):
                loop = _CoupledStep(loop, stepped, count).equations()
        result += loop
    return result


def _stages_of_scheme(loop: list[Eq], count: int) -> dict[int, tuple[Any, int]]:
    """The equations of the systems that have `count` stages.

    Each is given by its position, with its field and the number of its stage.
    """
    found: dict[int, tuple[Any, int]] = {}
    following: dict[Any, int] = {}  # For each field, the earliest of its stages found so far.
    # The last equation of a field reads its last stage, and the other stages stand before that.
    for position, equation in reversed(list(enumerate(loop))):
        target = owner_of(equation.lhs)
        last_read = max((stage.number for stage in _stages_read(equation, target)), default=0)
        if isinstance(target, StageFunction):
            if following.get(target.stepped) == target.number + 1:
                found[position] = (target.stepped, target.number)
                following[target.stepped] = target.number
        elif last_read == count - 1:
            found[position], following[target] = (target, count), count
    return dict(sorted(found.items()))


class _CoupledStep:
    """The systems of one scheme, among the other equations of a time loop."""

    def __init__(self, loop: list[Eq], stepped: dict[int, tuple[Any, int]], count: int) -> None:
        self.scheme = SCHEMES[count]
        self.fields = {u for u, _ in stepped.values()}
        self.time = stepped[min(stepped)][0].time_dim
        # The equations of each stage, with their fields; and the array of each field in each.
        self.updates: list[list[tuple[Any, Eq]]] = [[] for _ in self.scheme]
        self.stages: list[dict[Any, Any]] = [{} for _ in self.scheme[1:]]
        self.frozen: set[Any] = set()
        for position, (u, number) in stepped.items():
            self.updates[number - 1].append((u, loop[position]))
            if number < count:
                self.stages[number - 1].setdefault(u, loop[position].lhs.function)
                self.frozen.update(loop[position].lhs.function.frozen)
        self._refuse_repeated_fields()
        self.before, self.sources, self.after = self._sorted_out(loop, stepped)
        self.written = {owner_of(equation.lhs) for equation in loop}
        needed = self._needed()
        exact = {e: e.func(e.lhs, with_exact_time_derivatives(e.rhs)) for e in needed}
        self.before = [exact.get(equation, equation) for equation in self.before]
        needed = [exact[equation] for equation in needed]
        self.helpers = self._varying(needed)
        self.computed_levels = dict(value_of(equation.lhs) for equation in needed)

    def equations(self) -> list[Eq]:
        stages: list[Eq] = []
        for index, updates in enumerate(self.updates):
            if index:
                stages += (e.func(e.lhs, self._in_stage(e.rhs, index)) for e in self.helpers)
            stages += (self._coupled(u, equation, index) for u, equation in updates)
            stages += (self._source(source, index) for source in self.sources)
            if index < len(self.stages):
                stages += (self._on_boundary(e, index) for e in self.after if self._is_boundary(e))
        return [*self.before, *_with_whole_stages(stages), *self._restoring(), *self._following()]

    def _following(self) -> list[Eq]:
        """The equations after the stages. An error is estimated once the boundaries are set."""
        estimates, others = list[Eq](), list[Eq]()
        for equation in self.after:
            is_own = not self.fields.isdisjoint(fields_in(equation.rhs))
            is_estimate = is_own and isinstance(owner_of(equation.lhs), ErrorEstimate)
            (estimates if is_estimate else others).append(equation)
        if not estimates:
            return others
        place = max((i + 1 for i, e in enumerate(others) if self._is_boundary(e)), default=0)
        return [*others[:place], *estimates, *others[place:]]

    # Which equation plays which part

    def _refuse_repeated_fields(self) -> None:
        seen: set[tuple[Any, Any]] = set()
        for u, equation in self.updates[0]:
            is_whole = equation.subdomain is None
            if (u, equation.subdomain) in seen or (is_whole and any(u is own for own, _ in seen)):
                _refuse_two_steps(u)
            seen.add((u, equation.subdomain))

    def _sorted_out(
        self, loop: list[Eq], stepped: dict[int, tuple[Any, int]]
    ) -> tuple[list[Eq], list[Eq], list[Eq]]:
        """The other equations: those before the stages, the source terms, and those after."""
        before, sources, after = list[Eq](), list[Eq](), list[Eq]()
        begun: set[Any] = set()  # The fields whose stages stand earlier in the list.
        used: set[Any] = set()  # What the rates of those read.
        last = max(stepped)
        for position, equation in enumerate(loop):
            target = owner_of(equation.lhs)
            if target in begun and not any(owner_of(other.lhs) is target for other in after):
                equation = self._as_increment(equation, loop)
            if position in stepped:
                begun.add(stepped[position][0])
                used.update(owner for owner, _ in values_read(equation))
            elif target in self.fields and self._is_source(equation):
                if target not in begun or value_of(equation.lhs) != (target, 1):
                    raise InvalidOperator(
                        f"`{equation.lhs}` gets a source outside the stages of `runge_kutta`. Add "
                        f"it to the next level of `{target.name}`, after `runge_kutta`."
                    )
                sources.append(equation)
            elif position > last or self._must_follow(equation, begun, after):
                if target in self.fields and _stages_read(equation, target):
                    _refuse_two_steps(target)
                after.append(equation)
            elif target in used - self.frozen:
                raise InvalidOperator(
                    f"`{target.name}` is read by one `runge_kutta` and then written again before "
                    "the next, though the two take their stages together. Use two fields."
                )
            else:
                before.append(equation)
        return before, sources, after

    def _as_increment(self, equation: Eq, loop: list[Eq]) -> Eq:
        """`Eq(u.forward, u.forward + dt*source)` as the Inc that it is.

        A correction that depends on the new level, as a projection does, is left as it stands.
        """
        new = equation.lhs
        if equation.update or not equation.rhs.is_Add or new not in equation.rhs.args:
            return equation
        term = equation.rhs - new
        written = {owner_of(other.lhs) for other in loop}
        for owner, level in values_in(term):
            if owner in written and (owner not in self.fields or level != 0):
                return equation
        increment = Inc(new, term, equation.subdomain, equation.implicit_dims)
        return increment if self._is_source(increment) else equation

    def _is_source(self, equation: Eq) -> bool:
        """An injection, or an increment in proportion to the time step."""
        if isinstance(equation, Injection):
            return equation.points not in self.frozen
        has_step = equation.rhs.xreplace({self.time.unit: sympy.S.Zero}) == 0
        is_new = value_of(equation.lhs)[1] == 1
        is_frozen = not self.frozen.isdisjoint(fields_in(equation.rhs))
        return equation.update == "add" and has_step and is_new and not is_frozen

    def _is_boundary(self, equation: Eq) -> bool:
        """Whether it prescribes some points of a new level, from time or from other points."""
        target = equation.lhs
        if owner_of(target) not in self.fields or value_of(target)[1] != 1 or equation.update:
            return False
        dimensions = dimensions_of(equation)
        is_fixed = not all(map(displacement, target.cells))
        is_part = is_fixed or equation.subdomain or any(d.is_Sub for d in dimensions)
        own = (e.subdomain for u, e in self.updates[0] if u is target.function)
        is_same_part = equation.subdomain is not None and equation.subdomain in own and not is_fixed
        if not is_part or is_same_part or any(d.is_Conditional for d in dimensions):
            return False
        for access in accesses_in(evaluate(equation.rhs)):
            field, level = value_of(access)
            if field in self.fields:
                if level != 1 or (field is target.function and access.cells == target.cells):
                    return False
            elif level is not None and not field.ring:
                return False
        return all(
            owner in self.fields for owner, _ in values_read(equation) if owner in self.written
        )

    def _must_follow(self, equation: Eq, begun: set[Any], after: list[Eq]) -> bool:
        """Whether an equation that stands between two systems depends on the first."""
        target, reads = owner_of(equation.lhs), values_read(equation)
        if target in begun or any(owner in begun and level != 0 for owner, level in reads):
            return True
        touched = {target, *(owner for owner, _ in reads)}
        return any(
            owner_of(other.lhs) in touched
            or any(owner is target for owner, _ in values_read(other))
            for other in after
        )

    def _needed(self) -> list[Eq]:
        """The earlier equations that the rates depend on, each of which can be run again."""
        rates = [equation for _, equation in self.updates[0]] + self.sources
        wanted = {owner for equation in rates for owner, _ in self._followed(equation)}
        while True:
            needed = [e for e in self.before if owner_of(e.lhs) in wanted - self.fields]
            more = {owner for equation in needed for owner, _ in self._followed(equation)}
            if more <= wanted:
                break
            wanted |= more
        known: set[Value] = {(u, 0) for u in self.fields}
        for equation in needed:
            own = value_of(equation.lhs)
            if equation.update and own not in known:
                self._refuse(own[0], "is added to without being set first in each step")
            defines_itself = isinstance(equation, HostEquation) or is_recurrence(equation)
            self._check_reads(equation, known | {own} if defines_itself else known)
            known.add(own)
        for equation in rates:
            self._check_reads(equation, known)
        self._check_boundaries()
        return needed

    def _followed(self, equation: Eq) -> list[Value]:
        """What an equation reads that changes in the loop, apart from stages and frozen fields."""
        return [
            (owner, level)
            for owner, level in values_read(equation)
            if owner in self.written
            and (owner not in self.frozen or owner in self.fields)
            and not isinstance(owner, StageFunction)
        ]

    def _check_reads(self, equation: Eq, known: set[Value]) -> None:
        for owner, level in self._followed(equation):
            if owner in self.fields and level != 0:
                raise InvalidOperator(
                    f"A rate of `runge_kutta` depends on `{owner.name}` at another time level "
                    "than the present one, which no stage has. Use the present level."
                )
            if (owner, level) not in known:
                self._refuse(owner, "keeps its values from an earlier step")

    def _check_boundaries(self) -> None:
        """Those of a stage were written out when only its own system was known."""
        for u, stage in self.stages[0].items():
            for other in fields_in(boundary_values(stage)):
                if other in self.fields and other not in stage.frozen:
                    raise InvalidOperator(
                        f"The `bc` of `{u.name}` depends on `{other.name}`, which another "
                        "`runge_kutta` steps. Put both in one system."
                    )

    def _varying(self, needed: list[Eq]) -> list[Eq]:
        """Of the `needed` equations, those of the fields that differ from stage to stage."""
        varying = set(self.fields)

        def varies(expr: Any) -> bool:
            probe = at_stage(expr, self.time, {}, 1, self.frozen | self.written)
            return probe != expr or any(owner in varying for owner, _ in values_in(expr))

        def is_affected(equation: Eq) -> bool:
            return varies(equation.rhs) or any(
                owner in varying for owner, _ in values_read(equation)
            )

        while more := {owner_of(e.lhs) for e in needed if is_affected(e)} - varying:
            varying |= more
        # A field that is written twice may have changed since an equation read it.
        targets = [owner_of(equation.lhs) for equation in needed]
        if varying != self.fields:
            varying |= {target for target in targets if targets.count(target) > 1}
        helpers = [equation for equation in needed if owner_of(equation.lhs) in varying]
        for equation in helpers:
            target = owner_of(equation.lhs)
            conditions = (d.guard for d in dimensions_of(equation) if d.is_Conditional)
            if any(map(varies, conditions)):
                self._refuse(target, "is computed under a condition that changes in time")
            if isinstance(equation.lhs, FieldAccess) and varies(boundary_values(target)):
                self._refuse(target, "has a `bc` that changes in time")
            if any(owner in varying for i in equation.lhs.args for owner, _ in values_in(i)):
                self._refuse(target, "is written at an index that changes in time")
        return helpers

    def _refuse(self, owner: Any, fault: str) -> NoReturn:
        raise InvalidOperator(
            f"A rate of `runge_kutta` depends on `{owner.name}`, which {fault}, so the stages "
            "cannot have it at their own times. Compute it anew in each step before `runge_kutta`, "
            "or give it a rate in the same system. To hold it fixed during a step, which is of "
            f"order 1, pass `frozen=[{owner.name}]`."
        )

    # The equations of the stage at `index`, of which the first is 0

    def _in_stage(self, expr: Any, index: int) -> Any:
        """An expression of the present level, for the stage that the one at `index` reads."""
        if not index:
            return expr
        stage, fraction = self.stages[index - 1], self.scheme[index - 1].fraction
        return at_stage(expr, self.time, stage, fraction, self.frozen | self.written)

    def _coupled(self, u: Any, equation: Eq, index: int) -> Eq:
        """An equation from `runge_kutta`, which knew neither the helpers nor the other systems."""

        def rule(node: Any) -> Any:
            if not isinstance(node, FieldAccess):
                return None
            field, level = value_of(node)
            if isinstance(field, StageFunction) and field.stepped in self.fields:
                return in_field(node, self.stages[field.number - 1][field.stepped])
            # A saved or sparse field has been interpolated between its levels. With one value at
            # all of them, that gives this value.
            if field in self.fields and field is not u and index:
                return in_field(at_level(node, 0), self.stages[index - 1][field])
            written = self.computed_levels.get(field)
            if isinstance(written, int) and not field.ring and level != written:
                return at_level(node, written)
            return None

        return equation.func(rewrite(equation.lhs, rule), rewrite(equation.rhs, rule))

    def _source(self, equation: Eq, index: int) -> Eq:
        target, value = equation.lhs, self._in_stage(equation.rhs, index)
        if index < len(self.stages):
            target = in_field(at_level(target, 0), self.stages[index][target.function])
        return equation.func(target, self.scheme[index].factor * value)

    def _on_boundary(self, equation: Eq, index: int) -> Eq:
        """It was written for the end of the step, which is later than the stage."""
        stage, earlier = self.stages[index], self.scheme[index].fraction - 1

        def rule(node: Any) -> Any:
            if not isinstance(node, FieldAccess):
                return node + earlier if getattr(node, "is_Time", False) else None
            field = node.function
            return in_field(at_level(node, 0), stage[field]) if field in stage else node

        return equation.func(rewrite(equation.lhs, rule), rewrite(equation.rhs, rule))

    def _restoring(self) -> list[Eq]:
        """The helpers once more, as the user wrote them, if anything can see their values."""
        read_later = {owner for equation in self.after for owner, _ in values_read(equation)}
        read_later |= {owner_of(equation.lhs) for equation in self.after if equation.update}
        seen = [
            target
            for target in dict.fromkeys(owner_of(equation.lhs) for equation in self.helpers)
            if target in read_later or not (target.is_Symbol or target.is_transient)
        ]
        if not seen:
            return []
        for u in self.fields:
            if u.time_size == 1:
                raise InvalidOperator(
                    f"`{seen[0].name}` is computed from the start of each step, which `{u.name}` "
                    f"overwrites. Give `{u.name}` two time levels."
                )
        return self.helpers


def _with_whole_stages(equations: list[Eq]) -> list[Eq]:
    """A stage on a subdomain first gets its field's values, if it is also read elsewhere."""
    regions: dict[Any, set[Any]] = {}
    for equation in equations:
        for field in fields_in(equation.rhs):
            regions.setdefault(field, set()).add(equation.subdomain)
        for field in fields_in(equation):
            for in_boundary in fields_in(boundary_values(field)):
                regions.setdefault(in_boundary, set()).add(None)
    result: list[Eq] = []
    begun: set[StageFunction] = set()
    for equation in equations:
        stage = owner_of(equation.lhs)
        if isinstance(stage, StageFunction) and stage not in begun:
            begun.add(stage)
            if equation.subdomain is not None and regions.get(stage, set()) - {equation.subdomain}:
                result.append(Eq(stage, stage.stepped))
        result.append(equation)
    return result


def _refuse_two_steps(u: Any) -> NoReturn:
    raise InvalidOperator(
        f"`{u.name}` is stepped by two `runge_kutta`, and the second would replace the first. "
        "Add the rates up in one system, or give each part an Operator of its own."
    )


def _stages_read(equation: Eq, u: Any) -> list[StageFunction]:
    return [f for f in fields_in(equation.rhs) if isinstance(f, StageFunction) and f.stepped is u]
