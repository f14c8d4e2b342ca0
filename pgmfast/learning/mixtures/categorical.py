"""What the mixtures of categorical tables share."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pgmfast.core.errors import DataError
from pgmfast.core.labels import Label, States
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks
from pgmfast.data.encoding import encode_for
from pgmfast.data.table import EncodedTable
from pgmfast.learning.counting import merge_repeats
from pgmfast.learning.mixtures.estimator import MixtureEstimator
from pgmfast.learning.mixtures.model import Block


class CategoricalMixture(MixtureEstimator):
    """Remembers its columns' states. In a table to evaluate, an absent column is blank."""

    _states: dict[Label, States]

    def _remember(
        self, table: EncodedTable, states: dict[Label, States], others: Sequence[Label] = ()
    ) -> None:
        if not table.total_weight > 0:
            raise DataError("there is nothing to fit: the table has no rows, or every sample weight is zero")
        self._states, names = states, [*states, *others]
        if not names:
            raise DataError("the table has no items")
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _fixed_states(self) -> dict[Label, States] | None:
        """A fit that resumes another keeps its states, whichever of them these rows show."""
        return None if self.init is None else self.init._states

    def _read(self, X: Any, sample_weight: Any = None) -> tuple[Blocks[Block], float]:
        table = encode_for(X, self._states, sample_weight=sample_weight)
        return table.blocks.view(Block.of), table.total_weight

    def _layout(self) -> object:
        return list(self._states.items())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def most_distinct_rows(table: EncodedTable) -> int:
    """A bound on the rows that are left once repeats are merged."""
    return min(table.n_rows, prod(card + 1 for card in table.cards[:64]))


def merged_blocks(table: EncodedTable) -> Blocks[Block]:
    """The blocks for EM's many passes, with repeated rows merged where that pays."""
    return table.blocks.map(_merged)


def _merged(rows: Rows) -> Block:
    rows = merge_repeats(rows)
    return Block(rows, None, [codes is not None and codes.min(initial=0) >= 0 for codes in rows.columns])
