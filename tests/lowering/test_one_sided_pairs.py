"""Two fields that feed each other through one-sided differences which lean the same way."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stencilgen import (
    NODE,
    Eq,
    Grid,
    Inc,
    Operator,
    TimeFunction,
    left,
    runge_kutta,
    solve,
)

LINE = Grid(shape=(16,), extent=(2 * np.pi,), periodic=True, dtype=np.float64)
(x,), dt = LINE.dimensions, LINE.time_dim.spacing


def fields(grid=LINE, order=2, places=(None, None)):
    pairs = zip("uq", places, strict=True)
    return [TimeFunction(name=n, grid=grid, space_order=order, staggered=at) for n, at in pairs]


def heat(u, q):
    return [Eq(q, -u.dx), Eq(u.forward, u - dt * q.dx)]


def wave(u, q):
    return [Eq(q.forward, q + dt * u.dx), Eq(u.forward, u + dt * q.forward.dx)]


UNSTABLE = {
    "heat": lambda: heat(*fields()),
    "wave": lambda: wave(*fields(order=1)),
    "both backward": lambda: wave(*fields(places=(NODE, NODE))),
    "stretched": lambda: heat(*fields(Grid(nodes=np.arange(6.0) ** 2))),
}


@pytest.mark.parametrize("equations", UNSTABLE.values(), ids=UNSTABLE)
def test_they_give_a_warning(equations):
    with pytest.warns(UserWarning, match=r"`q` and `u`.*staggered=x.*\.dxc.*side="):
        Operator(equations(), language="numpy")


def test_however_the_step_is_written():
    u, q = fields(Grid(shape=(6, 6)))
    step = u.grid.time_dim.spacing
    for equations in (
        runge_kutta({u: q.dy, q: u.dy}, order=2),
        [Eq(q, -(1 + u**2) * u.dy), Eq(u.forward, solve(u.dt + q.dy - u.dx2, u.forward))],
        [Eq(q, -u.dy), Eq(q[q.time_dim, x, 0], 0), Eq(u.forward, u - step * q.dy, u.grid.interior)],
    ):
        with pytest.warns(UserWarning, match=r"each computed from the other's `\.dy`"):
            Operator(equations, language="numpy")


@pytest.mark.parametrize(
    ("places", "derivative"),
    [((NODE, x), lambda f: f.dx), ((None, None), lambda f: f.dxc)],
    ids=["staggered", "centred"],
)
def test_the_remedies_give_heat_flow(places, derivative):
    u, q = fields(places=places)
    u.latest = np.sin(LINE.nodes[0])
    equations = [Eq(q, -derivative(u)), Eq(u.forward, u - dt * derivative(q))]
    Operator(equations, language="numpy").advance(50, dt=0.02)
    assert_allclose(u.latest, np.exp(-1) * np.sin(LINE.nodes[0]), atol=0.02)


STABLE = {
    "opposite ways": lambda u, q: [Eq(q, u.dx), Eq(u.forward, u - dt * q.dx.T)],
    "a side": lambda u, q: [Eq(q, u.dx), Eq(u.forward, u + dt * q.dx(side=left, fd_order=1))],
    "upwind": lambda u, q: runge_kutta({u: 2 * u.dx + q.dx, q: 2 * q.dx + u.dx}, order=2),
    "upwind flux": lambda u, q: [Eq(q, -u - 0.01 * u.dx), Eq(u.forward, u - dt * q.dx)],
    "viscous": lambda u, q: runge_kutta({u: q.dx + u.dx2, q: u.dx + q.dx2}, order=2),
    "no cycle": lambda u, q: [Eq(q, u.dx), Eq(u.forward, u), Eq(q, 1), Inc(u.forward, q.dx)],
}


@pytest.mark.parametrize("equations", STABLE.values(), ids=STABLE)
def test_stable_schemes_run(equations):
    u, q = fields()
    u.latest = (-1.0) ** np.arange(16)  # The wave that an unstable pair amplifies most.
    Operator(equations(u, q), language="numpy").advance(20, dt=0.02)
    assert np.abs(u.latest).max() <= 1


def test_the_numbers_are_those_of_the_scheme_as_written():
    u, q = fields()
    u.latest = (-1.0) ** np.arange(16)
    with pytest.warns(UserWarning, match="blows up"):
        op = Operator(heat(u, q), language="numpy")
    op.advance(1, dt=LINE.spacing[0] ** 2)
    assert_allclose(np.abs(u.latest), 5)


def test_a_warning_comes_once_and_leaves_the_callers_globals_alone():
    names = {"Operator": Operator, "equations": heat(*fields())}
    script = compile("for _ in 'ab': Operator(equations, language='numpy')", "script.py", "exec")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("default")
        exec(script, names, {})
    assert [warning.filename for warning in heard] == ["script.py"]
    assert names.keys() == {"Operator", "equations", "__builtins__"}
