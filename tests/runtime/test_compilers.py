import numpy as np
import pytest
from processes import wrapped_compiler

from stencilgen import CompilationError, Dirichlet, Eq, Function, Grid, Operator, TimeFunction, sin


@pytest.fixture
def f():
    return Function(name="f", grid=Grid(shape=(20, 20)))


def increment(f, **options):
    Operator(Eq(f, f + 1), **options).apply(nthreads=2)


def test_a_missing_compiler_is_named_with_the_remedy(f):
    with pytest.raises(CompilationError, match=r"`no-such-cc` was not found.*Install gcc.*CC"):
        increment(f, compiler="no-such-cc")


def test_no_compiler_at_all_is_an_error_but_numpy_still_runs(f, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(CompilationError, match=r"No C compiler was found.*Install gcc"):
        increment(f)
    increment(f, language="numpy")
    assert (f.data == 1).all()


def test_a_failing_compiler_is_quoted_with_the_remedy(f, tmp_path, capfd):
    compiler = wrapped_compiler(tmp_path / "cc", "echo on stdout; echo on stderr >&2; exit 1")
    with pytest.raises(CompilationError, match=r"(?s)on stdout\non stderr.*Install gcc"):
        increment(f, compiler=compiler)
    assert not f.data.any()
    assert capfd.readouterr() == ("", "")


def test_a_compiler_that_writes_nothing_is_an_error(f, tmp_path):
    with pytest.raises(CompilationError, match="wrote no library"):
        increment(f, compiler=wrapped_compiler(tmp_path / "cc", "exit 0"))


def test_a_failure_is_not_cached(f, tmp_path):
    compiler = wrapped_compiler(tmp_path / "cc", '[ -e "$0.mended" ] || exit 1')
    op = Operator(Eq(f, f + 1), compiler=compiler)
    with pytest.raises(CompilationError):
        op.apply()
    (tmp_path / "cc.mended").touch()
    op.apply()
    assert (f.data == 1).all()


def test_a_compiler_without_openmp_gives_a_warning_and_the_right_result(f, tmp_path, caplog):
    refusing = 'for word; do [ "$word" = -fopenmp ] && exit 1; done'
    increment(f, compiler=wrapped_compiler(tmp_path / "cc", refusing), language="openmp")
    assert (f.data == 1).all()
    assert "lacks -fopenmp" in caplog.text


def test_gcc_does_not_drop_a_stage_that_reads_a_mirror_image():
    grid = Grid(shape=(7, 7, 6))
    z = grid.dimensions[-1]
    wall = Dirichlet(sin(grid.coordinates[0]) + grid.time)
    results = []
    for options in ({"language": "numpy"}, {"language": "openmp", "compiler": "gcc -O1"}):
        u = TimeFunction(name="u", grid=grid, space_order=2, staggered=z, bc={z: wall})
        u.data[:] = 1
        Operator(Eq(u.forward, u.dz2.dzl / 100), **options).apply(time_M=0, dt=0.5)
        results.append(u.data_with_halo)
    np.testing.assert_allclose(*results, atol=1e-5)
