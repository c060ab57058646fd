"""A linear stencil and its transpose, for SciPy's iterative solvers."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.adjoints.memory import copied
from stencilgen.adjoints.problem import RepeatedProblem
from stencilgen.adjoints.products import Pullback, Pushforward, TapeOptions, values_alone
from stencilgen.adjoints.routine import Routine
from stencilgen.adjoints.sparse import assembled
from stencilgen.dsl import checks
from stencilgen.dsl.equations import Eq, component_pairs
from stencilgen.dsl.expressions.functions import Piecewise
from stencilgen.dsl.expressions.search import fields_in
from stencilgen.dsl.fields.dense import Function
from stencilgen.exceptions import InvalidArgument, InvalidOperator, InvalidType
from stencilgen.extras import needed
from stencilgen.ir.nodes import Sweep
from stencilgen.ir.printer import show
from stencilgen.ir.traversal import find
from stencilgen.lowering.boundaries.faces import faces_of
from stencilgen.once import once
from stencilgen.operator import Operator
from stencilgen.passes.autodiff.activity import needed_for, nonlinear_part
from stencilgen.runtime.spaces import Arrays

Vector = NDArray[Any]


def matrix_free(stencil: Any, wrt: Any, outputs: Any, arguments: dict[str, Any]) -> Any:
    linalg = needed("scipy.sparse.linalg", "scipy")
    free: Any = True
    if not isinstance(stencil, Operator):
        if outputs is not None:
            raise InvalidType("`outputs` goes with an Operator. An expression is its own output.")
        stencil, wrt, outputs, free = _operator_for(stencil, wrt)
    elif outputs is None:
        raise InvalidType(f"`linear_operator` needs the `outputs` of `{stencil.name}`.")
    own = _LinearMap(stencil, outputs, wrt, arguments)
    shape = (own.offset.size, own.size)
    result = linalg.LinearOperator(
        shape, matvec=own.times, rmatvec=own.adjoint_times, dtype=own.dtype
    )

    def right_side(values: Any) -> Vector:
        flat = np.ravel(values.data if isinstance(values, Function) else values)
        if flat.dtype.kind not in "biufc":
            raise InvalidType(f"A right side is a number, an array or a Function, not {values!r}.")
        if flat.size not in (1, own.offset.size):
            raise InvalidArgument(f"A right side has {own.offset.size} values, not {flat.size}.")
        return np.where(free, flat, 0) - own.offset

    def tosparse() -> Any:
        inputs, results = (
            [c.shape for c in chosen] for chosen in (own.problem.wrt, own.problem.outputs)
        )
        return assembled(own.times, inputs, results, own.dtype)

    result.offset, result.right_side, result.tosparse = own.offset, right_side, tosparse
    result.free = np.broadcast_to(free, own.offset.shape)
    return result


def _operator_for(stencil: Any, wrt: Any) -> tuple[Operator, list[Any], list[Any], Vector]:
    """An Operator that computes some expressions, its inputs, its outputs, and the free points.

    The inputs and outputs are new Functions. The free points are those that no boundary sets.
    """
    pairs = _unknowns_and_expressions(stencil, wrt)
    used = {field for _, expression in pairs for field in fields_in(expression)}
    copies, rows, frees = [], [], []
    for u, expression in pairs:
        if u not in used:
            raise InvalidArgument(f"`{u.name}` does not occur in `{stencil}`.")
        names = (u.name, f"{u.name}_value")
        given, value = (u.func(name=name, bc=None, layout=None) for name in names)
        free = _free_points(u)
        # A point that a boundary sets gets the equation that it equals that value.
        row = expression if free.data.all() else free * expression + (given - u)
        copies.append(Eq(u, given))
        rows.append(Eq(value, row))
        rows[-1].is_implicit = True
        frees.append(free.data != 0)
    op = Operator([*copies, *rows], name="stencil")
    return op, [copy.rhs for copy in copies], [row.lhs for row in rows], _flat(frees)


def _unknowns_and_expressions(stencil: Any, wrt: Any) -> list[tuple[Function, Any]]:
    """Each scalar unknown, with the expression that gives its rows of the matrix."""
    expressions, unknowns = (
        list(x) if isinstance(x, list | tuple) else [x] for x in (stencil, wrt)
    )
    if len(expressions) != len(unknowns):
        raise InvalidArgument(
            f"`linear_operator` needs an expression for each of its {len(unknowns)} unknowns, and "
            f"has {len(expressions)}."
        )
    pairs = []
    for unknown, expression in zip(unknowns, expressions, strict=True):
        expression = checks.expression(expression, "The stencil given to `linear_operator`")
        is_matrix = getattr(unknown, "is_Matrix", False)
        if isinstance(expression, Eq) or expression.is_Matrix != is_matrix:
            raise InvalidType(
                "`linear_operator` takes an expression of the form of its unknown, such as a "
                "vector for a vector, or else an Operator."
            )
        pairs += component_pairs(unknown, expression) if is_matrix else [(unknown, expression)]
    for u, _ in pairs:
        if not isinstance(u, Function) or u is not u.function or _has_time(u):
            raise InvalidType(
                f"An expression must be linear in a Function without time, and `{u}` is not one. "
                "Write it for a Function that stands for the unknown level, or pass an Operator."
            )
    return pairs


def _has_time(field: Function) -> bool:
    return any(dimension.is_Time for dimension in field.dimensions)


def _free_points(u: Function) -> Function:
    """A field that is 0 where a boundary condition sets `u`, and 1 elsewhere."""
    free = u.func(name=f"{u.name}_free", bc=None, layout=None)
    free.data[...] = 1
    for face in (face for face in faces_of(u) if face.is_fixed):
        np.moveaxis(free.data, face.position, 0)[-face.side] = 0
    for face in (face for face in faces_of(u) if face.is_fixed_in_part):
        wall = free[face.at(face.edge).args]
        Operator(Eq(wall, Piecewise((0, face.where_fixed()), (wall, True))), language="numpy")()
    return free


class _LinearMap:
    """The linear part of a run, and its transpose, on flat vectors. `offset` is the rest."""

    def __init__(self, op: Operator, outputs: Any, wrt: Any, arguments: dict[str, Any]) -> None:
        nothing = [None] * (len(wrt) if isinstance(wrt, list | tuple) else 1)
        self.problem = problem = RepeatedProblem(op, outputs, wrt, arguments, nothing)
        self._refuse_nonlinear()
        self._lock = threading.Lock()  # All products use the same memory.
        with problem.running() as memory:
            fields = (array for array in memory if array not in problem.tables)
            self.start = memory | {array: copied(array, memory[array]) for array in fields}
        self.offset = _flat(values_alone(problem, self._fresh(problem.derivation.plain)))
        self.dtype = np.result_type(*(c.slope_type for c in (*problem.wrt, *problem.outputs)))
        self.size = sum(math.prod(choice.shape) for choice in problem.wrt)
        if self.dtype.kind == "c":
            self._refuse_conjugates()

    def _fresh(self, routine: Routine) -> Arrays:
        """Memory that a routine may write."""
        written = routine.written.intersection(self.start)
        return self.start | {array: copied(array, self.start[array]) for array in written}

    @once
    def _values(self) -> Arrays:
        """What products run on. The tangents may need some values, such as a coefficient's halo."""
        return self._fresh(self.problem.derivation.tangent_alone)

    @once
    def _pushforward(self) -> Pushforward:
        return Pushforward(self.problem, self.problem.derivation.tangent_alone, self._values)

    @once
    def _pullback(self) -> Pullback:
        return Pullback(self.problem, self._fresh(self.problem.derivation.plain), TapeOptions())

    def _refuse_nonlinear(self) -> None:
        problem = self.problem
        inputs = problem.all_variables(problem.wrt)
        sweeps = find(Sweep, problem.derivation.body)
        part = nonlinear_part(needed_for(sweeps, problem.derivation.outputs), inputs)
        reasons = [f"`{show(part)}`"] if part else []
        if len({choice.dtype.kind for choice in (*problem.wrt, *problem.outputs)}) > 1:
            reasons.append("its mix of real and complex values")
        if reasons:
            raise self._refusal(reasons[0])

    def _refuse_conjugates(self) -> None:
        """Test that `A(1j*x) == 1j*A(x)`. The kernel's statements cannot tell, being all real."""
        probe = np.random.default_rng(0).standard_normal(self.size)
        real, imaginary = self.times(probe), self.times(1j * probe)
        rounding = 1e3 * np.finfo(self.dtype).eps * np.abs(real).max()
        if np.abs(imaginary - 1j * real).max() > rounding:
            raise self._refusal("a conjugate, or a real or imaginary part")

    def _refusal(self, reason: str) -> InvalidOperator:
        names = " and ".join(f"`{choice.name}`" for choice in self.problem.wrt)
        return InvalidOperator(
            f"`{self.problem.op.name}` is not linear in {names}, because of {reason}. "
            "`jvp` and `vjp` give its linear part around the present values."
        )

    def times(self, vector: Vector) -> Vector:
        if np.iscomplexobj(vector) and self.dtype.kind != "c":
            return self.times(vector.real) + 1j * self.times(vector.imag)
        with self._lock:
            for array in self._pushforward.routine.carried.intersection(self.start):
                self._values[array].values[...] = self.start[array].values
            return _flat(self._pushforward(_shaped(vector, self.problem.wrt)))

    def adjoint_times(self, vector: Vector) -> Vector:
        if np.iscomplexobj(vector) and self.dtype.kind != "c":
            return self.adjoint_times(vector.real) + 1j * self.adjoint_times(vector.imag)
        with self._lock:
            return _flat(self._pullback(_shaped(vector, self.problem.outputs)))


def _flat(arrays: list[Any]) -> Vector:
    if len(arrays) == 1:
        return np.ravel(arrays[0])
    return np.concatenate([np.ravel(values) for values in arrays])


def _shaped(vector: Vector, chosen: list[Any]) -> list[Vector]:
    """Undoes `_flat`."""
    flat, start, arrays = np.ravel(vector), 0, []
    for choice in chosen:
        stop = start + math.prod(choice.shape)
        arrays.append(flat[start:stop].reshape(choice.shape))
        start = stop
    return arrays
