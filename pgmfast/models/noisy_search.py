"""Most probable explanations of networks with wide noisy nodes.

Summing out a node's chain and then maximising over its parents would build its whole table. Instead, with
C_i(y | x_i) the chance that parent i's effect is at most y,

    P(y | x) = prod_i C_i(y | x_i) * (1 - exp(-s)),   s = sum_i ln C_i(y | x_i) - ln C_i(y - 1 | x_i).

The product is a factor for each parent. The last term rises with s, so a chain that adds s up, rounding
up to a few levels, bounds it from above. The best state under the bound is found exactly, its own partial
sums become levels, and the search repeats until that state's bound is tight: then nothing can beat it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import TooLargeError
from pgmfast.core.graph import Adjacency
from pgmfast.core.progress import Progress
from pgmfast.core.rows import BLANK, Rows, code_dtype
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.models.base import LabelledModel
from pgmfast.models.batch import padded
from pgmfast.models.evidence import resized
from pgmfast.models.noisy import NoisyMax

if TYPE_CHECKING:
    from pgmfast.inference.diagnostics import Diagnostics

_MOST_BLANK_BITS = 16  # with fewer joint states of blank parents than this, the plain table is quicker
_MOST_LEVELS = 400
_APPROXIMATE_ROUNDS = 8
_TIE_BREAK = 1e-11  # among equal bounds prefer the larger true sum, or equal priors would be searched in vain


class NoisySearch:
    """Explanations over a model's own variables, given its chained nodes by position."""

    def __init__(self, model: LabelledModel, parents: Adjacency, nodes: Mapping[int, NoisyMax]):
        self.model, self.n_shown = model, len(model.variables)
        self.nodes = [_Node(child, list(parents[child]), node) for child, node in nodes.items()]
        plain = [child for child in range(self.n_shown) if child not in nodes]
        self.scopes = [[*parents[child], child] for child in plain]
        self.tables = [model.graph.table(model.potentials.logs, child) for child in plain]

    def best(self, evidence: Evidence, k: int) -> list[tuple[float, np.ndarray]]:
        """As `ExactEngine.best` over the model's own variables."""
        levels = [np.array([np.inf]) for _ in self.nodes]
        with Progress("Searching the parents of noisy nodes", unit="round") as progress:
            while True:
                graph, potentials, known = self._bound(evidence, levels)
                found = [codes for _, codes in ExactEngine(graph).best(potentials, known, None, k)]
                if not self._refine(levels, evidence, found):
                    return sorted(
                        (self._scored(evidence, codes) for codes in found), key=lambda best: -best[0]
                    )
                progress.advance()

    def approximate_best(
        self, evidence: Evidence, method: str, options: Mapping[str, Any]
    ) -> tuple[float, np.ndarray, Diagnostics]:
        from pgmfast.inference.approximate import check_mpe_options
        from pgmfast.inference.approximate_mpe import best_with_bound, report_gap

        check_mpe_options(method, options)
        levels, found, bound = [np.array([np.inf]) for _ in self.nodes], [], np.inf
        for _ in range(_APPROXIMATE_ROUNDS):
            _, codes, report = best_with_bound(*self._bound(evidence, levels), method, **options)
            found.append(self._scored(evidence, codes))
            bound = min(bound, report["upper_bound"])
            if not self._refine(levels, evidence, [codes]):
                break
        score, codes = max(found, key=lambda best: best[0])
        report = report_gap(method, score, bound, report.n_iter)
        report.warn()
        return score, codes, report

    def complete(self, rows: Rows) -> list[np.ndarray | None]:
        """As `ExactEngine.complete` over the model's own variables."""
        model, shown = self.model, list(range(self.n_shown))
        columns = [
            np.full(rows.n_rows, BLANK, code_dtype(card)) if column is None else column.copy()
            for column, card in zip(rows.columns, rows.cards)
        ]
        blank_bits = [
            sum((columns[parent] < 0) * np.log2(rows.cards[parent]) for parent in node.parents)
            for node in self.nodes
        ]
        hard = np.flatnonzero(
            np.max(np.broadcast_arrays(np.zeros(rows.n_rows), *blank_bits), axis=0) > _MOST_BLANK_BITS
        )
        if len(hard):
            model.engine.expected_counts(model.potentials, padded(rows, model.graph))  # names a bad row
            self._complete_rows(columns, hard)
        partly = Rows(columns, rows.cards, rows.n_rows, None, rows.first_row)
        return list(
            model.engine.complete(model.potentials, padded(partly, model.graph), shown)[: self.n_shown]
        )

    def _complete_rows(self, columns: list[np.ndarray], index: np.ndarray) -> None:
        distinct, inverse = np.unique([column[index] for column in columns], axis=1, return_inverse=True)
        codes = np.full(self.model.graph.n_variables, BLANK, np.int32)
        with Progress("Imputing", distinct.shape[1], "row") as progress:
            for row in distinct.T:
                codes[: self.n_shown] = row
                row[:] = self.best(Evidence(codes), 1)[0][1][: self.n_shown]
                progress.advance()
        for column, filled in zip(columns, distinct):
            column[index] = filled[inverse.ravel()]

    def _bound(
        self, evidence: Evidence, levels: list[np.ndarray]
    ) -> tuple[FactorGraph, Potentials, Evidence]:
        """An undirected model whose score is nowhere below the network's."""
        cards = self.model.graph.cards[: self.n_shown].tolist()
        scopes, tables = list(self.scopes), list(self.tables)
        n_cells = sum(len(own) ** 2 * node.steps_size for node, own in zip(self.nodes, levels))
        check_memory(32 * n_cells, "The search over the parents of noisy nodes", "use method='dual'")
        for node, own in zip(self.nodes, levels):
            for scope, table in node.factors(evidence.codes, own, cards):
                scopes.append(scope)
                tables.append(table)
        graph = FactorGraph(cards, scopes)
        return graph, Potentials.from_logs(graph, np.concatenate(tables, axis=None)), resized(evidence, graph)

    def _refine(self, levels: list[np.ndarray], evidence: Evidence, found: list[np.ndarray]) -> bool:
        """Make the bound tight at the states `found`; False if it already was."""
        before = sum(map(len, levels))
        for i, node in enumerate(self.nodes):
            levels[i] = np.union1d(levels[i], [node.partial_sums(evidence.codes, codes) for codes in found])
            if len(levels[i]) > max(_MOST_LEVELS, 4 * len(node.parents)):
                raise TooLargeError(
                    f"Too many states of the parents of {self.model.variables[node.child]!r} are nearly as "
                    "good as the best for an exact search. Use method='dual' for an answer with a bound."
                )
        return sum(map(len, levels)) > before

    def _scored(self, evidence: Evidence, codes: np.ndarray) -> tuple[float, np.ndarray]:
        own = evidence.codes.copy()
        own[: self.n_shown] = codes[: self.n_shown]
        return self.model.engine.log_evidence(self.model.potentials, evidence._replace(codes=own)), own


