import pytest
from trees import (
    assert_same_values,
    assign,
    at,
    axis,
    fields,
    kernel_of,
    lines,
    noise,
    stencil,
    sweep,
    x,
    y,
)

from stencilgen.ir.algebra import add, all_of, compare
from stencilgen.ir.expr import Parameter
from stencilgen.ir.nodes import Order
from stencilgen.passes.tile import tile_sweeps

a, f = fields("a f", rank=2)
gather = assign(at(a, x, y), stencil(at(f, x, y), {-1: 1, 1: 1}), "add")
plane = kernel_of(sweep(gather, axes=[axis(x), axis(y, 0, 9)]))


@pytest.mark.parametrize("sizes", [(1, 1), (4, 3), (6, 10), (100, 7)])
def test_tiles_cover_every_point_once(sizes):
    tiled = tile_sweeps(plane)
    assert_same_values(
        plane, tiled, noise(a, f), dict(zip(tiled.tilings[0].sizes, sizes, strict=True))
    )


def test_the_tiling_is_recorded_for_the_cache_model():
    (tiling,) = tile_sweeps(plane).tilings
    assert [size.name for size in tiling.sizes] == ["x0_tile", "y0_tile"]
    assert tiling.contiguous
    assert tiling.depth == (3 + 1) * 8


def test_an_ordered_axis_stays_whole():
    recurrence = assign(at(a, x, y), at(a, x, add(y, -1)))
    tiled = tile_sweeps(kernel_of(sweep(recurrence, axes=[axis(x), axis(y, order=Order.FORWARD)])))
    assert lines(tiled)[:2] == [
        "for x_start in 2..7 free by x0_tile",
        "  sweep s [x in x_start..min(x_start + x0_tile - 1, 7) free, y in 2..7 forward]",
    ]
    assert not tiled.tilings[0].contiguous


def test_a_sweep_without_free_axes_is_left_alone():
    kernel = kernel_of(
        sweep(assign(at(a, x, 0), at(f, x, 0)), axes=[axis(x, order=Order.BACKWARD)])
    )
    assert tile_sweeps(kernel) == kernel


def test_the_part_of_a_guard_that_all_tiles_share_is_tested_once():
    guard = all_of([compare(">", Parameter("n"), 0), compare("<", x, 5)])
    text = lines(tile_sweeps(kernel_of(sweep(assign(at(a, x, 0), at(f, x, 0)), guard=guard))))
    assert text[0] == "if n > 0"
    assert text[2].endswith("] if x < 5")
