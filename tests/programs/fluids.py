"""Fluid dynamics and flow through porous media."""

from importlib import import_module

import numpy as np
import sympy

from . import bump, random


def program_nonlinear_convection(dsl):
    grid = dsl.Grid(shape=(17, 17), extent=(2.0, 2.0))
    x, y = grid.dimensions
    t = grid.stepping_dim
    u, v = (dsl.TimeFunction(name=name, grid=grid) for name in "uv")
    equations = []
    for f in (u, v):
        f.data[:] = 1
        f.data[:, 4:9, 3:8] = 2
        pde = dsl.Eq(f.dt + u * f.dxl + v * f.dyl)
        equations.append(dsl.Eq(f.forward, dsl.solve(pde, f.forward), subdomain=grid.interior))
    for f in (u, v):
        equations += [dsl.Eq(f[t + 1, x, j], 1.0) for j in (0, 16)]
        equations += [dsl.Eq(f[t + 1, i, y], 1.0) for i in (0, 16)]
    dsl.Operator(equations)(time=14, dt=0.02)
    return [u.data[1], v.data[0]]


def program_burgers_upwind(dsl):
    grid = dsl.Grid(shape=(17, 13), extent=(2.0, 1.5))
    x, y = grid.dimensions
    nu = dsl.Constant(name="nu")
    u, v = (dsl.TimeFunction(name=name, grid=grid, space_order=2) for name in "uv")
    u.data[:], v.data[:] = 1 + bump(grid.shape), 1 + bump(grid.shape, centre=0.3)
    equations = []
    for f in (u, v):
        fx, fy = (dsl.first_derivative(f, dim=d, side=dsl.left, fd_order=1) for d in (x, y))
        pde = dsl.Eq(f.dt + u * fx + v * fy, nu * f.laplace, subdomain=grid.interior)
        equations.append(dsl.Eq(f.forward, dsl.solve(pde, f.forward), subdomain=grid.interior))
    dsl.Operator(equations).apply(time=19, dt=0.01, nu=0.02)
    return [u.data[0], v.data[0]]


def program_burgers_vector(dsl):
    grid = dsl.Grid(shape=(13, 13), extent=(1.5, 1.5))
    x, y = grid.dimensions
    t, s = grid.stepping_dim, grid.time_dim.spacing
    u = dsl.VectorTimeFunction(name="U", grid=grid, space_order=2)
    for i in range(2):
        u[i].data[:] = 1 + bump(grid.shape, centre=0.4 + 0.1 * i)
    nu = dsl.Constant(name="a", value=0.03)
    update = dsl.Eq(u.forward, u - s * (dsl.grad(u) * u - nu * u.laplace), subdomain=grid.interior)
    walls = [dsl.Eq(c[t + 1, 0, y], 1.0) for c in u] + [dsl.Eq(c[t + 1, x, 0], 1.0) for c in u]
    dsl.Operator([update, *walls]).apply(time=9, dt=0.01)
    return [u[0].data[0], u[1].data[0]]


def program_laplace_by_swapping(dsl):
    grid = dsl.Grid(shape=(13, 9), extent=(1.5, 2.0))
    x, y = grid.dimensions
    p, pn = (dsl.Function(name=name, grid=grid, space_order=2) for name in ("p", "pn"))
    profile = dsl.Function(name="profile", shape=(13,), dimensions=(x,))
    profile.data[:] = np.linspace(0, 1, 13)
    stencil = dsl.Eq(p, dsl.solve(dsl.Eq(pn.laplace, subdomain=grid.interior), pn))
    walls = [dsl.Eq(p[x, 0], 0.0), dsl.Eq(p[x, 8], profile[x])]
    walls += [dsl.Eq(p[0, y], p[1, y]), dsl.Eq(p[12, y], p[11, y])]
    op = dsl.Operator(expressions=[stencil, *walls])
    for i in range(21):
        new, old = (p, pn) if i % 2 else (pn, p)
        op(p=new, pn=old)
    return [p.data, pn.data]


