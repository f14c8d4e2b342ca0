"""Categorical columns that are independent given the class."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from pgmfast._kernels.columns import Columns
from pgmfast._kernels.mixture_items import ItemsPart
from pgmfast.density.dirichlet import DirichletRows
from pgmfast.learning.em import keep_positive
from pgmfast.learning.mixtures.mixture import Family, PartMaker
from pgmfast.learning.mixtures.model import Block, logarithms

_LARGEST_GROUP = 256  # cells for a group of items; larger tables would fall out of the fastest cache
_ROWS_PER_CELL = 32  # fewer would not pay for filling the group's table


class Items(Family):
    """The first columns of a block. A class's parameters are the probabilities of all items' states.

    `prior` is added to each state's count.
    """

    def __init__(self, cards: Sequence[int], prior: np.ndarray | float = 0.0):
        self.cards, self.prior = list(cards), prior
        self.rows = DirichletRows(cards)
        self.width = sum(cards)
        self.ns_per_row = 0.04 * len(cards)
        self.doubles_per_part = 4 * self.width + _LARGEST_GROUP / 2 * len(cards)

    def n_free(self, parameters: np.ndarray) -> int:
        return len(parameters) * (self.width - len(self.cards))

    def start(self, rng: np.random.Generator, n_classes: int) -> np.ndarray:
        return self.rows.mean(rng.uniform(0.1, 1.0, (n_classes, self.width)))

    def bind(self, parameters: np.ndarray) -> PartMaker:
        return partial(_items_part, self.cards, logarithms(parameters))

    def maximize(self, statistics: np.ndarray, totals: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self.rows.mean(statistics + self.prior)

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        return self.rows.mean(keep_positive(proposal, anchor))

    def log_prior(self, parameters: np.ndarray) -> float:
        return float((self.prior * logarithms(parameters)).sum()) if np.any(self.prior) else 0.0


class KnownClass(Family):
    """The last column of a block, which names the class in the rows where it is not blank."""

    width, ns_per_row = 0, 0.1

    def __init__(self, n_labels: int):
        self.n_labels, self.doubles_per_part = n_labels, 4 * n_labels

    def n_free(self, parameters: np.ndarray) -> int:
        return 0

    def bind(self, parameters: np.ndarray) -> PartMaker:
        return partial(_known_class_part, logarithms(np.eye(len(parameters), self.n_labels)))

    def maximize(self, statistics: np.ndarray, totals: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return parameters

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        return anchor


def _items_part(cards: list[int], logs: np.ndarray, block: Block) -> ItemsPart:
    return ItemsPart(
        block.rows.view, cards, block.complete, logs, min(block.n_rows // _ROWS_PER_CELL + 1, _LARGEST_GROUP)
    )


def _known_class_part(logs: np.ndarray, block: Block) -> ItemsPart:
    return ItemsPart(Columns(block.rows.columns[-1:], block.n_rows), [logs.shape[1]], (), logs, 1)
