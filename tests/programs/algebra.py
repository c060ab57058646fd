"""Linear algebra and dynamic programming, on dimensions of their own."""

import numpy as np

from . import random


def array(dsl, name, dimensions, values, dtype=np.float64):
    f = dsl.Function(name=name, dimensions=dimensions, shape=np.shape(values), dtype=dtype)
    f.data[:] = values
    return f


def program_chained_products(dsl):
    i, j, k, m = dsl.dimensions("i j k m")
    a = array(dsl, "A", (i, j), random((5, 6), 0))
    b, c = (array(dsl, name, (j, k), random((6, 4), n)) for n, name in enumerate("BC", 1))
    e = array(dsl, "E", (k, m), random((4, 7), 3))
    d, f = array(dsl, "D", (i, k), np.zeros((5, 4))), array(dsl, "F", (i, m), np.zeros((5, 7)))
    dsl.Operator([dsl.Inc(d, a * b + a * c), dsl.Inc(f, d * e)]).apply()
    return [d.data, f.data]


def program_power_iteration(dsl):
    i, j, one = dsl.dimensions("i j one")
    a = array(dsl, "A", (i, j), random((7, 7)))
    v, w = array(dsl, "v", (j,), np.ones(7)), array(dsl, "w", (i,), np.zeros(7))
    top = array(dsl, "top", (one,), [0.0])
    multiply = dsl.Operator([dsl.Eq(w, 0), dsl.Inc(w, a * v)])
    largest = dsl.Operator(dsl.ReduceMax(top[0], dsl.Abs(w)))
    scale = dsl.Operator(dsl.Eq(v, w[j] / top[0]))
    for _ in range(8):
        top.data[:] = 0
        for op in (multiply, largest, scale):
            op.apply()
    return [v.data, top.data]


def program_tridiagonal_systems(dsl):
    grid = dsl.Grid(shape=(4, 12), dtype=np.float64)
    x, y = grid.dimensions
    diagonal, rhs, c, d, u = (
        dsl.Function(name=name, grid=grid) for name in ("diagonal", "rhs", "c", "d", "u")
    )
    diagonal.data[:], rhs.data[:] = random(grid.shape, 0, 2.5, 3), random(grid.shape, 1)
    pivot = diagonal + c[x, y - 1]
    dsl.Operator([dsl.Eq(c, -1 / pivot), dsl.Eq(d, (rhs + d[x, y - 1]) / pivot)]).apply()
    dsl.Operator(dsl.Eq(u, d - c * u[x, y + 1])).apply()
    return [u.data]


def program_page_rank(dsl):
    page, link = dsl.dimensions("page link")
    sources = array(dsl, "sources", (page, link), random((10, 3), 0, 0, 10), np.int32)
    weights = array(dsl, "weights", (page, link), random((10, 3), 1, 0.1, 0.5))
    old, new = (array(dsl, name, (page,), np.full(10, 0.1)) for name in ("old", "new"))
    op = dsl.Operator([dsl.Eq(new, 0.015), dsl.Inc(new, 0.85 * weights * old[sources])])
    for _ in range(4):
        op.apply()
        op.apply(old=new, new=old)
    return [old.data]


def program_edit_distance(dsl):
    words = [[ord(letter) for letter in word] for word in (" stencilling", " tensile")]
    grid = dsl.Grid(shape=(12, 8), dtype=np.int32)
    x, y = grid.dimensions
    a, b = array(dsl, "a", (x,), words[0], np.int32), array(dsl, "b", (y,), words[1], np.int32)
    cost = dsl.Function(name="cost", grid=grid)
    cost.data[:, 0], cost.data[0] = np.arange(12), np.arange(8)
    swap = cost[x - 1, y - 1] + dsl.Min((a - b) * (a - b), 1)
    best = dsl.Min(cost[x - 1, y] + 1, cost[x, y - 1] + 1, swap)
    dsl.Operator(dsl.Eq(cost, best)).apply(x_m=1, y_m=1)
    return [cost.data]


def program_multigrid_transfers(dsl):
    grid = dsl.Grid(shape=(17,), dtype=np.float64)
    fine, back = (dsl.Function(name=name, grid=grid) for name in ("fine", "back"))
    fine.data[:] = random(17)
    i = dsl.Dimension("i")
    coarse = array(dsl, "coarse", (i,), np.zeros(9))
    restrict = dsl.Eq(coarse, (fine[2 * i - 1] + 2 * fine[2 * i] + fine[2 * i + 1]) / 4)
    dsl.Operator(restrict).apply(i_m=1, i_M=7)
    prolong = [dsl.Eq(back[2 * i], coarse), dsl.Eq(back[2 * i + 1], (coarse + coarse[i + 1]) / 2)]
    dsl.Operator(prolong).apply(i_M=7)
    return [coarse.data, back.data, dsl.norm(back, order=1)]


def program_covariance(dsl):
    sample, a, b = dsl.dimensions("sample a b")
    data = array(dsl, "samples", (sample, a), random((20, 4)))
    mean, least = array(dsl, "mean", (a,), np.zeros(4)), array(dsl, "least", (a,), np.ones(4))
    cov = array(dsl, "cov", (a, b), np.zeros((4, 4)))
    dsl.Operator([dsl.Inc(mean, data / sample.symbolic_size), dsl.ReduceMin(least, data)]).apply()
    centred = data - mean
    upper = dsl.ConditionalDimension("upper", parent=b, condition=dsl.Ge(b, a))
    dsl.Operator(dsl.Inc(cov, centred * centred.subs(a, b) / 19, implicit_dims=upper)).apply()
    return [mean.data, least.data, cov.data]
