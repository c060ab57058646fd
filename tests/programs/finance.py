"""Option prices and portfolios."""

import numpy as np

from . import random


def program_black_scholes(dsl):
    rate, sigma, strike, nt, pad = 0.1, 0.2, 100.0, 30, 2
    s = dsl.SpaceDimension(name="s", spacing=dsl.Constant(name="h_s", value=4.0))
    grid = dsl.Grid(shape=(25,), origin=(52.0,), extent=(96.0,), dimensions=(s,))
    time = grid.time_dim
    v = dsl.TimeFunction(name="v", grid=grid, space_order=2, time_order=1, save=nt)
    v.data[0] = np.maximum(52 + 4 * np.arange(25) - strike, 0)
    price = 52 + s * s.spacing
    pde = v.dt - 0.5 * sigma**2 * price**2 * v.ds2 - rate * price * v.dsc + rate * v
    last = s.symbolic_max - pad
    equations = [dsl.Eq(v.forward, dsl.solve(pde, v.forward))]
    equations += [
        dsl.Eq(v[time + 1, last + k], 2 * v[time + 1, last + k - 1] - v[time + 1, last + k - 2])
        for k in (1, 2)
    ]
    dsl.Operator(equations).apply(dt=0.005)
    return [v.data[::4]]


def program_american_put(dsl):
    grid = dsl.Grid(shape=(33,), extent=(2.0,), origin=(-1.0,), dtype=np.float64)
    (x,) = grid.dimensions
    v = dsl.TimeFunction(name="v", grid=grid, space_order=4)
    payoff, kept = (dsl.Function(name=name, grid=grid) for name in ("payoff", "kept"))
    exercised = dsl.Function(name="exercised", grid=grid, dtype=np.int32)
    dsl.assign(payoff, dsl.Max(1 - dsl.exp(x * x.spacing - 1), 0))
    v.data[0] = payoff.data
    held = dsl.solve(v.dt - 0.045 * v.dx2 - 0.015 * v.dx + 0.06 * v, v.forward)
    early = dsl.ConditionalDimension(name="early", parent=x, condition=dsl.Lt(kept, payoff))
    equations = [
        dsl.Eq(kept, held),
        dsl.Inc(exercised, 1, implicit_dims=(grid.time_dim, early)),
        dsl.Eq(v.forward, dsl.Max(kept, payoff)),
    ]
    dsl.Operator(equations).apply(time_M=39, dt=0.01)
    return [v.data, exercised.data]


def program_heston(dsl):
    s, w = dsl.SpaceDimension(name="s"), dsl.SpaceDimension(name="w")
    tau = dsl.TimeDimension(name="tau", spacing=dsl.Constant(name="dtau", value=2.0**-9))
    grid = dsl.Grid(
        shape=(17, 9), extent=(2.0, 0.5), dimensions=(s, w), time_dimension=tau, dtype=np.float64
    )
    u = dsl.TimeFunction(name="u", grid=grid, space_order=2)
    u.data[:] = np.maximum(np.linspace(0, 2, 17) - 1, 0)[:, None]
    spot, var = s * s.spacing, w * w.spacing
    mixed = dsl.Derivative(u, s, w, x0={s: s - s.spacing / 2})
    diffusion = var * (spot**2 * u.ds2 / 2 - 0.21 * spot * mixed + 0.045 * u.dw2)
    drift = 0.03 * spot * u.dsc + 2 * (0.2 - var) * u.dwc - 0.03 * u
    step = dsl.Eq(u.forward, u + tau.spacing * (diffusion + drift), subdomain=grid.interior)
    dsl.Operator(step).apply(tau_M=24)
    return [u.data]


def program_monte_carlo_barrier(dsl):
    paths, nt = 40, 16
    grid = dsl.Grid(shape=(paths,), dtype=np.float64)
    spot = dsl.TimeFunction(name="spot", grid=grid, space_order=0)
    shock = dsl.TimeFunction(name="shock", grid=grid, space_order=0, save=nt)
    shock.data[:] = random((nt, paths), 0, -1.7, 1.7)
    spot.data[0] = 100
    highest, total, value = (dsl.Function(name=n, grid=grid) for n in ("high", "total", "value"))
    equations = [
        dsl.Eq(spot.forward, spot * dsl.exp(0.001 + 0.04 * shock)),
        dsl.Eq(highest, dsl.Max(highest, spot.forward)),
        dsl.Inc(total, spot.forward / (nt - 1)),
    ]
    dsl.Operator(equations).apply()
    alive = dsl.ConditionalDimension("alive", parent=grid.dimensions[0], condition=highest < 118)
    dsl.Operator(dsl.Eq(value, dsl.Max(total - 95, 0), implicit_dims=alive)).apply()
    return [value.data, dsl.sumall(value) / paths, dsl.mmax(highest), dsl.mmin(total)]


def program_binomial_tree(dsl):
    steps = 20
    grid = dsl.Grid(shape=(steps + 1,), dtype=np.float64)
    (node,) = grid.dimensions
    time = grid.time_dim
    v = dsl.TimeFunction(name="v", grid=grid, save=steps + 1)
    v.data[-1] = np.maximum(100 * 1.05 ** (2 * np.arange(steps + 1) - steps) - 100, 0)
    inside = dsl.ConditionalDimension(name="inside", parent=node, condition=dsl.Lt(node, time))
    mean = 0.52 * v[time, node + 1] + 0.48 * v[time, node]
    dsl.Operator(dsl.Eq(v.backward, 0.997 * mean, implicit_dims=inside)).apply()
    return [v.data]
