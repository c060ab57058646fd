"""Each physics against an analytical solution, reciprocity, a dot test and a Taylor test.

Builds take most of the time, so the tests of one physics share a setting where they can.
"""

from functools import cache, partial

import numpy as np
import pytest
from exact_waves import (
    SHAPE,
    SPACING,
    WAVELET,
    anelliptic,
    bumpy,
    elastic_green,
    elastic_green_3d,
    error_of,
    from_spectrum,
    lag_of,
    line_source,
    standard_linear_solid,
    under_a_surface,
)

from stencilgen import seismic as sm
from stencilgen import switchconfig

# Off the grid, and one so near the surface that its weights are mirrored.
A, B = np.array([143.0, 127.0]), np.array([381.0, 16.0])
SURVEY = sm.Survey([A, B], [B, A], duration=0.48, dt=0.004)
UNIFORM = np.full(SHAPE, 2000.0)
FINE = {"step": 0.0005, "dtype": np.float64}
VELOCITIES = {"record": ("vx", "vz"), "source": sm.Force((0.6, 0.8))}

CASES = {
    "acoustic": (sm.Acoustic(), {}, {}),
    "density": (sm.Acoustic(), {"rho": bumpy(2, 2000, 0.4)}, {}),
    "viscoacoustic": (sm.Viscoacoustic(), {"qp": bumpy(3, 30)}, {}),
    "elastic": (sm.Elastic(), {"vs": bumpy(4, 1400, 0.1), "rho": bumpy(2, 2000)}, VELOCITIES),
    "tti": (
        sm.TTI(4),
        {"epsilon": bumpy(5, 0.2), "delta": bumpy(6, 0.1), "tilt": bumpy(7, 0.5)},
        {},
    ),
}
CASES["topography"] = (
    *CASES["elastic"][:2],
    VELOCITIES | {"top": sm.FreeSurface(40 + 30 * np.cos(np.arange(SHAPE[0]) / 4))},
)

BLOCK = (13, 12, 14)
in_block = partial(bumpy, shape=BLOCK)
ENDS = np.array([(23.0, 31.0, 87.0), (98.0, 72.0, 16.0)])
IN_3D = {"survey": sm.Survey(ENDS, ENDS[::-1], 0.2, 0.004), "sides": sm.Sponge(4), "step": 0.001}
VELOCITIES_3D = {"record": ("vx", "vy", "vz"), "source": sm.Force((0.6, -0.5, 0.8))}
THOMSEN = {"epsilon": in_block(5, 0.2), "delta": in_block(6, 0.1)}
CASES |= {
    "acoustic-3d": (sm.Acoustic(4), {}, IN_3D),
    "viscoacoustic-3d": (
        sm.Viscoacoustic(4),
        {"qp": in_block(3, 30)},
        IN_3D,
    ),
    "elastic-3d": (
        sm.Elastic(2),
        {"vs": in_block(4, 1900, 0.02), "rho": in_block(2, 2000)},
        IN_3D | VELOCITIES_3D,
    ),
    "tti-3d": (sm.TTI(2), THOMSEN | {"tilt": in_block(7, 0.5), "azimuth": in_block(8, 1)}, IN_3D),
}


@cache
def case(name):
    """A Modelling under a free surface, and a model in which every parameter varies."""
    physics, others, options = CASES[name]
    options = {"survey": SURVEY, "top": sm.FreeSurface(), **FINE, **options}
    vp = in_block(1, 3000) if name.endswith("3d") else bumpy(1, 2400)
    return sm.Modelling(physics, wavelet=WAVELET, **options), sm.Model(vp, SPACING, **others)


@cache
def differentiated(name):
    """The same. The two acoustic cases differentiate the PML; a sponge is far quicker to build."""
    modelling, model = case(name)
    if name not in ("acoustic", "density") and model.ndim == 2:
        modelling = modelling.replace(sides=sm.Sponge(6))
    return modelling.replace(step=0.001), model


@pytest.mark.parametrize(
    "name, others", [("acoustic", {}), ("density", {"rho": np.full(SHAPE, 2500.0)})]
)
def test_sound_is_a_line_source_and_its_image(name, others):
    found = case(name)[0](sm.Model(UNIFORM, SPACING, **others), shots=[0])[0][:, :1]
    assert error_of(found, under_a_surface(SURVEY.times, A, [B], 1 / 2000)) < 0.005


def test_a_contrast_of_density_alone_reflects_as_an_image():
    rho = np.where(np.arange(SHAPE[1]) < 22, 1000.0, 3000.0) * np.ones(SHAPE)  # From 215 m down.
    modelling = case("density")[0]
    layered, plain = (
        modelling(sm.Model(UNIFORM, SPACING, rho=own), shots=[0])[0][:, :1] for own in (rho, 1000)
    )
    # The echo from the image at 303 m, and that of the ghost, whose image is at 557 m.
    echo, ghost = (under_a_surface(SURVEY.times, [A[0], z], [B], 1 / 2000) for z in (303, 557))
    early = SURVEY.times < 0.38
    assert error_of((layered - plain)[early], 0.5 * (echo - ghost)[early]) < 0.05


