import signal

import numpy as np
import pytest
from processes import output_of, start_python

from stencilgen import Eq, Function, Grid, Operator, TimeFunction, sin
from stencilgen.runtime import execution

COUNTING = """
import os, signal, threading, time
from stencilgen import Eq, Grid, Operator, TimeFunction
u = TimeFunction(name="u", grid=Grid(shape=(64, 64)), dtype="float64")
op = Operator(Eq(u.forward, u + 1))
op.apply(time_M=1, nthreads=2)
"""


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_a_run_in_pieces_equals_one_call(backward, monkeypatch):
    grid = Grid(shape=(20,), dtype=np.float64)
    u, m = TimeFunction(name="u", grid=grid, save=101), Function(name="m", grid=grid)
    op = Operator([Eq(m, 0.5), Eq(u.backward if backward else u.forward, u + sin(m)), Eq(m, 2)])

    def run():
        u.data[...] = m.data[...] = 0
        op.apply()
        assert (m.data == 2).all()
        return np.array(u.data)

    whole = run()
    monkeypatch.setattr(execution, "_SHORT_RUN", 0)
    np.testing.assert_array_equal(run(), whole)
    np.testing.assert_allclose(
        whole[:: -1 if backward else 1, 3], np.arange(101) * np.sin(0.5), rtol=1e-13
    )


def test_ctrl_c_stops_an_endless_run_between_steps_and_the_operator_runs_again():
    code = f"""{COUNTING}
def interrupt():
    while u.data.max() < 1000:
        time.sleep(0.01)
    os.kill(os.getpid(), {int(signal.SIGINT)})

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
try:
    op.apply(time_M=10**12, nthreads=1)
except KeyboardInterrupt:
    print(len(set(u.data.flat)), u.data.max() - u.data.min())
u.data[...] = 0
op.apply(time_M=4)
print(u.data.max())
"""
    assert output_of(start_python(code)).split() == ["2", "1.0", "5.0"]


@pytest.mark.parametrize("language", ["C", "openmp"])
def test_denormals_are_flushed_in_the_kernel_and_kept_outside_it(language):
    f = Function(name="f", grid=Grid(shape=(64, 4)))
    tiny = np.finfo(np.float32).smallest_normal
    f.data[...] = tiny
    Operator(Eq(f, f / 4), language=language).apply(nthreads=2)
    assert not f.data.view(np.int32).any()
    assert (np.array([tiny]) / 4).view(np.int32)[0] == 2**21


def test_a_child_forked_after_threads_ran_still_computes():
    code = f"""{COUNTING}
if (child := os.fork()) == 0:
    signal.alarm(60)
    op.apply(time_M=3, nthreads=2)
    os._exit(int(u.data[0].min()))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), u.data.max())
"""
    assert output_of(start_python(code)) == "6 2.0"
