"""Reactions, phases, images and automata."""

import numpy as np
import sympy

from . import bump, random


def program_gray_scott(dsl):
    grid = dsl.Grid(shape=(14, 12), extent=(13.0, 11.0))
    c = dsl.VectorTimeFunction(name="c", grid=grid, space_order=2, staggered=(dsl.NODE, dsl.NODE))
    u, v = c
    u.data[:], v.data[:] = 1 - 0.5 * bump(grid.shape), 0.25 * bump(grid.shape)
    feed, kill = dsl.Constant(name="F", value=0.04), dsl.Constant(name="k", value=0.06)
    reaction = sympy.Matrix([-u * v**2 + feed * (1 - u), u * v**2 - (feed + kill) * v])
    op = dsl.Operator(dsl.Eq(c.forward, c + sympy.diag(0.16, 0.08) * c.laplace + reaction))
    op.apply(time_M=9)
    feed.data = 0.03
    op.apply(time_m=10, time_M=19, k=0.055)
    return [u.data[0], v.data[0]]


def program_cardiac_activation(dsl):
    grid = dsl.Grid(shape=(14, 12), extent=(13.0, 11.0), dtype=np.float64)
    time = grid.time_dim
    v, w = (dsl.TimeFunction(name=name, grid=grid, space_order=2) for name in "vw")
    v.data[0] = 1.2 * bump(grid.shape, 0.2, 0.3)
    nodes = [[dsl.NODE] * 2] * 2
    fibres = dsl.TensorFunction(name="D", grid=grid, space_order=2, staggered=nodes)
    fibres[0, 0].data[:], fibres[0, 1].data[:], fibres[1, 1].data[:] = 0.6, 0.15, 0.3
    arrival = dsl.Function(name="arrival", grid=grid, dtype=np.int32)
    first = sympy.And(dsl.Gt(v.forward, 0.5), dsl.CondEq(arrival, 0))
    fired = dsl.ConditionalDimension("fired", parent=grid.dimensions[-1], condition=first)
    spread = dsl.div(fibres * dsl.grad(v, shift=0.5), shift=-0.5)
    equations = [
        dsl.Eq(v.forward, v + 0.2 * (spread + 4 * v * (1 - v) * (v - 0.1) - w)),
        dsl.Eq(w.forward, w + 0.004 * (v - 2 * w)),
        dsl.Eq(arrival, time + 1, implicit_dims=fired),
    ]
    dsl.Operator(equations).apply(time_M=24)
    return [v.data[1], arrival.data]


def program_cahn_hilliard(dsl):
    grid = dsl.Grid(shape=(14, 12), extent=(13.0, 11.0), dtype=np.float64)
    c = dsl.TimeFunction(name="c", grid=grid, space_order=4)
    c.data[0] = random(grid.shape, 0, -0.4, 0.4)
    phase = sympy.Symbol("phase")
    well = sympy.diff((phase**2 - 1) ** 2 / 4, phase)
    mu = c**3 - c - 0.5 * c.laplacian(order=2)
    energy = dsl.Function(name="energy", dimensions=(grid.time_dim,), shape=(20,), dtype=np.float64)
    equations = [
        dsl.Eq(c.forward, c + 0.02 * mu.laplacian(order=2)),
        dsl.Inc(energy, well.subs(phase, c) ** 2 + 0.25 * (c.dx**2 + c.dy**2)),
    ]
    dsl.Operator(equations).apply(time_M=19)
    return [c.data[0], energy.data]


def program_level_set_curvature_flow(dsl):
    grid = dsl.Grid(shape=(14, 12), extent=(13.0, 11.0), dtype=np.float64)
    phi = dsl.TimeFunction(name="phi", grid=grid, space_order=2)
    phi.data[:] = 0.5 - bump(grid.shape, 0.25)
    size = dsl.sqrt(phi.dxc**2 + phi.dyc**2 + 1e-3)
    curvature = (phi.dxc / size).dxc + (phi.dyc / size).dyc
    upwind = sum(
        dsl.Max(getattr(phi, f"d{d}l")(fd_order=1), 0) ** 2 + dsl.Min(phi.diff(d), 0) ** 2
        for d in grid.dimensions
    )
    rate = 0.3 * curvature * size - 0.5 * dsl.sqrt(upwind)
    dsl.Operator(dsl.Eq(phi.forward, phi + 0.1 * rate, subdomain=grid.interior)).apply(time_M=9)
    return [phi.data[0]]


