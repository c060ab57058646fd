"""Yee's scheme in a box with perfectly conducting walls."""

import numpy as np
import pytest
from helpers import observed_order, positions, relative_error

from stencilgen import Dirichlet, Eq, Grid, Neumann, Operator, VectorTimeFunction, curl

EXTENT = np.array([1.0, 1.2, 0.8])
WAVE = np.pi * np.array([1, 2, 1]) / EXTENT
AMPLITUDE = np.cross(WAVE, [1.0, 2.0, -1.5])  # Across the wave vector, so div E = 0.
OMEGA = np.linalg.norm(WAVE)


def mode(component, along, across, axis):
    """A product of `along` in the component's own direction, and `across` in the others."""
    grid = component.grid
    shifts = np.multiply(component.staggered[1:], grid.spacing) / 2
    phases = (k * (p + shift) for k, p, shift in zip(WAVE, positions(grid), shifts, strict=True))
    return np.prod([(along if i == axis else across)(p) for i, p in enumerate(phases)], axis=0)


def cavity_errors(cells):
    """Of E after a period and an eighth: against the exact frequency, and against the scheme's."""
    grid = Grid(shape=(cells + 1,) * 3, extent=EXTENT, dtype=np.float64)
    x, y, z = axes = grid.dimensions
    walls = [{d: Neumann(0) if d == own else Dirichlet(0) for d in axes} for own in axes]
    e = VectorTimeFunction(name="e", grid=grid, space_order=2, bc=walls)
    h = VectorTimeFunction(name="h", grid=grid, space_order=2, staggered=[(y, z), (x, z), (x, y)])
    steps, step = 3 * cells, grid.time_dim.spacing
    dt = 2.25 * np.pi / OMEGA / steps
    start = np.array([AMPLITUDE[i] * mode(e[i], np.cos, np.sin, i) for i in range(3)])
    # H stands half a step behind E, at minus what it is half a step ahead.
    wave = 2 * np.sin(WAVE * grid.spacing / 2) / grid.spacing
    start_h = np.cross(wave, AMPLITUDE) * dt / 2
    for i in range(3):
        e[i].latest, h[i].latest = start[i], start_h[i] * mode(h[i], np.sin, np.cos, i)
    yee = [Eq(h.forward, h - step * curl(e)), Eq(e.forward, e + step * curl(h.forward))]
    Operator(yee).advance(steps, dt=dt)
    found = np.array([component.latest for component in e])
    # On the grid, a small part of E is along the wave vector, and so does not move.
    still = wave * (wave @ AMPLITUDE) / (wave @ wave) / AMPLITUDE
    turned = np.cos(2 * steps * np.arcsin(np.linalg.norm(wave) * dt / 2))
    discrete = start * (still + (1 - still) * turned)[:, None, None, None]
    exact = start * np.cos(OMEGA * steps * dt)
    return relative_error(found, exact), relative_error(found, discrete)


def test_mode_rings_at_its_frequency(report):
    cells = np.array([16, 24])
    errors, round_offs = zip(*map(cavity_errors, cells), strict=True)
    order = observed_order(1 / cells, errors)
    report(order=order, error=errors[-1], against_the_scheme=max(round_offs))
    assert order == pytest.approx(2, abs=0.05)
    assert max(round_offs) < 1e-13
