"""The preconditioner: one V-cycle of geometric multigrid, in float32.

Each level smooths the error with a Chebyshev polynomial of Jacobi's method, and passes what is left
to a coarser one. The matrix of that level is the Galerkin product, restriction times matrix times
prolongation, and is found by probing. The coarsest level is solved by a dense inverse.

Under MPI the fine levels are split as the grid is. Every rank has the small ones whole.
"""

import math

import numpy as np

from stencilgen.runtime.bound import BoundKernel
from stencilgen.solvers.linear import stages
from stencilgen.solvers.linear.block import Array, Block, on_host, work_array
from stencilgen.solvers.linear.coarsening import (
    Sample,
    Transfer1D,
    axes_of,
    choose_points,
    couplings_of,
    transfer_along,
)
from stencilgen.solvers.linear.stages import Stages
from stencilgen.solvers.linear.stencil import Offset, StencilMatrix, box_offsets
from stencilgen.storage.host import Storage

_WORTH_SPLITTING = 4096  # Points. A smaller level costs more in messages than in work.
_WORTH_REPEATING = 2000  # Points. A smaller level costs more in calls than in work.
_ADVECTIVE = 0.6  # With a larger share of advection, the eigenvalues are far from real.
_LARGEST_DENSE = 1200  # Points.
_WAVY = 0.1  # The negative row sum, over the weights, at about 12 points a wavelength.
_JUMP = 3  # The ratio between a row's opposite weights from which a medium counts as rough.


class Level:
    """A stencil, and the vectors and kernels that smooth `stencil @ v = b`."""

    def __init__(
        self,
        block: Block,
        offsets: tuple[Offset, ...],
        kernels: Stages,
        spare: Storage | None = None,
    ) -> None:
        self.block, self.stencil, self._kernels = block, StencilMatrix(block, offsets), kernels
        self.b = block.allocate(np.float32)
        self.v = block.allocate(np.float32, self.stencil.radius)
        self.spare = spare or block.allocate(np.float32, self.stencil.radius)
        self._steps: list[float] = []
        self._bound: dict[tuple[Storage, ...], BoundKernel] = {}

    def choose_smoother(self, degree: int) -> None:
        """Once the stencil has been probed: upwind it, and choose the smoother's steps.

        The steps are one over the roots of Chebyshev's polynomial of an even `degree`, on the
        eigenvalues that a coarser grid cannot represent.
        """
        stencil = self.stencil
        advection = 0 if stencil.is_symmetric or stencil.radius > 1 else stencil.upwind()
        low, high = 0.8 / degree / stencil.radius, 2
        angles = np.pi * (np.arange(degree) + 0.5) / degree
        roots = (high + low) / 2 + (high - low) / 2 * np.cos(angles)
        self._steps = [0.8] * degree if advection > _ADVECTIVE else (1 / roots).tolist()

    def smooth(self, b: Storage, has_guess: bool) -> None:
        """Improve `v`. Without a guess, it is taken as zero."""
        for there, back in zip(self._steps[::2], self._steps[1::2], strict=True):
            self._sweep(self.spare, self.v, b)(step=there, has_guess=has_guess, is_residual=0)
            self._sweep(self.v, self.spare, b)(step=back, has_guess=1, is_residual=0)
            has_guess = True

    def residual(self, b: Storage) -> None:
        """Leave it in `spare`."""
        self._sweep(self.spare, self.v, b)(step=0, has_guess=1, is_residual=1)

    def _sweep(self, out: Storage, v: Storage, b: Storage) -> BoundKernel:
        """The kernel for these vectors, with the halo of `v` ready for it."""
        if self.block.mesh:
            self.block.fill_halo(v)
        stencil = self.stencil
        if (kernel := self._bound.get(key := (out, b, stencil.backward))) is None:
            weights = {name: getattr(stencil, name) for name in ("forward", "backward", "row_sum")}
            kernel = self._bound[key] = self._kernels.bind(
                stages.sweep, stencil.offsets, self.block.wraps, out=out, v=v, b=b, **weights
            )
        return kernel


