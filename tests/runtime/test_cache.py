import os
import shlex
import signal
from pathlib import Path

import pytest
from processes import output_of, start_python, wrapped_compiler

from stencilgen import switchconfig
from stencilgen.backends.c.toolchain import c_compiler
from stencilgen.runtime import cache

SOURCE = "int answer(void) { return 42; }"
LOAD = f"""
import sys
from stencilgen.backends.c.toolchain import c_compiler
from stencilgen.runtime import cache
print(cache.load({SOURCE!r}, c_compiler(sys.argv[1], False)).answer())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STENCILGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def compiler(tmp_path):
    return wrapped_compiler(tmp_path / "cc", 'echo >> "$0.calls"')


def builds(compiler):
    return len(Path(f"{compiler}.calls").read_text())


def answer(compiler, source=SOURCE):
    return cache.load(source, c_compiler(compiler, openmp=False)).answer()


def test_a_hit_does_not_rebuild(compiler):
    assert (answer(compiler), answer(compiler), builds(compiler)) == (42, 42, 1)


def test_other_source_or_other_flags_miss(compiler):
    source = "int answer(void) { return N; }"
    assert [answer(f"{shlex.quote(compiler)} -DN={n}", source) for n in (1, 2)] == [1, 2]
    assert [answer(compiler, SOURCE.replace("42", n)) for n in "34"] == [3, 4]


def test_a_changed_compiler_misses(compiler):
    answer(compiler)
    wrapped_compiler(Path(compiler), 'echo >> "$0.calls"  # A newer version.')
    assert (answer(compiler), builds(compiler)) == (42, 2)


def test_processes_that_build_at_once_all_succeed(tmp_path, folder):
    meeting = """echo >> "$0.calls"; n=0
    while [ $(wc -l < "$0.calls") -lt 3 ] && [ $((n += 1)) -lt 1200 ]; do sleep 0.05; done"""
    compiler = wrapped_compiler(tmp_path / "cc", meeting)
    processes = [start_python(LOAD, compiler) for _ in range(3)]
    assert [output_of(process) for process in processes] == ["42"] * 3
    assert (answer(compiler), builds(compiler)) == (42, 3)
    assert not list((folder / "building").iterdir())


def test_a_killed_build_blocks_nobody_and_is_cleared_away_later(tmp_path, folder):
    dying = """if [ -n "$VICTIM" ]; then
        for word; do [ "$last" = -o ] && echo half > "$word"; last=$word; done
        kill -9 "$VICTIM"; exit 1
    fi"""
    compiler = wrapped_compiler(tmp_path / "cc", dying)
    with start_python(
        f"import os; os.environ['VICTIM'] = str(os.getpid()){LOAD}", compiler
    ) as victim:
        assert victim.wait() == -signal.SIGKILL
    (remains,) = (folder / "building").iterdir()
    assert answer(compiler) == 42
    assert remains.exists()
    os.utime(remains, (0, 0))
    assert answer(compiler, SOURCE.replace("42", "7")) == 7
    assert not remains.exists()


def test_a_truncated_library_is_rebuilt(compiler, folder):
    assert output_of(start_python(LOAD, compiler)) == "42"
    (library,) = folder.glob("*/*.so")
    os.truncate(library, library.stat().st_size // 2)
    assert (answer(compiler), answer(compiler), builds(compiler)) == (42, 42, 2)


def test_paths_may_hold_spaces_and_quotes(tmp_path):
    odd = tmp_path / "it's a $folder [1]"
    odd.mkdir()
    compiler = wrapped_compiler(odd / "my cc", 'echo >> "$0.calls"')
    with switchconfig(cache_dir=str(odd)):
        assert (answer(compiler), answer(compiler), builds(compiler)) == (42, 42, 1)


def test_a_folder_that_cannot_be_made_gives_a_warning_and_a_result(compiler, folder):
    folder.parent.write_text("A file is in the way.")
    with pytest.warns(UserWarning, match="cannot be used.*STENCILGEN_CACHE_DIR"):
        assert answer(compiler) == 42


def test_a_folder_that_others_can_write_is_not_used(compiler, folder):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="others can write it"):
        assert answer(compiler) == 42
    assert not list(folder.iterdir())


def test_the_source_does_not_depend_on_the_hash_seed():
    code = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from random_programs import Program
from stencilgen import Operator
for seed in range(3):
    print(Operator(Program(seed).equations))
"""
    processes = [start_python(code, PYTHONHASHSEED=seed) for seed in (1, 2)]
    first, second = map(output_of, processes)
    assert first.count("struct context\n") == 3
    assert first == second
