"""i psi_t = -psi_xx / 2: a Gaussian packet spreads, and is reflected by a hard wall at x = 0."""

import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Dirichlet, Grid, Operator, TimeFunction, runge_kutta

START, MOMENTUM, DURATION = 8.0, -4.0, 2.0


def free_packet(x, time):
    spread, offset = 1 + 1j * time, x - START
    phase = MOMENTUM * (offset - MOMENTUM * time / 2)
    return np.exp(1j * phase - (offset - MOMENTUM * time) ** 2 / (2 * spread)) / np.sqrt(spread)


def reflected_packet(x, time):
    return free_packet(x, time) - free_packet(-x, time)


def test_packet_meets_a_wall(report):
    cells, errors, steps = np.array([300, 400]), [], 2000
    for n in cells:
        grid = Grid(shape=(n + 1,), extent=(20.0,), dtype=np.float64)
        (x,) = positions(grid)
        psi = TimeFunction(name="psi", grid=grid, space_order=6, dtype=complex, bc=Dirichlet(0))
        psi.latest = reflected_packet(x, 0)
        before = np.linalg.norm(psi.latest)
        Operator(runge_kutta({psi: 0.5j * psi.dx2})).advance(steps, dt=DURATION / steps)
        errors.append(relative_error(psi.latest, reflected_packet(x, DURATION)))
    order, drift = observed_order(1 / cells, errors), abs(np.linalg.norm(psi.latest) / before - 1)
    report(order=order, error=errors[-1], drift_of_the_norm=drift)
    assert order == pytest.approx(6, abs=0.1)
    assert drift < 1e-9