class _Node:
    """One noisy node's ln C_i and terms of s, as arrays over (the parent's state, the node's state)."""

    def __init__(self, child: int, parents: list[int], node: NoisyMax):
        self.child, self.parents = child, parents
        order = [node.states.index(label) for label in node.order]
        ranked, back = node.rows[:, order], np.argsort(order)
        at_most = np.cumsum(ranked, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_at_most, steps = np.log(at_most), np.where(at_most > 0, -np.log1p(-ranked / at_most), np.inf)
        cuts = np.cumsum([1, *map(len, node.parent_states)])[:-1]
        (self.log_leak,), *self.log_at_most = np.split(log_at_most[:, back], cuts)
        (self.leak_step,), *self.steps = np.split(steps[:, back], cuts)
        self.steps_size = steps.size

    def factors(
        self, observed: np.ndarray, levels: np.ndarray, cards: list[int]
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """The bound's scopes and log tables. The running sums are new variables, appended to `cards`."""
        yield [self.child], self.log_leak
        for parent, log_at_most, step in zip(self.parents, self.log_at_most, self.steps):
            yield [parent, self.child], log_at_most - _TIE_BREAK * np.expm1(-step)
        if len(levels) == 1:
            return
        start, blank = self._known_sum(observed)
        rounded_up = np.where(np.eye(len(levels)), 0, -np.inf)
        cards.append(len(levels))
        yield [self.child, len(cards) - 1], rounded_up[levels.searchsorted(start)]
        for parent, step in blank:
            cards.append(len(levels))
            scope = [len(cards) - 2, parent, self.child, len(cards) - 1]
            yield scope, rounded_up[levels.searchsorted(levels[:, None, None] + step)]
        with np.errstate(divide="ignore"):
            final = np.log(-np.expm1(-levels))
        yield [len(cards) - 1], final

    def partial_sums(self, observed: np.ndarray, codes: np.ndarray) -> np.ndarray:
        start, blank = self._known_sum(observed)
        state = codes[self.child]
        return np.cumsum([start[state], *(step[codes[parent], state] for parent, step in blank)])

    def _known_sum(self, observed: np.ndarray) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
        """The part of s from the leak and the observed parents, and the other parents with their terms."""
        pairs = list(zip(self.parents, self.steps))
        known = sum(
            (step[observed[parent]] for parent, step in pairs if observed[parent] >= 0), self.leak_step
        )
        return known, [(parent, step) for parent, step in pairs if observed[parent] < 0]
