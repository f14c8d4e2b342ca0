"""Most probable explanations of networks with wide noisy nodes.

Summing out a node's chain and then maximising over its parents would build its whole table. Instead, with
C_i(y | x_i) the chance that parent i's effect is at most y,

    P(y | x) = prod_i C_i(y | x_i) * (1 - exp(-s)),   s = sum_i ln C_i(y | x_i) - ln C_i(y - 1 | x_i).

The product is a factor for each parent. The last term rises with s, so a chain that adds s up, rounding
up to a few levels, bounds it from above. The best state under the bound is found exactly, its own partial
sums become levels, and the search repeats until that state's bound is tight: then nothing can beat it.
Parents that are independent given the evidence skip the chain: `best_choices` lists their few good states.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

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
from pgmfast.models.noisy_choices import best_choices, log_reached

if TYPE_CHECKING:
    from pgmfast.inference.diagnostics import Diagnostics

LogFactor: TypeAlias = "tuple[list[int], np.ndarray]"

_MOST_BLANK_BITS = 16  # with fewer joint states of blank parents than this, the plain table is quicker
_MOST_CELLS = 3e8  # in the bounds of all rounds together, which take some seconds
_EASY_CELLS = 1e6
_MOST_CASES = 64
_HUB_CHILDREN = 5
_APPROXIMATE_ROUNDS = 8
_TIE_BREAK = 1e-11  # among equal bounds prefer the larger true sum, or equal priors would be searched in vain


class NoisySearch:
    """Explanations over a model's own variables, given its chained nodes by position."""

    def __init__(self, model: LabelledModel, parents: Adjacency, nodes: Mapping[int, NoisyMax]):
        self.model, self.parents, self.n_shown = model, parents, len(model.variables)
        self.nodes = [_Node(child, list(parents[child]), node) for child, node in nodes.items()]
        owned: list[tuple[list[int], np.ndarray, _Node | None]] = [
            ([*parents[child], child], model.graph.table(model.potentials.logs, child), None)
            for child in range(self.n_shown)
            if child not in nodes
        ]
        owned += [(*factor, node) for node in self.nodes for factor in node.factors()]
        self.factors = [(scope, table) for scope, table, _ in owned]
        self.factors_of: list[list[tuple[list[int], np.ndarray, _Node | None]]] = [[] for _ in parents]
        for factor in owned:
            for variable in factor[0]:
                self.factors_of[variable].append(factor)

    def best(self, evidence: Evidence, k: int, n_cases: int = _MOST_CASES) -> list[tuple[float, np.ndarray]]:
        """As `ExactEngine.best` over the model's own variables. A hard search splits into `n_cases`."""
        sums, n_cells = self._sums(evidence, k), 0
        with Progress("Searching the parents of noisy nodes", unit="round") as progress:
            while n_cells < _MOST_CELLS:
                graph, potentials, known = self._bound(evidence, sums)
                found = [codes for _, codes in ExactEngine(graph).best(potentials, known, None, k)]
                if not _refine(sums, found):
                    return _ranked(self._scored(evidence, codes) for codes in found)
                n_cells += sum(own.n_cells for own in sums)
                if n_cells > _EASY_CELLS and (hub := self._hub(evidence, n_cases)) is not None:
                    return self._best_by_case(evidence, k, hub, n_cases)
                progress.advance()
        name = self.model.variables[max(sums, key=lambda own: own.n_cells).node.child]
        raise TooLargeError(
            f"Too many states of the parents of {name!r} are nearly as good as the best for an exact "
            "search. Use method='dual' for an answer with a bound."
        )

    def _hub(self, evidence: Evidence, most_states: int) -> int | None:
        """An unobserved cause that many parents of noisy nodes share, if there is one."""
        shared = Counter(
            cause
            for parent in {parent for node in self.nodes for parent in node.parents}
            for cause in self.parents[parent]
            if evidence.codes[cause] == BLANK and 1 < self.model.graph.cards[cause] <= most_states
        )
        return next((cause for cause, count in shared.most_common(1) if count >= _HUB_CHILDREN), None)

    def _best_by_case(
        self, evidence: Evidence, k: int, hub: int, n_cases: int
    ) -> list[tuple[float, np.ndarray]]:
        """With the hub in each of its states in turn, its children may be independent."""
        found, card = [], int(self.model.graph.cards[hub])
        for state in range(card):
            case = evidence._replace(codes=evidence.codes.copy())
            case.codes[hub] = state
            if self.model.engine.log_evidence(self.model.potentials, case) > -np.inf:
                found += self.best(case, k, n_cases // card)
        return _ranked(found)[:k] or self.best(evidence, k, 1)  # which raises, as no case is possible

    def approximate_best(
        self, evidence: Evidence, method: str, options: Mapping[str, Any]
    ) -> tuple[float, np.ndarray, Diagnostics]:
        from pgmfast.inference.approximate import check_mpe_options
        from pgmfast.inference.approximate_mpe import best_with_bound, report_gap

        check_mpe_options(method, options)
        sums, found, bound = self._sums(evidence, 1), [], np.inf
        for _ in range(_APPROXIMATE_ROUNDS):
            _, codes, report = best_with_bound(*self._bound(evidence, sums), method, **options)
            found.append(self._scored(evidence, codes))
            bound = min(bound, report["upper_bound"])
            if not _refine(sums, [codes]):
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

    def _sums(self, evidence: Evidence, k: int) -> list[_Sum]:
        sums = []
        for node in self.nodes:
            blank = [parent for parent in node.parents if evidence.codes[parent] == BLANK]
            scores = {parent: self._own_scores(parent, node, evidence) for parent in blank}
            independent = {parent: own for parent, own in scores.items() if own is not None}
            sums.append(_Sum(node, evidence.codes, independent, k))
        return sums

    def _own_scores(self, parent: int, node: _Node, evidence: Evidence) -> np.ndarray | None:
        """A parent's log weights apart from `node`, if nothing unobserved but leaves bears on it."""
        codes = evidence.codes
        with np.errstate(divide="ignore"):
            scores = np.log(evidence.likelihoods.get(parent, np.ones(self.model.graph.cards[parent])))
        for scope, table, owner in self.factors_of[parent]:
            if owner is node:
                continue
            blank = [variable for variable in scope if codes[variable] == BLANK]
            if any(len(self.factors_of[v]) > 1 or v in evidence.likelihoods for v in blank if v != parent):
                return None
            if owner and (owner.child == parent or owner.leak_step[codes[owner.child]] < np.inf):
                return None  # it is tied to the other node's parents through that node's sum
            part = table[tuple(slice(None) if v in blank else codes[v] for v in scope)]
            scores += part.max(axis=tuple(axis for axis, v in enumerate(blank) if v != parent))
        return scores

    def _bound(self, evidence: Evidence, sums: list[_Sum]) -> tuple[FactorGraph, Potentials, Evidence]:
        """An undirected model that scores no lower than the network at any state which may be best."""
        cards = self.model.graph.cards[: self.n_shown].tolist()
        n_cells = sum(own.n_cells for own in sums)
        check_memory(32 * n_cells, "The search over the parents of noisy nodes", "use method='dual'")
        scopes, tables = zip(*self.factors, *(factor for own in sums for factor in own.factors(cards)))
        graph = FactorGraph(cards, scopes)
        return graph, Potentials.from_logs(graph, np.concatenate(tables, axis=None)), resized(evidence, graph)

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
        self.log_leak, self.leak_step = log_at_most[0, back], steps[0, back]
        self.log_at_most = dict(zip(parents, np.split(log_at_most[:, back], cuts)[1:]))
        self.steps = dict(zip(parents, np.split(steps[:, back], cuts)[1:]))

    def factors(self) -> Iterator[LogFactor]:
        """The product of the C_i, as scopes and log tables."""
        yield [self.child], self.log_leak
        for parent, log_at_most in self.log_at_most.items():
            yield [parent, self.child], log_at_most - _TIE_BREAK * np.expm1(-self.steps[parent])


class _Sum:
    """A node's s under some evidence: a choice for its `independent` parents, then a chain over the rest."""

    def __init__(self, node: _Node, observed: np.ndarray, independent: Mapping[int, np.ndarray], k: int):
        self.node, self.levels = node, np.array([np.inf])
        blank = [parent for parent in node.parents if observed[parent] == BLANK]
        known = (step[observed[parent]] for parent, step in node.steps.items() if observed[parent] != BLANK)
        self.start = sum(known, node.leak_step)
        states = slice(None) if observed[node.child] == BLANK else [observed[node.child]]
        if np.isinf(self.start[states]).all():  # then the product is the whole of the node
            blank, independent = [], {}
        scores = {p: own[:, None] + node.log_at_most[p][:, states] for p, own in independent.items()}
        steps = {parent: node.steps[parent][:, states] for parent in blank}
        self.choices = best_choices(scores, steps, self.start[states], k)
        self.chained = [parent for parent in blank if parent not in self.choices.parents]

    @property
    def n_cells(self) -> int:
        n_levels, n_choices = len(self.levels), len(self.choices.codes)
        chain = n_levels**2 * sum(self.node.steps[parent].size for parent in self.chained)
        choice = n_levels * len(self.start) + sum(len(self.node.steps[p]) for p in self.choices.parents)
        return chain + n_choices * choice

    def factors(self, cards: list[int]) -> Iterator[LogFactor]:
        """The bound on the last term. The choice and the running sums are new variables, added to `cards`."""
        node, levels, choice = self.node, self.levels, len(cards)
        cards.append(len(self.choices.codes))
        for parent, codes in zip(self.choices.parents, self.choices.codes.T):
            yield [choice, parent], _only(codes, cards[parent])
        start = self._start_at(self.choices.codes.T).reshape(cards[choice], -1)
        if not self.chained:
            yield [choice, node.child], log_reached(start)
        elif len(levels) > 1:
            cards.append(len(levels))
            yield [choice, node.child, len(cards) - 1], _only(levels.searchsorted(start), len(levels))
            for parent in self.chained:
                cards.append(len(levels))
                rounded_up = levels.searchsorted(levels[:, None, None] + node.steps[parent])
                yield [len(cards) - 2, parent, node.child, len(cards) - 1], _only(rounded_up, len(levels))
            yield [len(cards) - 1], log_reached(levels)

    def tighten(self, found: list[np.ndarray]) -> None:
        """Add the partial sums of these states to the levels."""
        for codes in found if self.chained else []:
            steps = (self.node.steps[parent][codes[parent]] for parent in self.chained)
            partial_sums = np.cumsum([self._start_at(codes[self.choices.parents]), *steps], axis=0)
            self.levels = np.union1d(self.levels, partial_sums[:, codes[self.node.child]])

    def _start_at(self, codes: np.ndarray) -> np.ndarray:
        """s before the chain, given a code or an array of codes for each parent in the choice."""
        return sum((self.node.steps[p][own] for p, own in zip(self.choices.parents, codes)), self.start)


def _ranked(found: Iterable[tuple[float, np.ndarray]]) -> list[tuple[float, np.ndarray]]:
    return sorted(found, key=lambda best: -best[0])


def _refine(sums: list[_Sum], found: list[np.ndarray]) -> bool:
    """Make the bound tight at the states `found`; False if it already was."""
    before = sum(len(own.levels) for own in sums)
    for own in sums:
        own.tighten(found)
    return sum(len(own.levels) for own in sums) > before


def _only(codes: np.ndarray, n_states: int) -> np.ndarray:
    """A log table with one more axis, along which only the state in `codes` is allowed."""
    return np.where(codes[..., None] == np.arange(n_states), 0, -np.inf)
