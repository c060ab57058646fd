import copy
import io
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pickled
import pytest
import sympy
from helpers import computed, field, noise, run, unit_grid
from numpy.testing import assert_array_equal
from pickled import FIXTURES, OPERATORS
from processes import output_of, start_python

import stencilgen as sg
from stencilgen import Constant, Eq, Function, Grid, Operator, TimeFunction, pickles, switchconfig
from stencilgen.lowering.expressions import translator


def again(value):
    return pickle.loads(pickle.dumps(value))


def through_cloudpickle(value):
    return pickle.loads(pytest.importorskip("cloudpickle").dumps(value))


WAYS = pytest.mark.parametrize("way", [again, copy.deepcopy, through_cloudpickle])


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("STENCILGEN_LANGUAGE", "numpy")


def results(op):
    op.apply()
    return [(f.name, f.data_with_halo.tobytes()) for f in op.writes]


@pytest.mark.parametrize("way", [again, copy.deepcopy])
@pytest.mark.parametrize("make", OPERATORS)
def test_an_operator_comes_back_with_its_source_and_its_own_fields(make, way):
    with switchconfig(language="openmp"):
        compiled = make()
    assert str(way(compiled)) == str(compiled)
    loaded = way(op := make())
    assert not {*loaded.writes} & {*op.writes}
    assert results(loaded) == results(op)


@pytest.mark.parametrize("make", OPERATORS)
def test_a_pickle_names_nothing_of_ours_but_the_loader(make):
    op = make()
    op.apply()
    named = []

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.append(f"{module}.{name}")
            return super().find_class(module, name)

    Watching(io.BytesIO(data := pickle.dumps(op))).load()
    assert {name for name in named if "stencilgen" in name} == {"stencilgen.pickles.restore"}
    words = [arg for _, arg, _ in pickletools.genops(data) if isinstance(arg, str)]
    assert {word for word in words if word.startswith(("/", "_"))} <= {"_reconstruct"}  # NumPy's.


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.pickle")), ids=lambda path: path.stem)
def test_pickles_of_earlier_releases_load(path, monkeypatch):
    # Format 1 does not hold the order in which arithmetic was written, which decides the last bits.
    if path.stem.endswith("-1"):
        monkeypatch.setattr(translator, "as_written", lambda expr: expr)
    # A stored time step keeps the arithmetic that `solve` gave it, which is sympy's in these.
    monkeypatch.setattr("stencilgen.dsl.solve._as_increment", lambda residual, target: None)
    loaded, made = pickle.loads(path.read_bytes()), getattr(pickled, path.stem.split("-")[0])()
    if isinstance(made, Operator):
        assert results(loaded) == results(made)
    elif isinstance(made, Grid):
        assert (repr(loaded), loaded.origin, loaded.dtype) == (repr(made), (1, -2), np.float64)
    else:
        assert_array_equal(loaded.data_with_halo, made.data_with_halo)
        assert (loaded.latest_step, str(loaded.dx.evaluate)) == (7, str(made.dx.evaluate))


def test_this_format_has_its_fixtures():
    names = {make.__name__ for make in (pickled.a_grid, pickled.a_field, *OPERATORS)}
    assert {p.stem for p in FIXTURES.iterdir()} >= {f"{name}-{pickles.FORMAT}" for name in names}


def test_a_newer_format_is_refused_and_an_older_one_is_migrated(monkeypatch):
    def renamed(kind, entries):
        return kind, entries | {"name": "migrated"} if kind == "Constant" else entries

    old = pickle.dumps(Constant(name="c", value=3))
    with monkeypatch.context() as patch:
        patch.setattr(pickles, "FORMAT", pickles.FORMAT + 1)
        patch.setitem(pickles._MIGRATIONS, pickles.FORMAT - 1, renamed)
        assert pickle.loads(old).name == "migrated"
        new = pickle.dumps(unit_grid(3))
    with pytest.raises(sg.Unsupported, match=r"format \d+.*Upgrade"):
        pickle.loads(new)


@WAYS
def test_objects_that_travel_together_stay_together(way):
    u, rate = TimeFunction(name="u", grid=unit_grid(5, 4)), Constant(name="rate", value=1)
    op = Operator(Eq(u.forward, u + rate, subdomain=u.grid.interior))
    op.advance(3)
    grid, op2, u2, rate2, later = way((u.grid, op, u, rate, u.forward))
    assert u2.grid is grid and later == u2.forward and later.function is u2
    assert way((grid, grid.interior))[1].grid.interior.shape == (3, 2)
    rate2.data = 10
    op2.advance(2)
    assert (u2.latest_step, u2.latest.max(), u.latest.max(), rate.data) == (5, 23, 3, 1)


@pytest.mark.parametrize("make", OPERATORS)
def test_fields_that_travel_apart_serve_as_overrides(make):
    op = make()
    shipped, fields = again(op), {f.name: again(f) for f in op.input if "_coords" not in f.name}
    untouched = [f.data_with_halo.tobytes() for f in shipped.writes]
    shipped.apply(**fields)
    assert [f.data_with_halo.tobytes() for f in shipped.writes] == untouched
    assert [(f.name, fields[f.name].data_with_halo.tobytes()) for f in op.writes] == results(op)


