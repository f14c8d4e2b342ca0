"""A good joint state of a model too wide to be exact, with a bound on the best.

Dual decomposition moves weight between factors until the sum of their separate maxima, an upper bound, is
low. States are read off its messages, and then improved by solving parts of the model exactly.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pgmfast._kernels.messages import Rule
from pgmfast.core.progress import Progress
from pgmfast.inference.diagnostics import Diagnostics
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.inference.field import Field, Wiring, cells_of, softened
from pgmfast.inference.propagation import Propagation
from pgmfast.inference.proposals import NOTHING_FOUND, Lanes, best_if_cheap, decode

_SWEEPS_PER_CHECK = 20
_PART_MEMORY = 2**21  # bytes for the exact solution of one part, which also caps its time
_CLOSED = 1e-9  # a gap within this share of the score is rounding


def best_with_bound(
    graph: FactorGraph,
    potentials: Potentials,
    evidence: Evidence,
    method: str = "dual",
    *,
    max_iter: int | None = None,
    damping: float = 0.5,
    n_searches: int = 200,
) -> tuple[float, np.ndarray, Diagnostics]:
    """A state's log score, its codes, and a report with the bound.

    With ``method="loopy"`` the states are read off damped max-product messages instead.
    """
    field = Field(graph, potentials, evidence)
    max_iter = max_iter or int(np.clip(3e9 / field.wiring.message_ns, 200, 3000))
    dual = Propagation(field, Rule.DUAL)
    guide = dual if method == "dual" else Propagation(field, Rule.MAX_BELIEFS, damping)
    best, lanes, bound, n_iter = _Best(field), Lanes(field, 8, seed=0), np.inf, 0
    with Progress("Bounding the best state", max_iter, "sweep") as progress:
        while n_iter < max_iter and not _is_closed(best.score, bound):
            n_sweeps = min(_SWEEPS_PER_CHECK, max_iter - n_iter)
            for _ in range(n_sweeps):
                residual = max(state.sweep() for state in {dual, guide})
                progress.advance()
            n_iter, bound = n_iter + n_sweeps, min(bound, dual.dual_bound())
            decode(guide, lanes)
            best.consider(lanes)
            if residual < 1e-9:
                break
    if _search_parts(best, n_searches, lambda: _is_closed(best.score, bound)):
        bound = best.score
    return best.score, best.codes, report_gap(method, best.score, bound, n_iter)


def report_gap(method: str, score: float, bound: float, n_iter: int) -> Diagnostics:
    """The answer has `converged` if the bound proves it the best."""
    bound = max(bound, score)
    problems = (NOTHING_FOUND,) * (score == -np.inf)
    return Diagnostics(
        method, _is_closed(score, bound), n_iter, upper_bound=bound, gap=bound - score, problems=problems
    )


def _is_closed(score: float, bound: float) -> bool:
    return bool(score > -np.inf and bound - score <= _CLOSED * max(1, abs(score)))


class _Best:
    """The best state so far. While all are impossible, the best is the one that meets the fewest zeros."""

    def __init__(self, field: Field):
        self.field, self.codes = field, field.wiring.codes.astype(np.int32)
        self.score = self.merit = -np.inf

    def consider(self, lanes: Lanes) -> None:
        merits = lanes.kernel.log_scores(self.field.finite_logs, self.field.unary)
        lane = merits.argmax()
        if merits[lane] >= self.merit:  # moving along ties opens new parts
            self.merit, self.codes = merits[lane], lanes.states[:, lane].astype(np.int32)
            self.score = float(self.field.constant + lanes.log_scores()[lane])


def _search_parts(best: _Best, n_searches: int, done: Callable[[], bool]) -> bool:
    """Solve parts of the model exactly, each as large as stays cheap. True if one was the whole."""
    field, rng = best.field, np.random.default_rng(0)
    wiring, engine, lane = field.wiring, ExactEngine(field.wiring.graph), Lanes(field, 1, seed=0)
    forgiving = Potentials.from_logs(wiring.graph, softened(field.potentials.logs, wiring.graph.table_starts))
    size = 16.0
    with Progress("Improving the state", n_searches, "search") as progress:
        for _ in range(n_searches):
            if done():
                break
            part, codes = _neighbourhood(wiring, int(size), rng), best.codes.copy()
            codes[part] = -1
            potentials = field.potentials if best.score > -np.inf else forgiving
            found = best_if_cheap(engine, potentials, field.evidence._replace(codes=codes), _PART_MEMORY)
            size = max(1, size * (0.8 if found is None else 1.25))
            progress.advance()
            if found is not None:
                lane.place(slice(None), found[:, None])
                best.consider(lane)
                if len(part) == len(wiring.order) and potentials is field.potentials:
                    return True
            size = min(size, len(wiring.order), 20_000)
    return False


def _neighbourhood(wiring: Wiring, size: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `size` free variables, nearest first around a random one."""
    taken, part = np.zeros(len(wiring.free), bool), []
    while size > 0 and len(rest := wiring.order[~taken[wiring.order]]):
        ring = rng.choice(rest, 1) if len(rest) > size else rest
        while size > 0 and len(ring):
            part.append(rng.permutation(ring)[:size])
            taken[ring], size = True, size - len(ring)
            edges = wiring.incident[cells_of(wiring.incident_starts, ring)]
            ring = np.unique(wiring.edge_variable[cells_of(wiring.edge_starts, wiring.edge_factor[edges])])
            ring = ring[~taken[ring]]
    return np.concatenate([wiring.order[:0], *part])
