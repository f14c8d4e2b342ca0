"""Sufficient statistics of observed cells: tables of counts, and repeated rows as weights."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from pgmfast._kernels.counting import add_counts
from pgmfast._kernels.distinct import RowSet
from pgmfast.core.config import check_memory
from pgmfast.core.errors import TooLargeError
from pgmfast.core.parallel import parallel_map, parallel_sum, split
from pgmfast.core.rows import Rows
from pgmfast.inference.factor_graph import FactorGraph

_MOST_CELLS = 2**32 - 1  # the kernels index a table, and a set of rows, in 32 bits
_SLAB_ROWS = 2**17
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

    ns_per_row, ns_per_chunk = np.minimum(0.03 + sizes / 500, 1).sum(), 2 * graph.n_cells
    if rows.weights is not None:  # tables then share histograms, which are cleared and summed for each chunk
        ns_per_row, ns_per_chunk = 0.3 * len(sizes), ns_per_chunk + 1000 * len(sizes)
    return parallel_sum(count_chunk, split(rows.n_rows, ns_per_row, multiple=4096, ns_per_chunk=ns_per_chunk))


def blank_weights(rows: Rows, variables: Iterable[int] | None = None) -> np.ndarray:
    """The weight of the rows that lack each variable. Only `variables`, if given, are looked at."""
    weights = np.zeros(len(rows.columns))
    for variable in range(len(weights)) if variables is None else variables:
        if (codes := rows.columns[variable]) is None:
            weights[variable] = rows.total_weight
        elif codes.min(initial=0) < 0:
            blank = codes < 0
            weights[variable] = np.count_nonzero(blank) if rows.weights is None else rows.weights[blank].sum()
    return weights


def distinct_rows(rows: Rows) -> Rows:
    """Each different row once, in order of appearance, weighted by its copies. Rows of weight 0 go."""
    positions, weights = _first_copies(rows, (0, rows.n_rows))
    return replace(rows.take(positions), weights=weights)


def merge_repeats(rows: Rows) -> Rows:
    """The rows with most repeats as weights, if the first rows show many; otherwise the rows themselves.

    Slabs are merged on their own, which keeps the hash tables small and uses every thread.
    """
    n_probed = min(rows.n_rows, max(_PROBE_ROWS, rows.n_rows // 32), _SLAB_ROWS)
    if len(_first_copies(rows, (0, n_probed))[0]) >= 0.8 * n_probed:
        return rows
    slabs = [(start, min(start + _SLAB_ROWS, rows.n_rows)) for start in range(0, rows.n_rows, _SLAB_ROWS)]
    positions, weights = map(np.concatenate, zip(*parallel_map(partial(_first_copies, rows), slabs)))
    merged = replace(rows.take(positions), weights=weights)
    return distinct_rows(merged) if len(slabs) > 1 and merged.n_rows <= 2 * _SLAB_ROWS else merged


def _first_copies(rows: Rows, span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row of a span first occurs, and the weight of its copies there."""
    seen = RowSet(rows.view, rows.cards)
    for start in range(*span, _SLAB_ROWS):  # in steps, to keep Ctrl-C prompt
        check_memory(seen.size * (64 + len(rows.cards)), "Merging repeated rows")
        if seen.size > _MOST_CELLS // 4:
            raise TooLargeError(f"merging is limited to {_MOST_CELLS // 4:,} distinct rows")
        seen.add(rows.weights, start, min(start + _SLAB_ROWS, span[1]))
    return seen.result()
