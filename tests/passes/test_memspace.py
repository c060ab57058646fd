from trees import assign, at, fields, kernel_of, lines, sweep, temporary, x

from stencilgen.ir.nodes import Call
from stencilgen.ir.target import MemorySpace, Target
from stencilgen.passes.definitions import place_definitions
from stencilgen.passes.memspace import map_onmemspace
from stencilgen.passes.outline import outline_stages
from stencilgen.passes.phases import split_phases

a, b, c = fields("a b c")
scratch = temporary("scratch", 10)
kernel = outline_stages(
    split_phases(
        kernel_of(
            sweep(assign(at(scratch, x), at(b, x)), label="device_load"),
            sweep(
                assign(at(a, x), at(scratch, x)),
                assign(at(a, x), at(b, x), "add"),
                label="device_store",
            ),
            sweep(assign(at(b, x), at(c, x)), label="host"),
        )
    )
)


class Device(MemorySpace):
    def offloads(self, function):
        return function.name.startswith("device")

    def enter(self, array, written):
        return (Call(f"map_{array.name}_{'rw' if written else 'ro'}", support=True),)

    def leave(self, array, written):
        words = ["fetch", "release"] if written else ["release"]
        return tuple(Call(f"{word}_{array.name}", support=True) for word in words)


def words(result, name):
    return [line.split()[1] for line in lines(result, name)]


def test_the_host_needs_nothing():
    assert map_onmemspace(kernel, Target()) == kernel


def test_each_argument_of_an_offloaded_function_enters_once():
    assert words(map_onmemspace(kernel, Target(memory=Device())), "setup") == [
        "map_b_ro",
        "map_a_rw",
    ]


def test_they_leave_in_reverse_and_only_what_the_device_wrote_comes_back():
    result = map_onmemspace(kernel, Target(memory=Device()))
    assert words(result, "teardown") == ["fetch_a", "release_a", "release_b"]


def test_only_setup_and_teardown_change():
    result = map_onmemspace(kernel, Target(memory=Device()))
    assert {f.name for f in result.functions if f not in kernel.functions} == {"setup", "teardown"}


def test_mappings_nest_inside_the_lifetime_of_temporaries():
    target = Target(memory=Device())
    result = place_definitions(map_onmemspace(kernel, target), target)
    assert words(result, "setup")[0] == words(result, "teardown")[-1] == "scratch"
