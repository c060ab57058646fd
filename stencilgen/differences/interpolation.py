"""The weights that tie a point off the grid to the grid points around it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def linear_weights(positions: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each position's lower neighbour, and the weights of that and of the upper one."""
    lower = np.floor(positions)
    fraction = positions - lower
    return lower.astype(np.int64), np.stack([1 - fraction, fraction], axis=-1)
