"""Beta and Dirichlet priors on the probabilities of outcomes."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.factor import Factor
from pgmfast.core.labels import Label, as_states
from pgmfast.core.options import as_positive
from pgmfast.core.rows import Points, Rows
from pgmfast.data.weights import as_weights
from pgmfast.density.conjugate.base import ConjugateFamily, finite_array, require, total
from pgmfast.density.conjugate.counts import log_factorials, whole_numbers
from pgmfast.density.dirichlet import DirichletRows

_FEW_LABELS = 200  # looking these up one by one is quicker than encoding a table


class Tally(NamedTuple):
    weight: float
    counts: np.ndarray  # of each outcome
    log_orders: float = 0.0  # the sum of the rows' log multinomial coefficients


class DirichletFamily(ConjugateFamily):
    """A Dirichlet prior, whatever form the outcomes come in."""

    def __init__(self, alpha: Any):
        self._prior = finite_array("alpha", alpha)
        if self._prior.ndim != 1 or not (self._prior > 0).all():
            raise ModelError(f"alpha must be a positive count for each outcome, not {alpha!r}")
        self._row = DirichletRows([len(self._prior)])
        self._seen = Tally(0.0, np.zeros(len(self._prior)))

    @property
    def mle(self) -> Any:
        """Each outcome's share of the data."""
        self._need_data()
        if not self._seen.counts.any():
            raise DataError("there is no maximum-likelihood estimate: the data hold no trials")
        return self._estimate(self._row.mean(self._seen.counts))

    @property
    def map(self) -> Any:
        """The posterior's mode; an outcome whose count is below 1 gets 0."""
        if not self._row.has_mode(self._alpha)[0]:
            raise ModelError(
                f"the posterior has no single mode, as none of its counts ({listing(self._alpha.tolist())}) "
                "exceeds 1; use mean"
            )
        return self._estimate(self._row.mode(self._alpha))

    @property
    def mean(self) -> Any:
        """The posterior's mean, which is also the predictive probability."""
        return self._estimate(self._row.mean(self._alpha))

    @property
    def log_evidence(self) -> float:
        """The log probability of the rows seen, in their order."""
        return self._row.log_evidence(self._prior, self._seen.counts) + self._seen.log_orders

    @property
    def posterior(self) -> Any:
        """A frozen `scipy.stats.dirichlet`."""
        from scipy.stats import dirichlet

        return dirichlet(self._alpha)

    def _draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._estimate(self._row.draw(self._alpha, rng, n))

    @property
    def _alpha(self) -> np.ndarray:
        return self._prior + self._seen.counts

    def _estimate(self, probabilities: np.ndarray) -> Any:
        """The parameter as the family reports it."""
        return probabilities

    def _hyperparameters(self) -> dict[str, Any]:
        return {"alpha": self._alpha}

    def _marginals(self) -> Any:
        from scipy.stats import beta

        return beta(self._estimate(self._alpha), self._estimate(self._alpha.sum() - self._alpha))

    def _tally(self, counts: np.ndarray, points: Points) -> Tally:
        """The statistics of rows that each hold a count for every outcome."""
        trials = np.einsum("ij->i", counts)
        log_orders = log_factorials(trials, points.weights) - log_factorials(counts, points.weights)
        return Tally(points.total_weight, total(counts, points.weights), log_orders)


class BetaFamily(DirichletFamily):
    """A Dirichlet over (success, failure), which reports the chance of success."""

    def __init__(self, a: float = 1.0, b: float = 1.0):
        super().__init__([as_positive("a", a), as_positive("b", b)])

    @property
    def posterior(self) -> Any:
        """A frozen `scipy.stats.beta`."""
        from scipy.stats import beta

        return beta(*self._alpha.tolist())

    def _estimate(self, probabilities: np.ndarray) -> Any:
        return float(probabilities[0]) if probabilities.ndim == 1 else probabilities[:, 0]

    def _hyperparameters(self) -> dict[str, Any]:
        return dict(zip("ab", self._alpha.tolist()))