def program_lid_driven_cavity(dsl):
    n, rho, nu, dt = 13, 1.0, 0.1, 0.005
    grid = dsl.Grid(shape=(n, n), extent=(1.5, 1.5), dtype=np.float64)
    x, y = grid.dimensions
    t = grid.stepping_dim
    u, v, p = (dsl.TimeFunction(name=name, grid=grid, space_order=2) for name in "uvp")
    b = dsl.Function(name="b", grid=grid)
    source = rho * ((u.dxc + v.dyc) / dt - u.dxc**2 - 2 * u.dyc * v.dxc - v.dyc**2)
    poisson = dsl.solve(dsl.Eq(p.laplace, b), p)
    pressure = dsl.Operator(
        [
            dsl.Eq(p.forward, poisson, subdomain=grid.interior),
            dsl.Eq(p[t + 1, 0, y], p[t + 1, 1, y]),
            dsl.Eq(p[t + 1, n - 1, y], p[t + 1, n - 2, y]),
            dsl.Eq(p[t + 1, x, 0], p[t + 1, x, 1]),
            dsl.Eq(p[t + 1, x, n - 1], p[t + 1, x, n - 2]),
            dsl.Eq(p[t + 1, 0, 0], 0),
        ]
    )
    equations = []
    for f, force in ((u, p.dxc), (v, p.dyc)):
        pde = dsl.Eq(f.dt + u * f.dxc + v * f.dyc, -force / rho + nu * f.laplace)
        equations.append(dsl.Eq(f.forward, dsl.solve(pde, f.forward), subdomain=grid.interior))
    equations += [dsl.Eq(u[t + 1, x, n - 1], 1), dsl.Eq(b, source.subs(t, t + 1))]
    velocity = dsl.Operator(equations)
    for step in range(12):
        pressure(time_M=7)
        velocity(time_m=step, time_M=step, dt=dt)
    return [u.data[0], v.data[0], p.data[0]]


