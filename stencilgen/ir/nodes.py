"""The statements of the IET. All are immutable; a pass builds a new tree.

Lowering makes Sweeps and Halos of Expressions, inside the Iteration of each time loop. The passes
turn those into Callables, loops and Conditionals, and add the rest: Teams for threads, Launches
and Transfers for devices, and last Defines, Allocates and Views.
"""

from __future__ import annotations

from collections.abc import Callable as Function
from dataclasses import dataclass, field
from enum import Enum
from itertools import compress, product
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stencilgen.ir.algebra import (
    add,
    all_of,
    apply,
    compare,
    conjuncts,
    distance,
    mul,
    number,
    subtract,
)
from stencilgen.ir.box import Box
from stencilgen.ir.expr import INT, Access, Array, Expr, Parameter, Symbol, Type
from stencilgen.ir.schedule.steps import Step


class Node:
    """A statement. Those that hold others keep them in a tuple named `body`."""


ROW_UNIT = 16  # Rows start, and are cut, at multiples of so many points, and so stay aligned.
Update = Literal["add", "min", "max"]
# How one face of a Halo gets its values: see there.
Rule = Literal["value", "mirror", "wrap", "copy", "zero", "pad"]
Body = tuple[Node, ...]


@dataclass(frozen=True)
class Expression(Node):
    """An assignment: `target = value`.

    Parameters
    ----------
    target : Access or Symbol
        What is written.
    value : Expr
        A value of the same type.
    update : {"add", "min", "max"}, optional
        With this, it means `target = update(target, value)`.
    """

    target: Access | Symbol
    value: Expr
    update: Update | None = None


class Order(Enum):
    """How the points of an axis or loop may be visited."""

    FREE = "free"  # In any order, and so the axis may be cut anywhere.
    FORWARD = "forward"
    BACKWARD = "backward"
    WHOLE = "whole"  # All at once, and so never cut: the axis of a Scan.
    THREADS = "threads"  # Free, and shared out among the team.
    UNROLLED = "unrolled"  # Forward, with literal bounds and a copy of the body for each iteration.
    VECTOR = "vector"  # Free, and run in SIMD lanes.
    WHOLE_VECTORS = "simd"  # Free, and run in whole vectors, which read up to 128 bytes too far.
    # In a Launch, the innermost loop of each of these kinds takes the grid's first axis.
    DEVICE = "device"  # Free, and shared out among all threads of all blocks.
    BLOCKS = "blocks"  # Free, and shared out among the blocks.
    LANES = "lanes"  # From 0, with one iteration for each thread of a block.

    @property
    def direction(self) -> int:
        """The sign of a step."""
        return -1 if self is Order.BACKWARD else 1

    @property
    def opposite(self) -> Order:
        return Order.BACKWARD if self is Order.FORWARD else Order.FORWARD


@dataclass(frozen=True)
class Axis:
    """One side of a box. Both bounds are inclusive."""

    index: Symbol
    first: Expr
    last: Expr
    order: Order = Order.FREE
    at_most: int | None = None  # A bound on its extent, if it was cut from a slab of fixed size.

    @property
    def extent(self) -> Expr:
        return add(subtract(self.last, self.first), 1)

    @property
    def tests(self) -> tuple[Expr, Expr]:
        """The two conditions under which its index lies between its ends."""
        return compare("<=", self.first, self.index), compare("<=", self.index, self.last)

    @property
    def thickness(self) -> int | None:
        """The extent, if it is the same for any grid."""
        span = distance(self.first, self.last)
        return None if span is None else span + 1