def program_epidemic_by_age(dsl):
    grid = dsl.Grid(shape=(9, 8), extent=(8.0, 7.0), dtype=np.float64)
    x, y = grid.dimensions
    t = grid.stepping_dim
    age, other = dsl.dimensions("age other")
    layout = {"grid": grid, "dimensions": (t, x, y, age), "shape": (2, 9, 8, 3), "space_order": 2}
    well, ill = dsl.TimeFunction(name="well", **layout), dsl.TimeFunction(name="ill", **layout)
    contact = dsl.Function(name="contact", dimensions=(age, other), shape=(3, 3), dtype=np.float64)
    contact.data[:] = random((3, 3), 0, 0.05, 0.3)
    well.data[0], ill.data[0, ..., 1] = 1, 0.1 * bump(grid.shape)
    cases = well * sum(contact[age, k] * ill[t, x, y, k] for k in range(3))
    equations = [
        dsl.Eq(well.forward, well - cases),
        dsl.Eq(ill.forward, 0.9 * ill + cases + 0.1 * ill.laplace),
    ]
    dsl.Operator(equations).apply(time_M=9)
    return [ill.data[0]]


def program_perona_malik(dsl):
    grid = dsl.Grid(shape=(14, 12), extent=(13.0, 11.0))
    x, y = grid.dimensions
    u = dsl.TimeFunction(name="u", grid=grid, space_order=2)
    u.data[0] = (bump(grid.shape) > 0.3) + random(grid.shape, 0, -0.1, 0.1)
    rate = 0
    for d in (x, y):
        slope = dsl.Derivative(u, d, x0={d: d + d.spacing / 2})
        rate += dsl.Derivative(slope / (1 + (slope / 0.2) ** 2), d, x0={d: d - d.spacing / 2})
    dsl.Operator(dsl.Eq(u.forward, u + 0.2 * rate)).apply(time_M=7)
    return [u.data[0]]


def program_edges_and_pyramid(dsl):
    grid = dsl.Grid(shape=(14, 12), extent=(13.0, 11.0))
    x, y = grid.dimensions
    image, blurred, edges, angle = (
        dsl.Function(name=name, grid=grid, space_order=2)
        for name in ("image", "blurred", "edges", "angle")
    )
    image.data[:] = dsl.gaussian_smooth(random(grid.shape).astype(np.float32), sigma=0.8)
    dsl.smooth(blurred, image, axis=y)
    gx = blurred.dx(weights=[-1, 0, 1]).subs(y, y - 1) + 2 * blurred.dxc
    gy = blurred.dyc + blurred.dyc.shift(x, x.spacing)
    halves = [dsl.ConditionalDimension(f"{d}h", parent=d, factor=2) for d in (x, y)]
    coarse = dsl.Grid(shape=(7, 6), extent=(12.0, 10.0), dimensions=halves)
    small = dsl.Function(name="small", grid=coarse)
    equations = [
        dsl.Eq(edges, dsl.sqrt(gx**2 + gy**2)),
        dsl.Eq(angle, sympy.atan2(gy, gx + 3)),
        dsl.Eq(small, edges),
    ]
    dsl.Operator(equations).apply()
    return [edges.data, angle.data, small.data]


