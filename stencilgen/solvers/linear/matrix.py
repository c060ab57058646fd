"""Learns all about a matrix from its products, and makes its preconditioner.

That is its size, its unknowns, its null space, its stencil, and whether it is symmetric.
"Symmetric" allows for a weight on each row, since a node on a Neumann wall stands for half a cell,
and the cells of a stretched grid differ in size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from stencilgen.solvers.linear.block import Array, Block, on_host
from stencilgen.solvers.linear.multigrid import Level, Multigrid
from stencilgen.solvers.linear.stages import Stages
from stencilgen.solvers.linear.stencil import Offset, StencilMatrix
from stencilgen.solvers.linear.vectors import Vectors, Weights
from stencilgen.storage.host import Storage

_ZERO_ROW_SUM = 1e-13  # Relative to the weights. Then constants are in the null space.
_ZERO_SHARE = 1e-9  # The same for each row, since a small one is lost in the norm of all.
_BADLY_SCALED = 1e4  # The ratio of the sizes of two rows, above which the residual hides errors.
_EXTREMELY_SCALED = 1e9  # Above this ratio, a weak link may pass for none.
_SYMMETRY = 1e-5  # The weights of the rows are known only to float32.
_WIDEST_WEIGHTS = 1e7  # The ratio of the largest weight of a row to the least.
_CHANGE = 0.1  # The relative change of the matrix at which the preconditioner is made again.
_SAMPLED = 20_000  # About so many points are compared to find that change.


@dataclass(frozen=True)
class Product:
    """`multiply()` sets `q` to a matrix times `p`. It leaves zeros in the rows of no unknown.

    It computes in float64, the type of `p`, and rounds to float32, that of `q`. `offsets` are the
    neighbours that the preconditioner keeps, and `is_wide` says that the matrix has more.
    """

    block: Block
    p: Storage
    q: Storage  # With a halo for the offsets.
    multiply: Callable[[], None]
    offsets: tuple[Offset, ...]
    is_wide: bool
    volumes: list[Array]  # Along each axis. With a null space, the solution's mean over them is 0.


def fitting_scale(norm_over: Callable[[float], float], scale: float) -> tuple[float, float]:
    """Find a scale that brings a vector within the range of float32, starting from a guess.

    `norm_over(scale)` stores the vector over that scale in float32, and returns the norm of what
    it has stored. The result is the last scale and norm.
    """
    norm = norm_over(scale)
    for _ in range(5):
        factor = 1e-60 if norm == 0 else norm if math.isfinite(norm) else 1e60
        if 1e-9 < norm < 1e9 or not 1e-250 < scale * factor < 1e250:
            break
        scale *= factor
        norm = norm_over(scale)
    return scale, norm


class Matrix:
    """The matrix of a Product. Its preconditioner is for `weights*matrix/unit`.

    The V-cycle uses `q` as its spare vector. It leaves its result in `z`, and has room for a right
    side in `r`.
    """

    def __init__(self, product: Product, kernels: Stages) -> None:
        self.product, self.block, self.kernels = product, product.block, kernels
        self.vectors = Vectors(block := product.block, kernels)
        finest = Level(block, product.offsets, kernels, spare=product.q)
        self.multigrid, self._stencil = Multigrid(finest, kernels), finest.stencil
        self.p, self.q, self.r, self.z = product.p, product.q, finest.b, finest.v
        self.weights, self.inverse_weights, self.inverse_squares, self._pattern = (
            Weights(block) for _ in range(4)
        )
        self._volumes = Weights(block, product.volumes)
        self.is_symmetric = self.is_singular = self.is_badly_scaled = False
        # Whether a region hangs on links that are too weak for float64, so that its value is open.
        self.has_lost_links = False
        self._seems_singular = False  # By the norm of the sums of its rows.
        self.unknowns = 0
        self.unit = 1.0  # A typical weight of a point on itself, with its sign.
        self._fingerprint: tuple[float, Array] | None = None
        self._zigzags: list[Array] = []
        # Two rough vectors, as a line along each axis. They are the same on any number of ranks.
        rng, sizes = np.random.default_rng(0), block.shape_global
        self._rough = [[rng.uniform(-1, 1, size) for size in sizes] for _ in range(2)]
        self._ones = [np.ones(size) for size in sizes]

    # What the Krylov methods need

    def multiply(self) -> None:
        """With a null space the product loses its mean, which makes any such system solvable."""
        self.product.multiply()
        self.remove_mean(self.q)

    def precondition(self, b: Storage) -> None:
        """Set `z` to about the solution for a right side that has the rows' weights."""
        if self._zigzags:
            self._cycle_for_each_zigzag(b)
        else:
            self.multigrid.cycle(b)

    def remove_mean(self, y: Storage) -> float:
        """If constants are in the null space: take the weighted mean from `y`, and return it."""
        if not self.is_singular:
            return 0.0
        mean = self._sum(y, self.weights) / self.total_weight
        self._add(1, y, -mean)
        return mean

    def normalise(self, x: Storage) -> None:
        """If constants are in the null space, choose the solution whose integral is zero."""
        if self.is_singular:
            self._add(1, x, -self._sum(x, self._volumes) / self._volume)

    def clear(self) -> None:
        """Zero the work vectors, since NaN in one would survive a factor of zero."""
        for level in self.multigrid.levels:
            for vector in (level.b, level.v, level.spare):
                on_host(vector)[...] = 0
        on_host(self.p)[...] = 0

    def _sum(self, y: Storage, weights: Weights) -> float:
        """That over the unknowns."""
        return self.vectors.dot(y, self.z, weights, b=0, constant=1)

    def _add(self, a: float, y: Storage, constant: float, weights: Weights | None = None) -> None:
        self.vectors.combine(a, y, 0, self.z, weights, constant)

    def _cycle_for_each_zigzag(self, b: Storage) -> None:
        """A centred difference of a centred difference barely sees a zigzag, and no smoother can.

        But a zigzag times a smooth error obeys much the same equation as a smooth error does. So
        this adds up a cycle for each pattern of alternating signs.
        """
        given = on_host(b).copy()
        total = np.zeros_like(given)
        choices: list[list[Any]] = [[1, zigzag] for zigzag in self._zigzags]
        for signs in product(*choices):
            pattern = math.prod(signs)
            on_host(b)[...] = pattern * given
            self.multigrid.cycle(b)
            total += pattern * on_host(self.z)
        on_host(self.z)[...], on_host(b)[...] = total, given

    # The set-up

    @property
    def is_ready(self) -> bool:
        """Whether the set-up has found a matrix that is finite, and not zero."""
        return self._fingerprint is not None

    def follow(self) -> bool:
        """Set up again if the matrix has changed much since the last time.

        Return whether the preconditioner is now one for exactly this matrix.
        """
        if self._fingerprint is not None:
            self._times(self._rough[0])
            (norm, values), (old_norm, old_values) = self._sample(), self._fingerprint
            if abs(norm - old_norm) <= _CHANGE * old_norm:
                squares = np.array([np.square(values - old_values).sum(), np.square(values).sum()])
                moved, size = np.sqrt(self.block.total(squares))
                self._times(self._ones)
                seems_singular = self._norm_of_q() <= _ZERO_ROW_SUM * norm
                if moved <= _CHANGE * size and seems_singular == self._seems_singular:
                    return norm == old_norm
            self.clear()
        self.set_up()
        return True

    def set_up(self) -> None:
        """Probe the matrix, and make its preconditioner. It overwrites all work vectors."""
        self._fingerprint, stencil = None, self._stencil
        if not self._find_unknowns():
            return
        is_unknown = on_host(self.vectors.is_unknown)

        def column_sums(lines: list[Array]) -> Array:
            self._times(lines)
            return self.q.on_host(writing=False).domain

        stencil.probe(column_sums, is_wide=self.product.is_wide)
        of_ones = self._norm_of_q()
        ratio_of_rows, share_of_sums = stencil.row_scales()
        self.is_badly_scaled = ratio_of_rows > _BADLY_SCALED
        if self.product.is_wide:
            stencil.drop_taps_outside(is_unknown)
        self._zigzags = self._unseen_zigzags() if self.product.is_wide else []
        weights = _symmetrising_weights(stencil)
        self.is_symmetric = self._test_symmetry(weights)
        if not self.is_symmetric:
            stencil.detach_fixed_points()
            weights = _symmetrising_weights(stencil)
        self.weights.set(weights)
        self.inverse_weights.set([1 / line for line in weights])
        self.inverse_squares.set([1 / line**2 for line in weights])
        sample = self._sample()
        self._seems_singular = of_ones <= _ZERO_ROW_SUM * sample[0]
        self.is_singular = self._seems_singular and share_of_sums <= _ZERO_SHARE
        if self.is_singular:
            on_host(stencil.row_sum)[...] = 0
            self._add(0, self.p, 1)
            self.total_weight = self._sum(self.p, self.weights)
            self._volume = self._sum(self.p, self._volumes)
        stencil.weigh_rows(weights)
        if self.is_symmetric:
            stencil.make_symmetric()
        self.multigrid.set_up(self.vectors.is_unknown)
        has_more_modes = self.multigrid.null_modes > self.is_singular
        self.has_lost_links = has_more_modes and ratio_of_rows > _EXTREMELY_SCALED
        self._fingerprint = sample

    def _times(self, lines: list[Array]) -> None:
        """Multiply by the vector that is the product of some lines at the unknowns, over `unit`."""
        self._add(0, self.p, 1 / self.unit, self._pattern.set(lines))
        self.product.multiply()

    def _norm_of_q(self) -> float:
        return math.sqrt(self.vectors.dot(self.q, self.q))

    def _sample(self) -> tuple[float, Array]:
        """What tells a change of the matrix: the norm of the last product, and some values."""
        stride = math.ceil((self.block.size_global / _SAMPLED) ** (1 / self.block.ndim))
        some = (slice(None, None, stride),) * self.block.ndim
        return self._norm_of_q(), self.q.on_host(writing=False).domain[some].astype(np.float64)

    def _find_unknowns(self) -> bool:
        """They are the rows that are not zero. Also find `unit`, and say if there is one."""

        def norm_over(unit: float) -> float:
            self.unit = unit
            self._times(self._rough[0])
            return self._norm_of_q()

        on_host(self.vectors.is_unknown)[...] = 1
        _, norm = fitting_scale(norm_over, 1.0)
        is_unknown = on_host(self.vectors.is_unknown)
        np.not_equal(on_host(self.q), 0, out=is_unknown.view(bool))
        self.unknowns = self.block.total(int(np.count_nonzero(is_unknown)))
        if not (self.unknowns and math.isfinite(norm)):
            return False
        energy = self.vectors.dot(self.p, self.q)
        self.unit *= math.copysign(norm / math.sqrt(self.unknowns), energy)
        return True

    def _test_symmetry(self, weights: list[Array]) -> bool:
        """Whether `(u, A v) = (v, A u)` for the two rough vectors. The first is multiplied last."""
        products = []
        for one, other in (self._rough[::-1], self._rough):
            self._times(one)
            weighted = self._pattern.set(list(map(np.multiply, weights, other)))
            products.append(self._sum(self.q, weighted))
        mean_square = math.prod(map(np.mean, map(np.multiply, weights, map(np.square, other))))
        squares = self.vectors.dot(self.q, self.q, self._pattern.set(weights))
        size = math.sqrt(squares * mean_square)
        return bool(abs(products[0] - products[1]) <= _SYMMETRY * size)

    def _unseen_zigzags(self) -> list[Array]:
        """Alternating signs along each axis on which the matrix hardly tells them from ones."""
        block, found = self.block, []

        def energy(lines: list[Array]) -> float:
            self._times(lines)
            return self._sum(self.q, self._pattern)

        of_ones = energy(self._ones)
        for axis, size in enumerate(block.shape_global):
            lines: list[Array] = list(self._ones)
            lines[axis] = zigzag = np.resize(np.array([1, -1], np.float32), size)
            of_compact = 4 * abs(block.total(self._stencil.axial(axis, 1).sum(dtype=np.float64)))
            if abs(energy(lines) - of_ones) < of_compact / 4:
                found.append(block.broadcast(axis, zigzag))
        return found


def _symmetrising_weights(stencil: StencilMatrix) -> list[Array]:
    """A factor for each index of each axis, with which neighbours weigh each other equally."""
    return [_weights_along(stencil, axis) for axis in range(stencil.block.ndim)]


def _weights_along(stencil: StencilMatrix, axis: int) -> Array:
    """Strong advection would need factors that grow without bound, and gets none."""
    block, size = stencil.block, stencil.block.shape_global[axis]
    lower, upper = stencil.axial(axis, -1), stencil.axial(axis, 1)
    up, back = block.plane_sums(axis, upper), np.roll(block.plane_sums(axis, lower), -1)
    steps = np.log(np.divide(up, back, out=np.ones(size), where=up * back > 0))
    steps[np.abs(steps) < _SYMMETRY / 10] = 0
    if block.periodic[axis]:
        steps -= steps.mean()
    logs = np.concatenate([[0], np.cumsum(steps[:-1])])
    if np.ptp(logs) > math.log(_WIDEST_WEIGHTS):
        return np.ones(size)
    return np.exp(logs - logs.max())