@dataclass(frozen=True, kw_only=True)
class ScanStatement(Expression):
    """`target = kind(value)`, for each line of a sweep. The sweep holds only such statements.

    A line runs `along` some whole axes in C order. Its results lie along them too; or, for a sort,
    the first few lie along the whole axis `onto`. `across` is the uncut box of the free axes.
    An argsort gives the `origin` of each value. A result is converted to the type of the target.
    """

    kind: Literal["cumsum", "cumprod", "sort", "argsort"]
    along: tuple[Axis, ...]
    across: tuple[Axis, ...]
    onto: Axis | None = None
    origin: Expr | None = None
    reverse: bool = False  # From the far end, or for a sort, from the largest value.
    exclusive: bool = False

    @property
    def sorts(self) -> bool:
        return self.kind in ("sort", "argsort")


@dataclass(frozen=True)
class CellRuns:
    """Lets one entry of a list of cells stand for several neighbours along the last axis.

    They lie an `offset` from its cell, which is less than `lengths[numbers[entry]]`. Entries that
    differ only along the other axes share a number.
    """

    offset: Symbol
    longest: int
    numbers: Array
    lengths: Array

    def of(self, entry: Symbol) -> Expr:
        return Access(self.numbers, (entry,))

    def length(self, entry: Symbol) -> Expr:
        return Access(self.lengths, (self.of(entry),))


@dataclass(frozen=True)
class CellList:
    """A list of grid cells, sorted by position. A cell may be listed many times.

    `cells[entry, axis]` is a position. `starts[i, j]` is the first entry that lies at
    `origin[0] + i` along the first axis and at `origin[1] + j*bucket` or beyond along the second.
    With one axis, there is no `j`. `repeats[entry]` is how often its cell is listed if this is the
    first time, and otherwise 0. With `runs`, neither that nor the order heeds the last axis.
    `most_repeats` is how often the most crowded cell is visited, on all axes and all ranks.
    """

    entry: Symbol
    count: Parameter
    rank: int
    cells: Array
    starts: Array
    origin: tuple[Expr, ...]
    bucket: Parameter = field(default_factory=lambda: Parameter("bucket"))
    repeats: Array = field(default_factory=lambda: Array("repeats", INT, 1))
    runs: CellRuns | None = None
    most_repeats: Parameter = field(default_factory=lambda: Parameter("most_repeats"))

    @property
    def counters(self) -> tuple[Axis, ...]:
        """The indices that tell one listed cell from another, with their ranges."""
        entries = Axis(self.entry, number(0), add(self.count, -1))
        if self.runs is None:
            return (entries,)
        return entries, Axis(self.runs.offset, number(0), number(self.runs.longest - 1))

    @property
    def arrays(self) -> list[Array]:
        own = [self.cells, self.starts, self.repeats]
        return [*own, self.runs.numbers, self.runs.lengths] if self.runs else own


@dataclass(frozen=True, eq=False)
class Boxes:
    """A table of boxes within some `axes`. Its rows are numbered by `index`.

    `margins[row, axis, side]` is how many points a box leaves out at one end of an axis. The kernel
    finds those numbers in `table`.
    """

    index: Symbol
    axes: tuple[Axis, ...]
    table: Array
    margins: NDArray[np.int64]

    @property
    def count(self) -> int:
        return len(self.margins)

    def box(self, row: int | None = None) -> list[Axis]:
        """The box of one `row`; or by default of the row `index`, which is read from the table."""

        def margin(axis: int, side: int) -> Expr:
            if row is None:
                return Access(self.table, (self.index, number(axis), number(side)))
            return number(int(self.margins[row, axis, side]))

        return [
            Axis(axis.index, add(axis.first, margin(i, 0)), subtract(axis.last, margin(i, 1)))
            for i, axis in enumerate(self.axes)
        ]

    @property
    def tests(self) -> list[Expr]:
        """The conditions under which a point lies in the box of the row `index`."""
        return [test for axis in self.box() for test in axis.tests]

    @property
    def size(self) -> Expr:
        """The number of points in all boxes.

        Each has the product of `extent - margins` over the axes. The sum is multiplied out, with a
        term for each subset of the axes, so that it does not grow with the number of boxes.
        """
        widths, terms = self.margins.sum(axis=2), []
        for chosen in product([False, True], repeat=len(self.axes)):
            coefficient = int(np.where(chosen, 1, -widths).prod(axis=1).sum())
            terms.append(mul(coefficient, *(axis.extent for axis in compress(self.axes, chosen))))
        return apply("max", add(*terms), 0)


