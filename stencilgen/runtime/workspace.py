"""Finds memory for the temporaries of a run: the user's `workspace=`, or a block from a pool."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stencilgen.exceptions import InvalidArgument, InvalidType, OutOfMemory, Unsupported
from stencilgen.runtime.build import Build
from stencilgen.runtime.chunks import Temporaries, is_held
from stencilgen.runtime.device import Device
from stencilgen.runtime.foreign import ExternalBuffer, as_array
from stencilgen.storage.pools import Need, WorkspaceBlock


class Workspace:
    """The temporaries of one context. Making it lays them out, and tells what they `need`."""

    def __init__(self, build: Build, context: Any) -> None:
        """The `context` is None if NumPy interprets the kernel, which then needs nothing."""
        self._build, self._token = build, object()
        self.need = Need() if context is None else build.executable.plan(context)
        self._words: Any = build.executable.workspace_of(context) if self.need.size else None

    @contextmanager
    def provided(self, given: WorkspaceBlock | None, kept: Temporaries | None) -> Iterator[None]:
        """Give the context memory for one run: the `given` block, or else one from the pool.

        A run in chunks has its block `kept` from the first to the last.
        """
        if not self.need.size:
            yield
            return
        if given and is_held(given):
            given = None  # The run whose callback this is has values in it, or this run itself.
        block = self._kept(kept, given) if kept else given or self.from_pool()
        try:
            self.lend(block)
            yield
        finally:
            if not (kept or given):
                self._build.space.pool.give_back(block)

    def _kept(self, kept: Temporaries, given: WorkspaceBlock | None) -> WorkspaceBlock:
        kernel = self._build.kernel
        if not kept.block:
            kept.hold(given or self.from_pool(), None if given else self._build.space.pool)
            kept.kernel = kernel
        assert kept.block
        if kernel.facts.has_wide_sums and not kept.has_wide_sums:
            raise Unsupported(
                f"The callback has crowded the sparse points of `{kernel.name}` into a few cells. "
                "Their sums need another kernel, which cannot take over the temporaries of this "
                "run. End the run before the points move, and `advance` again."
            )
        if kept.block.size < self.need.size or kept.kernel is not kernel:
            raise Unsupported(
                f"What the callback has changed would move a temporary of `{kernel.name}`, whose "
                "values the run still needs. Make that a Function."
            )
        return kept.block

    def lend(self, block: WorkspaceBlock) -> None:
        """Set the `start`, `size` and `is_reused` of the context's `sg_workspace`."""
        words = self._words
        words[0], words[1], words[-1] = block.address, block.size, block.last_user is self._token
        block.last_user = self._token

    def from_pool(self) -> WorkspaceBlock:
        space = self._build.space
        try:
            return space.pool.take(self.need, space.allocate)
        except MemoryError:
            raise OutOfMemory(
                f"The Operator `{self._build.kernel.name}` could not allocate "
                f"{self.need.size / 2**30:.3g} GiB for its temporaries, and has changed nothing. "
                "Use a smaller grid, or `opt='noop'`, which adds none of its own."
            ) from None


def checked_workspace(
    buffer: Any, device: Device | None, size: int, arguments: Iterable[tuple[str, int, int]]
) -> WorkspaceBlock:
    """The buffer that a caller has passed as `workspace=`, if it can hold `size` bytes safely.

    It may overlap none of the `arguments`, each of which is a name, an address and a size.
    """
    given = as_array("workspace", buffer)
    if isinstance(given, np.ndarray):
        address, writable = given.ctypes.data, given.flags.writeable
    elif isinstance(given, ExternalBuffer):
        address, writable = given.address, given.writable
    else:
        raise InvalidType(f"`workspace` takes a 1-D array of uint8, not {type(given).__name__}.")
    if given.dtype != np.uint8 or len(given.shape) != 1:
        raise InvalidArgument(
            f"`workspace` takes a 1-D array of uint8, "
            f"not one of {given.dtype} with shape {given.shape}."
        )
    (length,) = given.shape
    if not writable or (length > 1 and given.strides != (1,)):
        fault = "not contiguous" if writable else "read-only"
        raise InvalidArgument(f"The `workspace` is {fault}. Pass a plain, writable array.")
    if isinstance(given, ExternalBuffer) != bool(device):
        here, there = ("a device", "the host") if device else ("the host", "a device")
        raise InvalidArgument(
            f"The `workspace` is on {there}, and the Operator runs on {here}. "
            "Pass an array that lies there, or none."
        )
    if device and isinstance(given, ExternalBuffer):
        given.attach(device)
    if length < size:
        raise InvalidArgument(
            f"The `workspace` has {length} bytes, and this run needs {size}. "
            "`workspace_size` tells that beforehand."
        )
    for name, start, extent in arguments:
        if length and extent and start < address + length and address < start + extent:
            raise InvalidArgument(
                f"The `workspace` overlaps `{name}`, which the run would overwrite. "
                "Pass memory of its own."
            )
    return WorkspaceBlock(address, length, given)
