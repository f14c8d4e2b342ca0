"""One variable's multinomial logistic regression on a few others, by Newton's method.

Coefficients are a flat (features, contrasts) array. They fall into groups, one per predictor, and the first
group is the intercept.
"""

from __future__ import annotations

import math
from itertools import combinations_with_replacement, compress
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from pgmfast._kernels import group_lasso
from pgmfast.inference.factor_graph import starts_of

_MOST_STEPS = 50
_TABULATED_SIZE = 30  # from this many coefficients to a predictor, the Hessian is quicker by pairs of states


class Predictor(NamedTuple):
    codes: np.ndarray  # its state in each context
    basis: np.ndarray  # (states, features)


class Point(NamedTuple):
    coefficients: np.ndarray
    loss: float  # minus the mean log-probability, with the ridge
    chances: np.ndarray  # (states, contexts)


class Regression:
    """Contexts with their `predictors`, observed `states` and `weights` that sum to 1.

    The logits are ``contrasts @ coefficients.T @ features``. `n_rows` sets how finely losses matter.
    """

    def __init__(
        self,
        predictors: list[Predictor],
        contrasts: np.ndarray,
        states: np.ndarray,
        weights: np.ndarray,
        n_rows: float,
    ):
        self.predictors, self.contrasts = predictors, contrasts
        self.features = np.concatenate([basis.T.take(codes, axis=1) for codes, basis in predictors])
        self.states, self.weights, self.n_rows = states, weights, n_rows
        self.rank = contrasts.shape[1]
        self.sizes = np.array([basis.shape[1] for _, basis in predictors]) * self.rank
        self.starts = starts_of(self.sizes)
        self.observed = contrasts.T.take(states, axis=1)
        self._target = (self.features @ (self.observed * weights).T).ravel()
        self._ridge = max(0.01 / n_rows, 1e-11)  # keeps a perfect predictor's coefficient finite

    def restricted(self, kept: np.ndarray) -> Regression:
        """The regression on the groups where `kept` is true."""
        predictors = list(compress(self.predictors, kept))
        return Regression(predictors, self.contrasts, self.states, self.weights, self.n_rows)

    def lengths(self, coefficients: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(coefficients**2, self.starts[:-1]))

    def at(self, coefficients: np.ndarray) -> Point:
        logits = (self.contrasts @ coefficients.reshape(-1, self.rank).T) @ self.features
        peaks = logits.max(axis=0)
        chances = np.exp(np.subtract(logits, peaks, out=logits), out=logits)
        totals = chances.sum(axis=0)
        chances /= totals
        loss = self.weights @ (np.log(totals) + peaks) + coefficients @ (
            self._ridge / 2 * coefficients - self._target
        )
        return Point(coefficients, float(loss), chances)

    def residuals(self, point: Point) -> np.ndarray:
        """Predicted less observed contrasts, as (contrasts, contexts)."""
        return self.contrasts.T @ point.chances - self.observed

    def derivatives(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The loss's gradient and Hessian."""
        means = self.contrasts.T @ point.chances
        gradient = (self.features @ (means * self.weights).T).ravel() - self._target
        if self.sizes.max() < _TABULATED_SIZE:
            hessian = self._hessian_by_products(point.chances, means)
        else:
            hessian = self._hessian_by_tables(point.chances)
        hessian.flat[:: len(gradient) + 1] += self._ridge
        return gradient + self._ridge * point.coefficients, hessian

    def _hessian_by_products(self, chances: np.ndarray, means: np.ndarray) -> np.ndarray:
        hessian = np.empty((len(self.features), self.rank) * 2)
        for a in range(self.rank):
            products = (self.contrasts.T[: a + 1] * self.contrasts[:, a]) @ chances
            for b, spread in enumerate((products - means[: a + 1] * means[a]) * self.weights):
                hessian[:, a, :, b] = hessian[:, b, :, a] = (self.features * spread) @ self.features.T
        return hessian.reshape(self.starts[-1], -1)

    def _hessian_by_tables(self, chances: np.ndarray) -> np.ndarray:
        """Two predictors' block needs only the outcome's covariance, summed by the pair of their states."""
        by_context, n_states = np.ascontiguousarray(chances.T), len(chances)
        hessian, parts = np.empty((self.starts[-1],) * 2), list(map(slice, self.starts[:-1], self.starts[1:]))
        for j, k in combinations_with_replacement(range(len(parts)), 2):
            one, other = self.predictors[j], self.predictors[k]
            shape = len(one.basis), len(other.basis), n_states, n_states
            cells = (one.codes.astype(np.int64) * shape[1] + other.codes)[:, None] * n_states
            # Column c holds context c's weighted chances, in the rows of its pair of states.
            entries = (by_context * self.weights[:, None]).ravel(), (cells + np.arange(n_states)).ravel()
            starts = np.arange(len(cells) + 1) * n_states
            scatter = csc_array((*entries, starts), shape=(math.prod(shape[:3]), len(cells)))
            moments = (scatter @ by_context).reshape(shape)
            spreads = moments.sum(axis=-1, keepdims=True) * np.eye(n_states) - moments
            spreads = self.contrasts.T @ spreads @ self.contrasts
            block = np.tensordot(one.basis, np.tensordot(other.basis, spreads, (0, 1)), (0, 1))
            hessian[parts[j], parts[k]] = block.transpose(0, 2, 1, 3).reshape(self.sizes[j], -1)
            hessian[parts[k], parts[j]] = hessian[parts[j], parts[k]].T
        return hessian

    def solve(self, start: np.ndarray, penalty: float = 0.0, n_free: int = 1) -> tuple[Point, np.ndarray]:
        """The best point, and the Hessian near it.

        All but the first `n_free` groups pay `penalty` times their length and the root of their size.
        """
        penalties = penalty * np.sqrt(self.sizes)
        penalties[:n_free] = 0

        def shrinkage(coefficients: np.ndarray) -> float:
            return float(penalties @ self.lengths(coefficients)) if penalty else 0.0

        point, enough = self.at(start), max(0.1 / self.n_rows, 1e-13)
        for _ in range(_MOST_STEPS):
            gradient, hessian = self.derivatives(point)
            here = point.coefficients
            if penalty:
                goal = here.copy()
                group_lasso.minimise(
                    hessian, gradient.copy(), goal, self.starts, penalties, np.empty_like(goal)
                )
            else:
                goal = here - np.linalg.solve(hessian, gradient)
            height = point.loss + shrinkage(here)
            promised = gradient @ (here - goal) + shrinkage(here) - shrinkage(goal)
            for share in 0.5 ** np.arange(30):
                point = self.at(goal if share == 1 else here + share * (goal - here))
                if point.loss + shrinkage(point.coefficients) <= height - 0.1 * share * promised + 1e-14:
                    break
            if promised < enough:
                break
        return point, hessian

    def prune(self, start: np.ndarray, costs: np.ndarray) -> tuple[Point, np.ndarray]:
        """Fit without penalty, and drop predictors one by one while their gain is less than their cost.

        Returns the fit on those kept, and each group's gain in log-likelihood (0 if dropped).
        Wald's statistic proposes a drop, and a new fit decides, as the statistic vanishes for a
        perfect predictor.
        """
        regression, kept = self, np.arange(len(costs))
        point, hessian = self.solve(start)
        proven = np.zeros(len(costs))
        proven[0] = np.inf
        while True:
            covariance = np.linalg.inv(hessian)
            gains = np.maximum(regression._wald_gains(point.coefficients, covariance), proven[kept])
            weakest = int(np.argmin(gains - costs[kept]))
            if gains[weakest] >= costs[kept[weakest]]:
                break
            others = np.arange(len(kept)) != weakest
            smaller, inside = regression.restricted(others), np.repeat(~others, regression.sizes)
            pull = np.linalg.solve(covariance[np.ix_(inside, inside)], point.coefficients[inside])
            refit, new_hessian = smaller.solve((point.coefficients - covariance[:, inside] @ pull)[~inside])
            proven[kept[weakest]] = gain = self.n_rows * (refit.loss - point.loss)
            if not gain >= costs[kept[weakest]]:
                regression, kept, point, hessian = smaller, kept[others], refit, new_hessian
        all_gains = np.zeros(len(costs))
        all_gains[kept] = gains
        return point, all_gains

    def _wald_gains(self, coefficients: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        if len(coefficients) == len(self.sizes):
            return self.n_rows / 2 * coefficients**2 / covariance.diagonal()
        parts = map(slice, self.starts[:-1], self.starts[1:])
        forms = [
            coefficients[part] @ np.linalg.solve(covariance[part, part], coefficients[part]) for part in parts
        ]
        return self.n_rows / 2 * np.array(forms)