@dataclass(frozen=True)
class Plan:
    """The schedule of a sweep: the `steps` that turn it into loops, and `why` they were chosen.

    A `whole` sweep is not tiled by the driver, since its own loops share out the work. The
    `epilogues` of a reduction are sweeps that run on each part of its result once that is finished.
    """

    steps: tuple[Step, ...]
    why: str
    whole: bool = True
    epilogues: tuple[Sweep, ...] = ()
    is_given: bool = False  # By the user.


@dataclass(frozen=True)
class Sweep(Node):
    """A stage: run `body` at every point of a box where `guard` holds.

    With `points`, the leading axes are those of the cells, and the body runs once for every
    entry whose cell is in the box. With `boxes`, it runs on each of those in turn, and their tests
    are part of the guard. In every case, a sweep over a box equals the sweeps over any parts of it
    cut along its free axes, in any order.

    Parameters
    ----------
    label : str
        Names its function in the source.
    axes : tuple of Axis
        The sides of the box, outermost first.
    body : tuple of Node
        The statements that it holds.
    guard : Expr, optional
        The test that a point must pass.
    points : CellList, optional
        The cells of sparse points, for an injection or an interpolation.
    plan : Plan, optional
        Its schedule, if it is not to become a plain nest of loops.
    boxes : Boxes, optional
        The table of a SubDomainSet.
    """

    label: str
    axes: tuple[Axis, ...]
    body: Body
    guard: Expr | None = None
    points: CellList | None = None
    comment: str = ""
    fills_halo: bool = False  # It sets ghost points, and may write as far out as others read.
    closes_run: bool = False  # It runs even if the time loop before it is cut short.
    plan: Plan | None = None
    boxes: Boxes | None = None
    rule: Rule | None = None  # For a face of a Halo.
    packs: bool = False  # It sets a repacked copy from its field, or pads one.
    resumes: bool = False  # It runs before each chunk of steps, and restores what it writes.
    widens: Array | None = None  # An array that it copies into a wider type, to be summed there.

    @property
    def is_whole(self) -> bool:
        return bool(self.plan and self.plan.whole)

    @property
    def dense_axes(self) -> tuple[Axis, ...]:
        """The axes that are loops, and are not given by the cells of `points`."""
        return self.axes[self.points.rank if self.points else 0 :]

    @property
    def scans(self) -> list[ScanStatement]:
        return [node for node in self.body if isinstance(node, ScanStatement)]

    @property
    def guards(self) -> tuple[Expr | None, Expr | None]:
        """The part of the guard that is the same all over the box, and the rest."""
        tests, indices = conjuncts(self.guard), {axis.index for axis in self.axes}
        indices |= {self.boxes.index} if self.boxes else set()
        same = [test for test in tests if not test.arrays and not test.symbols & indices]
        return all_of(same), all_of(test for test in tests if test not in same)

    @property
    def size(self) -> Expr:
        """How many times the body runs, guards aside."""
        results = [scan.onto for scan in self.scans]
        listed = [axis.index for axis in self.boxes.axes] if self.boxes else []
        counted = (a for a in self.dense_axes if a not in results and a.index not in listed)
        extents = [apply("max", axis.extent, 0) for axis in counted]
        if self.boxes:
            extents.append(self.boxes.size)
        if self.points:
            extents[:0] = [counter.extent for counter in self.points.counters]
        return mul(*extents)


