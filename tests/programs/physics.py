"""Electromagnetics, quantum mechanics, heat and structures."""

import numpy as np
import sympy

from . import bump, random, ricker


def program_maxwell_on_a_yee_grid(dsl):
    grid = dsl.Grid(shape=(7, 6, 5), extent=(6.0, 5.0, 4.0), dtype=np.float64)
    x, y, z = grid.dimensions
    dt = grid.stepping_dim.spacing
    e = dsl.VectorTimeFunction(name="E", grid=grid, space_order=2)
    h = dsl.VectorTimeFunction(
        name="H", grid=grid, space_order=2, staggered=((y, z), (x, z), (x, y))
    )
    eps = dsl.Function(name="eps", grid=grid, space_order=2)
    eps.data_with_halo[:] = 1
    eps.data[3:5, 2:4] = 4
    e[2].data[0] = bump(grid.shape)
    equations = [
        dsl.Eq(h.forward, h - dt * dsl.curl(e)),
        dsl.Eq(e.forward, e + dt / eps * dsl.curl(h.forward), subdomain=grid.interior),
    ]
    dsl.Operator(equations).apply(time_M=9, dt=0.4)
    energy = dsl.Function(name="energy", grid=grid, staggered=dsl.NODE)
    dsl.Operator(dsl.Eq(energy, eps * e.dot(e) + h.dot(h))).apply(time_M=0)
    return [e[0].data[0], h[1].data[0], energy.data]


def program_radar_with_a_lossy_border(dsl):
    nt = 24
    grid = dsl.Grid(shape=(15, 13), extent=(14.0, 12.0))
    x, y = grid.dimensions
    time = grid.time_dim
    ez = dsl.TimeFunction(name="ez", grid=grid, space_order=2, staggered=dsl.NODE)
    hx = dsl.TimeFunction(name="hx", grid=grid, space_order=2, staggered=y)
    hy = dsl.TimeFunction(name="hy", grid=grid, space_order=2, staggered=x)
    pulse = dsl.TimeFunction(name="pulse", dimensions=(time,), shape=(nt,), dtype=np.float32)
    pulse.data[:] = ricker(nt, 0.12)
    trace = dsl.Function(name="trace", dimensions=(time,), shape=(nt,), dtype=np.float32)
    border = dsl.Border(grid, 3, dims={x: x, y: "right"})
    t = grid.stepping_dim
    equations = [
        dsl.Eq(hx.forward, hx - 0.5 * ez.dy),
        dsl.Eq(hy.forward, hy + 0.5 * ez.dx),
        dsl.Eq(ez.forward, ez + 0.5 * (hy.forward.dx - hx.forward.dy)),
        dsl.Eq(ez.forward, 0.8 * ez.forward, subdomain=border),
        dsl.Inc(ez[t + 1, 7, 3], pulse),
        dsl.Eq(trace, ez[t + 1, 9, 2]),
    ]
    dsl.Operator(equations).apply()
    return [ez.data[0], trace.data]


def program_schroedinger_leapfrog(dsl):
    grid = dsl.Grid(shape=(41,), extent=(10.0,), origin=(-5.0,), dtype=np.float64)
    psi = dsl.TimeFunction(name="psi", grid=grid, time_order=2, space_order=6, dtype=np.complex128)
    potential, density, current = (dsl.Function(name=n, grid=grid) for n in ("V", "rho", "j"))
    x = np.linspace(-5, 5, 41)
    potential.data[:] = 2 * (abs(x - 1) < 0.4)
    psi.data[:] = np.exp(-((x + 1) ** 2) + 2j * x)
    nonlinear = 0.5 * psi * dsl.Conj(psi)
    pde = sympy.I * psi.dtc + psi.laplace / 2 - (potential + nonlinear) * psi
    equations = [
        dsl.Eq(psi.forward, dsl.solve(pde, psi.forward)),
        dsl.Eq(density, dsl.Real(psi) ** 2 + dsl.Imag(psi) ** 2),
        dsl.Eq(current, dsl.Imag(dsl.Conj(psi) * psi.dx)),
    ]
    dsl.Operator(equations).apply(time_M=50, dt=2.0**-7)
    return [psi.data, density.data, current.data]


def program_helmholtz_by_jacobi(dsl):
    grid = dsl.Grid(shape=(13, 11), extent=(3.0, 2.5))
    u = dsl.TimeFunction(name="u", grid=grid, space_order=2, dtype=np.complex64)
    f = dsl.Function(name="f", grid=grid, dtype=np.complex64)
    k2 = dsl.Constant(name="k2", value=4 + 6j, dtype=np.complex64)
    src = dsl.SparseFunction(name="src", grid=grid, npoint=2, dtype=np.complex64)
    src.coordinates.data[:] = [(1.125, 1.0625), (2.0, 1.375)]
    src.data[:] = (1, -1j)
    dsl.Operator(src.inject(f, src)).apply()
    dsl.Operator(dsl.Eq(u.forward, dsl.solve(u.laplace.evaluate + k2 * u - f, u))).apply(time_M=19)
    size = dsl.Function(name="size", grid=grid)
    dsl.Operator(dsl.Eq(size, dsl.Abs(u))).apply(time_M=0)
    return [u.data[0], size.data]


