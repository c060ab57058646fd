"""Tells the user what went wrong during a run."""

from collections.abc import Iterable

import numpy as np

from stencilgen.exceptions import NonFinite, OutOfBounds, OutOfMemory, warn
from stencilgen.ir.evaluation import Memory
from stencilgen.ir.expr import Array
from stencilgen.ir.kernel import OUT_OF_MEMORY
from stencilgen.settings import configuration

_CHEAP_SCAN = 1 << 16  # Elements.


def raise_for_status(operator: str, status: int, checked: tuple[Array, ...]) -> None:
    if status == OUT_OF_MEMORY:
        raise OutOfMemory(
            f"The Operator `{operator}` could not allocate its temporaries, and has changed "
            "nothing. Use a smaller grid, or `opt='noop'`, which needs none."
        )
    if status:
        raise OutOfBounds(
            f"An index computed during the run lay outside `{checked[status - 1].name}`. No other "
            f"memory was touched, but what `{operator}` wrote is not valid. Keep the index in "
            "range, with Min and Max if need be."
        )


def report_nonfinite(
    operator: str, outputs: Iterable[tuple[Array, Memory]], suspect: bool, points: int
) -> None:
    """Look at the outputs if the processor saw a fault, or if that costs next to nothing.

    A NaN that was already in an input spreads without any fault.
    """
    if (policy := configuration["nonfinite"]) == "ignore":
        return
    for array, held in outputs:
        cheap = held.values.size <= max(_CHEAP_SCAN, points // 100)
        if array.dtype.kind in "fc" and (suspect or cheap) and not _is_finite(held):
            message = (
                f"`{array.name}` holds NaN or infinity after `{operator}`. Look for an unstable "
                "time step, a division by zero, or such a value in an input."
            )
            if policy == "error":
                raise NonFinite(message)
            warn(message, RuntimeWarning)


def _is_finite(held: Memory) -> bool:
    pieces = (
        [held.values] if held.values.size <= _CHEAP_SCAN or held.values.ndim == 1 else held.values
    )
    return all(np.isfinite(piece).all() for piece in pieces)