def test_a_standard_linear_solid_absorbs_and_disperses():
    q, slowness = 20, standard_linear_solid(20, 2000)
    found = case("viscoacoustic")[0](sm.Model(UNIFORM, SPACING, qp=q), shots=[0])[0][:, :1]
    assert error_of(found, under_a_surface(SURVEY.times, A, [B], slowness)) < 0.005


def test_elliptical_anisotropy_stretches_the_wavefront():
    epsilon, tilt = 0.25, 0.6
    stretch = np.sqrt(1 + 2 * epsilon)
    # So deep that nothing comes back from the surface in time.
    source, receivers = np.array([253.0, 707.0]), np.array([(433.0, 871.0), (61.0, 858.0)])
    survey = sm.Survey(source, receivers, duration=0.4, dt=0.004)
    model = sm.Model(np.full((51, 91), 2400.0), 10, epsilon=epsilon, delta=epsilon, tilt=tilt)
    found = case("tti")[0].replace(survey=survey)(model)[0]
    along = (receivers - source) @ [np.sin(tilt), np.cos(tilt)]
    across = (receivers - source) @ [np.cos(tilt), -np.sin(tilt)]
    exact = [line_source(survey.times, r, 1 / 2400) for r in np.hypot(along, across / stretch)]
    assert error_of(found, np.transpose(exact) * (stretch + 1) ** 2 / (4 * stretch)) < 0.015


def test_anelliptic_p_waves_are_a_sum_of_plane_waves():
    tilt, source, receiver = 0.6, np.array([63.0, 607.0]), np.array([453.0, 661.0])
    survey = sm.Survey(source, receiver, duration=0.36, dt=0.004)  # It ends before the S-wave.
    model = sm.Model(np.full((51, 91), 2400.0), 10, epsilon=0.25, delta=0.1, tilt=tilt)
    found = case("tti")[0].replace(survey=survey)(model)[0][:, 0]
    along, across = (receiver - source) @ [
        [np.sin(tilt), np.cos(tilt)],
        [np.cos(tilt), -np.sin(tilt)],
    ]
    assert error_of(found, anelliptic(survey.times, along, across, 2400, 0.25, 0.1)) < 0.015


SOURCE_3D, OFFSET_3D = np.array([43.0, 101.0, 38.0]), np.array([121.0, -67.0, 94.0])
SURVEY_3D = sm.Survey(SOURCE_3D, SOURCE_3D + OFFSET_3D, duration=0.28, dt=0.004)


def trace_in_3d(physics, parameters, **options):
    """That of a uniform whole space with P-waves of 3000 m/s."""
    model = sm.Model(np.full((20, 13, 17), 3000.0), (11, 12, 10), **parameters)
    modelling = sm.Modelling(physics, SURVEY_3D, WAVELET, sides=sm.PML(6), step=0.001, **options)
    return modelling(model)[0][:, 0]


def test_a_standard_linear_solid_in_3d():
    r, slowness = np.linalg.norm(OFFSET_3D), standard_linear_solid(15, 3000)
    exact = from_spectrum(SURVEY_3D.times, lambda w: np.exp(-1j * w * slowness(w) * r))
    assert error_of(trace_in_3d(sm.Viscoacoustic(4), {"qp": 15}), exact / (4 * np.pi * r)) < 0.01


def test_elliptical_anisotropy_in_3d():
    stretch, tilt, azimuth = np.sqrt(1.4), 0.7, 1.1
    found = trace_in_3d(sm.TTI(6), {"epsilon": 0.2, "delta": 0.2, "tilt": tilt, "azimuth": azimuth})
    axis = np.sin(tilt) * np.cos(azimuth), np.sin(tilt) * np.sin(azimuth), np.cos(tilt)
    r = np.hypot(OFFSET_3D @ axis, np.linalg.norm(np.cross(OFFSET_3D, axis)) / stretch)
    exact = WAVELET(SURVEY_3D.times - r / 3000) * (1 + 1 / stretch) ** 2 / (16 * np.pi * r)
    assert error_of(found, exact) < 0.015


def test_a_moment_tensor_in_3d():
    moment = np.array([[1, 0.5, -0.3], [0.5, -0.7, 0.8], [-0.3, 0.8, 0.2]])
    options = {"source": sm.Moment(moment), "record": ("vx", "vy", "vz")}
    found = trace_in_3d(sm.Elastic(), {"vs": 1900, "rho": 2200}, **options)

    def velocity(omega, i):
        """Each column of the tensor is a pair of opposite forces, here 0.1 m apart."""
        green = partial(elastic_green_3d, omega, vp=3000, vs=1900, rho=2200)
        pairs = [(green(OFFSET_3D - arm) - green(OFFSET_3D + arm))[i] for arm in np.eye(3) / 20]
        return 10j * omega * np.einsum("jk,kjw->w", moment, pairs)

    exact = [from_spectrum(SURVEY_3D.times, partial(velocity, i=i)) for i in range(3)]
    assert error_of(found, np.transpose(exact)) < 0.015


