"""Counts for batches of overlapping tables. Searches see the rows through this class alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgmfast._kernels.counting import add_counts
from pgmfast._kernels.overlap_counts import MOST_CELLS, count_tables
from pgmfast.core.config import check_memory
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks, MemoryBlocks
from pgmfast.data.table import EncodedTable
from pgmfast.inference.factor_graph import starts_of
from pgmfast.learning.counting import merge_repeats

_MOST_BITS_PER_ROW = 16  # past this, weights are quicker in a histogram
_RADIX, _BITS_PER_SECTION = 4, 4096  # of whole weights; a section's fixed cost
_SHARING_TABLES = 8  # kept in one chunk, where they can share histograms
_LINE = 512  # bits
_HISTOGRAMS_PER_MERGE = 5  # for each variable: what merging repeated rows and indexing them again costs
_CELLS_PER_CHUNK = 2**16  # counts stay in the processor's cache until they are scored
_CELLS_PER_PASS = 2**22  # over rows that are not in memory
_BITSET_BYTES = 2**27  # past this, only columns with few states get bitsets
_HISTOGRAM_CELLS = 1200  # filling a histogram costs about as much as counting this many cells on bitsets
_FEW_STATES, _MANY_STATES = 16, 127
_NS_PER_ROW, _NS_PER_CELL = 0.7, 3  # to fill a histogram; to score a table


class Tables(NamedTuple):
    """Table ``t`` has the axes ``(extras[t], *bases[base_of[t]])``. Neighbours should share their base.

    With n variables, the number n is a variable with one state: it pads `bases`, and means no extra.
    """

    cards: np.ndarray  # int32, n + 1 of them
    bases: np.ndarray  # int32, two axes
    base_of: np.ndarray  # int64
    extras: np.ndarray  # int64

    def take(self, index: np.ndarray | slice) -> Tables:
        return Tables(self.cards, self.bases, self.base_of[index], self.extras[index])

    @property
    def scopes(self) -> np.ndarray:
        return np.column_stack([self.extras.astype(np.int32), self.bases[self.base_of]])

    @property
    def widths(self) -> np.ndarray:
        """The length of each table's last axis."""
        return self.cards[self.bases[self.base_of, -1]]


class Chunk(NamedTuple):
    """Tables that are counted in one call and by one method."""

    tables: Tables
    starts: np.ndarray  # of each table among the flat counts
    small: bool  # whether bitsets beat a histogram


Summary = Callable[[Chunk, np.ndarray], np.ndarray]  # from flat counts to an entry per table


