"""Forward sampling of a directed graph: each variable is drawn from its table's row, after its parents."""

from __future__ import annotations

import numpy as np

from pgmfast._kernels import forward_sampling
from pgmfast._kernels.columns import Columns
from pgmfast.core.graph import topological_order
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.rows import code_dtype
from pgmfast.inference.factor_graph import FactorGraph, Potentials


class ForwardSampler:
    """Draws independent rows. Probabilities are resolved to 2**-31, and a zero is never drawn."""

    def __init__(self, graph: FactorGraph, potentials: Potentials):
        self._cards = graph.cards
        self._kernel = forward_sampling.ForwardSampler(graph, potentials.values, parents_first(graph))

    def draw(self, n: int, seed: int) -> list[np.ndarray]:
        """A column of `n` codes for each variable."""
        columns = empty_columns(self._cards, n)
        view = Columns(columns, n)
        chunks = split(n, 0.4 * len(columns), multiple=forward_sampling.TILE_ROWS)
        parallel_map(lambda chunk: self._kernel.draw(view, seed, *chunk), chunks)
        return columns


def parents_first(graph: FactorGraph) -> np.ndarray:
    return np.array(topological_order(graph.parents()), dtype=np.int64)


def empty_columns(cards: np.ndarray, n: int) -> list[np.ndarray]:
    """Code columns cut from one block for each type, since a large block is much quicker to page in."""
    distinct, kinds = np.unique(cards, return_inverse=True)
    dtypes = [code_dtype(card) for card in distinct.tolist()]
    wanted = [dtypes[kind] for kind in kinds.tolist()]
    blocks = {dtype: iter(np.empty((wanted.count(dtype), n), dtype)) for dtype in set(dtypes)}
    return [next(blocks[dtype]) for dtype in wanted]
