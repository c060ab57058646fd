import pytest
from trees import (
    assert_same_values,
    assign,
    at,
    axis,
    fields,
    interpreted,
    kernel_of,
    noise,
    sweep,
    x,
    y,
)

from stencilgen.ir.algebra import compare, mul
from stencilgen.ir.nodes import Launch, Order
from stencilgen.passes.reductions import split_reductions

(s,), (f,) = fields("s"), fields("f", rank=2)
BOX = [axis(x, order=Order.FORWARD), axis(y, order=Order.FORWARD)]


@pytest.mark.parametrize("update", ["add", "min", "max"])
@pytest.mark.parametrize("guard", [None, compare("<", x, y)])
def test_a_box_is_reduced_in_three_launches(update, guard):
    before = kernel_of(sweep(assign(at(s, 0), at(f, x, y), update), axes=BOX, guard=guard))
    after = split_reductions(before)
    assert [type(node) for node in after.entry.body] == [Launch] * 3
    assert_same_values(before, after, noise(f) | {s: [1.5]}, rtol=1e-14)


def test_an_empty_box_does_not_touch_the_target():
    empty = sweep(assign(at(s, 99), at(f, x, 0), "max"), axes=[axis(x, 5, 4, Order.FORWARD)])
    assert interpreted(split_reductions(kernel_of(empty)), noise(f) | {s: [1.5]})[s] == [1.5]


@pytest.mark.parametrize(
    "statement",
    [
        assign(at(s, x), at(f, x, y), "add"),
        assign(at(s, 0), mul(at(s, 0), at(f, x, y)), "add"),
        assign(at(s, 0), at(f, x, y)),
    ],
)
def test_anything_but_a_plain_reduction_to_one_element_is_left(statement):
    kernel = kernel_of(sweep(statement, axes=BOX))
    assert split_reductions(kernel) == kernel
