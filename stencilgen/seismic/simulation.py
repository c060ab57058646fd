"""One shot's Operator: built from a `Physics`, and then run, linearised or reversed for any shot.

`Modelling` describes the run in a `Setup`, and each shot in a `Shot`. Both are plain data, so that
they can be sent to a worker, which keeps its `Simulation` for the next shot.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.adjoints import jvp, vjp
from stencilgen.dsl.dimensions import SpaceDimension
from stencilgen.dsl.equations import Eq
from stencilgen.dsl.expressions.conditions import ConditionalDimension
from stencilgen.dsl.expressions.functions import Piecewise, exp
from stencilgen.dsl.expressions.search import accesses_in
from stencilgen.dsl.fields.boundaries import Dirichlet, Neumann
from stencilgen.dsl.fields.dense import Function, TimeFunction
from stencilgen.dsl.fields.sparse import SparseTimeFunction
from stencilgen.dsl.grid import Grid
from stencilgen.exceptions import InvalidArgument, NonFinite, suggestion
from stencilgen.operator import Operator
from stencilgen.seismic.arrays import Array, axis_names
from stencilgen.seismic.boundaries import PML, GridPart, Layers, Sponge, derivatives_in
from stencilgen.seismic.physics import Physics
from stencilgen.seismic.placement import PointPattern
from stencilgen.seismic.signals import along_time, windowed_sinc
from stencilgen.seismic.stepping import Steps
from stencilgen.seismic.topography import REACH, ground_share

_SINC_RADIUS = 4
_KAISER_SHAPE = 6.0  # Errors stay under 0.2% down to four points per wavelength.
_MIRRORS = {"odd": Dirichlet(0), "even": Neumann(0)}
_SIGNALS: dict[str, Callable[[Array, float], Array]] = {
    "wavelet": lambda w, dt: w[:-1],
    "integral": lambda w, dt: dt * np.cumsum(w[:-1]),
    "derivative": lambda w, dt: np.diff(w) / dt,
}


@dataclass(frozen=True)
class Setup:
    """All that shapes the Operator. Shots with equal setups share one."""

    owner: str  # Tells one Modelling from another, since a user's Physics may not compare truly.
    physics: Physics
    shape: tuple[int, ...]  # Of the part of the model that a shot sees, without layers.
    spacing: tuple[float, ...]
    parameters: tuple[str, ...]
    sides: PML | Sponge
    top: PML | Sponge | None  # None is a free surface.
    has_topography: bool
    has_fluid_top: bool
    steps: Steps
    frequency: float
    source: Mapping[str, float]
    record: tuple[str, ...]
    receivers: int  # The most that a shot has.
    source_layout: PointPattern
    receiver_layout: PointPattern
    dtype: type
    operator_options: Mapping[str, Any]

    @property
    def padding(self) -> list[tuple[int, int]]:
        """The points that are added before and after the model, along each axis."""
        side, top = (own.width + self.fading(own) if own else 0 for own in (self.sides, self.top))
        top = REACH if self.has_topography else top
        return [(side, side)] * (len(self.shape) - 1) + [(top, side)]

    def fading(self, layer: PML | Sponge | None) -> int:
        """The points between the model and a layer."""
        return layer.width if isinstance(layer, PML) and self.physics.fades_before_pml else 0


@dataclass(frozen=True)
class Shot:
    """What one shot needs. Positions are in cells, from the first point of its window."""

    parameters: Mapping[str, Array]
    burial: Array | None  # See `Topography`.
    source: Array
    receivers: Array
    wavelet: Array  # At each step, and one more.


class _SincPoints(SparseTimeFunction):
    """The language's window favours waves of three points. This one favours longer ones."""

    def weights_at(self, positions: Array, *tables: Array) -> tuple[Array, Array]:
        lowest = np.floor(positions).astype(np.int64) - self.r + 1
        distances = lowest[..., None] + np.arange(2 * self.r) - positions[..., None]
        return lowest, windowed_sinc(distances, self.r, _KAISER_SHAPE)