class GridTransfer:
    """Restriction and prolongation between two levels."""

    def __init__(self, fine: Level, coarse: Level, kernels: Stages) -> None:
        self.fine, self.coarse = fine, coarse
        small, large, ndim = coarse.block.shape, fine.block.shape, fine.block.ndim
        self._from = [work_array((3, size), np.int32) for size in small]
        self._given = [work_array((3, size), np.float32) for size in small]
        self._around = [work_array((2, size), np.int32) for size in large]
        self._taken = [work_array((size,), np.float32) for size in large]
        half = work_array(tuple(size + 2 for size in (*small[:-1], large[-1])), np.float32)
        self._restrict = kernels.bind(
            stages.restrict,
            ndim,
            r=fine.spare,
            half=half,
            b=coarse.b,
            index=self._from,
            share=self._given,
        )
        self._prolong = kernels.bind(
            stages.prolong,
            ndim,
            v=fine.v,
            half=half,
            e=coarse.v,
            index=self._around,
            share=self._taken,
        )
        self.is_cheap = _WORTH_REPEATING < fine.block.size_global > 3 * coarse.block.size_global
        # The coarse level is whole on every rank, and each adds the share of its own fine points.
        self._gathers = bool(fine.block.mesh and not coarse.block.mesh)

    def set_tables(self, transfers: list[Transfer1D]) -> None:
        """Write the indices and weights of each axis for this rank's blocks."""
        fine, coarse = self.fine.block, self.coarse.block
        for axis, own in enumerate(transfers):
            size, owned = fine.shape_global[axis], fine.ranges[axis]
            around = np.array([fine.own(axis, own.below), fine.own(axis, own.above)])
            if coarse.mesh:  # Points of other ranks are in the halo.
                on_host(self._around[axis])[...] = around - coarse.ranges[axis].start
            else:
                on_host(self._around[axis])[...] = around % len(own.kept)
            on_host(self._taken[axis])[...] = fine.own(axis, own.prolonged)

            points = own.kept + np.array([[-1], [0], [1]])
            before, after = points[0] % size, points[2] % size
            is_dropped = own.below != own.above
            shares = np.array(
                [
                    own.restricted[before],
                    np.ones(len(own.kept)),
                    (1 - own.restricted[after]) * is_dropped[after],
                ]
            )
            if not coarse.mesh:
                points %= size
                shares *= (points >= owned.start) & (points < owned.stop)
            local = (points - owned.start).clip(-1, len(owned))
            on_host(self._from[axis])[...] = coarse.own(axis, local.T).T
            on_host(self._given[axis])[...] = coarse.own(axis, shares.T).T

    def restrict(self) -> None:
        """From the fine level's `spare` to the coarse level's `b`."""
        if self.coarse.block.mesh:
            self.fine.block.fill_halo(self.fine.spare)
        self._restrict()
        if self._gathers:
            b = on_host(self.coarse.b)
            b[...] = self.fine.block.total(b.copy())

    def prolong(self, keep: float) -> None:
        """Add the coarse level's `v` to `keep` times that of the fine one."""
        if self.coarse.block.mesh:
            self.coarse.block.fill_halo(self.coarse.v)
        self._prolong(keep=keep)

    def galerkin_times(self, lines: list[Array]) -> Array:
        """The coarse matrix times the product of a line along each axis. The fine `b` is zero."""
        block = self.coarse.block
        factors = [block.broadcast(a, line.astype(np.float32)) for a, line in enumerate(lines)]
        np.multiply(-math.prod(factors[:-1]), factors[-1], out=on_host(self.coarse.v))
        self.prolong(keep=0)
        self.fine.residual(self.fine.b)
        self.restrict()
        return on_host(self.coarse.b)


