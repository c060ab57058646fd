"""One solve from start to end: when to stop, what to try next, and what to say if all fails."""

import math
from itertools import islice
from typing import NoReturn

import numpy as np

from stencilgen.exceptions import NotConverged
from stencilgen.solvers.linear.balance import least_allowed_share, unexplained_share
from stencilgen.solvers.linear.block import Array, on_host
from stencilgen.solvers.linear.krylov import Krylov
from stencilgen.solvers.solve import HANDING_OVER, Report, Solve

_EPSILON = float(np.finfo(np.float64).eps)
_CHANGE_TOLERANCE = 1e-3  # The share of a first guess's residual that may remain.
_FAR = 1e3  # So many times the solution is not lost in the rounding of the sources.
_STALE_ITERATIONS = 25  # An old preconditioner gets at least so many before it is made again.


class System:
    """The equation `A x = b` of a Krylov, with the tolerances of a Solve."""

    def __init__(self, krylov: Krylov, settings: Solve, report: Report) -> None:
        self.krylov, self.matrix = krylov, krylov.matrix
        self.settings, self._report = settings, report
        self._is_fresh = False  # Whether the preconditioner is for exactly the present matrix.
        self._usual_iterations = 0
        self._last_norm = 0.0  # Of the residual that the last solve left.

    def solve(self, may_have_changed: bool, must_balance: bool) -> None:
        """Improve `x` until it solves the equation, or raise NotConverged."""
        krylov, matrix, settings = self.krylov, self.matrix, self.settings
        if may_have_changed:
            self._is_fresh = matrix.follow()
        self._iterations, self._reference = 0, 1.0  # The second is the norm of the right side.
        if not matrix.is_ready:
            self._fail(math.nan if matrix.unknowns else 1)
        if matrix.has_lost_links:
            self._fail(1)
        krylov.judges_error = matrix.is_badly_scaled and not settings.atol
        norm = krylov.true_residual()
        if math.isfinite(norm):
            self._reference = krylov.norm_of_right_side()
        if not norm <= self._reference:  # The guess is worse than none.
            norm = self._restart()
        tolerance = max(settings.rtol * self._reference, settings.atol)
        norm = self._last_norm = self._iterate(norm, self._target(norm, tolerance), tolerance)
        matrix.normalise(krylov.x)
        self._record(norm)
        if matrix.is_singular and must_balance:
            self._check_balance()

    def _target(self, first: float, tolerance: float) -> float:
        """The norm to aim at, if that of the guess's residual is `first`.

        The `tolerance` alone would let a small change of a large value pass for none, so that a
        temperature of 300 K would never move in short steps. So the change is solved for too.
        """
        settings = self.settings
        if self.matrix.is_singular:  # It is no time step, and has no offset.
            return tolerance
        if math.isclose(first, self._last_norm, rel_tol=1e-6) and first <= tolerance:
            return tolerance  # It is the last problem again, and is solved.
        is_step = settings.guess() != settings.lhs  # Then errors add up from step to step.
        share = settings.rtol if is_step else max(settings.rtol, _CHANGE_TOLERANCE)
        target = max(share * first, settings.atol)
        if target >= tolerance:
            return tolerance
        return min(max(target, self._rounding()), tolerance)

    def _rounding(self) -> float:
        """About the norm of the residual that rounding the solution leaves."""
        return _EPSILON * abs(self.matrix.unit) * self.krylov.norm_of_solution()

    def _restart(self) -> float:
        """Set the unknowns to zero, and return the norm of the residual."""
        self.krylov.restart()
        if not math.isfinite(norm := self.krylov.true_residual()):
            self._fail(math.nan)
        self._reference = self.krylov.norm_of_right_side()
        return norm

    def _iterate(self, norm: float, target: float, tolerance: float) -> float:
        """Run methods until the true residual reaches the `target`, and return its norm.

        If one fails, the next gets a new preconditioner, or else is BiCGStab. A residual that
        stops falling is accepted within the `tolerance`.
        """
        krylov, matrix, most = self.krylov, self.matrix, self.settings.maxiter
        use_cg = matrix.is_symmetric
        while not norm <= target:
            if self._iterations >= most:
                if norm <= tolerance:
                    break
                self._fail(norm)
            budget = most - self._iterations
            if not self._is_fresh:
                budget = min(budget, max(2 * self._usual_iterations, _STALE_ITERATIONS))
            self._iterations += len(list(islice(krylov.iterations(norm, target, use_cg), budget)))
            earlier, norm = norm, krylov.true_residual()
            # BiCGStab can break down on its way, above all for a point source. It starts again.
            may_go_on = krylov.has_arrived or (self._is_fresh and not use_cg)
            if norm <= target or (may_go_on and norm < earlier / 2):
                continue
            if norm <= tolerance and (krylov.has_arrived or self._is_fresh):
                break
            if krylov.has_arrived and self._is_rounding(norm):
                break
            if self._is_fresh and not (use_cg and self._iterations < most):
                self._fail(norm)
            if not norm <= self._reference:
                self._restart()
            if self._is_fresh:
                use_cg = False
            else:
                matrix.set_up()
                self._is_fresh, use_cg = True, matrix.is_symmetric
            norm = krylov.true_residual()
        if self._is_fresh:
            self._usual_iterations = max(self._usual_iterations, self._iterations)
        return norm

    def _is_rounding(self, norm: float) -> bool:
        """Whether a residual is what rounding leaves of an accurate solution's."""
        if self.settings.rtol < _EPSILON:
            return False
        if self.krylov.judges_error:  # That estimate may be far too low, so little is excused.
            return norm <= 1e-8 * self._reference
        if norm <= 50 * self._rounding():
            return norm <= 1e-4 * self._reference
        return norm <= self._noise_of_sources()

    def _noise_of_sources(self) -> float:
        """A bound on the rounding of terms that all but cancel, as in a flow's divergence.

        But for rounding, the residual would be linear in the unknown.
        """
        at_zero, near, far = (self._residual_of(factor) for factor in (0, _FAR, _FAR**2))
        deviation = near - at_zero - (far - at_zero) / _FAR
        noise = math.sqrt(self.matrix.block.total(float(np.square(deviation).sum())))
        is_of_sources = noise > 50 * _FAR * self._rounding()
        return 10 * noise if is_of_sources else 0.0

    def _check_balance(self) -> None:
        """Raise if the mean that was taken from the right side is more than an error of the grid.

        One that is within the tolerance is no fault either.
        """
        krylov, matrix, settings = self.krylov, self.matrix, self.settings
        surplus = abs(krylov.imbalance) * matrix.unknowns
        norm = abs(krylov.imbalance) * math.sqrt(matrix.unknowns)
        right_side = self._reference
        if krylov.judges_error:
            right_side = math.sqrt(matrix.block.total(float(np.square(self._residual_of(0)).sum())))
        if surplus <= least_allowed_share(matrix.block) * right_side:  # It saves the rest.
            return
        if norm <= max(settings.rtol * right_side, settings.atol):
            return
        share = unexplained_share(matrix.block, self._residual_of(0), surplus)
        if share and norm > self._noise_of_sources():
            self._fail(
                norm,
                f"No boundary fixes the value of `{settings.lhs.name}`, so a solution exists only "
                "if the sources balance the flux through the walls. The grid does not explain that "
                f"they are out by {100 * share:.3g}%. Subtract the mean of the right side with "
                "`remove_mean=True`, or make a wall Dirichlet.",
            )

    def _residual_of(self, factor: float) -> Array:
        """That of a multiple of the solution. For 0 it is the right side."""
        x, is_unknown = self.krylov.x, on_host(self.matrix.vectors.is_unknown).view(bool)
        solution = on_host(x).copy()
        on_host(x)[is_unknown] *= factor
        self.krylov.residual()
        on_host(x)[...] = solution
        return on_host(self.matrix.p).copy()

    def _record(self, norm: float) -> None:
        self._report.iterations = self._iterations
        self._report.residual = norm / self._reference if self._reference else norm
        self._report.imbalance = self.krylov.imbalance

    def _fail(self, norm: float, advice: str | None = None) -> NoReturn:
        self._record(norm)
        raise NotConverged(
            f"The Solve for `{self.settings.lhs.name}` has a relative residual of "
            f"{self._report.residual:.3g} after {self._iterations} iterations, and `rtol` is "
            f"{self.settings.rtol:g}. {advice or self._advice(norm)}"
        )

    def _advice(self, norm: float) -> str:
        if not self.matrix.unknowns:
            return "The unknown has no weight at any point. Check its coefficients."
        if not self._iterations and not math.isfinite(norm):
            return "Its coefficients, sources or boundary values hold NaN or infinity. Mend those."
        if self.settings.rtol < _EPSILON and not self.settings.atol:
            return "float64 cannot reach that. Raise `rtol`."
        if self.matrix.is_badly_scaled and self._iterations < self.settings.maxiter:
            return (
                "Its coefficients differ too much from point to point. Keep their ratio below a "
                "million, or prescribe the values in a perfect conductor with a mask. Otherwise "
                + HANDING_OVER
            )
        return (
            "Raise `maxiter` or `rtol`. Multigrid suits equations in which diffusion counts on "
            "every scale, so upwind strong advection, or shorten an implicit step. For a singular "
            f"or indefinite problem, {HANDING_OVER}"
        )