class BetaBernoulli(BetaFamily):
    """A Beta(`a`, `b`) prior on the chance of a 1, for data that are 0 or 1 (or booleans).

    >>> belief = BetaBernoulli(3, 4).update([0, 0, 1, 1, 1])
    >>> belief.mle, belief.map, belief.posterior.args
    (0.6, 0.5, (6.0, 6.0))
    """

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.bernoulli`."""
        from scipy.stats import bernoulli

        return bernoulli(self.mean)

    def _summarise(self, points: Points) -> Tally:
        ones, zeros = points.values[:, 0] == 1, points.values[:, 0] == 0
        counts = np.array([np.count_nonzero(ones), np.count_nonzero(zeros)], dtype=np.float64)
        if counts[0] + counts[1] < len(ones):
            require(ones | zeros, points, "outcomes must be 0 or 1")
        if points.weights is not None:
            counts = np.array([total(ones, points.weights), total(zeros, points.weights)])
        return Tally(counts[0] + counts[1], counts)


class BetaBinomial(BetaFamily):
    """A Beta(`a`, `b`) prior on the chance of success, for counts of successes in `n_trials` trials each.

    Where the trials differ between rows, give them to `update`, or as a second column of the data.

    >>> BetaBinomial(1, 1, n_trials=10).update([7, 9]).mle
    0.8
    """

    def __init__(self, a: float = 1.0, b: float = 1.0, n_trials: int | None = None):
        super().__init__(a, b)
        self._n_trials = None if n_trials is None else _checked_trials(n_trials)

    def update(self, data: Any, n_trials: Any = None, *, sample_weight: Any = None) -> Self:
        """The belief after more counts of successes, out of `n_trials`: one number, or one for each row."""
        if n_trials is None:
            return super().update(data, sample_weight=sample_weight)
        if np.ndim(n_trials) == 0:
            reader = copy(self)
            reader._n_trials = _checked_trials(n_trials)
            return self._after(reader._statistics(data, sample_weight))
        if np.shape(data) != np.shape(n_trials) or np.ndim(data) != 1:
            raise DataError("the successes and n_trials must be two sequences of one length")
        return super().update(np.array([data, n_trials]).T, sample_weight=sample_weight)

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.betabinom`, over the `n_trials` given to the constructor."""
        return self.predictive_for(_known_trials(self._n_trials))

    def predictive_for(self, n_trials: int) -> Any:
        """The distribution of the successes in the next `n_trials` trials."""
        from scipy.stats import betabinom

        return betabinom(_checked_trials(n_trials), *self._alpha.tolist())

    def _check_width(self, n_columns: int) -> None:
        if n_columns != 2 and (n_columns != 1 or self._n_trials is None):
            raise DataError("BetaBinomial needs successes and n_trials, or two columns: successes and trials")

    def _summarise(self, points: Points) -> Tally:
        counts = whole_numbers(points)
        failures = (counts[:, 1] if counts.shape[1] == 2 else self._n_trials) - counts[:, 0]
        require(failures >= 0, points, "successes cannot exceed the trials")
        if counts.shape[1] == 1 and self._n_trials is not None and self._n_trials < len(counts):
            frequencies = np.bincount(counts[:, 0], points.weights).astype(np.float64)  # few distinct rows
            counts = np.arange(len(frequencies))[:, None]
            points, failures = Points(counts, frequencies), self._n_trials - counts[:, 0]
        return self._tally(np.array([counts[:, 0], failures]).T, points)


class DirichletMultinomial(DirichletFamily):
    """A Dirichlet(`alpha`) prior on the outcomes' probabilities, for rows that count each outcome.

    `n_trials` is only the size of the row that `predictive` describes.

    >>> DirichletMultinomial([1, 1, 2]).update([[3, 0, 1], [0, 1, 1]]).mean
    array([0.4, 0.2, 0.4])
    """

    def __init__(self, alpha: Any, n_trials: int | None = None):
        super().__init__(alpha)
        self._n_columns = len(self._prior)
        self._n_trials = None if n_trials is None else _checked_trials(n_trials)

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.dirichlet_multinomial`, over the `n_trials` given to the constructor."""
        return self.predictive_for(_known_trials(self._n_trials))

    def predictive_for(self, n_trials: int) -> Any:
        """The distribution of the outcomes' counts in the next `n_trials` trials."""
        from scipy.stats import dirichlet_multinomial

        return dirichlet_multinomial(self._alpha, _checked_trials(n_trials))

    def _summarise(self, points: Points) -> Tally:
        return self._tally(whole_numbers(points), points)