def test_a_force_in_a_solid_gives_p_and_s_waves():
    source, receiver = np.array([203.0, 807.0]), np.array([391.0, 934.0])
    survey = sm.Survey(source, receiver, duration=0.4, dt=0.004)
    model = sm.Model(np.full((51, 101), 3200.0), 10, vs=2000, rho=2200)
    found = case("elastic")[0].replace(survey=survey)(model)[0][:, 0]

    def velocity(omega, i):
        green = elastic_green(omega, receiver - source, 3200, 2000, 2200)
        return 1j * omega * (0.6 * green[i, 0] + 0.8 * green[i, 1])

    exact = [from_spectrum(survey.times, lambda omega, i=i: velocity(omega, i)) for i in (0, 1)]
    assert error_of(found, np.transpose(exact)) < 0.01


def test_rayleigh_waves_have_their_speed():
    survey = sm.Survey((52, 0), [(1252, 0), (1852, 0)], duration=1.3, dt=0.004)
    model = sm.Model(np.full((191, 41), 2000 * np.sqrt(3)), 10, vs=2000, rho=2200)
    near, far = case("elastic")[0].replace(survey=survey)(model)[0][:, :, 1].T
    assert 600 / lag_of(far, near, survey.dt) == pytest.approx(0.9194 * 2000, rel=0.005)
    assert np.abs(far).max() == pytest.approx(np.abs(near).max(), rel=0.05)


def under_a_free_surface(survey, source):
    """The pressure in a small block of Poisson's solid."""
    model = sm.Model(np.full((15, 11), 2000 * np.sqrt(3)), 10, vs=2000, rho=2200)
    options = {"top": sm.FreeSurface(), "sides": sm.Sponge(4), "source": source}
    with switchconfig(language="numpy", platform="cpu64"):
        return sm.Modelling(sm.Elastic(), survey, sm.ricker(15, 0.03), **options)(model)


def test_an_explosion_on_the_surface_of_rock_is_reciprocal():
    ends = [(30, 0), (110, 60)]
    gathers = under_a_free_surface(sm.Survey(ends, ends, 0.08, 0.004), sm.Pressure())
    assert error_of(gathers[0][:, 1], gathers[1][:, 0]) < 1e-4


def test_a_vertical_moment_on_the_surface_acts_as_a_horizontal_one():
    """There the vertical strain is minus a third of the horizontal, so this pair cancels."""
    survey = sm.Survey([(30, 0), (30, 0.5), (30, 1)], [(110, 60)], 0.08, 0.004)
    gathers = under_a_free_surface(survey, sm.Moment([[1, 0], [0, 3]]))
    on_it, halfway, below = (np.abs(gather).max() for gather in gathers)
    assert on_it < 1e-4 * below and halfway / below == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("name", CASES)
def test_source_and_receiver_may_change_places(name):
    modelling, model = case(name)
    if name == "density":  # A source's strength is relative to the density around it.
        x, z = np.meshgrid(*model.coordinates, indexing="ij")
        is_near = (np.hypot(x - A[0], z - A[1]) < 70) | (np.hypot(x - B[0], z - B[1]) < 70)
        model = model.replace(rho=np.where(is_near, 1000, model.rho))
    gathers = modelling(model)
    there, back = gathers[0][:, 0], gathers[1][:, 1]
    if isinstance(modelling.source, sm.Force):
        there, back = there @ modelling.source.vector, back @ modelling.source.vector
    assert error_of(there, back) < 1e-4


@pytest.mark.parametrize("name", CASES)
def test_migration_is_the_transpose_of_born_modelling(name):
    modelling, model = differentiated(name)
    jacobian, random = modelling.linearize(model, list(model.parameters)), np.random.default_rng(0)
    sizes = np.concatenate([values.ravel() for values in model.parameters.values()])
    change, data = sizes * random.normal(size=sizes.size), random.normal(size=jacobian.shape[0])
    assert (jacobian @ change) @ data == pytest.approx(change @ (jacobian.T @ data), rel=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_leaves_a_remainder_of_second_order(name):
    modelling, model = differentiated(name)
    observed = modelling(model.replace(vp=1.03 * model.vp))
    misfit, gradients = modelling.gradient(model, observed, list(model.parameters), shots=[0])
    for parameter, values in model.parameters.items():
        direction = values * bumpy(9, 1, 3, model.shape)  # It moves the edges too.
        slope, remainders = np.vdot(gradients[parameter], direction), []
        for h in (2e-4, 1e-4):
            moved = model.replace(**{parameter: values + h * direction})
            remainders.append(modelling.misfit(moved, observed, shots=[0]) - misfit - h * slope)
        assert remainders[0] / remainders[1] == pytest.approx(4, rel=0.02), parameter
