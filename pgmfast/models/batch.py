"""Calls over tables in which every row has its own blanks, and sampling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.labels import Label
from pgmfast.core.options import as_count, check_choice
from pgmfast.core.random import RandomLike, draw_seed
from pgmfast.core.rows import Rows, code_dtype
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.models.base import LabelledModel
from pgmfast.models.evidence import Given

if TYPE_CHECKING:
    from pgmfast.data.dataset import Dataset
    from pgmfast.inference.exact import ExactEngine


class BatchCalls(LabelledModel):
    """Columns are matched by name; blanks and absent columns are summed out."""

    def logpmf(self, data: Any) -> np.ndarray:
        """The log-probability of what each row shows; -inf for an impossible row."""
        from pgmfast.data.results import per_row

        return per_row(data, self._states, partial(self._row_log_probabilities, self._log_normaliser()))

    def predict_proba(self, data: Any, variable: Label) -> np.ndarray:
        """The (rows, states) posterior of `variable`, given each row's other cells."""
        from pgmfast.data.results import per_row

        return per_row(data, self._states, partial(self._row_posteriors, self._variables.position(variable)))

    def predict(self, data: Any, variable: Label) -> np.ndarray:
        """The most probable label of `variable`, given each row's other cells."""
        from pgmfast.data.results import per_row

        return per_row(data, self._states, partial(self._row_predictions, self._variables.position(variable)))

    def impute(self, data: Any) -> Any:
        """The same kind of table, with each row's blanks filled from its most probable explanation."""
        from pgmfast.data.results import filled

        return filled(data, self._states, self._completed)

    def sample(
        self, n: int, given: Given = None, rng: RandomLike = None, *, method: str = "exact", **options: Any
    ) -> Dataset:
        """`n` independent draws of all variables, given the evidence.

        For a model too wide for ``"exact"``, ``method="gibbs"`` draws from Markov chains, with the options
        ``n_chains=16, burn_in=1000, thin=10``; the table then carries `.diagnostics`.
        """
        from pgmfast.data.dataset import Dataset

        n = as_count("the number of rows", n, least=0)
        check_choice("method", method, ["exact", "gibbs"])
        evidence, n_shown = self._encode(given), len(self._variables)
        check_memory(int(n) * self._bytes_per_row(), f"A sample of {n:,} rows", "draw it in parts")
        if method == "exact" and not options:
            return Dataset.from_codes(self._draw(evidence, int(n), draw_seed(rng))[:n_shown], self._states)
        from pgmfast.inference import approximate

        columns, report = approximate.sample(
            self._graph, self._potentials, evidence, int(n), method, rng, options
        )
        table = Dataset.from_codes(columns[:n_shown], self._states)
        table.diagnostics = report
        return table

    def _bytes_per_row(self) -> int:
        cards, counts = np.unique(self._graph.cards, return_counts=True)
        return sum(code_dtype(card).itemsize * int(count) for card, count in zip(cards, counts))

    def _draw(self, evidence: Evidence, n: int, seed: int) -> Sequence[np.ndarray]:
        return self._engine.sample(self._potentials, evidence, n, seed)

    def _row_log_probabilities(self, log_normaliser: float, rows: Rows) -> np.ndarray:
        scores = self._engine.log_likelihoods(self._potentials, padded(rows, self._graph))
        return scores - log_normaliser if log_normaliser else scores

    def _row_posteriors(self, variable: int, rows: Rows) -> np.ndarray:
        return self._engine.posteriors(self._potentials, padded(rows, self._graph), variable)

    def _row_predictions(self, variable: int, rows: Rows) -> np.ndarray:
        from pgmfast.data.results import labels_of

        return labels_of(self._row_posteriors(variable, rows).argmax(axis=1), self._state_list[variable])

    def _completed(self, rows: Rows) -> Sequence[Any]:
        return self._engine.complete(self._potentials, rows)


def padded(rows: Rows, graph: FactorGraph) -> Rows:
    """The rows with an empty column for each of the graph's auxiliary variables."""
    n_missing = graph.n_variables - len(rows.columns)
    if not n_missing:
        return rows
    return Rows(
        [*rows.columns, *[None] * n_missing], graph.cards.tolist(), rows.n_rows, rows.weights, rows.first_row
    )


def summed_counts(
    engine: ExactEngine, potentials: Potentials, states: Mapping[Any, Any], data: Any, sample_weight: Any
) -> tuple[float, np.ndarray]:
    """The total log-likelihood of a table and its flat expected counts, added over its blocks."""
    from pgmfast.data.encoding import encode_for

    table = encode_for(data, states, sample_weight=sample_weight)
    return table.blocks.sum(lambda rows: engine.expected_counts(potentials, padded(rows, engine.graph)))
