"""For fields too large for the cache: work a cache line at a time, and write past the cache.

    for z (vector): a[z] = b[z]
=>  for line by 16: prefetch b[line + 256]; for z in the line: out[z - line] = b[z]; stream out
    for each ragged end: for z in it: a[z] = b[z]

An ordinary store first reads the line that it overwrites, which is a third of the traffic of a
heat equation. Unless the runtime sets `streaming`, the whole row counts as a ragged end.
"""

from dataclasses import replace
from typing import TypeVar

from stencilgen.ir.algebra import (
    add,
    all_of,
    apply,
    compare,
    mul,
    number,
    select,
    split_offset,
    substitute,
    subtract,
)
from stencilgen.ir.dependences import distances
from stencilgen.ir.expr import BOOL, Access, Array, Expr, Symbol
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import (
    Call,
    Callable,
    Expression,
    Iteration,
    Node,
    Order,
    Prefetch,
    StreamStore,
)
from stencilgen.ir.regions import Region, regions_read
from stencilgen.ir.traversal import find, map_functions, subexpressions, transform

T = TypeVar("T", bound=Expr)

_LINE_BYTES = 64
_WIDTH = 16  # Points in one step: a line of float32.
_AHEAD = 256  # Points between a prefetch and its use.
_MOST_NODES = 600  # A larger body is bound by arithmetic, and not worth compiling twice.


def stream_rows(kernel: Kernel) -> Kernel:
    timed = {phase.function for phase in kernel.phases if phase.time}
    repeated = {
        call.function for f in kernel.functions if f.name in timed for call in find(Call, f.body)
    }

    def streamed(stage: Callable) -> Callable:
        loops = find(Iteration, stage.body)
        indices, row = {loop.index for loop in loops}, loops[-1] if loops else None
        if stage.name not in repeated or not row or not _is_plain_row(row, indices):
            return stage
        stores = _pure_stores(row, indices)
        setup, first, after = _whole_lines(row, stores, kernel.streaming)
        pieces = _split(row, stores, _leading(row, stores, indices), first, after)
        body = transform(stage.body, Iteration, lambda loop: pieces if loop == row else [loop])
        return replace(stage, body=(*setup, *body, Call("finish_stores", support=True)))

    return map_functions(kernel, "stage", streamed)


def _is_plain_row(row: Iteration, indices: set[Symbol]) -> bool:
    """Whether a loop only assigns along rows, and to whole fields rather than to a boundary."""
    if row.order is not Order.VECTOR or not all(isinstance(node, Expression) for node in row.body):
        return False
    targets = [s.target for s in find(Expression, row.body) if isinstance(s.target, Access)]
    whole = all(t.indices[-1] is row.index and len(indices) >= t.array.rank - 1 for t in targets)
    direct = not any(
        index.arrays for e in subexpressions([row]) if isinstance(e, Access) for index in e.indices
    )
    return whole and direct and len(list(subexpressions([row]))) <= _MOST_NODES


def _pure_stores(row: Iteration, indices: set[Symbol]) -> list[Access]:
    """The targets whose old values the loop has no use for."""
    statements = find(Expression, row.body)
    stores = []
    for statement in statements:
        if (
            isinstance(target := statement.target, Access)
            and not statement.update
            and target.dtype.itemsize >= 4
        ):
            others = [s.target for s in statements if s is not statement] + [
                s.value for s in statements
            ]
            if all(
                distances(Region.of(target), other, indices) is None
                for other in regions_read(others)
            ):
                stores.append(target)
    return stores


def _whole_lines(
    row: Iteration, stores: list[Access], streaming: Expr
) -> tuple[list[Node], Symbol, Symbol]:
    """The statements that find where the whole lines of a row begin and end."""
    strides = dict.fromkeys(stride for store in stores for stride in store.array.strides)
    wanted = all_of(
        [compare("!=", streaming, 0), *(compare("==", apply("mod", s, _WIDTH), 0) for s in strides)]
    )
    assert wanted is not None
    end, streams = add(row.last, 1), Symbol("streams", BOOL)
    first, after = Symbol("lines_lo"), Symbol("lines_end")
    rounded_up = mul(_WIDTH, apply("floordiv", add(row.first, _WIDTH - 1), _WIDTH))
    rounded_down = mul(_WIDTH, apply("floordiv", end, _WIDTH))
    setup: list[Node] = [
        Expression(streams, wanted),
        Expression(first, select(streams, apply("min", rounded_up, end), end)),
        Expression(after, apply("max", first, rounded_down)),
    ]
    return setup, first, after


def _split(
    row: Iteration, stores: list[Access], loads: list[Access], first: Symbol, after: Symbol
) -> list[Node]:
    line, side = Symbol("line"), Symbol("side")
    buffers = {
        s: Array(f"{s.array.name}_line", s.dtype, 1, "thread", (number(_WIDTH),)) for s in stores
    }
    lane = subtract(row.index, line)
    renamed: dict[Expr, Expr] = {
        store: Access(buffer, (lane,)) for store, buffer in buffers.items()
    }
    statements = find(Expression, row.body)
    renamed |= {s.target: replace(s.target) for s in statements if isinstance(s.target, Symbol)}
    lanes = tuple(
        Expression(_at(s.target, renamed), substitute(s.value, renamed), s.update)
        for s in statements
    )

    def each_line(access: Access, start: int) -> list[tuple[Access, int]]:
        steps = range(0, _WIDTH, _LINE_BYTES // access.dtype.itemsize)
        return [(_at(access, {row.index: add(line, start + k)}), k) for k in steps]

    body: list[Node] = [
        Prefetch(ahead) for access in loads for ahead, _ in each_line(access, _AHEAD)
    ]
    body.append(replace(row, first=line, last=add(line, _WIDTH - 1), body=lanes))
    body += [
        StreamStore(to, Access(buffers[s], (number(k),)))
        for s in stores
        for to, k in each_line(s, 0)
    ]
    at_start = compare("==", side, 0)
    ragged = replace(
        row,
        first=select(at_start, row.first, after),
        last=select(at_start, add(first, -1), row.last),
    )
    return [
        Iteration(line, first, add(after, -1), tuple(body), step=number(_WIDTH)),
        Iteration(side, number(0), number(1), (ragged,)),
    ]


def _at(target: T, replacements: dict[Expr, Expr]) -> T:
    return substitute(target, replacements)  # type: ignore[return-value]


def _leading(row: Iteration, stores: list[Access], indices: set[Symbol]) -> list[Access]:
    """For each time level of each array, the access that is first to meet its rows."""
    found: dict[object, Access] = {}
    for access in subexpressions([row]):
        if (
            isinstance(access, Access)
            and access not in stores
            and split_offset(access.indices[-1])[0] is row.index
        ):
            key = (access.array, tuple(i for i in access.indices if not i.symbols & indices))
            found[key] = max(
                found.get(key, access),
                access,
                key=lambda a: [split_offset(i)[1] for i in a.indices],
            )
    return list(found.values())