class DirichletCategorical(DirichletFamily):
    """A Dirichlet prior on the probabilities of labels. Estimates are arrays in the order of `states`.

    `alpha` is ``{label: count}``, or counts for `states` (0, 1, ... by default), or one count for them all.

    >>> DirichletCategorical({"sun": 2, "rain": 1}).update(["rain", "sun"]).mean
    array([0.6, 0.4])
    """

    def __init__(self, alpha: Any, states: Iterable[Label] | None = None):
        if hasattr(alpha, "keys"):  # a mapping, or a pandas Series
            if states is not None:
                raise ModelError("give the states either as the keys of alpha or as states, not both")
            alpha, states = list(dict(alpha).values()), list(alpha.keys())
        self._states = as_states(range(np.size(alpha)) if states is None else states, "the outcome")
        super().__init__([alpha] * len(self._states) if states is not None and np.ndim(alpha) == 0 else alpha)
        if len(self._prior) != len(self._states):
            raise ModelError(f"alpha has {len(self._prior)} counts for {len(self._states)} states")

    @property
    def states(self) -> tuple[Label, ...]:
        """The labels, in the order of the estimates."""
        return self._states

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.rv_discrete` if the labels are integers, and otherwise a `Factor`."""
        if not all(isinstance(label, Integral) for label in self._states):
            return Factor({"outcome": self._states}, self.mean)
        from scipy.stats import rv_discrete

        return rv_discrete(values=(np.array(self._states, dtype=np.int64), self.mean))()

    def _statistics(self, data: Any, sample_weight: Any) -> Tally:
        names_a_file = isinstance(data, str) and self._states.find(data) is None and Path(data).suffix
        if np.isscalar(data) and not names_a_file:
            data = [data]
        if isinstance(data, list | tuple) and len(data) <= _FEW_LABELS:
            codes = [self._states.find(label) for label in data]
            if None not in codes:
                weights = as_weights(sample_weight, len(codes))
                return self._summarise(Points(np.array(codes, np.int64)[:, None], weights))
        from pgmfast.data.encoding import encode
        from pgmfast.data.sources import open_table, weight_position

        is_sequence = isinstance(data, list | tuple | range | np.ndarray) and np.ndim(data[:1]) == 1
        table = open_table({"outcome": data} if is_sequence else data)
        self._check_width(len(table.names) - (weight_position(table.names, sample_weight) is not None))
        encoded = encode(table, states=dict.fromkeys(table.names, self._states), sample_weight=sample_weight)
        return encoded.blocks.sum(self._code_statistics)

    def _code_statistics(self, rows: Rows) -> Tally:
        return self._block_statistics(
            Points(np.asarray(rows.columns[0])[:, None], rows.weights, rows.first_row)
        )

    def _summarise(self, points: Points) -> Tally:
        codes = points.values[:, 0]
        if codes.min(initial=0) < 0:
            raise DataError(f"row {points.first_row + codes.argmin()} is blank, but every row needs a label")
        return Tally(points.total_weight, np.bincount(codes, points.weights, len(self._states)))


def _checked_trials(n_trials: Any) -> int:
    if not isinstance(n_trials, Real) or not (0 <= float(n_trials) < 2**63 and float(n_trials).is_integer()):
        raise ModelError(f"n_trials must be a whole number of at least 0, not {n_trials!r}")
    return int(float(n_trials))


def _known_trials(n_trials: int | None) -> int:
    if n_trials is None:
        raise ModelError(
            "the number of trials is not known: give n_trials to the prior, or call predictive_for"
        )
    return n_trials