class Counter:
    """Counts each table over the rows where all of it is observed. Every row counts `scale` times.

    `indexed` rows get bitsets, which repay their cost over a search but not over one graph.
    """

    def __init__(
        self,
        blocks: Blocks[Rows],
        cards: Sequence[int],
        n_rows: int,
        total_weight: float,
        scale: float = 1,
        *,
        indexed: bool = True,
    ):
        self.blocks, self.n_rows, self.total_weight, self.scale = blocks, n_rows, total_weight, scale
        self.n_variables, self.cards = len(cards), np.array([*cards, 1], dtype=np.int32)
        roomy = n_rows * sum(card for card in cards if card <= _MANY_STATES) < 8 * _BITSET_BYTES
        self.has_bitsets = indexed & (self.cards <= (_MANY_STATES if roomy else _FEW_STATES))
        self.most_cells = max(2**20, min(4 * total_weight, 2**26))  # a search asks for no larger table
        self.work = 0.0  # in cells counted; unlike time, it is the same on every machine
        self.resident: list[Block] | None = None
        self.most_small_cells = float(MOST_CELLS)  # in a table that bitsets count faster than a histogram
        if isinstance(blocks, MemoryBlocks):
            self._hold([Block(rows, self.has_bitsets) for rows in blocks.blocks])
        self.until_merge = float(_HISTOGRAMS_PER_MERGE * self.n_variables)

    def _hold(self, blocks: list[Block]) -> None:
        self.resident, self.n_rows = blocks, sum(block.rows.n_rows for block in blocks)
        n_bits = sum(math.inf if block.bitsets is None else block.n_bits for block in blocks)
        self.most_small_cells = MOST_CELLS * self.n_rows / max(n_bits, 1)

    def _merge_when_due(self, sizes: np.ndarray) -> None:
        """Turn repeated rows into weights, once as much has been counted as that costs."""
        if self.resident is None or self.until_merge < 0 or self.n_rows < _BITS_PER_SECTION:
            return
        self.until_merge -= np.minimum(sizes / max(self.most_small_cells, 1), 1).sum()
        if self.until_merge < 0:
            self._hold([block.merged(self.has_bitsets) for block in self.resident])

    @classmethod
    def of(cls, table: EncodedTable, *, indexed: bool = True) -> Counter:
        return cls(table.blocks, table.cards, table.n_rows, table.total_weight, indexed=indexed)

    def pad(self, scopes: Sequence[Sequence[int]]) -> np.ndarray:
        """Lists of variables as the rows of one array."""
        width, none = max(map(len, scopes), default=0), (self.n_variables,)
        rows = [(*scope, *none * (width - len(scope))) for scope in scopes]
        return np.array(rows, dtype=np.int32).reshape(len(scopes), width)

    def cells(self, scopes: np.ndarray) -> np.ndarray:
        """The size of the table over each row of variables, as a float, which cannot wrap around."""
        with np.errstate(over="ignore"):
            return self.cards[scopes].prod(axis=1, dtype=np.float64)

    def summarise(
        self, summary: Summary, bases: np.ndarray, base_of: np.ndarray, extras: np.ndarray
    ) -> np.ndarray:
        """Count the `Tables` a chunk at a time, on threads, and gather their summaries."""
        if not len(extras):
            return np.empty(0)
        tables = Tables(self.cards, np.ascontiguousarray(bases, dtype=np.int32), base_of, extras)
        sizes = self.cells(bases)[base_of] * self.cards[extras]
        check_memory(48 * sizes.max(), "Counting the table of one family")
        self.work += float(np.minimum(sizes, _HISTOGRAM_CELLS + sizes / 4).sum())
        self._merge_when_due(sizes)
        small = sizes <= self.most_small_cells
        if not self.has_bitsets.all():
            small &= self.has_bitsets[bases].all(axis=1)[base_of] & self.has_bitsets[extras]
        if small.all():
            return np.concatenate(self._run(summary, self._cut(tables, sizes, True)))
        groups = np.flatnonzero(small), np.flatnonzero(~small)
        chunks = [self._cut(tables.take(group), sizes[group], not i) for i, group in enumerate(groups)]
        grouped = np.concatenate(self._run(summary, chunks[0] + chunks[1]))
        summaries = np.empty_like(grouped)
        summaries[np.concatenate(groups)] = grouped
        return summaries

    def _cut(self, tables: Tables, sizes: np.ndarray, small: bool) -> list[Chunk]:
        """Chunks of even cost, which goes by cells on bitsets and by tables for histograms."""
        if not len(sizes):
            return []
        starts = np.zeros(len(sizes) + 1, dtype=np.int64)
        np.cumsum(sizes, out=starts[1:], dtype=np.int64)
        n_cells, per_histogram = int(starts[-1]), _NS_PER_ROW * self.n_rows
        ns = _NS_PER_CELL * n_cells + per_histogram * (
            n_cells / self.most_small_cells if small else len(sizes)
        )
        n_items = n_cells if small else len(sizes)
        spans = split(n_items, ns / n_items, multiple=min(_SHARING_TABLES, (n_items + 1) // 2))
        if len(spans) == 1 and n_cells <= _CELLS_PER_CHUNK:
            return [Chunk(tables, starts, small)]
        if small:
            cuts = np.searchsorted(starts, range(0, n_cells, min(spans[0][1], _CELLS_PER_CHUNK))).tolist()
        else:
            cuts = np.searchsorted(starts, range(0, n_cells, _CELLS_PER_CHUNK)).tolist()
            cuts += [start for start, _ in spans]
        return [
            Chunk(tables.take(slice(start, stop)), starts[start : stop + 1] - starts[start], small)
            for start, stop in pairwise(sorted({*cuts, len(sizes)}))
        ]

    def _run(self, summary: Summary, chunks: list[Chunk]) -> list[np.ndarray]:
        def finish(chunk: Chunk, counts: np.ndarray) -> np.ndarray:
            return summary(chunk, counts if self.scale == 1 else counts * self.scale)

        if (blocks := self.resident) is not None:
            return parallel_map(
                lambda chunk: finish(chunk, reduce(np.add, (block.count(chunk) for block in blocks))), chunks
            )
        summaries = []
        for batch in _passes(chunks):
            counts = self.blocks.sum(partial(_count_block, batch, self.has_bitsets))
            summaries += parallel_map(lambda pair: finish(*pair), list(zip(batch, counts)))
        return summaries


class Block:
    """Rows, and a bitset of the rows that show each state. Whole weights are spelled out in bits."""

    def __init__(self, rows: Rows, has_bitsets: np.ndarray):
        self.rows, weights = rows, rows.weights
        self.bitsets: np.ndarray | None = None
        self.row_of_bit: np.ndarray | None = None
        if not has_bitsets.any():
            return
        lengths = [rows.n_rows + -rows.n_rows % _LINE]
        if weights is not None:
            if (sections := _digit_sections(weights)) is None:
                return
            self.row_of_bit, lengths = np.concatenate(sections), list(map(len, sections))
        self.n_bits, self.section_ends = sum(lengths), np.cumsum(lengths, dtype=np.int64) // 64
        self.section_weights = float(_RADIX) ** np.arange(len(lengths))
        n_bitsets = np.where(has_bitsets, [*rows.cards, 1], 0)
        self.first_bitset = np.cumsum(n_bitsets) - n_bitsets
        self.complete = np.ones(len(n_bitsets), dtype=np.uint8)
        shape = int(n_bitsets.sum()), self.n_bits // 8
        check_memory(shape[0] * shape[1], "Indexing the rows for a search", "stream them with scan_table")
        memory = np.zeros(shape[0] * shape[1] + 64, dtype=np.uint8)
        self.bytes = memory[-memory.ctypes.data % 64 :][: len(memory) - 64].reshape(shape)  # on a cache line
        self.bitsets = self.bytes.view(np.uint64)
        indexed = np.flatnonzero(has_bitsets)
        spans = split(len(indexed), 0.03 * self.n_bits * shape[0] / len(indexed))
        parallel_map(self._index, [indexed[start:stop] for start, stop in spans])
        self.row_of_bit = None

    def merged(self, has_bitsets: np.ndarray) -> Block:
        rows = merge_repeats(self.rows)
        return self if rows is self.rows else Block(rows, has_bitsets)

    def _index(self, variables: np.ndarray) -> None:
        rows = self.rows
        columns, cards = [*rows.columns, np.zeros(rows.n_rows, np.int8)], [*rows.cards, 1]
        for variable in variables.tolist():
            column, first = columns[variable], int(self.first_bitset[variable])
            self.complete[variable] = column is not None and column.min(initial=0) == 0
            if column is None:
                continue
            codes = (
                column
                if self.row_of_bit is None
                else np.insert(column, len(column), -1).take(self.row_of_bit)
            )
            for state in range(cards[variable]):
                packed = np.packbits(codes == state, bitorder="little")
                self.bytes[first + state, : len(packed)] = packed

    def count(self, chunk: Chunk) -> np.ndarray:
        tables, starts, small = chunk
        if small and self.bitsets is not None:
            sections = self.section_ends, self.section_weights
            return count_tables(self.bitsets, self.first_bitset, self.complete, *sections, tables, starts)
        scopes = tables.scopes
        real = scopes < len(self.rows.cards)
        scope_starts = starts_of(real.sum(axis=1))
        counts = np.zeros(starts[-1])
        layout = _Layout(tables.cards, scopes[real], scope_starts, starts, len(scopes))
        add_counts(layout, self.rows.view, self.rows.weights, 0, self.rows.n_rows, counts)
        return counts


def _digit_sections(weights: np.ndarray) -> list[np.ndarray] | None:
    """Section k lists each row as often as digit k of its weight says. None if bits cannot pay.

    The last section takes all that remains. Each is padded to whole cache lines with the number of rows.
    """
    if weights.max(initial=0) >= 2**53 or (weights != (remaining := weights.astype(np.int64))).any():
        return None
    rows = np.arange(len(weights))
    sections: list[np.ndarray] = []
    while len(rows) or not sections:
        is_last = remaining.sum(dtype=float) <= _BITS_PER_SECTION
        digits = remaining if is_last else remaining % _RADIX
        n_bits = sum(map(len, sections)) + int(digits.sum())
        if n_bits > _MOST_BITS_PER_ROW * len(weights):
            return None
        check_memory(16 * n_bits, "Indexing the rows for a search", "stream them with scan_table")
        sections.append(np.append(np.repeat(rows, digits), np.full(-n_bits % _LINE, len(weights))))
        heavy = (remaining >= _RADIX) & ~is_last
        rows, remaining = rows[heavy], remaining[heavy] // _RADIX
    return sections


class _Layout(NamedTuple):
    """What the histogram kernel reads of a factor graph."""

    cards: np.ndarray
    scope_variables: np.ndarray
    scope_starts: np.ndarray
    table_starts: np.ndarray
    n_factors: int


def find_latent(table: EncodedTable) -> np.ndarray:
    """Which variables have no column at all."""
    return table.blocks.sum(lambda rows: np.array([codes is None for codes in rows.columns]))


def _passes(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    batch: list[Chunk] = []
    n_cells = 0
    for chunk in chunks:
        if batch and n_cells + chunk.starts[-1] > _CELLS_PER_PASS:
            yield batch
            batch, n_cells = [], 0
        batch.append(chunk)
        n_cells += chunk.starts[-1]
    yield batch


def _count_block(chunks: list[Chunk], has_bitsets: np.ndarray, rows: Rows) -> tuple[np.ndarray, ...]:
    return tuple(parallel_map(Block(rows, has_bitsets).count, chunks))