class Multigrid:
    """The levels below a finest one. `cycle` takes a right side to an approximate solution `v`."""

    def __init__(self, finest: Level, kernels: Stages) -> None:
        self.finest, self._kernels = finest, kernels
        self.transfers: list[GridTransfer] = []
        self.null_modes = 0  # Those of the coarsest level, which no cycle corrects.

    @property
    def levels(self) -> list[Level]:
        return [self.finest, *(transfer.coarse for transfer in self.transfers)]

    def set_up(self, is_unknown: Storage) -> None:
        """Make the coarse levels, once the finest one's stencil has been probed.

        Arrays that fit are used again.
        """
        earlier, self.transfers, level = self.transfers, [], self.finest
        sample = Sample(level.block, on_host(is_unknown))
        is_symmetric, radius = level.stencil.is_symmetric, level.stencil.radius
        # Interpolation is less accurate across a jump, and for a fourth derivative.
        is_hard = radius > 1 or _has_jumps(level.stencil, sample)
        self._may_repeat, degree = is_hard and is_symmetric, 4 if is_hard else 2
        level.choose_smoother(degree)
        axes = axes_of(level.stencil, sample)
        while not _is_coarsest(level.stencil):
            kept = choose_points(axes, radius, backward=len(self.transfers) % 2 == 1)
            block = _coarse_block(level.block, kept, radius)
            if block == level.block:
                break
            if earlier and earlier[0].fine is level and earlier[0].coarse.block == block:
                transfer = earlier.pop(0)
            else:
                coarse = Level(block, box_offsets(block.ndim, radius), self._kernels)
                transfer = GridTransfer(level, coarse, self._kernels)
            transfer.set_tables(list(map(transfer_along, axes, kept, couplings_of(level.stencil))))
            on_host(level.b)[...] = 0
            level = transfer.coarse
            level.stencil.probe(transfer.galerkin_times, is_symmetric)
            level.choose_smoother(degree)
            axes = [axis.coarsened(own) for axis, own in zip(axes, kept, strict=True)]
            self.transfers.append(transfer)
        self._coarsest = level
        self._inverse, self.null_modes = level.stencil.inverse()

    def cycle(self, b: Storage, depth: int = 0) -> None:
        """A V-cycle. A hard problem visits its larger coarse levels twice, as in a W-cycle."""
        if depth == len(self.transfers):
            v = on_host(self._coarsest.v)
            v[...] = (self._inverse @ on_host(b).ravel()).reshape(v.shape)
            return
        transfer = self.transfers[depth]
        level = transfer.fine
        level.smooth(b, has_guess=False)
        for _ in range(2 if depth and self._may_repeat and transfer.is_cheap else 1):
            level.residual(b)
            transfer.restrict()
            self.cycle(transfer.coarse.b, depth + 1)
            transfer.prolong(keep=1)
        level.smooth(b, has_guess=True)


def _is_coarsest(stencil: StencilMatrix) -> bool:
    """Helmholtz's equation stops at a larger level, since a coarser one would lose its waves."""
    size = stencil.block.size_global
    if stencil.block.mesh or size > _LARGEST_DENSE:
        return False
    if size <= stages.COARSEST:
        return True
    coupling = sum(stencil.taps(offset).mean() for offset in stencil.offsets)
    is_wavy = np.median(on_host(stencil.row_sum)) < -_WAVY * abs(coupling)
    return stencil.is_symmetric and bool(is_wavy)


def _has_jumps(stencil: StencilMatrix, sample: Sample) -> bool:
    """Whether some point is coupled much more strongly to one side than to the other."""
    found = 0
    for axis, lines in enumerate(sample.lines):
        lower, upper = (np.abs(stencil.axial(axis, side)[lines]) for side in (-1, 1))
        weaker = np.minimum(lower, upper)
        found += bool(np.any((weaker > 0) & (np.maximum(lower, upper) > _JUMP * weaker)))
    return bool(stencil.block.total(found))


def _coarse_block(fine: Block, kept: list[Array], radius: int) -> Block:
    """A rank owns the coarse points that lie on its own fine ones, or else the whole level."""
    whole = Block.whole(tuple(map(len, kept)), fine.periodic)
    if not fine.mesh or whole.size_global < _WORTH_SPLITTING:
        return whole
    ends = (
        np.searchsorted(own, [r.start, r.stop]) for own, r in zip(kept, fine.ranges, strict=True)
    )
    split = Block(
        whole.shape_global, fine.periodic, tuple(range(*pair) for pair in ends), fine.mesh
    )
    is_too_thin = fine.greatest(min(split.shape) < radius)
    return whole if is_too_thin or split.shape_global == fine.shape_global else split
