"""Small programs from many fields, which run unchanged on Devito and on stencilgen.

Each is a function `program_*` of the language's module, and returns a list of arrays.
"""

from importlib import import_module
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("devito.npz")
MODULES = ("fluids", "finance", "seismic", "physics", "patterns", "algebra")


def programs():
    """Every program, by `module.name`."""
    return {
        f"{module}.{name.removeprefix('program_')}": function
        for module in MODULES
        for name, function in vars(import_module(f"{__name__}.{module}")).items()
        if name.startswith("program_")
    }


def random(shape, seed=0, low=0.0, high=1.0):
    """Uniform numbers from a stream that is the same in every version of NumPy."""
    return np.random.RandomState(seed).uniform(low, high, shape)


def bump(shape, width=0.15, centre=0.45):
    """A Gaussian of height 1. Its width and centre are fractions of each side."""
    axes = np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij")
    return np.exp(-sum((axis - centre) ** 2 for axis in axes) / (2 * width**2))


def ricker(nt, peak):
    """A wavelet of `nt` samples, whose peak frequency is given in cycles a sample."""
    a = (np.pi * (peak * np.arange(nt) - 1)) ** 2
    return (1 - 2 * a) * np.exp(-a)
