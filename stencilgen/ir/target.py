"""What the passes may ask about the machine that a kernel is for."""

from dataclasses import dataclass, field

from stencilgen.ir.expr import Array
from stencilgen.ir.nodes import Body, Callable


class MemorySpace:
    """Where stages run, and how data gets there. This one is the host; a device overrides it."""

    def offloads(self, function: Callable) -> bool:
        """Whether a function runs where it cannot see the host's memory."""
        return False

    def enter(self, array: Array, written: bool) -> Body:
        """The statements that make an argument usable in offloaded functions."""
        return ()

    def leave(self, array: Array, written: bool) -> Body:
        """The statements that bring back what was written, and release the rest."""
        return ()


@dataclass(frozen=True)
class Target:
    threaded: bool = False
    memory: MemorySpace = field(default_factory=MemorySpace)
    alignment: int = 64
    stack_limit: int = 4096  # The largest array, in bytes, that goes on the stack.
