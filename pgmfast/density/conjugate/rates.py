"""Gamma priors on a rate."""

from __future__ import annotations

from math import log, log1p
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.errors import DataError
from pgmfast.core.options import as_positive
from pgmfast.core.rows import Points
from pgmfast.density.conjugate.base import ConjugateFamily, require, total
from pgmfast.density.conjugate.counts import log_factorials, whole_numbers
from pgmfast.density.dirichlet import log_rising


class Events(NamedTuple):
    """The likelihood of a rate r is ``exp(log_constant) r**n_events exp(-r duration)``."""

    weight: float = 0.0
    n_events: float = 0.0
    duration: float = 0.0
    log_constant: float = 0.0


class GammaFamily(ConjugateFamily):
    """A Gamma(`shape`, `rate`) prior, whose mean is ``shape / rate``, on the rate at which events occur."""

    def __init__(self, shape: float = 1.0, rate: float = 1.0):
        self._prior_shape, self._prior_rate = as_positive("shape", shape), as_positive("rate", rate)
        self._seen = Events()

    @property
    def mle(self) -> float:
        """The events seen per unit of time."""
        self._need_data()
        if not self._seen.duration > 0:
            raise DataError("there is no maximum-likelihood rate: every waiting time is 0")
        return self._seen.n_events / self._seen.duration

    @property
    def map(self) -> float:
        """The posterior's mode, which is 0 for a shape of at most 1."""
        return max(self._shape - 1, 0.0) / self._rate

    @property
    def mean(self) -> float:
        """The posterior's mean."""
        return self._shape / self._rate

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of the rows seen."""
        seen = self._seen
        return (
            seen.log_constant
            + float(log_rising(self._prior_shape, seen.n_events))
            - self._prior_shape * log1p(seen.duration / self._prior_rate)
            - seen.n_events * log(self._rate)
        )

    @property
    def posterior(self) -> Any:
        """A frozen `scipy.stats.gamma`."""
        from scipy.stats import gamma

        return gamma(self._shape, scale=1 / self._rate)

    @property
    def reciprocal_posterior(self) -> Any:
        """The posterior of 1 / rate, the mean time between events: a frozen `scipy.stats.invgamma`."""
        from scipy.stats import invgamma

        return invgamma(self._shape, scale=self._rate)

    @property
    def _shape(self) -> float:
        return self._prior_shape + self._seen.n_events

    @property
    def _rate(self) -> float:
        return self._prior_rate + self._seen.duration

    def _hyperparameters(self) -> dict[str, Any]:
        return {"shape": self._shape, "rate": self._rate}


class GammaPoisson(GammaFamily):
    """A Gamma(`shape`, `rate`) prior on the mean of Poisson counts.

    >>> GammaPoisson(2, 1).update([3, 5, 2]).mean
    3.0
    """

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.nbinom`."""
        from scipy.stats import nbinom

        return nbinom(self._shape, self._rate / (self._rate + 1))

    def _summarise(self, points: Points) -> Events:
        counts, weight = whole_numbers(points)[:, 0], points.total_weight
        n_events = float(total(counts, points.weights))
        return Events(weight, n_events, weight, -log_factorials(counts, points.weights))


class GammaExponential(GammaFamily):
    """A Gamma(`shape`, `rate`) prior on the rate of exponential waiting times.

    >>> GammaExponential(2, 1).update([0.5, 2.5]).mean
    1.0
    """

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.lomax`."""
        from scipy.stats import lomax

        return lomax(self._shape, scale=self._rate)

    def _summarise(self, points: Points) -> Events:
        times, weight = points.values[:, 0], points.total_weight
        duration = float(total(times, points.weights))
        if not (duration < np.inf and times.min(initial=0) >= 0):
            require((times >= 0) & (times < np.inf), points, "waiting times must be finite and at least 0")
        return Events(weight, weight, duration)
