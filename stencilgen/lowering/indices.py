"""Has the kernel test those indices that cannot be checked before it runs."""

from stencilgen.ir.algebra import number, split_offset
from stencilgen.ir.expr import INT, Access, Array, Expr, Op, Symbol
from stencilgen.ir.nodes import Body, Iteration, Node, Sweep
from stencilgen.ir.traversal import arrays_written, find, transform, with_accesses


def check_dynamic_indices(body: Body) -> tuple[Body, tuple[Array, ...]]:
    """The body with such indices wrapped, and the array that each status code stands for."""
    written = arrays_written(body)
    times = {loop.index for loop in find(Iteration, body)}
    guarded: list[Array] = []

    def is_dynamic(index: Expr, guard: Expr | None) -> bool:
        if isinstance(split_offset(index)[0], Symbol | None):
            return False
        parts = [index, guard] if guard else [index]
        arrays = frozenset().union(*(part.arrays for part in parts))
        symbols = frozenset().union(*(part.symbols for part in parts))
        # Checking an index that reads a field at every step would cost as much as the run.
        return bool(arrays & written or (arrays and symbols & times))

    def protect(sweep: Sweep) -> list[Node]:
        def checked(node: Access) -> Access:
            array, indices = node.array, list(node.indices)
            for axis, index in enumerate(indices):
                if is_dynamic(index, sweep.guard) and not array.slot_count(axis):
                    guarded.extend([] if array in guarded else [array])
                    code = number(guarded.index(array) + 1)
                    indices[axis] = Op("checked", (index, *array.limits[axis], code), INT)
            return Access(array, tuple(indices))

        return list(transform([sweep], Node, lambda node: [with_accesses(node, checked)]))

    return transform(body, Sweep, protect), tuple(guarded)