def program_chips_on_a_board(dsl):
    class Chips(dsl.SubDomainSet):
        name = "chips"

    bounds = [np.array(b, np.int32) for b in ([1, 7, 4], [9, 2, 6], [1, 2, 7], [7, 6, 1])]
    chips = Chips(N=3, bounds=tuple(bounds))
    grid = dsl.Grid(shape=(13, 11), extent=(12.0, 10.0), subdomains=(chips,), dtype=np.float64)
    temp = dsl.TimeFunction(name="T", grid=grid, space_order=2)
    k = dsl.Function(name="k", grid=grid, space_order=2, avg_mode="harmonic")
    k.data_with_halo[:] = 0.2
    dsl.assign(k, 1.0, options=[{"subdomain": chips}])
    flux = dsl.VectorTimeFunction(name="q", grid=grid, space_order=2)
    on = dsl.ConditionalDimension("on", parent=grid.time_dim, condition=grid.time_dim % 8 < 5)
    equations = [
        dsl.Eq(flux, -k * dsl.grad(temp)),
        dsl.Eq(temp.forward, temp - 0.2 * dsl.div(flux)),
        dsl.Inc(temp.forward, 0.5, subdomain=chips, implicit_dims=on),
    ]
    dsl.Operator(equations).apply(time_M=15)
    return [temp.data[0], flux[1].data[1]]


def program_cooling_cylinder(dsl):
    r, z = dsl.SpaceDimension("r"), dsl.SpaceDimension("z")
    grid = dsl.Grid((11, 9), extent=(1.25, 2.0), dimensions=(r, z), dtype=np.float64)
    t = grid.stepping_dim

    def warm(data):
        data[:] = 1.5

    temp = dsl.TimeFunction(name="temp", grid=grid, space_order=(2, 1, 1), initializer=warm)
    radius = (r + 0.5) * r.spacing
    pde = temp.dt - temp.dr2 - temp.drc / radius - temp.dz2
    skin = r.symbolic_max
    equations = [
        dsl.Eq(temp.forward, dsl.solve(pde, temp.forward)),
        dsl.Eq(temp[t + 1, skin, z], temp[t + 1, skin - 1, z] - 0.05 * temp[t, skin, z] ** 4),
        dsl.Eq(temp[t + 1, -1, z], temp[t + 1, 0, z]),
    ]
    dsl.Operator(equations).apply(time_M=19, dt=2.0**-8)
    return [temp.data_with_halo[0]]


def program_vibrating_plate(dsl):
    grid = dsl.Grid(shape=(13, 11), extent=(12.0, 10.0), dtype=np.float64)
    w = dsl.TimeFunction(name="w", grid=grid, time_order=2, space_order=4)
    w.data[:] = bump(grid.shape)
    bending = w.dx4 + 2 * w.dx2dy2 + w.dy4
    step = dsl.Eq(w.forward, dsl.solve(w.dt2 + bending, w.forward)).evaluate
    peak = dsl.Function(name="peak", grid=grid)
    twist = dsl.Eq(peak, dsl.Max(peak, dsl.Abs(w.dxdy)))
    op = dsl.Operator([step, twist])
    for first in (1, 9):
        op.apply(time_m=first, time_M=first + 7, dt=0.125, x_m=1, x_M=11)
    return [w.data[2], peak.data]


def program_particles_in_a_field(dsl):
    grid = dsl.Grid(shape=(11, 11), extent=(2.5, 2.5), origin=(-1.25, -1.25), dtype=np.float64)
    charge, phi = (dsl.Function(name=name, grid=grid, space_order=2) for name in ("charge", "phi"))
    phi.data[:] = bump(grid.shape, 0.3)
    q = dsl.SparseFunction(name="q", grid=grid, npoint=6)
    q.coordinates.data[:] = random((6, 2), 0, -0.8, 0.8)
    q.data[:] = random(6, 1, -1, 1)
    forces = [dsl.SparseFunction(name=f"f{d}", grid=grid, npoint=6) for d in grid.dimensions]
    push = dsl.Operator(
        q.inject(charge, q / grid.volume_cell)
        + forces[0].interpolate(-phi.dxc)
        + forces[1].interpolate(-phi.dyc, increment=True)
    )
    for _ in range(3):
        for force in forces:
            force.coordinates.data[:] = q.coordinates.data
        push.apply()
        q.coordinates.data[:] += 0.05 * np.stack([force.data for force in forces], 1)
    return [charge.data, q.coordinates.data]


def program_pendulums(dsl):
    """Runge-Kutta stages held in plain Functions, and a Poincaré section every fifth step."""
    grid = dsl.Grid(shape=(12,), dtype=np.float64)
    time, dt = grid.time_dim, grid.time_dim.spacing
    angle, speed = (dsl.TimeFunction(name=name, grid=grid) for name in ("angle", "speed"))
    half_angle, half_speed = (dsl.Function(name=name, grid=grid) for name in ("ha", "hs"))
    angle.data[0] = np.linspace(0.1, 3, 12)

    def force(a, v, when):
        return -dsl.sin(a) - 0.1 * v + 0.7 * dsl.cos(0.66 * when * dt)

    late = dsl.ConditionalDimension("late", parent=time, factor=5, condition=dsl.Ge(time, 10))
    section = dsl.TimeFunction(name="section", grid=grid, time_dim=late, save=8)
    equations = [
        dsl.Eq(half_angle, angle + dt / 2 * speed),
        dsl.Eq(half_speed, speed + dt / 2 * force(angle, speed, time)),
        dsl.Eq(angle.forward, angle + dt * half_speed),
        dsl.Eq(speed.forward, speed + dt * force(half_angle, half_speed, time + 0.5)),
        dsl.Eq(section, angle),
    ]
    dsl.Operator(equations).apply(time_M=34, dt=0.125)
    return [section.data, speed.data]
