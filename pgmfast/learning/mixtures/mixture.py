"""A hidden class, given which some groups of columns are independent of each other.

The parameters are a matrix with a row for each class: its weight, and then each family's columns.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from pgmfast._kernels.mixture import Part, Sweep
from pgmfast.core.config import check_memory, get_config
from pgmfast.core.parallel import parallel_map, parallel_sum, split
from pgmfast.learning.em import keep_positive, probability_units
from pgmfast.learning.mixtures.model import Block, BoundModel, HiddenModel, Predictions, logarithms

PartMaker: TypeAlias = Callable[[Block], Part]

_TILE = 128  # rows that the kernels handle at a time
_COPIES_OF_PARAMETERS = 40  # that the accelerator holds at its peak


class Family(ABC):
    """How every class describes some of the columns. Its parameters are a (classes, `width`) matrix."""

    width: int
    ns_per_row: float  # in one class
    doubles_per_part: float  # the memory that a thread needs for one class

    @abstractmethod
    def n_free(self, parameters: np.ndarray) -> int: ...

    @abstractmethod
    def bind(self, parameters: np.ndarray) -> PartMaker:
        """A function that makes the kernel's part for a block."""

    @abstractmethod
    def maximize(self, statistics: Any, totals: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """The M-step, from the part's statistics and each class's expected count."""

    @abstractmethod
    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray | None: ...

    def units(self, parameters: np.ndarray) -> np.ndarray:
        return probability_units(parameters)

    def log_prior(self, parameters: np.ndarray) -> float:
        return 0.0

    def collapsed(self, parameters: np.ndarray) -> np.ndarray:
        """Which classes are held up only by a bound on their parameters."""
        return np.zeros(len(parameters), dtype=bool)


class Mixture(HiddenModel):
    """`prior` is added to each class's count. The first `n_named` classes have an identity of their own."""

    def __init__(self, n_classes: int, families: Sequence[Family], prior: float = 0.0, n_named: int = 0):
        self.n_classes, self.families, self.prior, self.n_named = n_classes, families, prior, n_named
        self._edges = list(accumulate((family.width for family in families), initial=1))
        per_thread = (n_classes + 7) * (_TILE + sum(family.doubles_per_part for family in families))
        n_doubles = (
            per_thread * (get_config().n_threads + 1) + _COPIES_OF_PARAMETERS * n_classes * self._edges[-1]
        )
        check_memory(8 * n_doubles, f"A mixture of {n_classes} classes over these columns")

    def split(self, parameters: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The classes' weights, and each family's parameters."""
        matrix = parameters.reshape(self.n_classes, -1)
        return matrix[:, 0], [matrix[:, start:stop] for start, stop in pairwise(self._edges)]

    def join(self, weights: np.ndarray, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([weights[:, None], *parts], axis=1).ravel()

    def evenly_weighted(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return self.join(np.full(self.n_classes, 1 / self.n_classes), parts)

    def n_free(self, parameters: np.ndarray) -> int:
        parts = self.split(parameters)[1]
        return self.n_classes - 1 + sum(family.n_free(part) for family, part in zip(self.families, parts))

    def bind(self, parameters: np.ndarray) -> BoundMixture:
        weights, parts = self.split(parameters)
        return BoundMixture(
            logarithms(weights),
            [family.bind(part) for family, part in zip(self.families, parts)],
            self.n_classes * (0.6 + sum(family.ns_per_row for family in self.families)),
            1e4 + self.n_classes * 0.2 * sum(family.doubles_per_part for family in self.families),
        )

    def maximize(self, statistics: Any, parameters: np.ndarray) -> np.ndarray:
        totals, *gathered = statistics
        parts = zip(self.families, gathered, self.split(parameters)[1])
        counts = totals + self.prior
        return self.join(
            counts / counts.sum(), [family.maximize(own, totals, old) for family, own, old in parts]
        )

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray | None:
        (weights, proposed), (anchor_weights, anchors) = self.split(proposal), self.split(anchor)
        parts = []
        for family, part, own_anchor in zip(self.families, proposed, anchors):
            if (repaired := family.repair(part, own_anchor)) is None:
                return None
            parts.append(repaired)
        weights = keep_positive(weights, anchor_weights)
        return self.join(weights / weights.sum(), parts)

    def units(self, parameters: np.ndarray) -> np.ndarray:
        weights, parts = self.split(parameters)
        class_units = probability_units(weights)  # a small class's parameters matter less
        scaled = [family.units(part) / class_units[:, None] for family, part in zip(self.families, parts)]
        return self.join(class_units, scaled)

    def canonical(self, parameters: np.ndarray) -> np.ndarray:
        """Unnamed classes go from the largest to the smallest."""
        matrix = parameters.reshape(self.n_classes, -1)
        ranks = -matrix[:, 0].round(6)  # so that rounding errors do not break ties
        ranks[: self.n_named] = -np.inf
        return matrix[np.argsort(ranks, kind="stable")].ravel()

    def log_prior(self, parameters: np.ndarray) -> float:
        weights, parts = self.split(parameters)
        own = self.prior * logarithms(weights).sum() if self.prior else 0.0
        return own + sum(family.log_prior(part) for family, part in zip(self.families, parts))

    def collapsed(self, parameters: np.ndarray) -> np.ndarray:
        parts = self.split(parameters)[1]
        return np.any([family.collapsed(part) for family, part in zip(self.families, parts)], axis=0)

    def is_degenerate(self, parameters: np.ndarray) -> bool:
        return bool(self.collapsed(parameters).any())


@dataclass
class BoundMixture(BoundModel):
    log_weights: np.ndarray
    makers: Sequence[PartMaker]
    ns_per_row: float
    ns_per_chunk: float

    def expect(self, block: Block) -> tuple[float, Any]:
        def expect_chunk(chunk: tuple[int, int]) -> tuple[float, Any]:
            parts = [make(block) for make in self.makers]
            log_likelihood, totals = Sweep(self.log_weights, parts).expect(*chunk, block.weights)
            return log_likelihood, (totals, *(part.statistics() for part in parts))

        return parallel_sum(expect_chunk, self._chunks(block))

    def predict(self, block: Block, *, posteriors: bool) -> Predictions:
        shape = block.n_rows, len(self.log_weights)
        check_memory(8 * shape[0] * (1 + posteriors * shape[1]), "A result for each row")
        results = Predictions(np.empty(block.n_rows), np.empty(shape) if posteriors else None)

        def predict_chunk(chunk: tuple[int, int]) -> None:
            Sweep(self.log_weights, [make(block) for make in self.makers]).predict(*chunk, *results)

        parallel_map(predict_chunk, self._chunks(block))
        return results

    def _chunks(self, block: Block) -> list[tuple[int, int]]:
        return split(block.n_rows, self.ns_per_row, multiple=_TILE, ns_per_chunk=self.ns_per_chunk)
