"""What the conjugate families share: reading data, adding statistics, and the questions that they answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.options import as_count
from pgmfast.core.parallel import add, parallel_sum
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.core.rows import Points
from pgmfast.data.weights import as_weights, names_a_column

_CHUNK_CELLS = 2**17  # few enough to stay in the cache while NumPy makes several passes over them


class ConjugateFamily(ABC):
    """An immutable belief about a distribution's parameters: a prior, and the data seen since."""

    _n_columns = 1
    _seen: Any  # the sufficient statistics, which add and have a `weight`

    def update(self, data: Any, *, sample_weight: Any = None) -> Self:
        """The belief after `data` too: a value, a sequence, a table, a path, a stream or a Dask frame."""
        return self._after(self._statistics(data, sample_weight))

    @property
    def n_observations(self) -> float:
        """The total weight of the data seen."""
        return float(self._seen.weight)

    @property
    @abstractmethod
    def mle(self) -> Any:
        """The maximum-likelihood estimate, which ignores the prior."""

    @property
    @abstractmethod
    def map(self) -> Any:
        """The posterior's mode, which may lie on the boundary. Raises `ModelError` if there is none."""

    @property
    @abstractmethod
    def mean(self) -> Any:
        """The posterior's mean."""

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The log marginal likelihood of all the data seen since the prior."""

    @property
    @abstractmethod
    def posterior(self) -> Any:
        """The distribution of the parameters."""

    @property
    @abstractmethod
    def predictive(self) -> Any:
        """The distribution of the next observation."""

    def interval(self, confidence: float = 0.95) -> tuple[Any, Any]:
        """The equal-tailed credible interval (low, high) of the parameter, or of each of its entries."""
        if not isinstance(confidence, Real) or not 0 <= float(confidence) <= 1:
            raise ModelError(f"confidence must be between 0 and 1, not {confidence!r}")
        return self._marginals().interval(confidence)

    def sample(self, n: int = 1, rng: RandomLike = None) -> Any:
        """`n` draws of the parameters from the posterior, along the first axis."""
        n = as_count("n", n, least=0)
        check_memory(24 * n * sum(map(np.size, self._hyperparameters().values())), "The sample")
        return self._draw(n, as_generator(rng))

    def __repr__(self) -> str:
        with np.printoptions(precision=6, threshold=20):
            shown = ", ".join(f"{name}={value}" for name, value in self._hyperparameters().items())
        return f"{type(self).__name__}({shown}) after {self.n_observations:g} observations"

    @abstractmethod
    def _hyperparameters(self) -> dict[str, Any]:
        """The posterior's, under the names that the constructor has for the prior's."""

    @abstractmethod
    def _summarise(self, points: Points) -> Any:
        """Check some rows, of any real dtype, and return their statistics."""

    def _draw(self, n: int, rng: np.random.Generator) -> Any:
        return self.posterior.rvs(size=n, random_state=rng)

    def _marginals(self) -> Any:
        """A univariate SciPy distribution with an entry for each of the parameter's."""
        return self.posterior

    def _after(self, statistics: Any) -> Self:
        updated = copy(self)
        updated._seen = add(self._seen, statistics)
        return updated

    def _statistics(self, data: Any, sample_weight: Any) -> Any:
        values = plain_numbers(data)
        if values is None or names_a_column(sample_weight):
            from pgmfast.data.numeric import as_points

            return as_points(data, sample_weight=sample_weight, check=False).blocks.sum(
                self._block_statistics
            )
        if values.ndim < 2:  # a flat sequence is one observation if observations are vectors
            values = values.reshape((1, -1) if self._n_columns > 1 and values.size else (-1, self._n_columns))
        return self._block_statistics(Points(values, as_weights(sample_weight, len(values))))

    def _block_statistics(self, block: Points) -> Any:
        self._check_width(block.values.shape[1])
        step = max(_CHUNK_CELLS // block.values.shape[1], 256)
        if len(block.values) <= step:
            return self._summarise(block)
        return parallel_sum(partial(self._chunk_statistics, block, step), range(0, len(block.values), step))

    def _chunk_statistics(self, block: Points, step: int, start: int) -> Any:
        weights = None if block.weights is None else block.weights[start : start + step]
        return self._summarise(Points(block.values[start : start + step], weights, block.first_row + start))

    def _check_width(self, n_columns: int) -> None:
        if n_columns != self._n_columns:
            raise DataError(f"{type(self).__name__} needs {self._n_columns} columns here, not {n_columns}")

    def _need_data(self) -> None:
        if not self._seen.weight > 0:
            raise DataError("there is no maximum-likelihood estimate without data; call update first")


def plain_numbers(data: Any) -> np.ndarray | None:
    """`data` as an array if it is a number, or a list or array of numbers: these need no table reader."""
    if not isinstance(data, Real | np.generic | list | tuple | range) and type(data) is not np.ndarray:
        return None
    try:
        values = np.asarray(data)
    except ValueError:
        raise DataError("the rows of the data differ in length") from None
    return values if values.dtype.kind in "biuf" and values.ndim <= 2 else None


def require(valid: np.ndarray, points: Points, rule: str) -> None:
    """Refuse `points` unless all of its cells are `valid`, naming the first row at fault."""
    if not valid.all():
        row = int(np.argmin(valid.reshape(len(valid), -1).all(axis=1)))
        found = np.squeeze(points.values[row]).tolist()
        raise DataError(f"{rule}, but row {points.first_row + row} has {found}")


def total(values: np.ndarray, weights: np.ndarray | None) -> Any:
    """The weighted sum over the rows, in float64."""
    if weights is not None:
        return np.einsum("i,i...->...", weights, values)
    return np.einsum("i...->...", values, dtype=np.float64, casting="unsafe")


def finite_array(name: str, value: Any) -> np.ndarray:
    """A private copy of a prior's hyperparameter that is an array."""
    values = plain_numbers(np.array(value) if hasattr(value, "__array__") else value)
    if values is None or not values.size or not np.isfinite(values).all():
        raise ModelError(f"{name} must be finite numbers, not {value!r}")
    return values.astype(np.float64)
