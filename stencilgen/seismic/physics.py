"""The wave equations. Each is one time step in the public language, to copy and to change.

A `Simulation` hands them their fields, and adds the absorbing layers. Every derivative with
respect to the model is derived from these equations.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from stencilgen.dsl import checks
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.functions import cos, sin, sqrt
from stencilgen.exceptions import InvalidArgument
from stencilgen.seismic.model import Model

if TYPE_CHECKING:
    from stencilgen.seismic.simulation import Simulation

WATER_DENSITY = 1000.0
_TINY = 1e-6  # In Pa: it keeps a harmonic mean finite in a fluid, and is lost in rock.


@dataclass(frozen=True)
class Physics:
    """A wave equation. Subclass it and write `equations`, to add one of your own.

    Parameters
    ----------
    order : int
        The order of the differences in space: an even number.

    Examples
    --------
    >>> import numpy as np
    >>> from stencilgen import Eq
    >>> from stencilgen.seismic import Model, Physics
    >>> class Scalar(Physics):
    ...     def equations(self, sim):
    ...         u = sim.wavefield("u", time_order=2, at_surface="odd")
    ...         scale = (sim.parameter("vp") * sim.dt) ** 2
    ...         return [
    ...             Eq(u.forward, 2 * u - u.backward + scale * u.laplace),
    ...             sim.inject("pressure", u.forward, scale),
    ...             sim.record("pressure", u),
    ...         ]
    >>> model = Model(np.full((4, 3), 2000.0), spacing=10)
    >>> float(Scalar().slowest(model).min()), float(Scalar().fastest(model).max())
    (2000.0, 2000.0)
    """

    order: int = 8
    # Whether a PML has as many points again before it, in which `Simulation.fades` fall to zero.
    fades_before_pml: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if checks.whole(self.order, f"The `order` of {type(self).__name__}", 2) % 2:
            raise InvalidArgument(f"The `order` of {self} must be even.")

    def equations(self, sim: "Simulation") -> list[Any]:
        """The equations of one time step, with its sources and receivers.

        Parameters
        ----------
        sim : Simulation
            It makes the fields, the sources and the receivers.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `equations(self, sim)`.")

    def fastest(self, model: Model) -> Any:
        """The greatest speed of a wave at each point, which limits the time step.

        Parameters
        ----------
        model : Model
            The material.
        """
        return model.vp

    def slowest(self, model: Model) -> Any:
        """The least speed of a wave at each point, which limits the frequency.

        Parameters
        ----------
        model : Model
            The material.
        """
        return model.vp

    def check(self, model: Model) -> None:
        """Refuse a model on which the equations are not stable."""


class Acoustic(Physics):
    """Sound in a fluid: `p_tt/vp**2 - rho*div(grad(p)/rho) = w(t)*delta(x - source)`.

    It reads `vp`, and `rho` if the model has one. With `rho` it also takes a `Force`, and records
    the particle velocity.

    Parameters
    ----------
    order : int
        The order of the differences in space.

    Examples
    --------
    >>> from stencilgen.seismic import Acoustic
    >>> Acoustic(order=4)
    Acoustic(order=4)
    """

    def equations(self, sim: "Simulation") -> list[Any]:
        dt, vp = sim.dt, sim.parameter("vp")
        if not (sim.has("rho") or sim.has_topography):
            p = sim.wavefield("p", time_order=2, at_surface="odd")
            scale = (vp * dt) ** 2
            return [
                Eq(p.forward, 2 * p - p.backward + scale * p.laplace),
                sim.inject("pressure", p.forward, scale),
                sim.record("pressure", p),
            ]
        rho = sim.parameter("rho", default=WATER_DENSITY)
        p = sim.wavefield("p", at_surface="odd")
        bulk = sim.coefficient("bulk", sim.fill * rho * vp**2)
        motion, divergence = _accelerated_by(p, rho, sim)
        return [
            motion,
            Eq(p.forward, p - dt * bulk * divergence),
            sim.inject("pressure", p.forward, dt * bulk / rho, "integral"),
            sim.record("pressure", p),
        ]


def _accelerated_by(p: Any, rho: Any, sim: "Simulation") -> tuple[list[Any], Any]:
    """The step of a fluid's velocity, which lies half a step before `p`, and its divergence."""
    equations, divergence = [], 0
    for axis in sim.axes:
        at_surface = "even" if axis is sim.axes[-1] else "odd"
        v = sim.wavefield(f"v{axis.name}", staggered=axis, at_surface=at_surface)
        buoyancy = sim.buoyancy(axis, rho)
        equations += [
            Eq(v.forward, v - sim.dt * buoyancy * p.diff(axis)),
            sim.inject(f"f{axis.name}", v.forward, sim.dt * buoyancy),
            sim.record(v.name, (v + v.forward) / 2),
        ]
        divergence += v.forward.diff(axis)
    return equations, divergence