class _SurfacePoints(_SincPoints):
    """Into a field that is even about a free surface, it injects what an odd field would lose.

    That is the weight on the surface, and twice each one above it, whose image changes sign.
    """

    def weights_at(self, positions: Array, *tables: Array) -> tuple[Array, Array]:
        lowest, weights = super().weights_at(positions)
        rows = lowest[:, -1, None] + np.arange(2 * self.r)
        weights[:, -1] *= 1 - np.sign(rows)
        return lowest, weights


@dataclass(frozen=True)
class _Source:
    """One injection of a component of the source."""

    points: Any
    component: str
    signal: str
    is_odd: bool  # Whether its field vanishes on a flat free surface.


class Simulation:
    """What `Physics.equations` gets: it makes the fields, sources and receivers of a shot.

    Attributes
    ----------
    grid, axes
        The Grid, which includes the absorbing layers, and its dimensions: `x, z` or `x, y, z`.
    dt
        The symbol of the time step.
    frequency : float
        The wavelet's peak frequency.
    ground
        1, or with topography an expression that is 0 above the surface and 1 below: a staircase.
    fill
        The same, but smooth. It is for the moduli of equations that also use `buoyancy`.
    surface
        0, or under a flat free surface a field that is 1 on it and 0 below.
    fades : dict
        For each axis 1, or if the physics `fades_before_pml`, a field that falls from 1 at the
        edge of the model to 0 where a PML starts.
    has_topography, has_fluid_top : bool
        Whether the surface has topography, and whether `vs` is zero all along the first row.
    operator : Operator
        What was made of the equations.

    Examples
    --------
    >>> import numpy as np
    >>> from stencilgen import Eq
    >>> from stencilgen.seismic import Model, Modelling, Physics, Survey, ricker
    >>> class Damped(Physics):
    ...     def equations(self, sim):
    ...         u = sim.wavefield("u", time_order=2, at_surface="odd")
    ...         scale = sim.coefficient("scale", sim.parameter("vp") ** 2) * sim.dt**2
    ...         loss = sim.parameter("loss") * sim.dt if sim.has("loss") else 0
    ...         return [
    ...             Eq(u.forward, 2 * u - u.backward + scale * u.laplace - loss * (u - u.backward)),
    ...             sim.inject("pressure", u.forward, scale),
    ...             sim.record("pressure", u),
    ...         ]
    >>> survey = Survey([(200, 20)], [(100, 20)], duration=0.4, dt=0.004)
    >>> model = Model(np.full((41, 21), 2000.0), spacing=10, extra={"loss": 5})
    >>> op = Modelling(Damped(), survey, ricker(15)).operator(model)

    A step of the velocity, in equations of first order that follow topography smoothly:

    >>> def accelerated(v, p, axis, sim):
    ...     buoyancy = sim.buoyancy(axis, sim.parameter("rho"))
    ...     return Eq(v.forward, v - sim.dt * buoyancy * p.diff(axis))
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.frequency, self.has_fluid_top = setup, setup.frequency, setup.has_fluid_top
        shape = [n + sum(pad) for n, pad in zip(setup.shape, setup.padding, strict=True)]
        self.axes = tuple(SpaceDimension(name) for name in axis_names(len(shape)))
        self.grid = Grid(shape, dimensions=self.axes, spacing=setup.spacing, dtype=setup.dtype)
        self.dt, depth = self.grid.time_dim.spacing, self.axes[-1]
        self._is_mirrored = setup.top is None and not setup.has_topography
        self._halo = max(setup.physics.order, _SINC_RADIUS)
        self.has_topography = setup.has_topography
        self.ground: Any = 1
        self.fill: Any = 1
        if setup.has_topography:
            self._burial = Function("burial", self.grid, 1)
            # A field that is held at zero vanishes near its last row, so that one is the nearest.
            self.ground = Piecewise((1, self._burial > 0.4), (0, True))
            self.fill = ground_share(self._burial, exp)
        self.surface: Any = 0
        if self._is_mirrored:
            self.surface = Function("surface", self.grid, 0, (depth,), (shape[-1],))
            self.surface.data[0] = 1
        self.fades = {axis: self._fade_along(i) for i, axis in enumerate(self.axes)}
        self._parameters: dict[str, Any] = {}
        self._prologue: list[Any] = []
        self._wavefields: dict[str, Any] = {}
        self._sources: list[_Source] = []
        self._receivers: dict[str, tuple[Any, Array]] = {}
        self._injected: set[str] = set()
        self._recordable: set[str] = set()
        self._time_of_traces = self.grid.time_dim
        if setup.steps.stride > 1:
            self._time_of_traces = ConditionalDimension(
                "sample", self.grid.time_dim, setup.steps.stride
            )

        faces: dict[Any, Any] = {(d, s): setup.sides for d in self.axes for s in ("left", "right")}
        faces[depth, "left"] = setup.top
        faces = {face: layer for face, layer in faces.items() if layer is not None}
        self._layers = Layers(self.grid, faces, setup.steps.dt, setup.steps.speed, setup.frequency)
        name, equations = type(setup.physics).__name__, setup.physics.equations(self)
        if not equations:
            raise InvalidArgument(f"`{name}.equations` must return a list of equations.")
        self._check_points()
        step = self._layers.absorb(equations)
        self.operator = Operator([self._prologue, step], name=name, **setup.operator_options)

    # What a Physics calls.

    def has(self, name: str) -> bool:
        """Whether the model has a parameter.

        Parameters
        ----------
        name : str
            Its name.
        """
        return name in self.setup.parameters

    def parameter(self, name: str, default: float | None = None) -> Any:
        """The field of one of the model's parameters, or `default` if the model has none.

        Parameters
        ----------
        name : str
            Such as "vp".
        default : float, optional
            Without this, a model that lacks the parameter is refused.
        """
        if not self.has(name):
            if default is None:
                raise InvalidArgument(f"{self.setup.physics} needs a model with `{name}`.")
            return default
        if name not in self._parameters:
            self._parameters[name] = Function(name, self.grid, 1)
        return self._parameters[name]

    def coefficient(
        self,
        name: str,
        value: Any,
        staggered: Any = None,
        at_surface: str | None = None,
        avg_mode: str = "arithmetic",
    ) -> Any:
        """A field that is set to an expression of the parameters, before the first step.

        Parameters
        ----------
        name : str
            Its name.
        value : expression
            Each field in it is averaged to the points of the new one, by that field's `avg_mode`.
        staggered : Dimension or tuple of Dimension, optional
            The axes along which it lies half a cell on.
        at_surface : {'odd', 'even'}, optional
            As for a wavefield. It is needed if the coefficient is differentiated.
        avg_mode : str
            How the new field is itself averaged, as for a `Function`.
        """
        order = self.setup.physics.order if at_surface else 1
        options = {"staggered": staggered, "avg_mode": avg_mode, "bc": self._mirror(at_surface)}
        field = Function(name, self.grid, order, **options)
        # The last staggered point lies outside the grid, with nothing to average. It stays zero.
        inside = {axis: ("middle", 0, 1) for axis in self.axes if field.place[axis]}
        part = GridPart(f"inside_{name}", self.grid, inside) if inside else None
        self._prologue.append(Eq(field, value, subdomain=part))
        return field

    def buoyancy(self, axis: Any, rho: Any) -> Any:
        """A field of `1/(fill*rho)` half a cell along an axis. It is zero in the vacuum.

        Parameters
        ----------
        axis : Dimension
            One of `axes`: that of the velocity which it accelerates.
        rho : expression
            The density, which is averaged to those points.
        """
        value = 1 / (self.fill * rho)
        if self.has_topography:
            value = Piecewise((value, self._burial > 0.5 - REACH), (0, True))
        return self.coefficient(f"b{axis.name}", value, staggered=axis)

    def wavefield(
        self,
        name: str,
        time_order: int = 1,
        staggered: Any = None,
        at_surface: str | None = None,
    ) -> Any:
        """A TimeFunction that starts each shot at rest.

        Parameters
        ----------
        name : str
            Its name.
        time_order : int
            The order of its derivatives in time.
        staggered : Dimension or tuple of Dimension, optional
            The axes along which it lies half a cell on.
        at_surface : {'odd', 'even'}, optional
            How it is mirrored in a flat free surface: "odd" if it vanishes there.
        """
        self._wavefields[name] = TimeFunction(
            name=name,
            grid=self.grid,
            time_order=time_order,
            space_order=(self.setup.physics.order, self._halo, self._halo),
            staggered=staggered,
            bc=self._mirror(at_surface),
        )
        return self._wavefields[name]

    def inject(
        self,
        component: str,
        level: Any,
        factor: Any,
        signal: str = "wavelet",
        cancelled: bool = False,
    ) -> Any:
        """Equations that add `factor*signal*delta(x - source)` to a time level.

        Parameters
        ----------
        component : str
            "pressure", a force such as "fz", or a moment such as "mxz". There are no equations
            unless the source has it.
        level : field
            What is added to, such as `p.forward`.
        factor : expression
            What the signal is multiplied by.
        signal : {'wavelet', 'integral', 'derivative'}
            The wavelet at the start of the step; or its integral or derivative, in the middle.
        cancelled : bool
            Add only that part of the source which a flat free surface cancels in an "odd" field.
            `level` must then be "even", and lie on the nodes.
        """
        if signal not in _SIGNALS:
            raise InvalidArgument(f"There is no signal `{signal}`. {suggestion(signal, _SIGNALS)}")
        self._injected.add(component)
        if component not in self.setup.source or (cancelled and not self._is_mirrored):
            return []
        name, time = f"source{len(self._sources)}", self.grid.time_dim
        if cancelled:
            count = self.setup.steps.count
            points = _SurfacePoints(name, self.grid, 1, count, interpolation="sinc", r=_SINC_RADIUS)
        else:
            points = self._points(name, 1, time, self.setup.source_layout, self._place_of(level))
        top, _ = level.function.boundaries.get(self.axes[-1], (None, None))
        self._sources.append(_Source(points, component, signal, top == _MIRRORS["odd"]))
        return points.inject(level, points * factor)

    def record(self, component: str, value: Any) -> Any:
        """Equations that record `value`, as at the start of the step, if it is asked for.

        Parameters
        ----------
        component : str
            "pressure", "vx", "vy" or "vz".
        value : expression
            What a receiver of that component measures.
        """
        self._recordable.add(component)
        if component not in self.setup.record:
            return []
        levels = [f for f in accesses_in(value) if f.function.is_TimeFunction]
        places = {self._place_of(level) for level in levels}
        is_plain = len(places) == 1 and not derivatives_in(value)
        place = places.pop() if is_plain else (0.0,) * len(self.axes)
        shift = np.zeros(len(place))
        if any(place) and not self._is_mirrored:
            # It would be averaged to the nodes first. Read its own points, half a cell away.
            value = value.xreplace({level: level.indexify() for level in levels})
            shift = np.array(place)
        name, layout = f"traces_{component}", self.setup.receiver_layout
        points = self._points(name, self.setup.receivers, self._time_of_traces, layout, place)
        self._receivers[component] = points, shift
        return points.interpolate(value)

    def _fade_along(self, position: int) -> Any:
        setup, axis = self.setup, self.axes[position]
        low = setup.fading(setup.top if axis is self.axes[-1] else setup.sides)
        high = setup.fading(setup.sides)
        if not (low or high):
            return 1
        index = np.arange(self.grid.shape[position]) - setup.padding[position][0]
        before = -index / low if low else 0
        after = (index - setup.shape[position] + 1) / high if high else 0
        fade = Function(f"fade_{axis.name}", self.grid, 0, (axis,), index.shape)
        fade.data[:] = (1 + np.cos(np.pi * np.clip(np.maximum(before, after), 0, 1))) / 2
        return fade

    def _mirror(self, at_surface: str | None) -> Any:
        if at_surface not in (None, *_MIRRORS):
            raise InvalidArgument(f"`at_surface` is 'odd' or 'even', not {at_surface!r}.")
        if at_surface is None or not self._is_mirrored:
            return None
        return {self.axes[-1]: (_MIRRORS[at_surface], None)}

    def _place_of(self, level: Any) -> tuple[float, ...]:
        return tuple(float(level.function.place[axis]) for axis in self.axes)

    def _points(self, name: str, count: int, time: Any, layout: PointPattern, place: Any) -> Any:
        # On a field's own points, linear weights equal those of the sinc and cost far less.
        # Near topography, the sinc would reach into the vacuum.
        is_linear = layout.lattice == place or layout.is_near_topography
        steps = self.setup.steps
        return (SparseTimeFunction if is_linear else _SincPoints)(
            name=name,
            grid=self.grid,
            npoint=count,
            nt=steps.count if time is self.grid.time_dim else steps.samples,
            time_dim=time,
            interpolation="linear" if is_linear else "sinc",
            r=None if is_linear else _SINC_RADIUS,
        )

    def _check_points(self) -> None:
        asked = {"inject": self.setup.source, "record": self.setup.record}
        known = {"inject": self._injected, "record": self._recordable}
        for verb, components in asked.items():
            for component in sorted(set(components) - known[verb]):
                hint = "" if self.has("rho") else " Forces and velocities need a model with `rho`."
                raise InvalidArgument(
                    f"{self.setup.physics} cannot {verb} `{component}` on this model, "
                    f"only {', '.join(sorted(known[verb]))}.{hint}"
                )

    # What Modelling calls. Traces have the axes (time, receiver, component).

    def _load(self, shot: Shot) -> dict[str, Any]:
        """Put the shot in the fields, and return the arguments of its run."""
        for name, field in self._parameters.items():
            field.data[:] = self._padded(shot.parameters[name])
        if shot.burial is not None:
            *sides, (_, bottom) = self.setup.padding
            self._burial.data[:] = np.pad(shot.burial, [*sides, (0, bottom)], mode="edge")
        for field in (*self._wavefields.values(), *self._layers.memory):
            field.data[:] = 0
        steps, spacing = self.setup.steps, np.array(self.setup.spacing)
        before = np.array(self.setup.padding)[:, 0]
        made_up = {own.component for own in self._sources if isinstance(own.points, _SurfacePoints)}
        for source in self._sources:
            cells = shot.source + before
            strength = float(self.setup.source[source.component] / np.prod(spacing))
            if cells[-1] == 0 and source.is_odd and source.component in made_up:
                # Another field gets all of it, so a warning that it is lost would be false.
                cells[-1], strength = 1, 0.0
            source.points.coordinates.data[0] = cells * spacing
            source.points.data[:, 0] = strength * _SIGNALS[source.signal](shot.wavelet, steps.dt)
        # A shot with fewer receivers repeats them, so that all shots share the Operator.
        receivers = np.resize(shot.receivers, (self.setup.receivers, len(spacing)))
        for points, shift in self._receivers.values():
            points.coordinates.data[:] = np.maximum(receivers + before - shift, 0) * spacing
        return {"time_m": 0, "time_M": steps.count - 1, "dt": steps.dt}

    def _padded(self, values: Array) -> Array:
        return np.pad(values, self.setup.padding, mode="edge") if values.ndim else values

    def _unpadded(self, gradient: Array) -> Array:
        """Each edge of the model gets the gradient of the layer into which it was extended."""
        for axis, (n, pad) in enumerate(zip(self.setup.shape, self.setup.padding, strict=True)):
            starts = [0, *range(pad[0] + 1, pad[0] + n)]
            gradient = np.add.reduceat(gradient, starts, axis=axis)
        return gradient

    @property
    def _outputs(self) -> list[Any]:
        return [self._receivers[component][0] for component in self.setup.record]

    def _traces(self, recorded: Sequence[Array], shot: Shot) -> Array:
        traces = np.stack([own[:, : len(shot.receivers)] for own in recorded], axis=-1)
        if not np.isfinite(traces).all():
            raise NonFinite(
                f"A shot grew without bound under {self.setup.physics}. Try a shorter `step`, or a "
                "Sponge in place of a PML."
            )
        resampling = self.setup.steps.resampling()
        return traces if resampling is None else along_time(resampling, traces)

    def _fields(self, names: Sequence[str]) -> list[Any]:
        for name in names:
            if name not in self._parameters:
                raise InvalidArgument(
                    f"{self.setup.physics} does not read `{name}`, so it has no derivative by it. "
                    + suggestion(name, self._parameters)
                )
        return [self._parameters[name] for name in names]

    def run(self, shot: Shot, options: Mapping[str, Any]) -> Array:
        """The shot's traces."""
        self.operator.apply(**self._load(shot), **options)
        return self._traces([points.data_gather(rank=None) for points in self._outputs], shot)

    def snapshots(
        self, shot: Shot, options: Mapping[str, Any], name: str | None, steps: Sequence[int]
    ) -> Array:
        """A wavefield, by default the first, after each of so many steps."""
        name = next(iter(self._wavefields)) if name is None else name
        if name not in self._wavefields:
            raise InvalidArgument(
                f"There is no field `{name}`. {suggestion(name, self._wavefields)}"
            )
        pairs = zip(self.setup.shape, self.setup.padding, strict=True)
        inside = tuple(slice(before, before + n) for n, (before, _) in pairs)
        field, arguments, taken = self._wavefields[name], self._load(shot) | dict(options), 0
        found: dict[int, Array] = {0: np.zeros(self.setup.shape, self.setup.dtype)}
        for step in sorted(set(steps) - {0}):
            self.operator.apply(**arguments | {"time_m": taken, "time_M": step - 1})
            found[step], taken = np.array(field.latest[inside]), step
        return np.array([found[step] for step in steps])

    def born(self, shot: Shot, options: Mapping[str, Any], changes: Mapping[str, Array]) -> Array:
        """The change of the traces, to first order in the changes of some parameters."""
        size = _size_of(list(changes.values()))
        tangents = [
            np.broadcast_to(self._padded(c / size), self.grid.shape) for c in changes.values()
        ]
        wrt, arguments = self._fields(list(changes)), self._load(shot)
        _, scattered = jvp(self.operator, self._outputs, wrt, tangents, **arguments, **options)
        return self._traces(scattered, shot) * size

    def gradient(
        self,
        shot: Shot,
        options: Mapping[str, Any],
        names: Sequence[str],
        misfit: Callable[[Array], tuple[float, Array]],
    ) -> tuple[float, list[Array]]:
        """A function of the traces, and its gradient by some parameters, in the window's shape."""
        wrt, arguments = self._fields(names), self._load(shot)
        recorded, pullback = vjp(self.operator, self._outputs, wrt, **arguments, **options)
        value, slope = misfit(self._traces(recorded, shot))
        if (resampling := self.setup.steps.resampling()) is not None:
            slope = along_time(resampling.T, slope)
        size, outputs = _size_of([slope]), self._outputs
        cotangents = np.zeros((len(outputs), *outputs[0].shape_global), self.setup.dtype)
        cotangents[..., : len(shot.receivers)] = np.moveaxis(slope / size, -1, 0)
        return value, [self._unpadded(g.astype(float)) * size for g in pullback(list(cotangents))]


def _size_of(arrays: Sequence[Array]) -> float:
    """A power of two near the largest value. Dividing by it keeps float32 from underflowing."""
    _, exponent = np.frexp(max(float(np.abs(values).max()) for values in arrays))
    return 2.0 ** int(exponent)
