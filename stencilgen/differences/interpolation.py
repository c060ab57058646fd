"""The weights that tie a point off the grid to the grid points around it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def linear_weights(positions: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each position's lower neighbour, and the weights of that and of the upper one."""
    lower = np.floor(positions)
    fraction = positions - lower
    return lower.astype(np.int64), np.stack([1 - fraction, fraction], axis=-1)


# The shape of the Kaiser window for each radius. These reproduce the weights that Devito gives.
SINC_RADII = {2: 2.94, 3: 4.53, 4: 4.14, 5: 5.26, 6: 6.40, 7: 7.51, 8: 8.56, 9: 9.56, 10: 10.64}


def sinc_weights(positions: NDArray[Any], radius: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The lowest of the 2*radius points around each position, and a windowed sinc at each."""
    lowest = np.floor(positions) - radius + 1
    distance = lowest[..., None] + np.arange(2 * radius) - positions[..., None]
    shape = SINC_RADII[radius]
    window = np.i0(shape * np.sqrt(1 - (distance / radius) ** 2)) / np.i0(shape)
    # On a grid point the other weights are exactly zero, which np.sinc only nearly gives.
    sinc = np.where(distance % 1 == 0, distance == 0, np.sinc(distance))
    return lowest.astype(np.int64), sinc * window
