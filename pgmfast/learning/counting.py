"""Sufficient statistics of observed cells: tables of counts, and repeated rows as weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgmfast._kernels.counting import add_counts
from pgmfast._kernels.distinct import RowSet
from pgmfast.core.config import check_memory
from pgmfast.core.errors import TooLargeError
from pgmfast.core.parallel import parallel_sum, split
from pgmfast.core.rows import Rows
from pgmfast.inference.factor_graph import FactorGraph

_MOST_CELLS = 2**32 - 1  # the kernels index a table, and a set of rows, in 32 bits
_ROWS_PER_CALL = 2**20  # keeps Ctrl-C prompt
_PROBE_ROWS = 4096


def count(graph: FactorGraph, rows: Rows) -> np.ndarray:
    """The weighted counts of each scope, over the rows where all of it is observed, as one flat array."""
    check_memory(3 * 8 * graph.n_cells, "Counting these tables")
    sizes = np.diff(graph.table_starts)
    if graph.n_cells > _MOST_CELLS and sizes.max() > _MOST_CELLS:
        raise TooLargeError(f"a table of {sizes.max():,} cells is past the limit of {_MOST_CELLS:,}")
    columns = rows.view

    def count_chunk(chunk: tuple[int, int]) -> np.ndarray:
        counts = np.zeros(graph.n_cells)
        add_counts(graph, columns, rows.weights, *chunk, counts)
        return counts

    ns_per_row = np.minimum(0.03 + sizes / 500, 1).sum() if rows.weights is None else 0.6 * len(sizes)
    return parallel_sum(
        count_chunk, split(rows.n_rows, ns_per_row, multiple=4096, ns_per_chunk=2 * graph.n_cells)
    )


def distinct_rows(rows: Rows) -> Rows:
    """Each different row once, in order of appearance, weighted by its copies. Rows of weight 0 go."""
    seen = RowSet(rows.view, rows.cards)
    for start in range(0, rows.n_rows, _ROWS_PER_CALL):
        check_memory(seen.size * (64 + len(rows.cards)), "Merging repeated rows")
        if seen.size > _MOST_CELLS // 4:
            raise TooLargeError(f"merging is limited to {_MOST_CELLS // 4:,} distinct rows")
        seen.add(rows.weights, start, min(start + _ROWS_PER_CALL, rows.n_rows))
    positions, weights = seen.result()
    return replace(rows.take(positions), weights=weights)


def merge_repeats(rows: Rows) -> Rows:
    """`distinct_rows` if a look at the first rows shows many repeats; otherwise the rows themselves."""
    n_probed = min(rows.n_rows, max(_PROBE_ROWS, rows.n_rows // 32), _ROWS_PER_CALL)
    probe = RowSet(rows.view, rows.cards)
    probe.add(rows.weights, 0, n_probed)
    return distinct_rows(rows) if probe.size < 0.8 * n_probed else rows
