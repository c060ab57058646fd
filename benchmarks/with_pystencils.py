"""The heat and acoustic workloads in pystencils 2, with OpenMP and its own vectoriser.

It has no sources or receivers, so the acoustic ones leave those out.
"""

import math
import time
from typing import Any

import numpy as np
import pystencils as ps
import sympy
from workloads import SPACING, WORKLOADS, heat, smooth


class Runner:
    def __init__(self, case: Any) -> None:
        self.case = case
        self.builder, _, _, self.order = WORKLOADS[case.workload]

    def first_result(self) -> None:
        shape, radius = tuple(self.case.shape), self.order // 2

        def padded(values: Any) -> Any:
            return np.pad(np.asarray(values, self.case.dtype), radius)

        self.levels = [padded(smooth(shape, 1)) for _ in range(2 if self.builder is heat else 3)]
        old, now, new, m, damp = (
            ps.Field.create_from_numpy_array(name, self.levels[0])
            for name in ("old", "now", "new", "m", "damp")
        )
        offsets = range(-radius, radius + 1)
        weights = sympy.finite_diff_weights(2, offsets, 0)[2][-1]
        laplace = sum(
            float(weight) / SPACING**2 * now.neighbor(axis, offset)
            for axis in range(len(shape))
            for offset, weight in zip(offsets, weights, strict=True)
        )
        u = now.center
        if self.builder is heat:
            value, self.medium = u + 10.0 * laplace, {}
        else:
            value = (laplace + m.center * (2 * u - old.center) + damp.center * u) / (
                m.center + damp.center
            )
            self.medium = {
                "m": padded(0.25 + 0.05 * smooth(shape, 2)),
                "damp": padded(0.002 + 0.001 * smooth(shape, 3)),
            }
        config = ps.CreateKernelConfig(target=ps.Target.CurrentCPU, default_dtype=self.case.dtype)
        config.cpu.openmp.enable = config.cpu.vectorize.enable = True
        self.kernel = ps.create_kernel(ps.Assignment(new.center, value), config).compile()
        self.run()

    def run(self) -> float:
        started, levels = time.perf_counter(), self.levels
        for _ in range(self.case.steps):
            named = zip(("new", "now", "old"), reversed(levels), strict=False)
            self.kernel(**dict(named), **self.medium)
            levels.append(levels.pop(0))
        return math.prod(self.case.shape) * self.case.steps / (time.perf_counter() - started) / 1e9
