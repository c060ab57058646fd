"""The state of a run that returns to Python between its steps: for a callback, or after Ctrl-C."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stencilgen.runtime.nonfinite import Watchdog
from stencilgen.storage.pools import Pool, WorkspaceBlock

Deferred = list[Callable[[], None]]

_held: dict[int, WorkspaceBlock] = {}  # The workspaces of all runs that are between two chunks.


@dataclass
class Temporaries:
    """Holds the workspace of a run from one chunk to the next."""

    block: WorkspaceBlock | None = None
    pool: Pool | None = None  # Where the block is from, unless it is the caller's own.
    kernel: Any = None  # The one that has laid the block out.
    interpreted: dict[Any, Any] = field(default_factory=dict)  # The interpreter has no block.

    @property
    def has_wide_sums(self) -> bool:
        """Whether the block is laid out for the kernel for long sums."""
        return bool(self.kernel and self.kernel.facts.has_wide_sums)

    def hold(self, block: WorkspaceBlock, pool: Pool | None) -> None:
        self.block, self.pool = block, pool
        _held[id(self)] = block

    def release(self) -> None:
        _held.pop(id(self), None)
        if self.block and self.pool:
            self.pool.give_back(self.block)
        self.block = None


def is_held(block: WorkspaceBlock) -> bool:
    """Whether a block overlaps the temporaries of a run that has stopped for a callback."""
    return any(
        other.address < block.address + block.size and block.address < other.address + other.size
        for other in list(_held.values())
    )


@dataclass(slots=True)
class Chunk:
    """Some steps of a run. The equations still see the run's bounds in `time_m` and `time_M`.

    The prologue is the equations before the time loop, and the epilogue those after it.
    """

    steps: range
    runs_prologue: bool
    runs_epilogue: bool
    temporaries: Temporaries | None = None  # If any are live between steps.


@dataclass(slots=True)
class Progress:
    """What one call is asked to do, and how far it has come. `resume` goes on from this."""

    is_advance: bool = False
    step_count: int | None = None  # If it is known before the keywords have been read.
    chunk: Chunk | None = None  # If the call is to take only some steps of a run.
    # A list says that the step is only tried, and may be taken back. What must not happen then,
    # such as a report of NaN or a snapshot, is not done but added to the list.
    if_accepted: Deferred | None = None

    ranges: list[range] = field(default_factory=list)  # The steps that each time loop is to take.
    reached: dict[int, int] = field(default_factory=dict)  # The last one that each has taken.
    has_begun: bool = False  # Then all that comes before the first time loop has run.
    is_complete: bool = False
    watchdog: Watchdog | None = None  # It may end the run between two chunks of steps.

    def steps_left(self, loop: int) -> range:
        steps = self.ranges[loop]
        return range(self.reached[loop] + steps.step, steps.stop, steps.step)