def program_shallow_water(dsl):
    nt, every, g, friction = 24, 8, 9.81, 0.025
    grid = dsl.Grid(shape=(15, 13), extent=(28.0, 24.0))
    eta, m, n = (dsl.TimeFunction(name=k, grid=grid, space_order=2) for k in ("eta", "M", "N"))
    h, depth = (dsl.Function(name=name, grid=grid, space_order=2) for name in "hD")
    h.data[:] = 20 - 5 * np.tanh(np.linspace(-2, 2, 15))[:, None]
    eta.data[0] = 0.5 * bump(grid.shape)
    m.data[0] = 3 * eta.data[0]
    depth.data_with_halo[:] = 20
    depth.data[:] = eta.data[0] + h.data
    sampled = dsl.ConditionalDimension("t_sub", parent=grid.time_dim, factor=every)
    saved = dsl.TimeFunction(name="saved", grid=grid, save=nt // every, time_dim=sampled)
    drag = g * friction**2 * dsl.sqrt(m**2 + n**2) / depth ** (7.0 / 3.0)
    cross = m * n / depth
    pdes = {
        eta: eta.dt + m.dxc + n.dyc,
        m: m.dt + (m**2 / depth).dxc + cross.dyc + g * depth * eta.forward.dxc + drag * m,
        n: n.dt + cross.dxc + (n**2 / depth).dyc + g * depth * eta.forward.dyc + drag * n,
    }
    equations = [
        dsl.Eq(f.forward, dsl.solve(dsl.Eq(pde), f.forward), subdomain=grid.interior)
        for f, pde in pdes.items()
    ]
    equations += [dsl.Eq(depth, eta.forward + h), dsl.Eq(saved, eta)]
    dsl.Operator(equations).apply(time=nt - 1, dt=0.02)
    return [saved.data, m.data[0]]


def program_darcy(dsl):
    grid = dsl.Grid(shape=(17, 17), extent=(1.0, 1.0), dtype=np.float64)
    x, y = grid.dimensions
    t = grid.stepping_dim
    u = dsl.TimeFunction(name="u", grid=grid, space_order=2)
    a, f = (dsl.Function(name=name, grid=grid, space_order=2) for name in "af")
    dsl.initialize_function(a, np.where(random((13, 13)) > 0.5, 12.0, 4.0), 2)
    dsl.assign(f, 1)
    pde = dsl.Eq(-dsl.div(a * dsl.grad(u, shift=0.5), shift=-0.5), f)
    equations = [dsl.Eq(u.forward, dsl.solve(pde, u))]
    equations += [dsl.Eq(u[t + 1, x, y.symbolic_min], 0), dsl.Eq(u[t + 1, x.symbolic_max, y], 0)]
    dsl.Operator(equations)(time=29)
    flux = dsl.VectorFunction(name="q", grid=grid, space_order=2)
    dsl.Operator(dsl.Eq(flux, -a * dsl.grad(u)))(time_M=0)
    return [u.data[0], flux[0].data, flux[1].data]


def program_limited_advection(dsl):
    """Second-order finite volumes with the minmod limiter, wrapped round through the halo."""
    n = 33
    grid = dsl.Grid(shape=(n,), extent=(1.0,), dtype=np.float64)
    (x,) = grid.dimensions
    t = grid.stepping_dim
    q = dsl.TimeFunction(name="q", grid=grid, space_order=2)
    q.data[0, 20:29] = 1
    q.data[0] += 0.3 * bump((n,), 0.1, 0.2)

    def outflow(f):
        behind, ahead = f - f.subs(x, x - x.spacing), f.shift(x, x.spacing) - f
        smaller = dsl.Min(dsl.Abs(behind), dsl.Abs(ahead))
        return f + 0.15 * (dsl.sign(behind) + dsl.sign(ahead)) * smaller

    wrap = [dsl.Eq(q[t, -k], q[t, n - k]) for k in (1, 2)] + [dsl.Eq(q[t, n], q[t, 0])]
    step = dsl.Eq(q.forward, q - 0.4 * (outflow(q) - outflow(q.subs(x, x - x.spacing))))
    dsl.Operator([*wrap, step]).apply(time_M=29)
    return [q.data]


def program_lattice_boltzmann(dsl):
    grid = dsl.Grid(shape=(10, 9), dtype=np.float64)
    x, y = grid.dimensions
    t = grid.stepping_dim
    q = dsl.DefaultDimension(name="q", default_value=5)
    f = dsl.TimeFunction(name="f", grid=grid, dimensions=(t, q, x, y), shape=(2, 5, 10, 9))
    rho = dsl.Function(name="rho", grid=grid)
    moves = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    weights = [sympy.Rational(1, 3)] + [sympy.Rational(1, 6)] * 4
    f.data[0] = bump(grid.shape) / 5
    equations = [dsl.Eq(rho, sum(f[t, k, x, y] for k in range(5)))]
    for k, ((i, j), w) in enumerate(zip(moves, weights, strict=True)):
        relaxed = -0.2 * f[t, k, x - i, y - j] + 1.2 * w * (1 + 0.3 * i) * rho[x - i, y - j]
        equations.append(dsl.Eq(f[t + 1, k, x, y], relaxed))
    dsl.Operator(equations).apply(time_M=7)
    return [f.data[0], rho.data]


def program_vorticity_with_overrelaxation(dsl):
    grid = dsl.Grid(shape=(13, 11), extent=(3.0, 2.5), origin=(-1.5, 0.0), dtype=np.float64)
    x, y = grid.dimensions
    psi, omega = (dsl.Function(name=name, grid=grid, space_order=2) for name in ("psi", "omega"))
    px = grid.origin_symbols[0] + x * x.spacing
    start = dsl.Eq(omega, dsl.exp(-4 * px**2) * dsl.sin(np.pi * y / y.symbolic_max))
    dsl.Operator(start).apply()
    relaxed = -0.5 * psi + 1.5 * dsl.solve(psi.laplace + omega, psi)
    sweeps = []
    for colour in (0, 1):
        parity = dsl.CondEq((x + y) % 2, colour)
        only = dsl.ConditionalDimension(name=f"colour{colour}", parent=y, condition=parity)
        sweeps.append(dsl.Operator(dsl.Eq(psi, relaxed, implicit_dims=only)))
    for sweep in sweeps * 6:
        sweep.apply(x_m=1, x_M=11)
    jacobian = dsl.Function(name="J", grid=grid)
    dsl.Operator(dsl.Eq(jacobian, (psi * omega.dyc).dxc - (psi * omega.dxc).dyc)).apply()
    return [psi.data, jacobian.data]


def program_smagorinsky_viscosity(dsl):
    grid = dsl.Grid(shape=(7, 6, 5), extent=(3.0, 2.5, 2.0), dtype=np.float64)
    v = dsl.VectorFunction(name="v", grid=grid, space_order=4)
    for i, component in enumerate(v):
        component.data[:] = random(grid.shape, i)
    strain = dsl.TensorFunction(name="S", grid=grid, space_order=4)
    nu = dsl.Function(name="nu", grid=grid, space_order=4, staggered=dsl.NODE)
    helicity = dsl.Function(name="helicity", grid=grid, staggered=grid.dimensions)
    gradient = dsl.grad(v)
    equations = [
        dsl.Eq(strain, (gradient + gradient.transpose(inner=False)) / 2),
        dsl.Eq(nu, 0.03 * dsl.sqrt(sum(strain[i, j] ** 2 for i in range(3) for j in range(i, 3)))),
        dsl.Eq(helicity, v.dot(dsl.curl(v))),
    ]
    dsl.Operator(equations).apply()
    return [strain[0, 2].data, nu.data, helicity.data]


def program_tracers_in_a_vortex(dsl):
    grid = dsl.Grid(shape=(9, 9), extent=(2.0, 2.0), dtype=np.float64)
    x, y = grid.dimensions
    u = dsl.Function(name="u", grid=grid)
    radius = import_module(f"{dsl.__name__}.types").Symbol(name="radius", dtype=np.float64)
    squared = (x * x.spacing - 1) ** 2 + (y * y.spacing - 1) ** 2
    swirl = [dsl.Eq(radius, squared), dsl.Eq(u, (1 + radius) * dsl.exp(-radius))]
    dsl.Operator(swirl).apply()
    tracers = dsl.SparseTimeFunction(name="tracers", grid=grid, npoint=4, nt=8)
    tracers.coordinates.data[:] = random((4, 2), 0, 0.25, 1)
    along = tracers.coordinates[tracers.coordinates.dimensions[0], 0]
    move = dsl.Eq(along, along + 0.1 * tracers, implicit_dims=grid.time_dim)
    dsl.Operator([tracers.interpolate(u), move]).apply()
    return [tracers.data, tracers.coordinates.data, dsl.sum(u, dims=x).data]
