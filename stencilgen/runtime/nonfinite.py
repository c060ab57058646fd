"""Looks for NaN and infinity in what a run has written.

A run that makes one sets the processor's floating-point flags. One that only passes on a NaN from
an input sets none, so that can be found only by a scan. A scan costs about as much as a time step:
small fields get one after every run, and large ones as often as a `ScanBudget` allows.

An integer field cannot show a NaN. There the kernel itself reports the store, as a "misfit".
"""

import ctypes
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilgen.exceptions import NonFinite, warn
from stencilgen.settings import configuration

SMALL = 1 << 16  # Elements, of which a scan takes a few microseconds.
STEPS_BETWEEN_CHECKS = 128  # Of a run that is to stop when it turns NaN.
_MOST_STEPS_BETWEEN_SCANS = 1024
_SPARE_SCANS = 8
_WIDEST_VECTOR = 64  # Bytes.
_SWEEPS_FOR_A_SCAN = 300  # So many sweeps over the outputs hide the cost of one more.


class ScanBudget:
    """Decides after which runs of an Operator its large outputs are scanned.

    A scan is due when the inputs may have changed. A few can be had at once, and after those only
    as fast as the runs earn them. Inputs can also change unseen, through an old view, so a scan is
    made in any case when enough has run since the last.
    """

    def __init__(self) -> None:
        self._spare: float = _SPARE_SCANS
        self._sweeps = 0.0  # Since the last scan.
        self._inputs: object = None  # As they were at the last scan.

    def allows(self, sweeps: float, inputs: object) -> bool:
        """Whether to scan after a run whose work was that of so many `sweeps` over the outputs.

        `inputs` is any value that changes whenever the inputs may have done so.
        """
        self._sweeps += sweeps
        self._spare = min(self._spare + sweeps / _SWEEPS_FOR_A_SCAN, _SPARE_SCANS)
        is_due = inputs != self._inputs and self._spare >= 1
        if not is_due and self._sweeps < _SWEEPS_FOR_A_SCAN:
            return False
        self._spare, self._sweeps, self._inputs = max(self._spare - 1, 0), 0.0, inputs
        return True


class Watchdog:
    """Stops a time loop soon after it has turned NaN. It is called between chunks of steps.

    `scan(loop, step)` raises the error, and is not called until `first_scan` steps have been taken.
    Without a flag to go by, scans get rarer as the run goes on.
    `report_misfit(code, step)` raises the error for an integer field.
    """

    def __init__(
        self,
        scan: Callable[[int, int], None],
        first_scan: int,
        report_misfit: Callable[[int, int], None],
    ) -> None:
        self._scan, self._first_scan, self._report_misfit = scan, first_scan, report_misfit
        self._loop, self._next_scan = -1, 0

    def __call__(self, loop: int, step: int, taken: int, is_flagged: bool, misfit: int) -> None:
        if misfit:
            self._report_misfit(misfit, step)
        if loop != self._loop:
            self._loop, self._next_scan = loop, 0
        if taken >= self._first_scan and (is_flagged or taken >= self._next_scan):
            self._next_scan = taken + min(max(taken // 4, 32), _MOST_STEPS_BETWEEN_SCANS)
            self._scan(loop, step)


class QuickScan:
    """Looks at several small fields in one call to `nonfinite.h`, which is in a kernel's `library`.

    Each field is added as a contiguous row for each of its time levels, and the lead of the level
    that a step writes.
    """

    def __init__(self, library: ctypes.CDLL | None) -> None:
        self._function: Any = getattr(library, "sg_holds_nonfinite", None)
        self._words: list[int] = []  # Those of each `sg_output`.
        self._arguments: tuple[Any, ...] = ()

    def add(self, rows: NDArray[Any], lead: int) -> bool:
        """Returns whether it can scan these. They must stay alive."""
        if not self._function or rows[0].nbytes < _WIDEST_VECTOR:
            return False
        self._words += rows.ctypes.data, len(rows), lead, rows[0].nbytes, _exponents(rows.dtype)
        self._arguments = array("q", self._words).tobytes(), ctypes.c_int64(len(self._words) // 5)
        return True

    def finds_any(self, step: int) -> bool:
        return bool(self._arguments and self._function(*self._arguments, ctypes.c_int64(step)))


@cache
def _exponents(dtype: np.dtype[Any]) -> int:
    """The bits of the exponents in eight bytes of real or complex values."""
    real = np.finfo(dtype).dtype
    return int(np.full(8 // real.itemsize, np.inf, real).view(np.int64)[0])


def is_plainly_finite(values: NDArray[Any]) -> bool:
    """A quick look at real or complex values. It may also say no if their sum overflows."""
    if not values.size:
        return True
    if values.itemsize == 2 and values.dtype.isnative:
        # NumPy is slow on halves, so their exponents are compared.
        return bool(values.view(np.int16).max() < 0x7C00 and values.view(np.uint16).max() < 0xFC00)
    if values.size <= 4 * SMALL:  # A small field may have that many with its padding.
        are_finite = np.isfinite(values).ravel()
        return bool(are_finite[are_finite.argmin()])  # This is quicker than `all`.
    with np.errstate(all="ignore"):  # This sum is vectorised, where that of `np.sum` is not.
        return bool(np.isfinite(np.einsum(values, list(range(values.ndim)), [])))


def report_nonfinite(name: str, values: NDArray[Any], after: str) -> None:
    """Warn or raise, as the setting says, if there is NaN or infinity among the values."""
    if configuration["nonfinite"] == "ignore" or values.dtype.kind not in "fc":
        return
    slabs = [values] if values.size <= SMALL or values.ndim == 1 else values
    if not all(np.isfinite(slab).all() for slab in slabs):
        _report(
            f"`{name}` holds NaN or infinity after {after}. Look for an unstable time step, a "
            "division by zero, or such a value in an input."
        )


def report_misfit(name: str, dtype: Any, when: str, may_raise: bool = True) -> None:
    """Warn or raise, as the setting says, for an integer field that a real did not fit."""
    if configuration["nonfinite"] == "ignore":
        return
    is_wrapped = dtype.kind == "u" or dtype.itemsize < 4
    stored = "an ordinary number" if is_wrapped else "its lowest integer"
    message = (
        f"`{name}` was given NaN, or a real beyond {dtype.name}, {when}. It got {stored} instead. "
        "Limit the value with `Min` and `Max`, or choose another with a `Piecewise`."
    )
    if may_raise:
        _report(message)
    else:
        warn(message, RuntimeWarning)


def _report(message: str) -> None:
    if configuration["nonfinite"] == "error":
        raise NonFinite(message)
    warn(message, RuntimeWarning)
