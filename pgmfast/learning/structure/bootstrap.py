"""How firmly the data support each edge."""

from __future__ import annotations

import collections
from copy import copy
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.labels import Label
from pgmfast.core.options import as_count
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike, as_generator, draw_seed
from pgmfast.core.rows import Rows
from pgmfast.data.encoding import encode
from pgmfast.data.table import EncodedTable
from pgmfast.learning.structure.equivalence import compelled_parents
from pgmfast.learning.structure.order_search import OrderSearch
from pgmfast.learning.structure.search import Search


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
    as_count("n_resamples", n_resamples)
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
    weights = np.array(list(table.blocks.results(attrgetter("total_weight"))))
    sizes = rng.multinomial(round(table.total_weight), weights / weights.sum()).tolist()
    orders = {block: (size, draw_seed(rng)) for block, size in enumerate(sizes) if size}
    blocks = table.blocks.pick(_resample_block, orders).map(copy)  # kept, for the search's many passes
    return EncodedTable(table.states, blocks, blocks.sum(attrgetter("n_rows")), float(sum(sizes)))


def _resample_block(rows: Rows, size_and_seed: tuple[int, int]) -> Rows:
    size, rng = size_and_seed[0], as_generator(size_and_seed[1])
    if rows.weights is None:
        copies = np.bincount(rng.integers(rows.n_rows, size=size), minlength=rows.n_rows)
    else:
        copies = rng.multinomial(size, rows.weights / rows.total_weight)
    return replace(rows, weights=copies.astype(float))
