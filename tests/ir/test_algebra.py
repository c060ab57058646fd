import random
from fractions import Fraction

import pytest
from trees import at, fields, near, real, x, y

from stencilgen.ir.algebra import (
    add,
    all_of,
    cast,
    compare,
    divide,
    mul,
    negative,
    number,
    rewrite,
    shift,
    split_offset,
    substitute,
    subtract,
)
from stencilgen.ir.evaluation import integer
from stencilgen.ir.expr import DOUBLE, SINGLE, Parameter, Symbol, walk
from stencilgen.ir.printer import show

f, g = fields("f g")


def test_equal_expressions_are_one_object_but_symbols_go_by_identity():
    assert add(near(f, 1), real(0.5)) is add(near(f, 1), real(Fraction(1, 2)))
    assert number(1) is not real(1)
    assert at(f, x) is not at(f, Symbol("x"))


def test_integer_sums_show_their_offset():
    assert split_offset(add(add(x, 2), add(y, -5))) == (add(x, y), -3)
    assert split_offset(number(4)) == (None, 4)
    assert add(add(x, 2), -2) is x
    assert subtract(add(x, 5), add(x, 1)) is number(4)


def test_real_sums_keep_their_nesting():
    a, b, c = (near(f, k) for k in range(3))
    assert add(add(a, b), c).args == (add(a, b), c)


def test_literals_fold_exactly():
    assert mul(divide(real(1), real(3)), at(f, x), real(3)) is at(f, x)
    assert negative(negative(at(f, x))) is at(f, x)
    assert cast(number(3), SINGLE) is number(3, SINGLE)


def test_a_product_with_zero_keeps_what_may_be_nan():
    assert mul(real(0), at(f, x)).arrays == {f}


@pytest.mark.parametrize("seed", range(5))
def test_folded_integer_arithmetic_agrees_with_python(seed):
    choose = random.Random(seed).choice
    pairs = [(x, 3), (y, -7), (number(2), 2), (number(-1), -1), (number(0), 0)]
    for _ in range(60):
        (a, i), (b, j) = (choose([p for p in pairs if abs(p[1]) < 1000]) for _ in range(2))
        pairs.append(choose([(add(a, b), i + j), (subtract(a, b), i - j), (mul(a, b), i * j)]))
        node, expected = pairs[-1]
        assert integer(node, {x: 3, y: -7}) == expected, show(node)


def test_the_outermost_substitution_wins_and_is_not_repeated():
    value = add(at(f, x), at(g, x))
    assert substitute(value, {at(f, x): real(2), x: y}) is add(at(g, y), real(2))
    assert substitute(add(x, y), {x: y, y: x}) is add(y, x)


def test_a_shift_moves_one_axis():
    assert show(shift(mul(near(f, -1), at(g, y)), x, 3)) == "f[x + 2]*g[y]"


def test_a_conjunction_drops_repeats():
    test = compare("<", x, 3)
    assert all_of([]) is None
    assert all_of([test, test]) is test


def test_only_parameters_are_uniform():
    h = Parameter("h", DOUBLE)
    assert [v.is_uniform for v in (mul(h, h), add(x, 1), at(f, 0))] == [True, False, False]


def test_a_deep_shared_expression_is_visited_once_for_each_node():
    value, visited = at(f, x), []
    for _ in range(3000):
        value = add(value, value)
    assert rewrite(value, lambda node: visited.append(node) or node) is value
    assert visited == list(walk([value]))
    assert len(visited) == 3002
