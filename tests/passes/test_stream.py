import pytest
from trees import (
    assert_same_values,
    assign,
    at,
    axis,
    fields,
    kernel_of,
    lines,
    loop,
    near,
    noise,
    sweep,
    time,
    x,
)

from stencilgen.ir.algebra import add, compare
from stencilgen.ir.expr import INT, SINGLE
from stencilgen.ir.nodes import Prefetch, StreamStore
from stencilgen.ir.printer import show
from stencilgen.ir.traversal import find
from stencilgen.passes.loops import make_loops
from stencilgen.passes.outline import outline_stages
from stencilgen.passes.phases import split_phases
from stencilgen.passes.stream import stream_rows

a, b, f = fields("a b f")
smooth = assign(at(a, x), add(near(f, -1), near(f, 1)))


def scheduled(node):
    return make_loops(outline_stages(split_phases(kernel_of(node))))


def repeated(*body, **options):
    return scheduled(loop(time, 0, 0, sweep(*body, **options)))


@pytest.mark.parametrize("streaming", [0, 1])
@pytest.mark.parametrize(("first", "last"), [(1, 60), (16, 47), (3, 9), (15, 16), (17, 31)])
def test_whole_lines_and_ragged_ends_cover_the_row_once(first, last, streaming):
    before = repeated(smooth, assign(at(b, x), at(f, x), "add"), axes=[axis(x, first, last)])
    data = noise(a, b, f, length=64)
    assert_same_values(before, stream_rows(before), data, {before.streaming: streaming})


def test_each_line_is_prefetched_and_stored_and_the_stores_are_fenced():
    kernel = stream_rows(repeated(smooth))
    assert [show(s.target) for s in find(StreamStore, kernel.functions)] == [
        "a[line]",
        "a[line + 8]",
    ]
    assert [p.element.array for p in find(Prefetch, kernel.functions)] == [f, f]
    assert lines(kernel, "s")[-1] == "call finish_stores support"


def test_a_step_of_single_precision_is_one_line():
    u, v = fields("u v", dtype=SINGLE)
    assert len(find(StreamStore, stream_rows(repeated(assign(at(u, x), at(v, x)))).functions)) == 1


def test_a_target_that_the_loop_reads_is_stored_as_usual():
    kernel = stream_rows(repeated(smooth, assign(at(b, x), at(a, x))))
    assert {store.target.array for store in find(StreamStore, kernel.functions)} == {b}


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(scheduled(sweep(smooth)), id="run once"),
        pytest.param(repeated(smooth, guard=compare("<", x, 5)), id="guarded"),
        pytest.param(repeated(assign(near(a, 1), at(f, x))), id="unaligned"),
        pytest.param(repeated(assign(at(a, x), at(f, at(*fields("k", 1, INT), x)))), id="indirect"),
    ],
)
def test_other_rows_stay(kernel):
    assert stream_rows(kernel) == kernel
