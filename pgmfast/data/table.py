"""A table of categorical rows after encoding: what learning code works on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.rows import Rows, code_dtype
from pgmfast.data.blocks import Blocks, MemoryBlocks
from pgmfast.data.frames import match_names


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """Blocks of `Rows`, whose columns are in the order of `states`."""

    states: dict[Label, States]
    blocks: Blocks[Rows]
    n_rows: int
    total_weight: float

    @classmethod
    def of(cls, states: dict[Label, States], rows: Rows) -> EncodedTable:
        return cls(states, MemoryBlocks([rows]), rows.n_rows, rows.total_weight)

    @cached_property
    def variables(self) -> Labels:
        return Labels(self.states)

    @property
    def cards(self) -> list[int]:
        return [len(states) for states in self.states.values()]

    def select(
        self, variables: Iterable[Label], states: Mapping[Label, States] | None = None
    ) -> EncodedTable:
        """These variables, in this order. One that the table lacks is never observed, and has `states`."""
        variables = list(variables)
        positions = match_names(variables, self.variables)
        own = list(self.states.values())
        chosen: dict[Label, States] = {}
        for name, position in zip(variables, positions):
            if position is None and states is not None and name in states:
                chosen[name] = states[name]
            else:
                chosen[name] = own[self.variables.position(name) if position is None else position]
        blocks = self.blocks
        if positions != list(range(len(own))):
            blocks = blocks.view(partial(_select, positions, [len(labels) for labels in chosen.values()]))
        return EncodedTable(chosen, blocks, self.n_rows, self.total_weight)

    def rows(self) -> Rows:
        """Everything as one block in memory."""
        if isinstance(self.blocks, MemoryBlocks) and len(self.blocks.blocks) == 1:
            return self.blocks.blocks[0]
        row_bytes = sum(code_dtype(card).itemsize for card in self.cards) + 8
        check_memory(2 * self.n_rows * row_bytes, "holding the whole table in memory")
        blocks = list(self.blocks.results(lambda rows: rows))
        columns = [join_arrays(parts) for parts in zip(*(rows.columns for rows in blocks))]
        return Rows(columns, self.cards, self.n_rows, join_arrays([rows.weights for rows in blocks]))


def join_arrays(parts: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """The blocks' parts of a column, or None if it is absent."""
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if present else None


def _select(positions: Sequence[int | None], cards: Sequence[int], rows: Rows) -> Rows:
    columns = [None if position is None else rows.columns[position] for position in positions]
    return Rows(columns, cards, rows.n_rows, rows.weights, rows.first_row)
