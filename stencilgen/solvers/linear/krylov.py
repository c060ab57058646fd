"""Conjugate gradients and BiCGStab, in mixed precision, with a V-cycle as the preconditioner.

The solution `x` and the direction `p` are in float64. The residual `r` and the product `q` are in
float32, which saves memory and time, but lets `r` drift from the true residual. So a method stops
once `r` has fallen a millionfold, and is started again from the true one: iterative refinement.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from stencilgen.solvers.linear.block import on_host
from stencilgen.solvers.linear.matrix import Matrix, fitting_scale
from stencilgen.storage.host import Storage

_DRIFT = 1e-6  # Relative to the largest residual since the last true one.
_DIVERGED = 1e8  # The growth of the residual at which a method is given up.


class Krylov:
    """Improves `x`. `residual()` sets the matrix's `p` to `b - A x`.

    The matrix's `r` holds the residual times the rows' weights, over a scale that keeps it within
    the range of float32. The norms that are returned are those of the residual itself.

    If the rows differ much in size, that norm sees only the large ones. With `judges_error`, each
    norm is then that of the error, as a V-cycle estimates it, times the matrix's `unit`.
    """

    def __init__(self, matrix: Matrix, x: Storage, residual: Callable[[], None]) -> None:
        self.matrix, self.x, self.residual = matrix, x, residual
        self.imbalance = 0.0  # The mean that the last true residual has lost.
        self.has_arrived = False  # Whether the last method stopped because `r` was small enough.
        self.judges_error = False
        self._vectors, self._scale = matrix.vectors, 1.0

    def true_residual(self) -> float:
        """Compute `r` anew, without the mean that no solution can remove, and return its norm."""
        self.residual()
        self.imbalance = self.matrix.remove_mean(self.matrix.p)
        scale, norm = self._narrowed(self.matrix.p, self.matrix.r, self._scale)
        if 0 < norm < math.inf:
            self._scale = scale
        if self.judges_error and math.isfinite(norm):
            return self._norm_of_residual()
        return norm

    def norm_of_right_side(self) -> float:
        """After `true_residual`: that of `b = r + A x`. Far above that of `r`, it is infinite."""
        matrix, vectors = self.matrix, self._vectors
        if self.judges_error:  # The solution is `x` plus its error.
            vectors.combine_unknowns(0, matrix.p, matrix.unit / self._scale, self.x)
            vectors.combine(1, matrix.p, 1, matrix.z)
            vectors.combine(0, matrix.q, 1, matrix.p)
            return self._scale * math.sqrt(vectors.dot(matrix.q, matrix.q))
        vectors.combine_unknowns(0, matrix.p, 1 / self._scale, self.x)
        matrix.product.multiply()
        vectors.combine(1, matrix.q, 1, matrix.r, matrix.inverse_weights)
        if self.imbalance:
            vectors.combine(1, matrix.q, 0, matrix.r, constant=self.imbalance / self._scale)
        return self._scale * math.sqrt(vectors.dot(matrix.q, matrix.q))

    def norm_of_solution(self) -> float:
        return self._narrowed(self.x, self.matrix.z, 1.0)[1]

    def _narrowed(self, wide: Storage, narrow: Storage, guess: float) -> tuple[float, float]:
        """Store a vector in float32, as `r` is stored. Return the scale, and the vector's norm."""

        def norm_over(scale: float) -> float:
            self._vectors.combine(0, narrow, 1 / scale, wide, self.matrix.weights)
            if not math.isfinite(norm := self._norm(narrow)):
                on_host(narrow)[...] = 0
            return norm

        scale, norm = fitting_scale(norm_over, guess)
        return scale, scale * norm

    def _norm(self, weighted: Storage) -> float:
        return math.sqrt(self._vectors.dot(weighted, weighted, self.matrix.inverse_squares))

    def _norm_of_residual(self) -> float:
        """With `judges_error`, this overwrites `q` and leaves the preconditioned `r` in `z`."""
        matrix = self.matrix
        if not self.judges_error:
            return self._scale * self._norm(matrix.r)
        matrix.precondition(matrix.r)
        return self._scale * math.sqrt(self._vectors.dot(matrix.z, matrix.z))

    def _precondition_after_step(self) -> None:
        if not self.judges_error:  # Otherwise the step's norm has done that.
            self.matrix.precondition(self.matrix.r)

    def iterations(self, norm: float, target: float, use_cg: bool) -> Iterator[float]:
        """The residual's norm after each step, until a method arrives, diverges or breaks down."""
        start = peak = norm
        self.has_arrived = False
        try:
            for norm in self._conjugate_gradients() if use_cg else self._bicgstab(target):
                peak = max(peak, norm)
                self.has_arrived = norm <= max(target, _DRIFT * peak)
                yield norm
                if self.has_arrived or not norm < _DIVERGED * start:
                    return
        except ZeroDivisionError:
            return

    def _step(self, length: float) -> float:
        """Move `x` along `p`, whose product is in `q`. Return the norm of the new residual."""
        matrix = self.matrix
        self._vectors.combine_unknowns(1, self.x, length * self._scale, matrix.p)
        self._vectors.combine(1, matrix.r, -length, matrix.q, matrix.weights)
        return self._norm_of_residual()

    def _conjugate_gradients(self) -> Iterator[float]:
        """It gives up if the matrix proves indefinite, as that of Helmholtz's equation is."""
        matrix, vectors, rho = self.matrix, self._vectors, math.inf
        matrix.precondition(matrix.r)
        while True:
            earlier, rho = rho, vectors.dot(matrix.r, matrix.z)
            vectors.combine(rho / earlier, matrix.p, 1 / matrix.unit, matrix.z)
            matrix.multiply()
            curvature = matrix.unit * vectors.dot(matrix.p, matrix.q, matrix.weights)
            if rho < 0 or curvature < 0:
                return
            yield self._step(rho / curvature)
            self._precondition_after_step()

    @cached_property
    def _more_vectors(self) -> list[Storage]:
        return [self.matrix.block.allocate(np.float32) for _ in range(3)]

    def _bicgstab(self, target: float) -> Iterator[float]:
        """Van der Vorst's method. Each iteration takes two V-cycles."""
        matrix, vectors = self.matrix, self._vectors
        r, q, weights = matrix.r, matrix.q, matrix.weights
        shadow, direction, image = self._more_vectors
        vectors.combine(0, shadow, 1, r, matrix.inverse_weights)
        vectors.combine(0, direction, 1, r)
        rho = vectors.dot(r, shadow)

        def multiply_preconditioned() -> None:
            vectors.combine(0, matrix.p, 1 / matrix.unit, matrix.z)
            matrix.multiply()

        while True:
            matrix.precondition(direction)
            multiply_preconditioned()
            alpha = rho / vectors.dot(q, shadow, weights)
            vectors.combine(0, image, 1, q, weights)
            if (norm := self._step(alpha)) <= target:
                yield norm
            self._precondition_after_step()
            multiply_preconditioned()
            omega = vectors.dot(q, r) / vectors.dot(q, q, weights)
            yield self._step(omega)
            earlier, rho = rho, vectors.dot(r, shadow)
            vectors.combine(1, direction, -omega, image)
            vectors.combine(rho / earlier * alpha / omega, direction, 1, r)

    def restart(self) -> None:
        """Set the unknowns to zero, and drop what a method that has failed has left behind."""
        self.matrix.clear()
        for vector in vars(self).get("_more_vectors", ()):
            on_host(vector)[...] = 0
        on_host(self.x)[on_host(self._vectors.is_unknown).view(bool)] = 0
