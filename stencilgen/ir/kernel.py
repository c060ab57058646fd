"""The root of the IET, and the target that it is compiled for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from stencilgen.ir.expr import Array, Symbol
from stencilgen.ir.launch_plan import LaunchPlan
from stencilgen.ir.nodes import Axis, Body, Callable

if TYPE_CHECKING:
    from stencilgen.ir.distribution import ArrayDistributions

_UNKNOWN_EXTENT = 1024


@dataclass(frozen=True)
class Facts:
    """What is known of a program, but cannot be read from its tree once passes have changed it."""

    # For each index, the extent that the fields were declared with. A run may have any other.
    likely_extents: tuple[tuple[Symbol, int], ...] = ()
    # "free" lets the passes multiply the constants of a product together, and "in order" does not.
    # "float64" is in order too, and all that was float32 arithmetic has been widened.
    arithmetic: str = "free"
    has_wide_sums: bool = False  # Whether it stands in for a kernel that takes some sums as short.
    iteration_local: frozenset[Array] = frozenset()  # Temporaries that live for one time step.
    live_between_steps: frozenset[Array] = frozenset()  # Temporaries that a stop must keep.
    continued: frozenset[Array] = frozenset()  # Inputs whose ghost points it fills for its own use.
    # Then zero times anything may count as zero, and the sign of a zero does not matter.
    is_adjoint: bool = False


@dataclass(frozen=True)
class Kernel:
    """A program: functions that share one context. The last, its entry, runs everything.

    It carries `facts` from one pass to the next, and a `launch` plan from the passes to the
    runtime. Neither changes what it computes.

    Parameters
    ----------
    name : str
        The name of its Operator.
    functions : tuple of Callable
        Its functions, with the entry last. After lowering there is only the entry.
    facts : Facts
        What earlier passes know, and later ones cannot read from the tree.
    launch : LaunchPlan
        What the runtime must know to run it.
    """

    name: str
    functions: tuple[Callable, ...]
    facts: Facts = field(default_factory=Facts)
    launch: LaunchPlan = field(default_factory=LaunchPlan)

    @staticmethod
    def of(name: str, body: Body) -> "Kernel":
        return Kernel(name, (Callable("apply", "entry", body),))

    @property
    def entry(self) -> Callable:
        return self.functions[-1]

    def with_facts(self, **changes: Any) -> "Kernel":
        return replace(self, facts=replace(self.facts, **changes))

    def with_launch(self, **changes: Any) -> "Kernel":
        return replace(self, launch=replace(self.launch, **changes))

    def likely_extent(self, axis: Axis) -> int:
        """A guess at the points of an axis, for choices that affect only speed."""
        if axis.thickness is not None:
            return axis.thickness
        return dict(self.facts.likely_extents).get(axis.index, _UNKNOWN_EXTENT)


@dataclass(frozen=True)
class Target:
    """What the passes may ask about the machine that a kernel is for.

    With a `device`, the stages run there. One of the "blocks" kind has shared memory and barriers.
    """

    threaded: bool = False
    device: Literal["loops", "blocks"] | None = None
    streamed: frozenset[Array] = frozenset()  # Arguments that should not be on the device whole.
    distributions: "ArrayDistributions" = field(default_factory=dict)  # Of arrays, over MPI ranks.
    # For each sparse array that the ranks copy for a run, the axis that numbers its points.
    point_axes: Mapping[Array, int] = field(default_factory=dict)
    stack_limit: int = 4096  # The largest array, in bytes, that goes on the stack.
