"""What an estimator needs from a model with hidden variables, and how that becomes a problem for EM."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.rows import Points, Rows
from pgmfast.data.blocks import Blocks
from pgmfast.learning.em import EMProblem


class Block(NamedTuple):
    """Some rows: their categorical columns and their real-valued ones. A model may use only one kind."""

    rows: Any  # Rows or None
    points: Any  # Points or None
    complete: Sequence[bool] = ()  # if known, which categorical columns have no blanks

    @classmethod
    def of(cls, columns: Rows | Points) -> Block:
        return cls(columns, None) if isinstance(columns, Rows) else cls(None, columns)

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows if self.rows else len(self.points.values)

    @property
    def weights(self) -> np.ndarray | None:
        return (self.rows or self.points).weights

    @property
    def first_row(self) -> int:
        return (self.rows or self.points).first_row


class Predictions(NamedTuple):
    log_likelihoods: np.ndarray
    posteriors: Any  # (rows, components), or None if not asked for


class BoundModel(ABC):
    """A model at fixed parameters. It holds no rows, so it can be sent to where the blocks are."""

    @abstractmethod
    def expect(self, block: Block) -> tuple[float, Any]:
        """The block's weighted log-likelihood and its statistics, which add over blocks."""

    @abstractmethod
    def predict(self, block: Block, *, posteriors: bool) -> Predictions: ...

    def log_likelihood(self, block: Block) -> float:
        return weighted_sum(self.predict(block, posteriors=False).log_likelihoods, block.weights)


class HiddenModel(ABC):
    """The shape of a model, and the arithmetic on its flat parameters that `EMProblem` describes."""

    @abstractmethod
    def n_free(self, parameters: np.ndarray) -> int:
        """The number of parameters, as AIC and BIC count them."""

    @abstractmethod
    def bind(self, parameters: np.ndarray) -> BoundModel: ...

    @abstractmethod
    def maximize(self, statistics: Any, parameters: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray | None: ...

    @abstractmethod
    def units(self, parameters: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def canonical(self, parameters: np.ndarray) -> np.ndarray:
        """The same distribution, with its hidden variables named in a standard way."""

    def log_prior(self, parameters: np.ndarray) -> float:
        return 0.0

    def is_degenerate(self, parameters: np.ndarray) -> bool:
        return False


@dataclass
class HiddenProblem(EMProblem):
    """A model, its data, and a way to draw starting points."""

    model: HiddenModel
    blocks: Blocks[Block]
    total_weight: float
    draw_start: Callable[[np.random.Generator, int], np.ndarray]

    def start(self, rng: np.random.Generator, restart: int) -> np.ndarray:
        return self.draw_start(rng, restart).ravel()

    def expect(self, parameters: np.ndarray) -> tuple[float, Any]:
        return self.blocks.sum(self.model.bind(parameters).expect)

    def log_likelihood(self, parameters: np.ndarray) -> float:
        return self.blocks.sum(self.model.bind(parameters).log_likelihood)

    def maximize(self, statistics: Any, parameters: np.ndarray) -> np.ndarray:
        return self.model.maximize(statistics, parameters)

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray | None:
        return self.model.repair(proposal, anchor)

    def units(self, parameters: np.ndarray) -> np.ndarray:
        return self.model.units(parameters)

    def log_prior(self, parameters: np.ndarray) -> float:
        return self.model.log_prior(parameters)

    def is_degenerate(self, parameters: np.ndarray) -> bool:
        return self.model.is_degenerate(parameters)


def weighted_sum(values: np.ndarray, weights: np.ndarray | None) -> float:
    """A row of weight zero does not count, even if its value is infinite."""
    return float(values.sum() if weights is None else (np.where(weights > 0, values, 0) * weights).sum())


def logarithms(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities, order="C")