class Viscoacoustic(Physics):
    """Sound in a fluid that absorbs, as one standard linear solid.

    It reads `vp` and `qp`, which hold at the wavelet's peak frequency, and `rho` if there is one.
    An octave away, the quality factor is a quarter higher.

    Parameters
    ----------
    order : int
        The order of the differences in space.

    Examples
    --------
    >>> from stencilgen.seismic import Viscoacoustic
    >>> Viscoacoustic()
    Viscoacoustic(order=8)
    """

    def equations(self, sim: "Simulation") -> list[Any]:
        dt, vp, qp = sim.dt, sim.parameter("vp"), sim.parameter("qp")
        rho = sim.parameter("rho", default=WATER_DENSITY)
        p, strain_rate = (sim.wavefield(name, at_surface="odd") for name in ("p", "strain_rate"))
        memory = sim.wavefield("memory")
        # The modulus is `bulk*(1 - (1 - s**2)/(1 + i*omega*tau))`, where tau = s/omega_peak.
        s = sqrt(1 + 1 / qp**2) - 1 / qp
        tau = s / (2 * np.pi * sim.frequency)
        bulk = sim.coefficient("bulk", sim.fill * rho * vp**2 / s)
        keep = sim.coefficient("keep", (2 * tau - dt) / (2 * tau + dt))
        take = sim.coefficient("take", (1 - s**2) * 2 * dt / (2 * tau + dt))
        motion, divergence = _accelerated_by(p, rho, sim)
        return [
            motion,
            Eq(strain_rate.forward, divergence),
            sim.inject("pressure", strain_rate.forward, -1 / rho, "integral"),
            Eq(memory.forward, keep * memory + take * strain_rate.forward),
            Eq(p.forward, p - dt * bulk * (strain_rate.forward - (memory + memory.forward) / 2)),
            sim.record("pressure", p),
        ]

    def fastest(self, model: Model) -> Any:
        """Waves of high frequency are faster than `vp`."""
        loss = 1 / model["qp"]
        return model.vp / np.sqrt(np.sqrt(1 + loss**2) - loss)


@dataclass(frozen=True)
class Elastic(Physics):
    """P- and S-waves in an isotropic solid, as velocity and stress on a staggered grid.

    It reads `vp`, `vs` and `rho`. Where `vs` is zero, it is `Acoustic`. The pressure is minus the
    mean normal stress.

    Parameters
    ----------
    order : int
        The order of the differences in space.

    Examples
    --------
    >>> from stencilgen.seismic import Elastic
    >>> Elastic(order=8)
    Elastic(order=8)
    """

    order: int = 4

    def equations(self, sim: "Simulation") -> list[Any]:
        dt, axes = sim.dt, sim.axes
        vp, vs, rho = (sim.parameter(name) for name in ("vp", "vs", "rho"))
        rigidity = sim.coefficient("rigidity", rho * vs**2 + _TINY, avg_mode="harmonic")
        mu = sim.coefficient("mu", sim.fill * rigidity) if sim.has_topography else rigidity
        # On a flat free surface the stress is plane, which turns lam into lam*2*mu/(lam + 2*mu).
        bulging = 1 - 2 * vs**2 / vp**2  # There, minus the vertical strain over the horizontal.
        softening = 1 - sim.surface * bulging
        lam = sim.coefficient("lam", sim.fill * rho * (vp**2 - 2 * vs**2) * softening)
        squeeze = -dt * sim.fill * (vp**2 - (2 - 2 / len(axes)) * vs**2)  # By the bulk modulus.
        v = {i: sim.wavefield(f"v{i}", staggered=i, at_surface="even") for i in axes}
        dilation = sum(v[i].forward.diff(i) for i in axes)
        stress, motion, straining, points = {}, [], [], []
        for i, j in combinations_with_replacement(axes, 2):
            parity = "odd" if j is axes[-1] or sim.has_fluid_top else "even"
            s = sim.wavefield(f"s{i}{j}", staggered=None if i is j else (i, j), at_surface=parity)
            stress[i, j] = stress[j, i] = s
            if i is j:
                rate = lam * dilation + 2 * mu * v[i].forward.diff(i)
                points.append(sim.inject("pressure", s.forward, squeeze, "integral"))
                if parity == "even":  # What the surface cancels of `szz` comes out sideways.
                    points += [
                        sim.inject(
                            "pressure", s.forward, -squeeze * bulging, "integral", cancelled=True
                        ),
                        sim.inject("mzz", s.forward, dt * bulging, "derivative", cancelled=True),
                    ]
            else:
                shear = sim.coefficient(f"mu{i}{j}", sim.fill * rigidity, staggered=(i, j))
                rate = shear * (v[i].forward.diff(j) + v[j].forward.diff(i))
            straining.append(Eq(s.forward, s + dt * rate))
            points.append(sim.inject(f"m{i}{j}", s.forward, -dt, "derivative"))
        forces = []
        for i in axes:
            buoyancy = sim.buoyancy(i, rho)
            traction = sum(stress[i, j].diff(j) for j in axes)
            motion.append(Eq(v[i].forward, v[i] + dt * buoyancy * traction))
            forces.append(sim.inject(f"f{i}", v[i].forward, dt * buoyancy))
            points.append(sim.record(f"v{i}", (v[i] + v[i].forward) / 2))
        points.append(sim.record("pressure", -sum(stress[i, i] for i in axes) / len(axes)))
        return [motion, forces, straining, points]

    def slowest(self, model: Model) -> Any:
        return np.where(model["vs"] > 0, model["vs"], model.vp)