def program_convolution_and_pooling(dsl):
    c, k, i, j, m, n = dsl.dimensions("c k i j m n")

    def array(name, dimensions, shape, seed=None):
        f = dsl.Function(name=name, dimensions=dimensions, shape=shape, dtype=np.float32)
        f.data[:] = 0 if seed is None else random(shape, seed, -1, 1)
        return f

    image = array("image", (c, *dsl.dimensions("row column")), (2, 10, 10), 0)
    kernel = array("kernel", (k, c, m, n), (3, 2, 3, 3), 1)
    feature = array("feature", (k, i, j), (3, 8, 8))
    p, q = dsl.dimensions("p q")
    pooled = array("pooled", (k, p, q), (3, 4, 4))
    dsl.Operator(dsl.Inc(feature, kernel * image[c, i + m, j + n])).apply()
    window = [feature[k, 2 * p + a, 2 * q + b] for a in (0, 1) for b in (0, 1)]
    dsl.Operator(dsl.Eq(pooled, dsl.Max(0, *window))).apply()
    return [feature.data, pooled.data]


def program_histogram_equalisation(dsl):
    grid = dsl.Grid(shape=(12, 10), dtype=np.int32)
    x, y = grid.dimensions
    image, flat = (dsl.Function(name=name, grid=grid) for name in ("image", "flat"))
    image.data[:] = 16 * random(grid.shape) ** 2
    level = dsl.SpaceDimension("level")
    counts, below = (
        dsl.Function(name=name, dimensions=(level,), shape=(16,), dtype=np.int32)
        for name in ("counts", "below")
    )
    dsl.Operator(dsl.Inc(counts[image[x, y]], 1, implicit_dims=(x, y))).apply()
    dsl.Operator(dsl.Eq(below, below[level - 1] + counts)).apply()
    dsl.Operator(dsl.Eq(flat, below[image])).apply()
    return [counts.data, flat.data]


def program_game_of_life(dsl):
    grid = dsl.Grid(shape=(16, 14), dtype=np.int32)
    x, y = grid.dimensions
    t = grid.stepping_dim
    cell = dsl.TimeFunction(name="cell", grid=grid)
    cell.data[0] = random(grid.shape) < 0.4
    near = sum(cell[t, x + i, y + j] for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    survives = sympy.And(dsl.CondEq(near, 2), dsl.CondNe(cell, 0))
    lives = dsl.ConditionalDimension("lives", y, condition=sympy.Or(dsl.CondEq(near, 3), survives))
    equations = [dsl.Eq(cell.forward, 0), dsl.Eq(cell.forward, 1, implicit_dims=lives)]
    dsl.Operator(equations).apply(time_M=7)
    return [cell.data]


def program_rule_110(dsl):
    grid = dsl.Grid(shape=(32,), dtype=np.int32)
    (x,) = grid.dimensions
    time = grid.time_dim
    row = dsl.TimeFunction(name="row", grid=grid, save=24)
    row.data[0, -2] = 1
    rule = dsl.Function(name="rule", dimensions=(dsl.Dimension("k"),), shape=(8,), dtype=np.int32)
    rule.data[:] = [110 >> k & 1 for k in range(8)]
    pattern = 4 * row[time, x - 1] + 2 * row[time, x] + row[time, x + 1]
    dsl.Operator(dsl.Eq(row.forward, rule[pattern])).apply()
    return [row.data]


def program_mandelbrot(dsl):
    grid = dsl.Grid(shape=(13, 9), extent=(3.0, 2.0), dtype=np.float64)
    x, y = grid.dimensions
    z = dsl.TimeFunction(name="z", grid=grid, dtype=np.complex128)
    count = dsl.Function(name="count", grid=grid, dtype=np.int32)
    c = x * x.spacing - 2.1 + sympy.I * (y * y.spacing - 1.05)
    small = dsl.Lt(dsl.Real(z) ** 2 + dsl.Imag(z) ** 2, 4)
    bounded = dsl.ConditionalDimension("bounded", parent=y, condition=small)
    equations = [
        dsl.Eq(z.forward, z),
        dsl.Eq(z.forward, z * z + c, implicit_dims=bounded),
        dsl.Inc(count, 1, implicit_dims=(grid.time_dim, bounded)),
    ]
    dsl.Operator(equations).apply(time_M=15)
    return [count.data]