def test_an_override_brings_the_constants_of_its_boundaries():
    wall = Constant(name="wall", value=1)
    u = TimeFunction(name="u", grid=unit_grid(5), space_order=2, bc=sg.Dirichlet(wall))
    op = Operator(Eq(u.forward, u))
    wall.data = 4
    other = again(u)
    wall.data = 1
    op.apply(u=other, time_M=0)
    assert_array_equal(other.latest, [4, 0, 0, 0, 4])
    op.apply(u=other, time_M=0, wall=6)
    assert other.latest[0] == 6
    both = Operator([Eq(u.forward, u), Eq(u.func(name="v").forward, u)])
    with pytest.raises(sg.InvalidArgument, match="`u` and `v` would differ in `wall`"):
        both.apply(u=other, time_M=0)


def test_a_new_field_is_small_and_still_counts_as_new():
    u = TimeFunction(name="u", grid=unit_grid(1000, 1000), time_order=2)
    assert len(pickle.dumps(u)) < 2000
    assert (again(u).has_run, again(u).latest_step) == (False, 1)


def test_data_is_stored_once_and_as_it_is_now():
    values = noise((100, 100))
    f = Function(name="f", grid=unit_grid(100, 100), initializer=values, allocator=lambda: None)
    f.data[0] = values[0] = -0.0
    assert len(pickle.dumps(f)) < 1.1 * f.nbytes
    assert again(f).data.tobytes() == copy.copy(f).data.tobytes() == values.tobytes()
    assert not np.shares_memory(copy.copy(f).data, f.data)


def test_arguments_are_stored_as_they_were_given():
    shape = [4, 5]
    grid = Grid(shape, (float(n) for n in shape))
    f = field("f", grid)
    op = Operator(equations := [(sg.Inc(f, n) for n in (1, 2))])
    shape[0] = 9
    equations.append(Eq(f, 0))
    op, f = again((op, f))
    op.apply()
    assert (f.grid.shape, f.grid.extent, f.data.max()) == ((4, 5), (4, 5), 3)


def test_values_on_a_device_are_fetched():
    f = field("f", unit_grid(4))
    with sg.resident():
        Operator(Eq(f, f + 2), language="openacc", platform="emulator").apply()
        assert (again(f).data == 2).all()


def test_only_settings_that_the_program_chose_are_kept(monkeypatch):
    equation = Eq(field("f", unit_grid(4)), 1)
    with switchconfig(language="cuda", platform="emulator", compiler="/no/such/cc"):
        configured = pickle.dumps(Operator(equation, language=None))
    given, left = (pickle.dumps(Operator(equation, **more)) for more in ({"language": "C"}, {}))
    monkeypatch.setenv("STENCILGEN_LANGUAGE", "openmp")
    found = [pickle.loads(data)._build.backend for data in (configured, given, left)]
    assert [backend.language for backend in found] == ["cuda", "C", "openmp"]
    assert found[0].requested_compiler is None


class Ricker(sg.SparseTimeFunction):
    """Written with Devito's hooks."""

    @classmethod
    def __args_setup__(cls, *args, **kwargs):
        return args, {"nt": len(kwargs["times"]), "npoint": 1, **kwargs}

    def __init_finalize__(self, *args, **kwargs):
        super().__init_finalize__(*args, **kwargs)
        self._times = kwargs["times"]
        self.data[:, 0] = self._times**2


class Random(Function):
    made = 0

    def __init__(self, grid, scale):
        self.scale = scale
        super().__init__("random", grid, space_order=2)
        self.data[:] = scale * np.random.default_rng().random(self.shape)
        self.doubling = Operator(Eq(self, 2 * self))
        Random.made += 1


class Flow(sg.VectorFunction):
    pass


class Depth(sg.SpaceDimension):
    def __init__(self, name, unit):
        super().__init__(name)
        self.measured_in = unit


class Top(sg.SubDomain):
    def __init__(self, rows, **options):
        self.rows = rows
        super().__init__(**options)

    def define(self, dimensions):
        return {dimensions[0]: ("left", self.rows)}


@WAYS
def test_subclasses_keep_their_class_and_attributes_and_are_not_set_up_again(way):
    top = Top(2)
    grid = Grid(shape=(6,), dimensions=[Depth("z", "km")], subdomains=[top])
    source, f = Ricker(name="source", grid=grid, times=np.arange(4.0)), Random(grid, 3)
    source.data[0], made = 5, Random.made
    top, source2, f2, flow = way((top, source, f, Flow(name="flow", grid=grid)))
    assert [type(one) for one in (top, source2, f2, flow)] == [Top, Ricker, Random, Flow]
    assert (top.rows, top.shape, top.grid.dimensions[0].measured_in) == (2, (2,), "km")
    assert top.grid is f2.grid is flow.grid and top.grid.subdomains["Top"] is top
    assert_array_equal(source2.data[:, 0], [5, 1, 4, 9])
    assert_array_equal(source2.func(name="anew").data[:, 0], source2._times**2)
    f2.doubling.apply()
    assert_array_equal(f2.data, 2 * f.data)
    assert (f2.scale, Random.made, flow.func(name="other")[0].name) == (3, made, "other_z")


