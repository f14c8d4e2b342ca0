"""How firmly the data support each edge."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.labels import Label
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike, as_generator, draw_seed
from pgmfast.core.rows import Rows
from pgmfast.data.encoding import encode
from pgmfast.data.table import EncodedTable
from pgmfast.learning.structure.constraints import check_count
from pgmfast.learning.structure.equivalence import compelled_parents
from pgmfast.learning.structure.order_search import OrderSearch
from pgmfast.learning.structure.search import Search

_MOST_COPIES = 16  # rows are repeated, which counts fastest, unless they would multiply by more than this


class EdgeStrength(NamedTuple):
    """An edge, pointing the way that it more often did."""

    parent: Label
    child: Label
    strength: float  # the share of resamples whose graph joins the two
    direction: float  # the share of those in which it points this way; one that could be reversed counts half


def edge_strengths(
    data: Any,
    search: Search | None = None,
    n_resamples: int = 100,
    *,
    sample_weight: Any = None,
    rng: RandomLike = None,
) -> list[EdgeStrength]:
    """Learn a graph on each bootstrap resample of the rows, and list the edges met, strongest first."""
    check_count("n_resamples", n_resamples, 1)
    search = OrderSearch() if search is None else search
    if not isinstance(search, Search):
        raise ModelError(f"search must be a search such as pgmfast.HillClimbing(), not {search!r}")
    table = encode(data, sample_weight=sample_weight)
    if table.total_weight < 1:
        raise DataError("resampling needs at least one row; weights are frequencies")
    generator, names = as_generator(rng), table.variables
    allowed, required = (constraints := search.constraints(names)).allowed, constraints.required
    votes: dict[tuple[int, int], float] = collections.defaultdict(float)
    with Progress("Bootstrap", total=n_resamples, unit="graph") as progress:
        for _ in range(n_resamples):
            parents = search.learn(_resample(table, generator), draw_seed(generator)).parents
            for child, compelled in enumerate(compelled_parents(parents)):
                for parent in parents[child]:
                    fixed = parent in compelled or required[child, parent] or not allowed[parent, child]
                    votes[parent, child] += 1 if fixed else 0.5
                    votes[child, parent] += 0 if fixed else 0.5
            progress.advance()
    strengths = [
        EdgeStrength(names[tail], names[head], total / n_resamples, forward / total)
        for (tail, head), forward in sorted(votes.items())
        if (forward, head) > ((total := forward + votes[head, tail]) - forward, tail)
    ]
    return sorted(strengths, key=lambda edge: -edge.strength)


def _resample(table: EncodedTable, rng: np.random.Generator) -> EncodedTable:
    """As many rows as the table's weight, drawn with replacement: first how many from each block."""
    places, weights = zip(*table.blocks.results(_place_and_weight))
    sizes = rng.multinomial(round(table.total_weight), np.array(weights) / sum(weights)).tolist()
    blocks = table.blocks.map(partial(_resample_block, dict(zip(places, sizes)), draw_seed(rng)))
    return EncodedTable(table.states, blocks, blocks.sum(lambda rows: rows.n_rows), float(sum(sizes)))


def _place_and_weight(rows: Rows) -> tuple[tuple[int, int], float]:
    return (rows.first_row, rows.n_rows), rows.total_weight


def _resample_block(sizes: Mapping[tuple[int, int], int], seed: int, rows: Rows) -> Rows:
    rng, size = np.random.default_rng([seed, rows.first_row]), sizes[rows.first_row, rows.n_rows]
    if rows.weights is None or not size:
        drawn = replace(rows, weights=None).take(rng.integers(max(rows.n_rows, 1), size=size))
    else:
        copies = rng.multinomial(size, rows.weights / rows.total_weight)
        if size > _MOST_COPIES * rows.n_rows:
            return replace(rows, weights=copies.astype(float))
        drawn = replace(rows, weights=None).take(np.repeat(np.arange(rows.n_rows), copies))
    return replace(drawn, first_row=rows.first_row)
