from trees import assign, at, axis, fields, kernel_of, lines, loop, real, sweep, time, x, y

from stencilgen.passes.phases import split_phases
from stencilgen.passes.threads import share_among_threads
from stencilgen.passes.tile import tile_sweeps

(a,) = fields("a", rank=2)
fill = sweep(assign(at(a, x, y), real(1)), axes=[axis(x), axis(y)])


def test_one_team_spans_the_time_loop_and_shares_out_the_tiles():
    kernel = share_among_threads(tile_sweeps(split_phases(kernel_of(loop(time, 0, 3, fill)))))
    assert lines(kernel, "phase0")[:5] == [
        "team nthreads",
        "  call share_tiles support (balancing)",
        "  for time in first..last forward",
        "    for x_start in 2..7 threads by x0_tile",
        "      for y_start in 2..7 threads by y0_tile",
    ]
    assert not any("single" in line for line in lines(kernel, "phase0"))


def test_a_sweep_without_tiles_is_run_by_one_thread():
    kernel = share_among_threads(split_phases(kernel_of(fill)))
    assert [line.split()[0] for line in lines(kernel, "phase0")[2:4]] == ["single", "sweep"]
    assert not any("team" in line for line in lines(kernel))
