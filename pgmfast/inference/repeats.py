"""Rows that repeat are solved once: a few columns against a large model may have only a few patterns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from pgmfast._kernels.distinct import RowSet
from pgmfast.core.errors import ImpossibleEvidenceError
from pgmfast.core.rows import Rows
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.inference.workers import impossible_row

PerRow = TypeVar("PerRow", np.ndarray, list[np.ndarray | None])

_PROBED_ROWS = 4096
_FEWEST_ROWS, _MOST_ROWS = 64, 2**30
_FEWEST_CELLS = 300  # a row of a smaller model is solved as quickly as it is looked up


def solve_once(graph: FactorGraph, rows: Rows, solve: Callable[[Rows], PerRow]) -> PerRow:
    """`solve(rows)`, from the distinct rows alone if the first rows show that they are few."""
    if graph.n_cells < _FEWEST_CELLS or not _FEWEST_ROWS <= rows.n_rows <= _MOST_ROWS:
        return solve(rows)
    seen, n_probed = RowSet(rows.view, rows.cards), min(rows.n_rows, _PROBED_ROWS)
    entries = np.empty(rows.n_rows, np.uint32)
    seen.add(None, 0, n_probed, entries)
    if seen.size > n_probed / 3:
        return solve(rows)
    seen.add(None, n_probed, rows.n_rows, entries)
    firsts = seen.result()[0]
    try:
        answer = solve(rows.take(firsts))
    except ImpossibleEvidenceError as error:
        raise impossible_row(rows.first_row + int(firsts[error.row])) from None
    if isinstance(answer, list):
        return [None if column is None else column.take(entries) for column in answer]
    return answer.take(entries, axis=0)
