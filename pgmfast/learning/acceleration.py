"""Extrapolation of a fixed-point iteration ``x -> M(x)``, such as EM's.

The latest steps give the Jacobian J of M on the subspace that they span. Along an eigenvector with eigenvalue
``1 - a``, the iteration would still travel ``1 / a`` times its current step. Jumping there is Anderson's
method, which is drawn to saddle points (``a < 0``) as much as to maxima. Here the jump is
``1 / (|a| + 1 / horizon)`` steps: always in EM's own direction, and never beyond a horizon that grows while
jumps succeed and shrinks when one fails.
"""

from __future__ import annotations

import numpy as np

_MEMORY = 6  # points
_LONGEST_HORIZON = 1e6
_FAILURES_BEFORE_A_PLAIN_STEP = 2
_WEAKEST_DIRECTION = 1e-4  # of the steps' Gram matrix, relative to the strongest
_WEIGHT_BITS = 8


class Accelerator:
    """Proposes where the iteration is heading. The latest accepted point is the last of `points`."""

    def __init__(self) -> None:
        self.points: list[np.ndarray] = []
        self.images: list[np.ndarray] = []
        self.horizon, self.failures = 1.0, 0

    def accept(self, point: np.ndarray, image: np.ndarray, extrapolated: bool) -> None:
        self.points = [*self.points[1 - _MEMORY :], point]
        self.images = [*self.images[1 - _MEMORY :], image]
        self.failures = 0
        if extrapolated:
            self.horizon = min(2 * self.horizon, _LONGEST_HORIZON)

    def reject(self, visited: tuple[np.ndarray, np.ndarray] | None) -> None:
        """Note a jump that failed. A `visited` point and its image still say something about J."""
        if visited is not None:
            point, image = visited
            self.points = [*self.points[1 - _MEMORY : -1], point, self.points[-1]]
            self.images = [*self.images[1 - _MEMORY : -1], image, self.images[-1]]
        self.failures += 1
        self.horizon = max(self.horizon / 4, 1.0)

    def propose(self, units: np.ndarray | float) -> np.ndarray | None:
        """The next point to try, with distances measured in `units`; None if there is no basis for one."""
        if len(self.points) < 2 or self.failures >= _FAILURES_BEFORE_A_PLAIN_STEP:
            return None
        points, images = np.array(self.points), np.array(self.images)
        steps, image_steps = (points[1:] - points[:-1]) / units, images[1:] - images[:-1]
        gram = steps @ steps.T
        if not 0 < gram.trace() < np.inf:
            return None
        pull = steps @ ((images[-1] - points[-1]) / units)
        try:
            weights = self._jump(gram, gram - steps @ (image_steps / units).T, pull)
        except np.linalg.LinAlgError:
            return None
        return images[-1] + _coarsened(weights) @ image_steps if np.isfinite(weights).all() else None

    def _jump(self, gram: np.ndarray, contraction: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """The jump as weights on the steps, from their inner products with each other, I - J and M(x) - x."""
        lengths = np.sqrt(gram.diagonal())[:, None] + 1e-150
        strengths, directions = np.linalg.eigh(gram / lengths / lengths.T)
        kept = strengths > _WEAKEST_DIRECTION * strengths[-1]
        basis = directions[:, kept] / np.sqrt(strengths[kept]) / lengths  # makes the steps orthonormal
        rates, modes = np.linalg.eig(basis.T @ contraction @ basis)
        shares = np.linalg.solve(modes, pull @ basis)
        return basis @ (modes @ (shares / (np.abs(rates.real) + 1j * rates.imag + 1 / self.horizon))).real


def _coarsened(weights: np.ndarray) -> np.ndarray:
    """Drop the weights' low bits, through which rounding in the E-step would feed back and grow.

    Fits that add the same rows in another order, such as a streamed one, then stay on the same path.
    """
    fractions, exponents = np.frexp(weights)
    return np.ldexp(np.rint(fractions * 2**_WEIGHT_BITS), exponents - _WEIGHT_BITS)