@dataclass(frozen=True, kw_only=True)
class PartialSums(Sweep):
    """A reduction with a result of its own for each chunk of its box.

    A chunk spans a number of points along some axes, from a multiple of that number on. The sweep
    may be cut between chunks, and gives the same bits wherever that is.
    """

    chunks: tuple[tuple[Symbol, int], ...]
    term_type: Type  # A few terms may be added up in this, before they are widened.

    def chunk_along(self, index: Symbol) -> int:
        return dict(self.chunks).get(index, 1)


@dataclass(frozen=True)
class Halo(Node):
    """Sets the points on and beyond the boundaries of one time level of an array.

    Its `body` has a sweep for each face, and they run in order. Each has one of these rules:

    | Rule | The points | Get |
    |---|---|---|
    | value | on a boundary | what its condition prescribes |
    | mirror | beyond a boundary | a formula in the points just inside it |
    | wrap | beyond a periodic end | the values at the other end |
    | copy | outside the box that is computed | those of another array |
    | zero | outside the box that is computed | zero |
    | pad | in the padding of a layout | its pad value |

    With a `box`, only the points inside that are set. Under MPI, an Exchange fills the faces that
    lie towards another rank, and takes the place of a wrap along a split axis.

    Parameters
    ----------
    label : str
        Names its function in the source.
    body : tuple of Sweep
        The faces.
    comment : str
        What the source says above that function.
    box : tuple of Axis, optional
        The part of the array to which it is confined.
    """

    label: str
    body: Body
    comment: str = ""
    box: tuple[Axis, ...] = ()


@dataclass(frozen=True)
class Face(Node):
    """Sets a `box` to `offset`, plus `scale` times a source unless its rule is "value".

    The source of a mirror lies at `pivot - index` along the `axis`, and that of a wrap at `index`
    modulo `pivot`. That of a copy is the same point of the level that starts at `source`.
    """

    rule: Rule
    box: Box
    offset: Expr
    scale: int = 0
    axis: int = 0
    pivot: Expr | None = None
    source: Access | None = None
    comment: str = ""


@dataclass(frozen=True)
class FaceTable(Node):
    """Has the back end's own routine set the Faces in its body, as far as they lie in `box`.

    Boxes lie along these `positions` of the array, at which the element `level` has index 0.
    """

    level: Access
    positions: tuple[int, ...]
    box: Box
    body: Body


@dataclass(frozen=True)
class Iteration(Node):
    """A loop from `first` to `last` inclusive, or the other way if its order is backward.

    Parameters
    ----------
    index : Symbol
        The variable of the loop.
    first, last : Expr
        Its lowest and its highest value.
    body : tuple of Node
        The statements that it holds.
    order : Order
        How the iterations run: forward, backward, on threads, in vectors and so on.
    step : Expr, optional
        The distance between them. The default is 1.
    """

    index: Symbol
    first: Expr
    last: Expr
    body: Body
    order: Order = Order.FORWARD
    step: Expr | None = None

    @property
    def start(self) -> Expr:
        """The end from which it runs."""
        return self.last if self.order is Order.BACKWARD else self.first


@dataclass(frozen=True, kw_only=True)
class Rounds(Iteration):
    """Takes `step` time steps at a time. Its body has a loop over them for each part of a step.

    The one at the position `main` holds the stages that cover the grid.
    """

    main: int


@dataclass(frozen=True)
class Conditional(Node):
    """Runs the body if the condition holds.

    Parameters
    ----------
    condition : Expr
        A bool.
    body : tuple of Node
        The statements that it holds.
    """

    condition: Expr
    body: Body


@dataclass(frozen=True)
class Team(Node):
    """Every thread runs the body. They wait for each other after each shared-out loop."""

    size: Expr
    body: Body


@dataclass(frozen=True)
class Single(Node):
    """One thread of the team runs the body, and the others wait."""

    body: Body


