import pytest
from trees import assign, at, axis, fields, kernel_of, loop, real, stencil, sweep, x, y

from stencilgen.ir.algebra import compare, number
from stencilgen.ir.expr import BOOL, DOUBLE, SINGLE, Op, Symbol
from stencilgen.ir.nodes import Call, Conditional, Define, Iteration
from stencilgen.ir.verifier import MalformedTree, verify

(a,) = fields("a")
r, one, single = Symbol("r", DOUBLE), real(1), number(1, SINGLE)


def storing(value):
    return assign(at(a, 0), value)


MALFORMED = {
    "too many indices": ([storing(at(a, 0, 0))], "do not fit"),
    "real index": ([storing(at(a, one))], "do not fit"),
    "mixed operands": ([storing(Op("add", (one, single), DOUBLE))], "do not fit"),
    "mixed weights": ([sweep(storing(stencil(at(a, x), {0: single})))], "do not fit"),
    "unknown operation": ([storing(Op("frobnicate", (one,), DOUBLE))], "do not fit"),
    "real condition": ([storing(Op("select", (one, one, one), DOUBLE))], "do not fit"),
    "mixed comparison": ([Conditional(Op("<", (one, single), BOOL), ())], "do not fit"),
    "mixed sides": ([storing(single)], "differ in type"),
    "unknown function": ([Call("missing")], "matches no function"),
    "too many arguments": ([Call("apply", (one,))], "matches no function"),
    "unset scalar": ([storing(r), assign(r, one)], "`r` is read before"),
    "unset accumulator": ([assign(r, one, "add")], "`r` is read before"),
    "only declared": ([Define(r), storing(r)], "`r` is read before"),
    "index after its loop": ([loop(x, 0, 1), storing(at(a, x))], "`x` is read before"),
    "unset bound": ([sweep(axes=[axis(x, 0, y)])], "`y` is read before"),
    "index in its own bound": ([Iteration(x, number(0), x, ())], "`x` is read before"),
    "read outside its declaration": (
        [loop(x, 0, 1, Define(r, one)), storing(r)],
        "`r` is read before",
    ),
}


@pytest.mark.parametrize(("body", "message"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_tree_is_refused(body, message):
    with pytest.raises(MalformedTree, match=message):
        verify(kernel_of(*body))


def test_a_scalar_may_be_set_in_a_branch_and_read_after_it():
    branch = Conditional(compare("<", x, 1), (assign(r, one),))
    assert verify(kernel_of(loop(x, 0, 1, Define(r), branch, storing(r)))) is None
