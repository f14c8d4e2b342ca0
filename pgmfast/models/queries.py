"""The questions that any labelled model answers about one piece of evidence."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import compress
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.factor import Axes, Factor, positions
from pgmfast.core.options import as_count
from pgmfast.core.random import RandomLike
from pgmfast.inference.factor_graph import Evidence
from pgmfast.models.base import LabelledModel
from pgmfast.models.evidence import Given
from pgmfast.models.results import Explanation, Information, Marginals, Ranking

if TYPE_CHECKING:
    from pgmfast.inference.diagnostics import Diagnostics

_BYTES_PER_STATE = 100  # of one variable in one explanation, with its share of the search's queue


class Queries(LabelledModel):
    """`given` maps variables to observed states or to a `Likelihood`; None and NaN observe nothing."""

    def query(
        self,
        variables: Any,
        given: Given = None,
        *,
        method: str = "exact",
        rng: RandomLike = None,
        **options: Any,
    ) -> Factor:
        """The joint posterior of one variable or a list of them, with the axes in the order asked.

        `method`, `rng` and `options` are as for `marginals`.
        """
        try:
            asked, axes = self._single_queries[variables]
        except (KeyError, TypeError):
            asked, axes = self._resolve_query(variables)
        evidence = self._encode(given)
        if method == "exact" and not options:
            return Factor.over(axes, self._engine.joint(self._potentials, evidence, asked).ravel())
        cells, report = _approximate().joint(
            self._graph, self._potentials, evidence, asked, method, rng, options
        )
        return Factor.over(axes, cells.ravel(), report)

    def marginals(
        self, given: Given = None, *, method: str = "exact", rng: RandomLike = None, **options: Any
    ) -> Marginals:
        """The posterior of every variable that is not observed, as ``{name: Factor}``.

        The approximate methods, for models too wide for ``"exact"``, and their `options` are

        - ``"loopy"``, belief propagation: ``max_iter=1000, tol=1e-8, damping=0.3``
        - ``"mean_field"``: ``max_iter=1000, tol=1e-8``
        - ``"gibbs"``: ``n_samples`` sweeps in all, over ``n_chains=16``, each after ``burn_in`` sweeps
        - ``"importance"``: ``n_samples``

        By default `n_samples` is 200,000, and fewer for a large model. These answers carry `.diagnostics`,
        and warn when they cannot be trusted.
        """
        evidence = self._encode(given)
        unobserved = compress(self._marginal_axes, (evidence.codes < 0).tolist())
        answer = Marginals()
        if method == "exact" and not options:
            Factor.fill(answer, unobserved, self._engine.marginals(self._potentials, evidence)[1])
            return answer
        flat, report = _approximate().marginals(self._graph, self._potentials, evidence, method, rng, options)
        errors = {}
        for name, axes in unobserved:
            own = report.of_cells(slice(axes.start, axes.start + len(axes.states[0])))
            answer[name], errors[name] = Factor.over(axes, flat, own), own.standard_errors
        answer.diagnostics = report.with_errors(errors)
        return answer

    def log_evidence(
        self, given: Given = None, *, method: str = "exact", rng: RandomLike = None, **options: Any
    ) -> float:
        """ln P(evidence); -inf if it is impossible.

        The approximate methods are those of `MarkovNetwork.log_partition`.
        """
        if method == "exact" and not options:
            return self._engine.log_evidence(self._potentials, self._encode(given)) - self._log_normaliser()
        return _approximate().log_evidence(
            self._graph, self._potentials, self._encode(given), method, rng, options
        )

    @overload
    def mpe(
        self, given: Given = None, *, k: None = None, method: str = ..., **options: Any
    ) -> Explanation: ...
    @overload
    def mpe(self, given: Given = None, *, k: int) -> list[Explanation]: ...
    def mpe(
        self, given: Given = None, *, k: int | None = None, method: str = "exact", **options: Any
    ) -> Explanation | list[Explanation]:
        """The most probable joint state of all unobserved variables; with `k`, a list of the k best.

        The list is shorter if fewer states are possible. For models too wide for ``"exact"``, `method` is
        ``"dual"`` (dual decomposition) or ``"loopy"`` (max-product); both take ``max_iter`` and
        ``n_searches=200`` exact searches of parts, and bound the best score in `.diagnostics`.
        """
        evidence, everything = self._encode(given), range(len(self._variables))
        if method == "exact" and not options:
            found = self._best_states(evidence, self._count(k, everything, evidence))
            explanations = [self._explanation(evidence, everything, *best) for best in found]
            return explanations[0] if k is None else explanations
        if k is not None:
            raise ModelError("the k best explanations need method='exact' and take no options")
        return self._explanation(evidence, everything, *self._approximate_best(evidence, method, options))

    @overload
    def marginal_map(self, variables: Any, given: Given = None, *, k: None = None) -> Explanation: ...
    @overload
    def marginal_map(self, variables: Any, given: Given = None, *, k: int) -> list[Explanation]: ...
    def marginal_map(
        self, variables: Any, given: Given = None, *, k: int | None = None
    ) -> Explanation | list[Explanation]:
        """The most probable joint state of `variables`, the others being summed out; with `k`, the k best."""
        asked, evidence = positions(self._variables, variables), self._encode(given)
        count = self._count(k, asked, evidence)
        if {*asked, *np.flatnonzero(evidence.codes >= 0).tolist()} == set(range(len(self._variables))):
            found = self._best_states(evidence, count)
        else:
            found = self._engine.best(self._potentials, evidence, asked, count)
        explanations = [self._explanation(evidence, asked, *best) for best in found]
        return explanations[0] if k is None else explanations

    def value_of_information(
        self,
        target: Any,
        given: Given = None,
        *,
        candidates: Any = None,
        costs: Mapping[Any, float] | None = None,
    ) -> Ranking[Information]:
        """What to observe next: variables ranked by what they would tell about `target`, per unit of cost.

        The information is the expected fall in the entropy of `target` (one variable or several), in nats.
        `candidates` are by default all other unobserved variables, and a cost not given is 1.
        """
        from pgmfast.models.information import rank_observations

        targets, evidence = positions(self._variables, target), self._encode(given)
        if candidates is None:
            unobserved = np.flatnonzero(evidence.codes[: len(self._variables)] < 0).tolist()
            listed = [variable for variable in unobserved if variable not in targets]
        else:
            listed = positions(self._variables, candidates)
        return rank_observations(self, evidence, targets, listed, {} if costs is None else costs)

    @cached_property
    def _single_queries(self) -> dict[Any, tuple[list[int], Axes]]:
        """Queries that have been resolved before, by what the user wrote."""
        return {}

    def _resolve_query(self, variables: Any) -> tuple[list[int], Axes]:
        asked = positions(self._variables, variables)
        if not asked:
            raise DataError("a query needs at least one variable")
        if len(asked) > 1:
            return asked, self._axes(asked)
        name = self._variables[asked[0]]
        if name not in self._single_queries:
            self._single_queries[name] = asked, self._axes(asked)
        return self._single_queries[name]

    def _count(self, k: int | None, asked: Sequence[int], evidence: Evidence) -> int:
        """How many explanations to look for: `k`, unless `asked` has fewer joint states."""
        if k is None:
            return 1
        count, cards = as_count("k", k), self._graph.cards[asked][evidence.codes[asked] < 0]
        count = min(count, math.prod(cards[cards > 1][:64].tolist()))
        n_bytes = (count - 1) * _BYTES_PER_STATE * len(self._variables)
        check_memory(n_bytes, f"A list of {count:,} explanations", "ask for fewer")
        return count

    def _best_states(self, evidence: Evidence, k: int) -> list[tuple[float, np.ndarray]]:
        return self._engine.best(self._potentials, evidence, None, k)

    def _approximate_best(
        self, evidence: Evidence, method: str, options: Mapping[str, Any]
    ) -> tuple[float, np.ndarray, Diagnostics]:
        return _approximate().mpe(self._graph, self._potentials, evidence, method, options)

    def _explanation(
        self,
        evidence: Evidence,
        asked: Any,
        score: float,
        codes: np.ndarray,
        report: Diagnostics | None = None,
    ) -> Explanation:
        observed, best = evidence.codes.tolist(), codes.tolist()
        assignment = {self._variables[i]: self._state_list[i][best[i]] for i in asked if observed[i] < 0}
        log_evidence = partial(self._engine.log_evidence, self._potentials, evidence)
        return Explanation(assignment, score, self._log_normaliser, report, log_evidence)


def _approximate() -> ModuleType:
    """The approximate engines, which load on first use."""
    from pgmfast.inference import approximate

    return approximate
