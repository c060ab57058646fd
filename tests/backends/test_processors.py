"""Whole vectors and pipelined threads, with each compiler and width of vector."""

import ctypes
import os
import platform
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest
from half_conversions import Conversions
from helpers import field, noise, unit_grid

from stencilgen import Dimension, Eq, Function, Operator, TimeFunction, cos, sin, sqrt, switchconfig
from stencilgen.backends.compiler import FOLDER, GCC_FLAGS, has_feature
from stencilgen.ir import controls
from stencilgen.ir.context import context_members
from stencilgen.ir.evaluation import Memory
from stencilgen.runtime.outputs import Outputs
from stencilgen.storage.host import ALIGNMENT, SLACK, span_of

STEPS = {"time_M": 4, "y_m": 3}
_TURNS = np.pi / 2 * np.array([1, 2, 3, 4, 101, 1000, 636_619])
_SPECIAL = [0, 1e-30, 1e-4, 1e6, 1.1e6, 1e20, 3e38, np.inf, np.nan]
_SIZES = np.concatenate([_SPECIAL, _TURNS, np.geomspace(1e-3, 1e7, 2000)])
ANGLES = np.concatenate([_SIZES, -_SIZES]).astype(np.float32)

# Runs the kernel on an image of its context and arrays, whose pointers count from its start.
DRIVER = """
#include <stdio.h>
static _Alignas(64) char image[1 << 25];
int main(int count, char **pointers)
{
  const size_t size = fread(image, 1, sizeof image, stdin);
  while (--count) ((char **)image)[atoi(pointers[count])] += (uintptr_t)image;
  const int status = Kernel_apply((struct context *)image);
  return fwrite(image, 1, size, stdout) != size || status;
}
"""


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {missing}")


class Program:
    """Rows of both precisions, with every operation that whole vectors have."""

    def __init__(self):
        grid, self.equations, self.waves = unit_grid(11, 53), [], []
        for dtype in (np.float32, np.float64):
            options, name = {"space_order": 4, "dtype": dtype}, dtype.__name__
            u = TimeFunction(name=f"u_{name}", grid=grid, **options)
            m = field(f"m_{name}", grid, noise(grid.shape), **options)
            value = sqrt(1 + u**2) / (1 + m) + ((m * u.dy).dx + u.laplace) / 16
            self.equations.append(
                Eq(u.forward, value, subdomain=[None, grid.interior][len(self.waves)])
            )
            self.waves.append(u)
        line = partial(Function, dimensions=(Dimension("i"),), shape=ANGLES.shape, dtype=np.float32)
        angle = line(name="angle", initializer=ANGLES)
        self.sine, self.cosine = line(name="sine"), line(name="cosine")
        self.equations += [Eq(self.sine, sin(angle)), Eq(self.cosine, cos(angle))]

    def run(self, apply, **tunables):
        for u in self.waves:
            u.data[:] = noise(u.shape, 1)
        with switchconfig(nonfinite="ignore"):
            apply(**STEPS, **tunables)
        return [np.array(u.data) for u in self.waves]

    def check(self, op, apply):
        assert op.explain().count("whole") == 3
        expected = self.run(Operator(self.equations, language="numpy").apply)
        self.sine.data[:] = self.cosine.data[:] = 0
        plain = self.run(apply, time0_depth=0, nthreads=1, streaming=0)
        for found, values in zip(plain, expected, strict=True):
            np.testing.assert_allclose(found, values, rtol=20 * np.finfo(values.dtype).eps)
        for result, function in ((self.sine, np.sin), (self.cosine, np.cos)):
            with np.errstate(invalid="ignore"):
                exact = function(ANGLES.astype(np.float64))
            np.testing.assert_allclose(result.data, exact, rtol=np.finfo(np.float32).eps)
        wavefront = {"time0_depth": 3, "x0_strip": 2, "y0_band": 19, "prefetching": 1}
        for tunables in (wavefront, {"time0_depth": 0, "streaming": 1}):
            for found, values in zip(self.run(apply, nthreads=3, **tunables), plain, strict=True):
                assert found.tobytes() == values.tobytes()


class Halves(Conversions):
    def check(self, op, apply):
        assert all(call in str(op) for call in ("sg_vech(", "sg_streamh(", "sg_round_in_simd("))
        for streaming in (0, 1):
            super().check(partial(apply, streaming=streaming))


each_program = pytest.mark.parametrize("kind", [Program, Halves])


@each_program
@pytest.mark.parametrize(
    ("compiler", "feature"),
    [("gcc", None), ("clang", None), ("gcc -march=haswell", "avx2"), ("gcc -march=x86-64", "sse2")],
)
def test_on_this_processor(kind, compiler, feature):
    require(compiler.split()[0])
    if feature and not has_feature(feature):
        pytest.skip(f"this {platform.machine()} lacks {feature}")
    program = kind()
    op = Operator(program.equations, language="openmp", compiler=compiler)
    program.check(op, op.apply)


@each_program
def test_neon(kind, tmp_path):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    program = kind()
    op = Operator(program.equations, language="openmp", compiler="gcc")
    (tmp_path / "main.c").write_text(f"{op}{DRIVER}")
    flags = ["-std=c11", "-O3", "-fopenmp", *GCC_FLAGS, f"-I{FOLDER / 'c'}"]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, "main.c", "-lm"], cwd=tmp_path, check=True)

    def apply(**arguments):
        call = op._caller.call(arguments)
        emulated = partial(_emulated, tmp_path / "a.out", call.build.executable)
        call.build.space.run(emulated, call.scalars, call.memory, False)

    program.check(op, apply)


def _emulated(binary, executable, scalars, memory):
    kernel = executable.kernel
    memory = memory | {controls.TIMERS: Memory(np.zeros(len(kernel.launch.sections)), (0,))}
    context, blocks = executable.context(scalars, memory), []
    image = bytearray(ctypes.sizeof(context))
    for array, held in memory.items():
        start, length = span_of(held.values)
        image += bytes(SLACK + (start - len(image)) % ALIGNMENT)
        executable.write(context, {array: len(image) + held.address - start})
        blocks.append((start, len(image), length))
        image += ctypes.string_at(start, length)
    image[: ctypes.sizeof(context)] = bytes(context)
    pointers = [str(i) for i, member in enumerate(context_members(kernel)) if member in memory]
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", binary, *pointers]
    result = subprocess.run(command, input=image, stdout=subprocess.PIPE, check=True, timeout=600)
    for start, offset, length in blocks:
        ctypes.memmove(start, result.stdout[offset : offset + length], length)


@pytest.mark.parametrize("beyond", [0, -1, np.nan, np.inf, 3e38])
def test_lanes_outside_a_row_make_no_warning(beyond, monkeypatch):
    grid = unit_grid(5, 21, dtype=np.float32)
    u, f = TimeFunction(name="u", grid=grid), field("f", grid)
    f.data_with_halo[:] = beyond
    f.data[:] = 4
    review, suspicions = Outputs.review, []

    def noting(outputs, is_flagged, misfit):
        suspicions.append(is_flagged)
        review(outputs, is_flagged, misfit)

    monkeypatch.setattr(Outputs, "review", noting)
    Operator(Eq(u.forward, u + f * sqrt(f) + 8 / f), language="C").apply(time_M=1)
    assert (u.latest == 20).all()
    assert np.count_nonzero(u.data_with_halo) == u.data.size
    assert suspicions == [False] or beyond > 1
