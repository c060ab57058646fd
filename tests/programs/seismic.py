"""Waves in the earth, and the images made from them."""

import numpy as np
import sympy

from . import bump, random, ricker


def survey(dsl, grid, nt, receivers=5, **options):
    """A Ricker source near the middle of the grid, and a slanting line of receivers."""
    low, size = np.array(grid.origin), np.array(grid.extent)
    src = dsl.SparseTimeFunction(name="src", grid=grid, npoint=1, nt=nt, **options)
    src.coordinates.data[:] = low + size * 0.46875
    src.data[:, 0] = ricker(nt, 0.1)
    rec = dsl.SparseTimeFunction(name="rec", grid=grid, npoint=receivers, nt=nt, **options)
    rec.coordinates.data[:] = low + size * 0.3125
    rec.coordinates.data[:, 0] = low[0] + size[0] * np.linspace(0.25, 0.75, receivers)
    return src, rec


def layered(dsl, grid, name, top, bottom, **options):
    f = dsl.Function(name=name, grid=grid, **options)
    f.data_with_halo[:] = top
    f.data[..., grid.shape[-1] // 2 :] = bottom
    return f


def program_sponge_and_snapshots(dsl):
    nbl, nt = 4, 33
    grid = dsl.Grid(shape=(19, 17), extent=(180.0, 160.0), origin=(-40.0, -40.0))
    vp = dsl.Function(name="vp", grid=grid, space_order=4)
    dsl.initialize_function(vp, random((11, 9), 0, 1.5, 2.5).astype(np.float32), nbl)
    damp = dsl.Function(name="damp", grid=grid)
    ramps = [dsl.Eq(damp, 0.0)]
    for d in grid.dimensions:
        low = dsl.SubDimension.left(name=f"abc_{d.name}_l", parent=d, thickness=nbl)
        high = dsl.SubDimension.right(name=f"abc_{d.name}_r", parent=d, thickness=nbl)
        for side, depth in ((low, low - d.symbolic_min), (high, d.symbolic_max - high)):
            pos = dsl.Abs((nbl - depth + 1) / float(nbl))
            value = pos - dsl.sin(2 * np.pi * pos) / (2 * np.pi)
            ramps.append(dsl.Inc(damp.subs({d: side}), value / d.spacing))
    dsl.Operator(ramps, name="initdamp")()
    u = dsl.TimeFunction(name="u", grid=grid, time_order=2, space_order=4)
    factor = dsl.Constant(name="factor", value=16, dtype=np.int32)
    sub = dsl.ConditionalDimension("t_sub", parent=grid.time_dim, factor=factor)
    snaps = dsl.TimeFunction(name="snaps", grid=grid, time_order=2, save=3, time_dim=sub)
    src, rec = survey(dsl, grid, nt, interpolation="sinc")
    dt = grid.stepping_dim.spacing
    step = dsl.Eq(u.forward, dsl.solve(u.dt2 / vp**2 - u.laplace + damp * u.dt, u.forward))
    equations = [step, dsl.Eq(snaps, u)]
    equations += src.inject(field=u.forward, expr=src * dt**2 * vp**2) + rec.interpolate(expr=u)
    dsl.Operator(equations, subs=grid.spacing_map)(time=nt - 2, dt=2.0)
    return [damp.data, snaps.data[1], rec.data]


def program_pml(dsl):
    width, nt = 3, 30

    class Part(dsl.SubDomain):
        def __init__(self, name, along_x, along_z):
            self.name, self.parts = name, (along_x, along_z)
            super().__init__()

        def define(self, dimensions):
            return {d: part or d for d, part in zip(dimensions, self.parts, strict=True)}

    middle = ("middle", width, width)
    parts = [
        Part("inner", middle, ("middle", 0, width)),
        Part("west", ("left", width), None),
        Part("east", ("right", width), None),
        Part("base", middle, ("right", width)),
    ]
    grid = dsl.Grid(shape=(17, 13), extent=(16.0, 12.0), subdomains=parts, dtype=np.float64)
    x, z = grid.dimensions
    t, dt = grid.stepping_dim, grid.time_dim.spacing
    u = dsl.TimeFunction(name="u", grid=grid, time_order=2, space_order=2, staggered=dsl.NODE)
    px, pz = (
        dsl.TimeFunction(name=name, grid=grid, time_order=2, space_order=2, staggered=(x, z))
        for name in ("phi1", "phi2")
    )
    sx = dsl.Function(name="sx", grid=grid, dimensions=(x,), shape=(17,), space_order=2)
    sz = dsl.Function(name="sz", grid=grid, dimensions=(z,), shape=(13,), space_order=2)
    sx.data[:3], sx.data[-3:], sz.data[-3:] = (0.9, 0.4, 0.1), (0.1, 0.4, 0.9), (0.1, 0.4, 0.9)
    free = dsl.solve(u.dt2 - u.laplace, u.forward)
    pde = u.dt2 + (sx + sz) * u.dtc + sx * sz * u - u.laplace - px.dx - pz.dy
    equations = [dsl.Eq(u.forward, free, subdomain=grid.subdomains["inner"])]
    layers = [grid.subdomains[name] for name in ("west", "east", "base")]
    equations += [dsl.Eq(u.forward, dsl.solve(pde, u.forward), subdomain=s) for s in layers]
    for s in layers:
        equations.append(dsl.Eq(px.forward, px - dt * (sx * px - (sz - sx) * u.dx), subdomain=s))
        equations.append(dsl.Eq(pz.forward, pz - dt * (sz * pz - (sx - sz) * u.dy), subdomain=s))
    equations.append(dsl.Eq(u[t + 1, x, 0], u[t + 1, x, 1]))
    src, rec = survey(dsl, grid, nt)
    dsl.Operator(equations + src.inject(u.forward, src) + rec.interpolate(u)).apply(dt=0.5)
    return [u.data[0], px.data[0], rec.data]


def program_reverse_time_migration(dsl):
    nt, dt = 28, 0.25
    grid = dsl.Grid(shape=(17, 13), extent=(16.0, 12.0), dtype=np.float64)
    m = layered(dsl, grid, "m", 0.44, 0.25, space_order=4)
    smooth = layered(dsl, grid, "smooth", 0.44, 0.25, space_order=4)
    dsl.gaussian_smooth(smooth, sigma=(1, 2))
    src, rec = survey(dsl, grid, nt)
    u = dsl.TimeFunction(name="u", grid=grid, time_order=2, space_order=4, save=nt)
    step = dsl.Eq(u.forward, dsl.solve(m * u.dt2 - u.laplace, u.forward))
    forward = dsl.Operator([step, src.inject(u.forward, src * dt**2 / m), rec.interpolate(u)])
    forward.apply(dt=dt)
    observed = rec.data.copy()
    u.data.fill(0)
    forward.apply(dt=dt, m=smooth)
    residual = dsl.SparseTimeFunction(
        name="residual", grid=grid, npoint=5, nt=nt, coordinates=rec.coordinates.data
    )
    residual.data[:] = rec.data - observed
    v = dsl.TimeFunction(name="v", grid=grid, time_order=2, space_order=4)
    image, gradient = (dsl.Function(name=name, grid=grid) for name in ("image", "gradient"))
    equations = [
        dsl.Eq(v.backward, dsl.solve(m * v.dt2 - v.laplace + 0.02 * v.dt.T, v.backward)),
        residual.inject(field=v.backward, expr=residual * dt**2 / m),
        dsl.Eq(image, image - u * v),
        dsl.Inc(gradient, -u.dt2 * v + dsl.grad(u).dot(dsl.grad(v))),
    ]
    dsl.Operator(equations).apply(dt=dt, m=smooth)
    return [image.data, gradient.data, dsl.norm(residual), dsl.inner(image, gradient)]


def program_born_with_fourth_order_time(dsl):
    grid = dsl.Grid(shape=(17, 13), extent=(16.0, 12.0), dtype=np.float64)
    s = grid.stepping_dim.spacing
    m = layered(dsl, grid, "m", 0.44, 0.25, space_order=4)
    dm = dsl.Function(name="dm", grid=grid, space_order=0)
    dm.data[:, 7] = 0.05
    u, du = (dsl.TimeFunction(name=n, grid=grid, time_order=2, space_order=4) for n in ("u", "du"))

    def step(f, source):
        space = f.laplace + s**2 / 12 * f.biharmonic(1 / m)
        return dsl.Eq(f.forward, dsl.solve(m * f.dt2 - space - source, f.forward))

    src, rec = survey(dsl, grid, 26)
    equations = [step(u, 0), src.inject(u.forward, src * s**2 / m), step(du, -dm * u.dt2)]
    dsl.Operator([*equations, rec.interpolate(du)]).apply(dt=0.25)
    return [du.data[0], rec.data]


def program_free_surface_and_running_fourier_transform(dsl):
    nt = 26
    grid = dsl.Grid(shape=(13, 11), extent=(12.0, 10.0))
    x, z = grid.dimensions
    t, time = grid.stepping_dim, grid.time_dim
    u = dsl.TimeFunction(name="u", grid=grid, time_order=2, space_order=4, save=dsl.Buffer(2))
    f = dsl.Dimension(name="f")
    frequencies = dsl.Function(name="freq", dimensions=(f,), shape=(2,), dtype=np.float32)
    frequencies.data[:] = (0.15, 0.25)
    modes = dsl.Function(
        name="modes", grid=grid, dimensions=(f, x, z), shape=(2, 13, 11), dtype=np.complex64
    )
    src, _ = survey(dsl, grid, nt)
    equations = [dsl.Eq(u.forward, dsl.solve(u.dt2 - u.laplace, u.forward))]
    equations += src.inject(u.forward, src)
    equations += [dsl.Eq(u[t + 1, x, -k], -u[t + 1, x, k]) for k in (1, 2)]
    equations.append(dsl.Eq(u[t + 1, x, 0], 0))
    phase = 2 * np.pi * frequencies * time * time.spacing
    equations.append(dsl.Inc(modes, dsl.exp(-sympy.I * phase) * u))
    dsl.Operator(equations).apply(dt=0.4)
    return [modes.data]


def program_viscoacoustic(dsl):
    grid = dsl.Grid(shape=(17, 13), extent=(16.0, 12.0))
    s = grid.stepping_dim.spacing
    vp, qp = layered(dsl, grid, "vp", 1.5, 2.0), layered(dsl, grid, "qp", 20, 60)
    b = layered(dsl, grid, "b", 1.0, 0.6, space_order=4)
    v = dsl.VectorTimeFunction(name="v", grid=grid, time_order=1, space_order=4)
    p, r = (dsl.TimeFunction(name=n, grid=grid, space_order=4, staggered=dsl.NODE) for n in "pr")
    f0 = 0.4
    t_s = (dsl.sqrt(1.0 + 1.0 / qp**2) - 1.0 / qp) / f0
    tt = 1.0 / (f0**2 * t_s) / t_s - 1.0
    bulk = vp**2 / b
    pdes = [
        (v, v.dt + b * dsl.grad(p)),
        (r, r.dt + (r + tt * bulk * dsl.div(v.forward)) / t_s),
        (p, p.dt + bulk * (tt + 1.0) * dsl.div(v.forward) + r.forward),
    ]
    equations = [dsl.Eq(f.forward, 0.995 * dsl.solve(pde, f.forward)) for f, pde in pdes]
    src, rec = survey(dsl, grid, 26)
    equations += src.inject(field=p.forward, expr=src * s) + rec.interpolate(expr=p)
    dsl.Operator(equations, subs=grid.spacing_map).apply(dt=0.25)
    return [p.data[0], v[1].data[0], rec.data]


def program_viscoelastic(dsl):
    grid = dsl.Grid(shape=(13, 13), extent=(12.0, 12.0), dtype=np.float64)
    s = grid.stepping_dim.spacing
    lam, b = layered(dsl, grid, "lam", 2.2, 3.0), layered(dsl, grid, "b", 1.0, 0.5)
    mu = layered(dsl, grid, "mu", 0.0, 1.5, avg_mode="safe_harmonic")
    t_s, t_ep, t_es = 2.4, 2.6, 2.7
    v = dsl.VectorTimeFunction(name="v", grid=grid, space_order=4)
    tau, r = (dsl.TensorTimeFunction(name=n, grid=grid, space_order=4) for n in ("tau", "r"))
    e = dsl.grad(v.forward) + dsl.grad(v.forward).transpose(inner=False)
    volume = dsl.diag(dsl.div(v.forward))
    pdes = [
        (v, v.dt - b * dsl.div(tau)),
        (r, r.dt + (r + lam * (t_ep / t_s - 1) * volume + mu * (t_es / t_s - 1) * e) / t_s),
        (tau, tau.dt - r.forward - lam * t_ep / t_s * volume - mu * t_es / t_s * e),
    ]
    equations = [dsl.Eq(f.forward, dsl.solve(pde, f.forward)) for f, pde in pdes]
    src, rec = survey(dsl, grid, 24)
    equations += src.inject(field=(tau[0, 0].forward, tau[1, 1].forward), expr=src * s)
    equations += rec.interpolate(expr=tau[0, 0] + tau[1, 1])
    dsl.Operator(equations).apply(dt=0.25)
    return [v[0].data[0], tau[0, 1].data[0], r[1, 1].data[0], rec.data]


def program_elastic_with_a_point_force(dsl):
    grid = dsl.Grid(shape=(17, 17), extent=(16.0, 16.0), dtype=np.float64)
    s = grid.stepping_dim.spacing
    b = layered(dsl, grid, "b", 1.0, 0.5, space_order=8)
    v = dsl.VectorTimeFunction(name="v", grid=grid, space_order=8)
    tau = dsl.TensorTimeFunction(name="tau", grid=grid, space_order=8)
    vx, vz = v.forward
    stress = sympy.Matrix(
        [[3 * vx.dx + vz.dy, 0.9 * (vx.dy + vz.dx)], [0.9 * (vx.dy + vz.dx), vx.dx + 2.4 * vz.dy]]
    )
    src, _ = survey(dsl, grid, 22)
    _, rec = survey(dsl, grid, 22, interpolation="sinc", r=3)
    equations = [dsl.Eq(v.forward, v + s * b * dsl.div(tau))]
    equations += src.inject(field=vz, expr=src * s * b)
    equations.append(dsl.Eq(tau.forward, tau + s * stress))
    equations += rec.interpolate(expr=v[0])
    dsl.Operator(equations).apply(dt=0.25)
    return [v[1].data[0], rec.data]


def program_tilted_anisotropy(dsl):
    grid = dsl.Grid(shape=(15, 13), extent=(14.0, 12.0))
    x = grid.dimensions[0]
    eps, delta, theta = (
        layered(dsl, grid, name, *values, space_order=4)
        for name, values in (("eps", (0.1, 0.25)), ("delta", (0.05, 0.1)), ("theta", (0.2, 0.7)))
    )
    p, q = (dsl.TimeFunction(name=name, grid=grid, time_order=2, space_order=4) for name in "pq")
    c, s = dsl.cos(theta), dsl.sin(theta)

    def along_axis(f):
        g = -(s * f.dx(fd_order=2, x0=x + x.spacing / 2) + c * f.dy(fd_order=2))
        return (s * g).dx(fd_order=2, x0=x + x.spacing / 2).T + (c * g).dy(fd_order=2).T

    across = p.laplace - along_axis(p)
    root = dsl.sqrt(1 + 2 * delta)
    equations = [
        dsl.Eq(f.forward, dsl.solve(0.4 * f.dt2 - space, f.forward))
        for f, space in (
            (p, (1 + 2 * eps) * across + root * along_axis(q)),
            (q, root * across + along_axis(q)),
        )
    ]
    src, rec = survey(dsl, grid, 20)
    equations += src.inject((p.forward, q.forward), src) + rec.interpolate(p + q)
    dsl.Operator(equations, opt=("advanced", {"cire-rotate": True})).apply(dt=0.2)
    return [p.data[0], rec.data]


def program_self_adjoint_with_tuned_weights(dsl):
    grid = dsl.Grid(shape=(15, 13), extent=(28.0, 24.0), dtype=np.float64)
    x = grid.dimensions[0]
    b = layered(dsl, grid, "b", 1.0, 0.6, space_order=4)
    u = dsl.TimeFunction(name="u", grid=grid, time_order=2, space_order=4)
    u.data[:] = bump(grid.shape)
    weights = np.array([-0.1, 1.4, -2.6, 1.4, -0.1])
    space = (b * u.dx(x0=x + x.spacing / 2)).dx(x0=x - x.spacing / 2) + b * u.dy2(weights=weights)
    loss = 0.05 * u.dt(x0=grid.stepping_dim - grid.stepping_dim.spacing / 2)
    step = dsl.Eq(u.forward, dsl.solve(b * (loss + u.dt2) - space, u.forward))
    dsl.Operator(step).apply(time_M=15, dt=0.75)
    return [u.data[1]]


def program_coupled_water_and_rock(dsl):
    class Water(dsl.SubDomain):
        name = "water"

        def define(self, dimensions):
            x, z = dimensions
            return {x: x, z: ("left", 6)}

    class Rock(dsl.SubDomain):
        name = "rock"

        def define(self, dimensions):
            x, z = dimensions
            return {x: x, z: ("middle", 4, 0)}

    class Seabed(dsl.SubDomain):
        name = "seabed"

        def define(self, dimensions):
            x, z = dimensions
            return {x: x, z: ("middle", 4, 7)}

    grid = dsl.Grid(shape=(17, 13), extent=(16.0, 12.0), dtype=np.float64)
    water, rock, seabed = Water(grid=grid), Rock(grid=grid), Seabed(grid=grid)
    p = dsl.TimeFunction(name="p", grid=water, time_order=2, space_order=2)
    w = dsl.TimeFunction(name="w", grid=rock, time_order=2, space_order=2)
    src, rec = survey(dsl, grid, 24)
    equations = [
        dsl.Eq(p.forward, dsl.solve(p.dt2 - p.laplace, p.forward), subdomain=water),
        dsl.Eq(w.forward, dsl.solve(w.dt2 - 2 * w.laplace, w.forward), subdomain=rock),
        src.inject(w.forward, src),
        dsl.Eq(p.forward, (p.forward + w.forward) / 2, subdomain=seabed),
        rec.interpolate(p),
    ]
    dsl.Operator(equations).apply(dt=0.4)
    return [p.data[0], w.data[0], rec.data]


def program_subclassed_source_and_precomputed_receivers(dsl):
    class Wavelet(dsl.SparseTimeFunction):
        __rkwargs__ = (*dsl.SparseTimeFunction.__rkwargs__, "peak")

        @classmethod
        def __args_setup__(cls, *args, **kwargs):
            kwargs.setdefault("npoint", 1)
            return args, kwargs

        def __init_finalize__(self, *args, **kwargs):
            super().__init_finalize__(*args, **kwargs)
            self.peak = kwargs.get("peak")
            if not self.alias:
                self.data[:, 0] = ricker(self.nt, self.peak)

    nt = 20
    grid = dsl.Grid(shape=(13, 13), extent=(12.0, 12.0))
    u = dsl.TimeFunction(name="u", grid=grid, time_order=2, space_order=4)
    src = Wavelet(name="src", grid=grid, nt=nt, peak=0.12, coordinates=[(5.25, 6.5)])
    cubic = np.tile(np.array([-1, 9, 9, -1]) / 16, (3, 2, 1))
    rec = dsl.PrecomputedSparseTimeFunction(
        name="rec",
        grid=grid,
        npoint=3,
        nt=nt,
        r=4,
        gridpoints=np.array([(3, 4), (6, 4), (8, 7)]),
        interpolation_coeffs=cubic,
    )
    step = dsl.Eq(u.forward, dsl.solve(u.dt2 - u.laplace, u.forward))
    dsl.Operator([step, src.inject(u.forward, src), rec.interpolate(u.dx)]).apply(dt=0.4)
    return [rec.data]


def program_normal_moveout(dsl):
    samples, traces = 30, 8
    grid = dsl.Grid(shape=(samples, traces), dtype=np.float64)
    t, h = grid.dimensions
    gather, flat = (dsl.Function(name=name, grid=grid) for name in ("gather", "flat"))
    gather.data[:] = random(grid.shape)
    speed, stack = (
        dsl.Function(name=name, grid=grid, dimensions=(t,), shape=(samples,))
        for name in ("speed", "stack")
    )
    speed.data[:] = np.linspace(0.51, 0.93, samples)
    pick = dsl.Function(name="pick", grid=grid, dtype=np.int32)
    arrival = dsl.floor(dsl.sqrt(t**2 + (h / speed) ** 2) + 0.25)
    equations = [
        dsl.Eq(pick, dsl.Min(arrival, samples - 1)),
        dsl.Eq(flat, gather[pick, h]),
        dsl.Inc(stack, flat / traces),
    ]
    dsl.Operator(equations).apply()
    return [pick.data, stack.data]


def program_first_order_adjoint_and_its_picks(dsl):
    """Transposed staggered derivatives; then the strong samples, packed with a counter."""
    grid = dsl.Grid(shape=(25,), extent=(24.0,), dtype=np.float64)
    (x,) = grid.dimensions
    p = dsl.TimeFunction(name="p", grid=grid, space_order=4, staggered=dsl.NODE, save=10)
    v = dsl.TimeFunction(name="v", grid=grid, space_order=4, staggered=x, save=10)
    p.data[-1] = bump(grid.shape, 0.1)
    steps = [dsl.Eq(v.backward, v + 0.3 * p.dx.T), dsl.Eq(p.backward, p + 0.3 * v.backward.dx.T)]
    dsl.Operator(steps).apply()
    slot, one = dsl.dimensions("slot one")
    picks = dsl.Function(name="picks", dimensions=(slot,), shape=(25,), dtype=np.float64)
    count = dsl.Function(name="count", dimensions=(one,), shape=(1,), dtype=np.int32)
    strong = dsl.ConditionalDimension("strong", parent=x, condition=dsl.Gt(p[0, x], 0.1))
    packing = [
        dsl.Eq(picks[count[0]], p[0, x], implicit_dims=strong),
        dsl.Inc(count[0], 1, implicit_dims=strong),
    ]
    dsl.Operator(packing).apply()
    return [p.data[0], v.data[0], picks.data, count.data]