@dataclass(frozen=True)
class Call(Node):
    """A call of another function of the kernel, or of the back end's support code.

    Parameters
    ----------
    function : str
        The name of the function.
    args : tuple of Expr
        Its arguments.
    support : bool
        Whether it is in the support code, which takes `args` by address.
    values : tuple of Expr
        The further arguments of support code, which it takes by value.
    """

    function: str
    args: tuple[Expr, ...] = ()
    support: bool = False
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class TimerTick(Call):
    """Adds the time since the last tick to the `total` of the stage before it."""

    @staticmethod
    def of(stopwatch: Symbol, total: Access) -> TimerTick:
        return TimerTick("tick", (stopwatch, total), support=True)

    @property
    def stopwatch(self) -> Symbol:
        assert isinstance(self.args[0], Symbol)
        return self.args[0]

    @property
    def total(self) -> Access:
        assert isinstance(self.args[1], Access)
        return self.args[1]


@dataclass(frozen=True)
class Launch(Node):
    """Runs the body on the device.

    Parameters
    ----------
    blocks : tuple of Expr
        The number of blocks along each axis of the launch.
    threads : tuple of int
        The number of threads in a block, along each axis.
    body : tuple of Node
        The statements that it holds.
    """

    blocks: tuple[Expr, ...]
    threads: tuple[int, ...]
    body: Body


@dataclass(frozen=True)
class Barrier(Node):
    """The threads of a block wait for each other."""


@dataclass(frozen=True)
class Transfer(Node):
    """Moves an argument between host and device, unless the caller keeps it on the device.

    Parameters
    ----------
    action : {"copy_in", "copy_out", "release"}
        Whether it goes to the device, comes back, or gives up its memory there.
    array : Array
        The argument.
    """

    action: Literal["copy_in", "copy_out", "release"]
    array: Array


class Communication(Node):
    """Moves values between ranks. Its kinds are in `distribution.py`."""

    when: Expr | None
    is_repeatable = False  # Whether doing it a second time changes nothing.

    @property
    def elements(self) -> list[Access]:
        """One of each array that it uses."""
        raise NotImplementedError

    def spelled(self, show: Function[[Expr], str], name: Function[[Array], str]) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Prefetch(Node):
    """A hint that an element will soon be read. It may lie outside its array.

    Parameters
    ----------
    element : Access
        The element.
    """

    element: Access


@dataclass(frozen=True)
class StreamStore(Expression):
    """An assignment that bypasses the caches `when` that is not zero."""

    when: Expr | None = None


@dataclass(frozen=True)
class Define(Node):
    """Declares a local scalar or object, or an array on the stack."""

    local: Symbol | Array
    value: Expr | None = None
    constant: bool = False


@dataclass(frozen=True)
class Allocate(Node):
    """Points a temporary array at its block of the workspace."""

    array: Array
    block: Parameter


@dataclass(frozen=True)
class View(Node):
    """Gives a function a typed, restrict, aligned pointer to an array of the context."""

    array: Array
    writable: bool
    strides: tuple[int, ...] = ()  # Unless they are to be read from the context.


@dataclass(frozen=True)
class Callable(Node):
    """A function. Each takes the kernel's context before its `parameters`.

    A stage keeps its `sweeps` as they were before any pass rewrote their arithmetic. They are not
    run: the source shows their equations.

    Parameters
    ----------
    name : str
        Its name.
    role : {"entry", "plan", "setup", "phase", "teardown", "stage"}
        The entry calls the set-up, each phase and the tear-down, and phases call stages. A "plan"
        lays out the workspace.
    body : tuple of Node
        The statements that it holds.
    parameters : tuple of Symbol
        What it takes after the context.
    """

    name: str
    role: Literal["entry", "plan", "setup", "phase", "teardown", "stage"]
    body: Body
    parameters: tuple[Symbol, ...] = ()
    comment: str = ""
    sweeps: tuple[Sweep, ...] = field(default=(), compare=False, repr=False)
    fills_halo: bool = False  # Then it sets so few points that its build time matters more.
    is_tiled: bool = False  # Then the tile driver calls it, with the time and the ends of a box.
