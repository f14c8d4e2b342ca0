"""The pseudo-likelihood: the sum over variables of ln P(variable | all the others). It needs no ln Z."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from pgmfast._kernels import pseudolikelihood as kernel
from pgmfast._kernels import wires
from pgmfast.core.config import check_memory
from pgmfast.core.errors import TooLargeError
from pgmfast.core.parallel import parallel_map, parallel_sum, split
from pgmfast.core.rows import Rows
from pgmfast.inference.factor_graph import FactorGraph


class Blankets:
    """For each variable: itself and its neighbours (`variables`), and its axes in factors (`incident`)."""

    def __init__(self, graph: FactorGraph):
        self.graph, members = graph, graph.scope_variables.astype(np.int64)
        self.factor_of = np.repeat(np.arange(graph.n_factors), np.diff(graph.scope_starts))
        self.strides, _ = wires.strides(graph.scope_starts, graph.cards[members].astype(np.int64))
        self.incident_starts, self.incident = wires.group_by(members, graph.n_variables)
        shape = graph.n_factors, graph.n_variables
        scopes = csr_array((np.ones(len(members), dtype=bool), members, graph.scope_starts), shape=shape)
        blankets = (scopes.T @ scopes).tocsr()
        self.starts, self.variables = blankets.indptr.astype(np.int64), blankets.indices.astype(np.int32)
        self.degrees = np.diff(self.incident_starts)
        log_sizes = np.minimum(blankets @ np.log2(graph.cards), 40)
        self.most_contexts = np.ceil(2**log_sizes).astype(np.int64)


class PseudoLikelihood:
    """An `Objective` for complete rows. Every variable must be in a factor."""

    def __init__(self, blankets: Blankets, rows: Rows):
        graph, self._blankets = blankets.graph, blankets
        weights, capacities = row_shares(rows), np.minimum(blankets.most_contexts, rows.n_rows)
        table_size = int(capacities.max()) * int(graph.cards.max())
        check_memory(12 * capacities.sum() + 8 * table_size, "The pseudo-likelihood of these rows")

        def gather(chunk: tuple[int, int]) -> tuple[kernel.Contexts, int]:
            start, stop = chunk
            room = capacities[start:stop].sum()
            storage = (
                np.empty(stop - start + 1, dtype=np.int64),
                np.empty(room, dtype=np.int32),
                np.empty(room),
            )
            contexts = kernel.Contexts(blankets, rows.view, start, stop, *storage)
            scratch = np.empty(rows.n_rows, dtype=np.int32), np.empty(table_size, dtype=np.int32)
            return contexts, contexts.gather(weights, *scratch)

        gather_ns = (rows.n_rows + 30) * (len(blankets.variables) / graph.n_variables)
        parts = parallel_map(gather, split(graph.n_variables, gather_ns, ns_per_chunk=graph.n_cells))
        self._parts = [contexts for contexts, _ in parts]
        evaluate_ns = 4 * blankets.degrees.mean() * sum(size for _, size in parts)
        self._batches = split(len(parts), evaluate_ns / len(parts), ns_per_chunk=graph.n_cells)

    def __call__(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        graph = self._blankets.graph

        def evaluate(batch: tuple[int, int]) -> tuple[float, np.ndarray]:
            gradient = np.zeros(graph.n_cells)
            chances = np.empty((graph.cards.max(), kernel.BLOCK_SIZE))
            cells = np.empty((self._blankets.degrees.max(), kernel.BLOCK_SIZE), dtype=np.int64)
            return sum(
                part.evaluate(logs, gradient, chances, cells) for part in self._parts[slice(*batch)]
            ), gradient

        return parallel_sum(evaluate, self._batches)


def row_shares(rows: Rows) -> np.ndarray:
    """Each row's part of the total weight."""
    if rows.n_rows >= 2**31:
        raise TooLargeError(f"the pseudo-likelihood takes fewer than 2**31 rows, not {rows.n_rows:,}")
    return np.full(rows.n_rows, 1 / rows.n_rows) if rows.weights is None else rows.weights / rows.total_weight