def test_a_field_opens_without_the_class_of_a_subdomain(monkeypatch):
    grid = unit_grid(5, subdomains=[Top(2)])
    data = pickle.dumps(Function(name="f", grid=grid, initializer=np.arange(5)))
    with monkeypatch.context() as patch:
        patch.delattr(f"{__name__}.Top")
        f = pickle.loads(data)
        top = f.grid.subdomains["Top"]
        Operator(sg.Inc(f, 10, subdomain=top), language="numpy").apply()
        assert (f.data.tolist(), top.rows) == ([10, 11, 2, 3, 4], 2)
        data = pickle.dumps(top)
    assert type(pickle.loads(data)) is Top


def test_cloudpickle_carries_local_classes():
    class Bottom(sg.SubDomain):
        def define(self, dimensions):
            return {dimensions[0]: ("right", 2)}

    class Counter(Function):
        def up(self):
            return sg.Inc(self, 1, subdomain=Bottom(grid=self.grid))

    f = Counter(name="f", grid=unit_grid(4))
    data = pytest.importorskip("cloudpickle").dumps((f, Operator(f.up())))
    code = "import pickle, sys; f, op = pickle.loads(bytes.fromhex(sys.argv[1])); op()"
    code += "; from stencilgen import Operator; Operator(f.func(*f.args).up())(); print(f.data)"
    assert output_of(start_python(code, data.hex())) == "[0. 0. 2. 2.]"


@WAYS
def test_expressions_and_plain_values_come_back_equal(way):
    grid = unit_grid(5, 4)
    (x, y), f = grid.dimensions, field("f", grid, noise(grid.shape), space_order=4)
    plain = [x, grid.stepping_dim, x.spacing, x.symbolic_max, grid.coordinates[1], f.halo]
    plain += [sg.NODE, sg.right, sg.transpose, sg.Buffer(2), grid.interior.dimensions]
    assert way(plain) == plain
    kept = sg.sin(f) + sympy.Mul(2, f + 1, evaluate=False)
    f2, kept2, slope = way((f, kept, f.dx(side=sg.right).dy))
    assert kept2 == sg.sin(f2) + sympy.Mul(2, f2 + 1, evaluate=False)
    assert slope == f2.dx(side=sg.right).dy
    assert_array_equal(computed(kept2.dy2, f2.grid), computed(kept.dy2, grid))
    assert way(f.halo)[y].left == 4


def test_loaded_copies_of_one_field_are_different_fields():
    f = field("f", unit_grid(3), 1)
    one, other = again(f), again(f)
    run([Eq(one, 5), Eq(f, one - other)])
    assert (f.data == 4).all()


WORKERS = """
import multiprocessing, sys
import numpy as np
from stencilgen import *

def shoot(op, u):
    op.advance(3, u=u)
    return u

if __name__ == "__main__":
    u = TimeFunction(name="u", grid=Grid(shape=(200, 200)))
    op = Operator(Eq(u.forward, 2 * u))
    op.apply(time_M=0, nthreads=2)
    shots = [(op, u.func(name="shot", initializer=np.full(u.shape, n))) for n in (1, 2)]
    for method in ("spawn", "fork"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(*(f"{u.latest_step}:{u.latest.max()}" for u in pool.starmap(shoot, shots)))
"""


def test_spawned_and_forked_workers(tmp_path):
    (script := tmp_path / "shots.py").write_text(WORKERS)
    code = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    found = output_of(start_python(code, STENCILGEN_LANGUAGE="openmp"))
    assert found.split() == ["3:8.0", "3:16.0"] * 2


def test_a_fresh_process_builds_for_its_own_processor(tmp_path):
    with switchconfig(language="openmp"):
        op = pickled.waves()
    library = op.compile()
    (file := tmp_path / "op.pickle").write_bytes(pickle.dumps(op))
    code = f"""
import pickle
from stencilgen.backends import compiler
compiler._processor = lambda: "flags: sse2"
op = pickle.load(open({str(file)!r}, "rb"))
op.apply()
print(op.compile().parent.name, op.writes[-1].data.tobytes().hex())
"""
    entry, found = output_of(start_python(code)).split()
    op.apply()
    assert entry != Path(library).parent.name and found == op.writes[-1].data.tobytes().hex()


def test_a_stored_field_keeps_its_clock():
    (u,) = pickle.loads((FIXTURES / "restarted-2.pickle").read_bytes()).writes
    assert (u.latest_step, u.latest_time) == (1, pytest.approx(3.01))


def test_a_copy_of_another_level_leaves_the_clock_alone():
    u = TimeFunction(name="u", grid=unit_grid(3))
    u.latest_time = 3
    assert copy.copy(u.forward).function.latest_time == 3
    assert copy.deepcopy(u.forward).function.latest_time == 3
