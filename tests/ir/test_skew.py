from dataclasses import replace

import pytest
from trees import assign, at, axis, fields, integer, loop, stencil, sweep, time, x, y

from stencilgen.ir.algebra import add, apply, negative
from stencilgen.ir.expr import INT, Parameter
from stencilgen.ir.nodes import Order
from stencilgen.ir.skew import Obstacle, skew_along

u, v = fields("u v", rank=2, slots=(0, 2))
(saved,) = fields("saved", rank=2)
f, g = fields("f g")
later, size = add(time, 1), Parameter("size")


def step(target, source, low=-1, high=1, level=time, written=later):
    return sweep(assign(at(target, written, x), stencil(at(source, level, x), {low: 1, high: 1})))


def skew(*stages, unit=1, order=Order.FORWARD):
    found = skew_along(loop(time, 0, 9, *stages, order=order), x, unit)
    return found.slope, found.lags


def test_the_slope_is_the_radius():
    assert skew(step(u, u, -3, 3)) == (3, (0,))


def test_what_never_changes_needs_no_skew():
    assert skew(step(u, v, -3, 3)) == (0, (0,))


def test_a_ring_must_not_overwrite_what_is_still_to_be_read():
    assert skew(step(saved, saved, -3, -1)) == (0, (0,))
    assert skew(step(u, u, -3, -1)) == (3, (0,))


def test_backward_time_has_the_same_slope():
    backward = step(saved, saved, -1, 2, written=add(time, -1))
    assert skew(backward, order=Order.BACKWARD) == (2, (0,))


def test_a_consumer_trails_its_producer():
    assert skew(step(v, u, -1, 2), step(u, v, -2, 1, level=later)) == (3, (0, 1))


def test_a_field_without_time_is_overwritten_at_each_step():
    produce = sweep(assign(at(f, x), at(g, x)))
    consume = sweep(assign(at(saved, time, x), stencil(at(f, x), {-2: 1, 1: 1})))
    assert skew(produce, consume) == (3, (0, 1))


def test_all_distances_are_rounded_up_to_the_unit():
    assert skew(step(v, u), step(u, v, level=later), unit=16) == (32, (0, 16))


def test_a_stage_without_the_axis_stands_where_it_writes_or_else_reads():
    wall = sweep(assign(at(u, later, size), at(u, later, add(size, -1))), axes=[axis(y)])
    probe = sweep(assign(at(saved, time, y), at(u, time, 4)), axes=[axis(y)])
    ranges = skew_along(loop(time, 0, 9, step(u, u), wall, probe), x).ranges
    assert [(r.first, r.last) for r in ranges[1:]] == [(size, size), (integer(4), integer(4))]


def test_a_thin_mirror_reaches_only_as_far_as_its_images():
    mirror = sweep(assign(at(u, later, x), at(u, later, negative(x))), axes=[axis(x, -2, -1)])
    slope, _ = skew(step(u, u, -2, 2), mirror)
    assert 2 <= slope <= 6


def test_a_field_may_start_anywhere_along_the_axis():
    place = add(x, -80)
    local = sweep(assign(at(v, later, place), stencil(at(v, time, place), {-2: 1, 2: 1})))
    assert skew(local) == (2, (0,))


def test_a_forward_recurrence_may_be_cut():
    scan = sweep(assign(at(f, x), at(f, add(x, -1))), axes=[axis(x, order=Order.FORWARD)])
    assert skew(scan) == (1, (0,))


def reading(index):
    return sweep(assign(at(u, later, x), at(u, time, index)))


def test_accesses_on_either_side_of_an_edge_never_meet():
    assert skew(step(u, u), reading(add(x, 100))) == (1, (0, 0))


def ordered(statement, order):
    return sweep(statement, axes=[axis(x, order=order)])


@pytest.mark.parametrize(
    ("stage", "reason"),
    [
        (reading(apply("mod", add(x, 1), size)), "no fixed distance"),
        (reading(at(*fields("table", dtype=INT), x)), "no fixed distance"),
        (reading(add(x, size)), "no fixed distance"),
        (replace(reading(add(x, 100)), axes=(axis(x, -100, size),)), "more than 64 points"),
        (ordered(assign(at(f, x), at(f, add(x, 1))), Order.BACKWARD), "a recurrence or a sum"),
        (ordered(assign(at(f, time), at(u, time, x), "add"), Order.FORWARD), "or a sum"),
        (sweep(assign(at(f, y), at(g, y)), axes=[axis(y)]), "no place"),
    ],
)
def test_an_obstacle_is_named(stage, reason):
    with pytest.raises(Obstacle, match=reason):
        skew(step(u, u), stage)
