"""What the user-level tests share."""

import numpy as np

from stencilgen import Eq, Function, Grid, Operator


def unit_grid(*shape, dtype=np.float64, **options):
    """A grid whose spacing is 1."""
    return Grid(shape=shape, extent=[n - 1.0 for n in shape], dtype=dtype, **options)


def field(name, grid, values=0, **options):
    f = Function(name=name, grid=grid, **options)
    f.data[:] = values
    return f


def noise(shape, seed=0):
    """Values between 0.5 and 1.5."""
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def positions(grid):
    """The physical coordinates of the grid's points, an array for each axis."""
    axes = zip(grid.origin, grid.spacing, grid.shape, strict=True)
    return np.meshgrid(*(o + h * np.arange(n) for o, h, n in axes), indexing="ij")


def shifted(values, offset, axis=0):
    """`values` read `offset` points further along an axis, with zeros beyond the ends."""
    widths = [(abs(offset) * (i == axis),) * 2 for i in range(values.ndim)]
    indices = np.arange(values.shape[axis]) + abs(offset) + offset
    return np.pad(values, widths).take(indices, axis)


def run(equations, language="numpy", **arguments):
    return Operator(equations, language=language).apply(**arguments)


def computed_together(expressions, grid, language="numpy", dtype=None, **arguments):
    """The values of each expression on the grid, from one Operator."""
    outs = [Function(name=f"out{i}", grid=grid, dtype=dtype) for i in range(len(expressions))]
    run(list(map(Eq, outs, expressions)), language, **arguments)
    return [out.data for out in outs]


def computed(expression, grid, language="numpy", dtype=None, **arguments):
    return computed_together([expression], grid, language, dtype, **arguments)[0]


def relative_error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def observed_order(sizes, errors):
    """The slope of the error against the step size, on logarithmic axes."""
    return np.polyfit(np.log(sizes), np.log(errors), 1)[0]
