"""What the estimators with hidden variables share: running EM, scoring, and comparing models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from math import log
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ImpossibleEvidenceError, ModelError, listing, warn
from pgmfast.core.options import as_count
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.core.rows import Points
from pgmfast.data.blocks import Blocks
from pgmfast.data.results import filled_points, per_block
from pgmfast.density.base import NumericEstimator
from pgmfast.learning.em import EMRun, run_em
from pgmfast.learning.mixtures.mixture import Mixture
from pgmfast.learning.mixtures.model import Block, BoundModel, HiddenModel, HiddenProblem, weighted_sum

_LEAST_BYTES_PER_COMPONENT = 8000  # refuses an absurd count before anything is built for each component


class HiddenEstimator(BaseEstimator, ABC):
    """A `HiddenModel` under scikit-learn's conventions."""

    _auto_starts: ClassVar[tuple[int, int, int]] = 400_000, 4, 20  # size over all starts; fewest; most

    n_components: int
    n_init: int | str
    max_iter: int
    tol: float
    init: Self | None
    callback: Callable[[Self], object] | None
    random_state: RandomLike

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-likelihood of each row, with its blanks summed out."""
        return self._each_row(X, lambda model, block: model.predict(block, posteriors=False).log_likelihoods)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows, weighted if `sample_weight` is given."""
        log_likelihood, weight = self._total(
            X, sample_weight, lambda model, block: model.log_likelihood(block)
        )
        return log_likelihood / weight

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's criterion, ``-2 loglik + 2 k``. Lower is better."""
        log_likelihood, _ = self._total(X, sample_weight, lambda model, block: model.log_likelihood(block))
        return -2 * log_likelihood + 2 * self.n_parameters_

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion, ``-2 loglik + k ln n``. Lower is better."""
        log_likelihood, weight = self._total(
            X, sample_weight, lambda model, block: model.log_likelihood(block)
        )
        return -2 * log_likelihood + self.n_parameters_ * log(weight)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_parameters")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.input_tags.allow_nan = "density_estimator", True
        return tags

    @abstractmethod
    def _read(self, X: Any, sample_weight: Any = None) -> tuple[Blocks[Block], float]:
        """A table to evaluate, and its total weight."""

    @abstractmethod
    def _publish(self) -> None:
        """Set the fitted attributes that are particular to this model, from `_parameters`."""

    @abstractmethod
    def _layout(self) -> object:
        """Whatever two fits must share for the parameters of one to make sense in the other."""

    def _begin(self) -> np.random.Generator:
        """Check the shared options and forget any earlier fit. Returns the fit's generator."""
        n_components = as_count("n_components", self.n_components)
        check_memory(_LEAST_BYTES_PER_COMPONENT * n_components, f"A fit of {n_components} components")
        if self.init is not None and not (
            isinstance(self.init, type(self)) and hasattr(self.init, "_parameters")
        ):
            raise ModelError(f"init must be a fitted {type(self).__name__}, not {self.init!r}")
        if self.init is self:
            self.init = copy(self)
        for name in [name for name in vars(self) if name.endswith("_") or name == "_parameters"]:
            delattr(self, name)
        return as_generator(self.random_state)

    def _climb(self, problem: HiddenProblem, size: int, rng: np.random.Generator) -> Self:
        """Run EM, and become its best result. The larger the data's `size`, the fewer starts "auto" makes."""
        n_init: Any = self.n_init
        if (init := self.init) is not None:
            if (init.n_components, init._layout()) != (self.n_components, self._layout()):
                raise ModelError("init was fitted with other columns, states or options than this fit has")
            n_init, problem.draw_start = 1, lambda rng, restart: init._parameters
        elif n_init == "auto":
            budget, fewest, most = self._auto_starts
            single = self.tol == 0 or not self._has_local_optima()
            n_init = 1 if single else min(max(budget // size, fewest), most)
        callback = self.callback
        run = run_em(
            problem,
            n_init=n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            rng=rng,
            callback=callback and (lambda run: callback(self._snapshot(problem.model, run))),
        )
        if not np.isfinite(run.log_likelihood):
            raise DataError("some rows are impossible under init, or hold values too large to square")
        return self._adopt(problem.model, run)

    def _has_local_optima(self) -> bool:
        return True

    def _snapshot(self, model: HiddenModel, run: EMRun) -> Self:
        """A fitted copy that pickles, whatever the callback is."""
        return copy(self).set_params(callback=None, init=None)._adopt(model, run)

    def _adopt(self, model: HiddenModel, run: EMRun) -> Self:
        self._model, self._parameters = model, model.canonical(run.parameters)
        self.log_likelihood_, self.history_ = run.log_likelihood, np.array(run.history)
        self.n_iter_, self.converged_ = run.n_iter, run.converged
        self.n_parameters_ = model.n_free(self._parameters)
        self._publish()
        return self

    def _bound(self) -> BoundModel:
        check_is_fitted(self)
        return self._model.bind(self._parameters)

    def _each_row(self, X: Any, function: Callable[[BoundModel, Block], np.ndarray]) -> Any:
        model, read = self._bound(), copy(self)._read  # a lazy result must not see a later fit
        return per_block(X, lambda table: next(read(table)[0].results(partial(function, model))))

    def _total(
        self, X: Any, sample_weight: Any, function: Callable[[BoundModel, Block], float]
    ) -> tuple[float, float]:
        """The sum of `function` over the blocks, and the total weight."""
        model = self._bound()
        blocks, weight = self._read(X, sample_weight)
        if not weight > 0:
            raise DataError("there is nothing to score: X has no rows, or every sample weight is zero")
        return blocks.sum(partial(function, model)), weight


class RealValuedEstimator(HiddenEstimator, NumericEstimator):
    """An estimator of real-valued columns, in which NaN is a blank."""

    _allow_nan = True

    def impute(self, X: Any) -> Any:
        """The same kind of table, with each blank set to its expected value given the rest of its row."""
        check_is_fitted(self)
        imputer, check = self._imputer(), copy(self)._check_width

        def impute_block(points: Points) -> np.ndarray:
            check(points.values.shape[1])
            return imputer(points)

        return filled_points(X, impute_block, self._columns)

    @abstractmethod
    def _imputer(self) -> Callable[[Points], np.ndarray]:
        """A function that gives a block's values with their blanks filled."""

    def _check_width(self, n_columns: int) -> None:
        if n_columns != self.n_features_in_:
            raise DataError(f"X has {n_columns} columns, but the model was fitted on {self.n_features_in_}")

    def _read(self, X: Any, sample_weight: Any = None) -> tuple[Blocks[Block], float]:
        table = self._read_query(X, sample_weight)
        return table.blocks.view(Block.of), table.total_weight

    def _layout(self) -> object:
        return self.n_features_in_, self._columns


class MixtureEstimator(HiddenEstimator):
    """An estimator whose hidden variable is one class for each row."""

    _model: Mixture
    weights_: np.ndarray

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's posterior probability, as (rows, classes). A row of probability zero raises."""
        return self._each_row(X, posteriors)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        return self._each_row(X, lambda model, block: posteriors(model, block).argmax(axis=1))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """`fit`, and then `predict` for the same rows."""
        return self.fit(X, y, sample_weight).predict(X)

    def entropy(self, X: Any, sample_weight: Any = None) -> float:
        """The entropy of the rows' posteriors over the classes, summed over the rows, in nats."""
        return self._total(X, sample_weight, _entropy)[0]

    def relative_entropy(self, X: Any, sample_weight: Any = None) -> float:
        """``1 - entropy / (n ln classes)``: 1 if every row's class is certain, and 0 if none is known."""
        entropy, weight = self._total(X, sample_weight, _entropy)
        return 1 - entropy / (weight * log(len(self.weights_))) if len(self.weights_) > 1 else 1.0

    def _has_local_optima(self) -> bool:
        return self.n_components > 1

    def _climb(self, problem: HiddenProblem, size: int, rng: np.random.Generator) -> Self:
        super()._climb(problem, size, rng)
        if (collapsed := self._model.collapsed(self._parameters)).any():
            warn(
                f"class {listing(np.flatnonzero(collapsed).tolist())} has no spread in some direction, so "
                "its variance there is held at min_variance; look for repeated values, or use fewer classes"
            )
        return self


def posteriors(model: BoundModel, block: Block) -> np.ndarray:
    log_likelihoods, result = model.predict(block, posteriors=True)
    possible = log_likelihoods > -np.inf
    if block.weights is not None:
        possible |= block.weights == 0
    if not possible.all():
        row = block.first_row + int(possible.argmin())
        error = ImpossibleEvidenceError(f"row {row} has probability zero in every class")
        error.row = row
        raise error
    return result


def _entropy(model: BoundModel, block: Block) -> float:
    from scipy.special import entr

    return weighted_sum(entr(posteriors(model, block)).sum(axis=1), block.weights)
