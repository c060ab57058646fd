"""Oblique plane waves of the velocity-stress equations, on a staggered periodic grid."""

import numpy as np
import pytest
from helpers import observed_order, positions

from stencilgen import (
    Eq,
    Grid,
    Operator,
    TensorTimeFunction,
    VectorTimeFunction,
    diag,
    div,
    grad,
)

LAMBDA, MU, DENSITY = 3.0, 1.5, 2.0
SPEEDS = np.sqrt(np.array([LAMBDA + 2 * MU, MU]) / DENSITY)  # Of P and of S.
WAVE = 2 * np.pi * np.array([2, 1])
POLARISATIONS = np.array([[2, 1], [-1, 2]]) / np.sqrt(5)


def measured_speeds(cells):
    """A P and an S wave stand in one run, and each is found by its polarisation."""
    grid = Grid(shape=(cells, cells), periodic=True, dtype=np.float64)
    v = VectorTimeFunction(name="v", grid=grid, space_order=4)
    stress = TensorTimeFunction(name="stress", grid=grid, space_order=4)
    phase = np.tensordot(WAVE, positions(grid), 1)
    shapes = [np.cos(phase + k / cells / 2) for k in WAVE]
    for component, shape, amplitude in zip(v, shapes, POLARISATIONS.sum(axis=0), strict=True):
        component.latest = amplitude * shape
    step, strain = grid.time_dim.spacing, grad(v.forward)
    rate = LAMBDA * diag(div(v.forward)) + MU * (strain + strain.transpose(inner=False))
    equations = [Eq(v.forward, v + step * div(stress) / DENSITY)]
    equations += [Eq(stress.forward, stress + step * rate)]
    history, every, dt = [], 200, 2e-4

    def project(taken):
        amplitudes = [2 * np.mean(c.latest * shape) for c, shape in zip(v, shapes, strict=True)]
        history.append(POLARISATIONS @ amplitudes)

    Operator(equations).advance(3 * every, dt=dt, callback=project, every=every)
    first, second, third = history
    turn = np.arccos((first + third) / (2 * second)) / every
    return 2 * np.sin(turn / 2) / dt / np.linalg.norm(WAVE)


def test_p_and_s_speeds(report):
    cells = np.array([24, 32])
    errors = np.abs(np.array([measured_speeds(n) for n in cells]) / SPEEDS - 1)
    orders = observed_order(1 / cells, errors)
    report(p_order=orders[0], p_error=errors[-1, 0], s_order=orders[1], s_error=errors[-1, 1])
    assert errors[-1].max() < 2e-4
    assert orders == pytest.approx([4, 4], abs=0.1)
