"""Runs an IET in NumPy, before or after any pass. It is the oracle for all of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.ir import controls
from stencilgen.ir.box_tables import unrolled
from stencilgen.ir.builders import WIDER, count_of, free_axes
from stencilgen.ir.evaluation import Evaluator, Memory, Scalars, integer
from stencilgen.ir.expr import DOUBLE, Access, Array, Expr, Symbol
from stencilgen.ir.halos import sweeps_of
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import (
    Axis,
    Body,
    Call,
    Conditional,
    Define,
    Expression,
    FaceTable,
    Iteration,
    Order,
    ScanStatement,
    Sweep,
)
from stencilgen.ir.points import listed_cells
from stencilgen.ir.tiles import TiledStage
from stencilgen.ir.traversal import arrays_in, arrays_written, children, find

_UPDATES = {"add": np.add, "min": np.minimum, "max": np.maximum}


Watcher = Callable[[Iteration, int], None]


def interpret(
    kernel: Kernel,
    scalars: Scalars,
    memory: Mapping[Array, Memory],
    stepped: Watcher = lambda loop, step: None,
    kept: dict[Array, Memory] | None = None,
    misfits: set[int] | None = None,
) -> int:
    """Run the kernel's entry, and return its status. `stepped` hears of each turn of a loop.

    `kept` holds the temporaries that are live between steps, from one such run to the next.
    `misfits` gets the code of each integer field that a real did not fit.
    """
    machine = _Machine(
        kernel, {**memory, **(kept or {})}, stepped, set() if misfits is None else misfits
    )
    for array in arrays_in(kernel.functions):
        if array.is_transient and array not in (kept or ()):
            shape = tuple(max(integer(length, scalars), 0) for length in array.shape)
            dtype: Any = array.dtype
            # NaN shows a read of something that was never written.
            is_unset = dtype.kind in "fc" and not array.starts_zeroed
            origin = tuple(integer(index, scalars) for index in array.origin) or (0,) * array.rank
            machine.memory[array] = Memory(np.full(shape, np.nan if is_unset else 0, dtype), origin)
            if kept is not None and array in kernel.facts.live_between_steps:
                kept[array] = machine.memory[array]
    # Nothing here has strides.
    layout: dict[Symbol, int] = {s: 0 for array in machine.memory for s in array.strides}
    values = {controls.STATUS: 0, controls.THREADS: 1, **layout, **scalars}
    closing = tuple(n for n in kernel.entry.body if isinstance(n, Sweep) and n.closes_run)
    with np.errstate(all="ignore"):
        try:
            machine.run(tuple(node for node in kernel.entry.body if node not in closing), values)
        finally:
            machine.run(closing, values)
    return machine.faults[0] if machine.faults else 0


class _Machine:
    """Runs statements. The indices of a sweep are arrays that broadcast over its box."""

    def __init__(
        self, kernel: Kernel, memory: dict[Array, Memory], stepped: Watcher, misfits: set[int]
    ) -> None:
        self.functions = {function.name: function for function in kernel.functions}
        self.memory, self.stepped, self.misfits = memory, stepped, misfits
        self.faults: list[int] = []

    def evaluator(self, scalars: Scalars) -> Evaluator:
        return Evaluator(scalars, self.memory, self.faults, self.misfits)

    def value(self, node: Expr, scalars: Scalars) -> Any:
        return self.evaluator(scalars)(node)

    def run(self, body: Body, scalars: dict[Symbol, Any]) -> None:
        for node in body:
            match node:
                case Expression():
                    self.assign(node, scalars)
                case Define(Symbol() as symbol, Expr() as value):
                    scalars[symbol] = self.value(value, scalars)
                case Sweep() if node.boxes:
                    self.run(unrolled((node,)), scalars)
                case Sweep() if node.scans:
                    _run_scans(node, self.evaluator(scalars))
                case Sweep():
                    with self.widened(_sums_of(node)):
                        self.sweep(node, scalars)
                case Iteration(index, first, last, _, order, step):
                    stride = int(self.value(step, scalars)) if step else 1
                    for point in self.span(Axis(index, first, last, order), scalars)[::stride]:
                        scalars[index] = point
                        self.run(node.body, scalars)
                        self.stepped(node, point)
                case FaceTable():
                    self.run(sweeps_of(node), scalars)
                case Conditional(condition) | TiledStage(when=Expr() as condition):
                    if self.value(condition, scalars):
                        self.run(node.body, scalars)
                case Call(name, args, support=False):
                    function = self.functions[name]
                    values = [self.value(arg, scalars) for arg in args]
                    self.run(
                        function.body, scalars | dict(zip(function.parameters, values, strict=True))
                    )
                case _:
                    self.run(children(node), scalars)

    @contextmanager
    def widened(self, arrays: set[Array]) -> Iterator[None]:
        """Term by term, a long sum would be less accurate than the kernels that it checks."""
        narrow = {array: self.memory[array] for array in arrays}
        for array, held in narrow.items():
            wide: Any = WIDER.get(array.dtype, np.longdouble)
            self.memory[array] = replace(held, values=held.values.astype(wide))
        yield
        for array, held in narrow.items():
            held.values[...] = self.memory[array].values
        self.memory |= narrow

    def assign(self, statement: Expression, scalars: dict[Symbol, Any]) -> None:
        evaluate = self.evaluator(scalars)
        target, value = statement.target, evaluate(statement.value)
        update = _UPDATES[statement.update] if statement.update else None
        if isinstance(target, Access):
            *position, value = np.broadcast_arrays(*evaluate.position(target), value)
            values = self.memory[target.array].values
            if update:
                update.at(values, tuple(position), value)
            else:
                values[tuple(position)] = value
        else:
            scalars[target] = update(scalars[target], value) if update else value

    def span(self, axis: Axis, scalars: Scalars) -> range:
        first, last = (int(self.value(bound, scalars)) for bound in (axis.first, axis.last))
        return range(first, last + 1)[:: axis.order.direction]

    def sweep(self, sweep: Sweep, scalars: dict[Symbol, Any]) -> None:
        """Step through the ordered axes, and take all points of the free ones at once."""
        dense = sweep.dense_axes
        free = [axis for axis in dense if axis.order is Order.FREE]
        ordered = [axis for axis in dense if axis.order is not Order.FREE]
        for entries in self.entries(sweep, scalars):
            spans = [np.array(self.span(axis, scalars), int) for axis in free]
            rows, *mesh = np.ix_(np.arange(len(next(iter(entries.values()), [0]))), *spans)
            box = {symbol: column[rows] for symbol, column in entries.items()}
            box |= {axis.index: line for axis, line in zip(free, mesh, strict=True)}
            for step in product(*(self.span(axis, scalars) for axis in ordered)):
                fixed = {axis.index: point for axis, point in zip(ordered, step, strict=True)}
                self.visit(sweep, scalars | fixed, box)

    def entries(self, sweep: Sweep, scalars: Scalars) -> list[dict[Symbol, Any]]:
        """The entries inside the box: in one batch, or one by one if they read each other."""
        if sweep.points is None:
            return [{}]
        box = {axis.index: self.span(axis, scalars) for axis in sweep.axes}
        columns = listed_cells(sweep, scalars[sweep.points.count], box, self.memory)
        written, statements = arrays_written(sweep.body), find(Expression, sweep.body)
        if not any(statement.value.arrays & written for statement in statements):
            return [columns]
        batches = np.arange(len(columns[sweep.points.entry]))[:, None]
        return [{symbol: column[batch] for symbol, column in columns.items()} for batch in batches]

    def visit(self, sweep: Sweep, scalars: dict[Symbol, Any], box: dict[Symbol, Any]) -> None:
        if any(line.size == 0 for line in box.values()):
            return
        if sweep.guard:
            chosen, *lines = np.broadcast_arrays(
                self.value(sweep.guard, scalars | box), *box.values()
            )
            if not chosen.any():
                return
            box = {symbol: line[chosen] for symbol, line in zip(box, lines, strict=True)}
        self.run(sweep.body, scalars | box)


def _sums_of(sweep: Sweep) -> set[Array]:
    """The arrays that a sweep does not read, and in which it may add up many terms."""
    statements = find(Expression, sweep.body)
    indices = {axis.index for axis in sweep.dense_axes}
    sums = [s for s in statements if s.update == "add"]
    injected = [s for s in sums if sweep.points and s.target.dtype in WIDER]
    sums = [s for s in sums if not indices <= s.target.symbols] + injected
    arrays = {s.target.array for s in sums if isinstance(s.target, Access)}
    others = {array for s in statements for array in s.value.arrays}
    return {array for array in arrays - others if array.dtype in (DOUBLE, *WIDER)}


def _run_scans(sweep: Sweep, outside: Evaluator) -> None:
    """Every array here has a row for each line."""

    def points(axes: Sequence[Axis]) -> dict[Symbol, NDArray[Any]]:
        spans = (np.arange(outside(axis.first), outside(axis.last) + 1) for axis in axes)
        mesh = np.meshgrid(*spans, indexing="ij")
        return {axis.index: grid.ravel() for axis, grid in zip(axes, mesh, strict=True)}

    def at(indices: dict[Symbol, NDArray[Any]]) -> Evaluator:
        return replace(outside, scalars={**outside.scalars, **indices})

    if not outside(count_of(sweep.axes)):
        return
    free = free_axes(sweep)
    chosen = np.broadcast_to(
        at(points(free))(sweep.guard) if sweep.guard else True, int(outside(count_of(free)))
    )
    if not chosen.any():
        return
    lines = {index: column[chosen, None] for index, column in points(free).items()}
    along = at(lines | points(sweep.scans[0].along))
    shape = (chosen.sum(), int(outside(count_of(sweep.scans[0].along))))
    values = np.broadcast_to(along(sweep.scans[0].value), shape)
    for scan in sweep.scans:
        assert isinstance(scan.target, Access)
        if scan.sorts:
            sources = np.broadcast_to(along(scan.origin), shape) if scan.origin else values
            results = np.take_along_axis(sources, _order(values, scan.reverse), 1)
        else:
            results = _running(values, scan)
        places = at(lines | points([scan.onto])) if scan.onto else along
        results = results[:, : int(outside(scan.onto.extent))] if scan.onto else results
        *position, results = np.broadcast_arrays(*places.position(scan.target), results)
        outside.memory[scan.target.array].values[tuple(position)] = results


def _order(values: NDArray[Any], descending: bool) -> NDArray[Any]:
    if not descending:
        return np.argsort(values, 1, kind="stable")
    return values.shape[1] - 1 - np.argsort(values[:, ::-1], 1, kind="stable")[:, ::-1]


def _running(values: NDArray[Any], scan: ScanStatement) -> NDArray[Any]:
    step, operation = -1 if scan.reverse else 1, np.add if scan.kind == "cumsum" else np.multiply
    results: NDArray[Any] = operation.accumulate(values[:, ::step], 1)
    if scan.exclusive:
        results = np.insert(results[:, :-1], 0, operation.identity, 1)
    return results[:, ::step]