class TTI(Physics):
    """P-waves in tilted, transversely isotropic rock of constant density.

    It reads `vp`, `epsilon` and `delta`, and `tilt` and `azimuth` if the model has them. It is the
    self-adjoint pseudo-acoustic system for the stresses across the axis of symmetry and along it,
    `p` and `q`, which needs `epsilon >= delta`. The pressure is their mean. Such waves grow in a
    PML, so between the model and the layer the rock turns into an elliptical one with upright axes.
    Waves that go straight out keep their speed, and so are not reflected.

    Parameters
    ----------
    order : int
        The order of the differences in space.

    Examples
    --------
    >>> from stencilgen.seismic import TTI
    >>> TTI()
    TTI(order=8)
    """

    fades_before_pml = True

    def equations(self, sim: "Simulation") -> list[Any]:
        epsilon, delta = sim.parameter("epsilon"), sim.parameter("delta")
        tilt, fade = sim.parameter("tilt", default=0), math.prod(sim.fades.values())
        direction = [sin(tilt), cos(tilt)]
        if len(sim.axes) == 3:
            azimuth = sim.parameter("azimuth", default=0)
            direction[:1] = sin(tilt) * cos(azimuth), sin(tilt) * sin(azimuth)
        pairs = zip(sim.axes, direction, strict=True)
        n = {i: sim.coefficient(f"n{i}", component) for i, component in pairs}
        stretch = sim.coefficient("stretch", 1 + 2 * epsilon)
        coupling = sim.coefficient("coupling", sqrt(stretch - 2 * fade * (epsilon - delta)))
        scale = sim.ground * (sim.parameter("vp") * sim.dt) ** 2
        for i, own in sim.fades.items():
            scale *= _tti_speed_squared(n[i], epsilon, epsilon - delta)
            scale /= _tti_speed_squared(n[i], epsilon, own * (epsilon - delta))
        scale = sim.coefficient("scale", scale)
        p, q = (sim.wavefield(name, time_order=2, at_surface="odd") for name in "pq")
        fluxes, along = [], {p: 0, q: 0}  # The second derivatives along the axis of symmetry.
        for u, i in product((p, q), sim.axes):
            flux = sim.wavefield(f"flux_{u.name}{i}", at_surface="even").forward
            slope = sum((1 if j is i else fade) * n[j] * getattr(u, f"d{j}c") for j in n)
            fluxes.append(Eq(flux, n[i] * slope))
            along[u] += getattr(flux, f"d{i}c")
        across = p.laplace - along[p]
        # The system also has a slow, false S-wave, which cannot enter elliptical rock. Damp it.
        slow_change = p - p.backward - coupling * (q - q.backward)
        loss = (1 - fade) ** 4 * sim.frequency * sim.dt * slow_change
        change = scale * (stretch * across + coupling * along[q]) - loss
        return [
            fluxes,
            Eq(p.forward, 2 * p - p.backward + change),
            Eq(q.forward, 2 * q - q.backward + scale * (coupling * across + along[q])),
            sim.inject("pressure", p.forward, scale * (stretch + coupling) / 2),
            sim.inject("pressure", q.forward, scale * (coupling + 1) / 2),
            sim.record("pressure", (p + q) / 2),
        ]

    def fastest(self, model: Model) -> Any:
        return model.vp * np.sqrt(1 + 2 * np.maximum(model["epsilon"], 0))

    def slowest(self, model: Model) -> Any:
        return model.vp * np.sqrt(1 + 2 * np.minimum(model["delta"], 0))

    def check(self, model: Model) -> None:
        is_stable = model["delta"] <= model["epsilon"] + 1e-6
        model.require(is_stable, "delta", "not exceed `epsilon`, or TTI waves grow without bound")


def _tti_speed_squared(cosine: Any, epsilon: Any, anellipticity: Any) -> Any:
    """That of a plane P-wave at an angle to the axis of symmetry, as a share of `vp**2`."""
    across = 1 - cosine**2
    elliptical = 1 + 2 * epsilon * across
    return (elliptical + sqrt(elliptical**2 - 8 * anellipticity * across * cosine**2)) / 2
