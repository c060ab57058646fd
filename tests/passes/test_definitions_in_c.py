"""Compiles what `place_definitions` gives, and watches the stack and the heap as it runs."""

import ctypes
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from trees import Compiled, assign, at, fields, kernel_of, loop, temporary, time, x

from stencilgen.ir.algebra import add, apply, mul
from stencilgen.ir.expr import INT, Opaque, Parameter, Symbol
from stencilgen.ir.kernel import OUT_OF_MEMORY
from stencilgen.ir.nodes import Call
from stencilgen.ir.target import Target
from stencilgen.passes.casts import place_casts
from stencilgen.passes.definitions import place_definitions
from stencilgen.passes.phases import split_phases
from stencilgen.passes.threads import share_among_threads
from stencilgen.runtime.storage import SLACK

Block = namedtuple("Block", "start bytes alignment taken_by touched_by touched_bytes frees")
Run = namedtuple("Run", "status out addresses blocks")
BOX = Opaque("box", 8)
out, addresses = fields("out addresses", dtype=INT)
n, chosen = Parameter("n"), Parameter("chosen")
both_ways = pytest.mark.parametrize("in_pieces", [False, True], ids=["one call", "in pieces"])


def support(name, *args):
    return Call(name, args, support=True)


def built(*body, threaded=False):
    kernel = split_phases(kernel_of(*body))
    kernel = share_among_threads(kernel) if threaded else kernel
    kernel = place_casts(place_definitions(kernel, Target(threaded)))
    return Compiled(kernel, Path(__file__).with_name("heap_spy.h").read_text(), openmp=True)


def watched(compiled, length=5, index=0, refused=-1, **options):
    library = compiled.library
    library.spy_start(refused)
    try:
        data = {out: np.zeros(4), addresses: np.zeros(4)}
        status, result = compiled.run(data, {n: length, chosen: index}, **options)
    finally:
        library.spy_stop()
    assert ctypes.c_int64.in_dll(library, "spy_stray_frees").value == 0
    table = (ctypes.c_int64 * len(Block._fields) * 16).in_dll(library, "spy_blocks")
    blocks = [Block(*row) for row in table if row[0]]
    return Run(status, list(result[out]), list(result[addresses]), blocks)


@pytest.fixture(scope="module")
def heap_kernel():
    """Adds table[chosen, 2] + line[chosen], which is 11 * chosen, to each of `out`."""
    table, line = temporary("table", n, 3, dtype=INT), temporary("line", n, dtype=INT)
    index = apply("checked", chosen, 0, add(n, -1), 7)
    return built(
        loop(x, 0, add(n, -1), assign(at(table, x, 2), x), assign(at(line, x), mul(10, x))),
        *(support("address", at(table, row, 0), at(addresses, row)) for row in range(2)),
        loop(time, 0, 3, assign(at(out, time), add(at(table, index, 2), at(line, index)), "add")),
    )


@pytest.fixture(scope="module")
def scratch_kernel():
    scratch = temporary("scratch", n, scope="thread")
    return built(support("address_by_thread", at(scratch, 0), at(addresses, 0)), threaded=True)


def test_objects_and_small_arrays_live_on_the_stack_aligned():
    numbers, boxes = temporary("numbers", 2, 3, dtype=INT), temporary("boxes", 3, dtype=BOX)
    odd, box = temporary("odd", 3, dtype=np.dtype("int8")), Symbol("box", BOX)
    firsts = [at(odd, 0), at(numbers, 0, 0), at(boxes, 0)]
    run = watched(
        built(
            assign(at(numbers, 1, 0), n),
            assign(at(numbers, 0, 2), mul(2, n)),
            support("pack", at(boxes, 2), at(numbers, 1, 0)),
            support("pack", box, at(numbers, 0, 2)),
            support("unpack", at(boxes, 2), at(out, 0)),
            support("unpack", box, at(out, 1)),
            *(support("address", first, at(addresses, i)) for i, first in enumerate(firsts)),
        )
    )
    assert (run.status, run.out[:2], run.blocks) == (0, [5, 10], [])
    assert len(set(run.addresses[:3])) == 3
    assert [address % 64 for address in run.addresses[:3]] == [0, 0, 0]


@both_ways
def test_each_large_array_is_allocated_once_and_freed_once(heap_kernel, in_pieces):
    run = watched(heap_kernel, index=3, in_pieces=in_pieces)
    assert (run.status, run.out) == (0, [33] * 4)
    assert [block.frees for block in run.blocks] == [1, 1]


def test_heap_arrays_and_their_rows_are_aligned_and_long_enough(heap_kernel):
    run = watched(heap_kernel)
    table, line = run.blocks
    assert (table.alignment, line.alignment) == (64, 64)
    assert run.addresses[:2] == [table.start + SLACK, table.start + SLACK + 64]
    assert (table.bytes, line.bytes) == (5 * 64 + 2 * SLACK, 64 + 2 * SLACK)


@both_ways
@pytest.mark.parametrize("refused", [0, 1])
def test_a_failed_allocation_runs_nothing_and_frees_the_rest(heap_kernel, refused, in_pieces):
    run = watched(heap_kernel, index=3, refused=refused, in_pieces=in_pieces)
    assert (run.status, run.out) == (OUT_OF_MEMORY, [0] * 4)
    assert [block.frees for block in run.blocks] == [1]


@both_ways
@pytest.mark.parametrize("index", [-1, 5])
def test_a_failed_index_frees_everything(heap_kernel, index, in_pieces):
    run = watched(heap_kernel, index=index, in_pieces=in_pieces)
    assert run.status == 7
    assert [block.frees for block in run.blocks] == [1, 1]


def test_an_interrupt_between_pieces_frees_everything(heap_kernel, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(heap_kernel.executable, "_run_steps", interrupt)
    with pytest.raises(KeyboardInterrupt):
        watched(heap_kernel, in_pieces=True)
    table = (ctypes.c_int64 * len(Block._fields) * 2).in_dll(heap_kernel.library, "spy_blocks")
    assert [Block(*row).frees for row in table] == [1, 1]


def test_each_thread_takes_touches_and_uses_its_own_scratch(scratch_kernel):
    run = watched(scratch_kernel, length=10_000, threads=3)
    blocks = {block.start: block for block in run.blocks}
    for thread, address in enumerate(run.addresses[:3]):
        block = blocks[address - SLACK]
        assert (block.taken_by, block.touched_by, block.alignment) == (thread, thread, 64)
        assert block.touched_bytes >= block.bytes == 80_000 + 2 * SLACK
    assert [block.frees for block in run.blocks] == [1] * 4


@pytest.mark.parametrize(("refused", "taken"), [(0, 0), (1, 3), (3, 3)])
def test_scratch_is_freed_when_part_of_it_cannot_be_had(scratch_kernel, refused, taken):
    run = watched(scratch_kernel, length=10_000, threads=3, refused=refused)
    assert (run.status, run.addresses) == (OUT_OF_MEMORY, [0] * 4)
    assert [block.frees for block in run.blocks] == [1] * taken


def test_a_size_whose_bytes_overflow_is_out_of_memory(scratch_kernel):
    run = watched(scratch_kernel, length=2**61 + 8)
    assert run.status == OUT_OF_MEMORY
    assert [block.frees for block in run.blocks] == [1]
