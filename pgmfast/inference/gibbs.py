"""Gibbs sampling: several chains, each redrawing one variable at a time given the rest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.progress import Progress
from pgmfast.core.rows import Rows, code_dtype
from pgmfast.inference.diagnostics import Diagnostics
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.inference.field import Field, Wiring
from pgmfast.inference.proposals import Lanes, guided_and_broad, lane_width, no_start_error, start_possible

_N_BATCHES = 8  # in each chain; standard errors come from the spread of their means
_GROUP = 8  # chains that share a thread
_WORST_R_HAT = 1.05
_FEWEST_EFFECTIVE = 100


def gibbs(
    field: Field, seed: int, *, n_samples: int | None = None, n_chains: int = 16, burn_in: int | None = None
) -> tuple[np.ndarray, Diagnostics]:
    """Flat marginals: the mean of each variable's conditional distribution over all sweeps."""
    n_samples = n_samples or int(np.clip(1e9 / field.wiring.sweep_ns, 4000, 200_000))
    batch = -(-n_samples // (n_chains * _N_BATCHES))
    burn_in = batch * _N_BATCHES // 2 if burn_in is None else burn_in
    with Progress("Gibbs sampling", burn_in + batch * _N_BATCHES, "sweep") as progress:
        chains = _Chains(field, seed, n_chains, burn_in, progress)
        for _ in range(_N_BATCHES):
            chains.advance(batch)
            chains.close_batch(batch)
    return chains.summary(batch * _N_BATCHES)


def gibbs_sample(
    field: Field, n: int, seed: int, *, n_chains: int = 16, burn_in: int = 1000, thin: int = 10
) -> tuple[list[np.ndarray], Diagnostics]:
    """Code columns of `n` rows, taken from the chains in turn every `thin` sweeps."""
    cards = field.wiring.cards.tolist()
    batch = max(1, -(-n // (n_chains * _N_BATCHES)))
    block = np.empty((len(cards), n), code_dtype(max(cards, default=1)))
    with Progress("Gibbs sampling", burn_in + batch * _N_BATCHES * thin, "sweep") as progress:
        chains = _Chains(field, seed, n_chains, burn_in, progress)
        for draw in range(batch * _N_BATCHES):
            chains.advance(thin)
            rows = block[:, draw * n_chains : (draw + 1) * n_chains]
            rows[:] = chains.states()[:, : rows.shape[1]]
            if (draw + 1) % batch == 0:
                chains.close_batch(batch * thin)
    columns = [column.astype(code_dtype(card), copy=False) for column, card in zip(block, cards)]
    return columns, chains.summary(batch * _N_BATCHES * thin)[1].with_errors(None)


class RowResampler:
    """One chain for each row of a table, over that row's blanks. Keep it to reuse the graph's wiring."""

    def __init__(self, graph: FactorGraph):
        self._graph, self._nothing = graph, Evidence.empty(graph)
        self._wiring = Wiring(graph, self._nothing.codes)

    def __call__(
        self, potentials: Potentials, rows: Rows, state: Sequence[np.ndarray], n_sweeps: int, seed: int
    ) -> list[np.ndarray]:
        """New code columns, `n_sweeps` on from `state`, which has no blanks and agrees with `rows`."""
        field = Field(self._graph, potentials, self._nothing, self._wiring)
        codes, width = np.array(state), lane_width(field)
        blank = np.ones(codes.shape, np.uint8)
        for flags, column in zip(blank, rows.columns):
            if column is not None:
                np.less(column, 0, out=flags)

        def run(chunk: tuple[int, int]) -> None:
            for start in range(*chunk, width):
                part = slice(start, min(start + width, rows.n_rows))
                lanes = Lanes(field, part.stop - start, seed, rows.first_row + start)
                lanes.place(slice(None), codes[:, part])
                lanes.kernel.sweep(field.finite_logs, field.unary, n_sweeps, None, blank[:, part].copy())
                codes[:, part] = lanes.states

        parallel_map(run, split(rows.n_rows, n_sweeps * self._wiring.sweep_ns, multiple=width))
        return [new.astype(old.dtype, copy=False) for new, old in zip(codes, state)]


class _Chains:
    """Chains past their burn-in, and the sums from which their means and errors follow."""

    def __init__(self, field: Field, seed: int, n_chains: int, burn_in: int, progress: Progress):
        graph = field.wiring.graph
        check_memory(
            8 * n_chains * (8 * graph.n_states + graph.n_factors), "Gibbs sampling", "run fewer chains"
        )
        self.field, self.progress, self.n_chains = field, progress, n_chains
        starts = range(0, n_chains, _GROUP)
        self.groups = [Lanes(field, min(_GROUP, n_chains - start), seed, start) for start in starts]
        proposals = guided_and_broad(field)
        started = [start_possible(lanes, *proposals) for lanes in self.groups]
        if not any(started):
            raise no_start_error()
        for lanes in (lanes for lanes, ready in zip(self.groups, started) if not ready):
            lanes.place(slice(None), self.groups[started.index(True)].states[:, :1])
        self.tallies: list[np.ndarray] = []  # none are kept during the burn-in
        self.advance(burn_in)
        self.tallies = [np.zeros((graph.n_states, lanes.states.shape[1])) for lanes in self.groups]
        self.halves = np.zeros((2, graph.n_states, n_chains))  # each chain's mean over each half of its run
        self.squares = np.zeros(graph.n_states)  # of the batches' means
        self.n_closed = 0

    def advance(self, n_sweeps: int) -> None:
        group_ns = 2 * _GROUP * self.field.wiring.sweep_ns
        for start, stop in split(n_sweeps, group_ns, ns_per_chunk=2e5):
            threads = None if (stop - start) * group_ns > 2e5 else 1
            parallel_map(partial(self._sweep, stop - start), range(len(self.groups)), max_threads=threads)
            self.progress.advance(stop - start)

    def states(self) -> np.ndarray:
        return np.hstack([lanes.states for lanes in self.groups])

    def close_batch(self, n_sweeps: int) -> None:
        means = np.hstack(self.tallies) / n_sweeps
        self.halves[2 * self.n_closed // _N_BATCHES] += means / (_N_BATCHES / 2)
        self.squares += (means**2).sum(axis=1)
        self.tallies = [np.zeros_like(tally) for tally in self.tallies]
        self.n_closed += 1

    def summary(self, n_sweeps: int) -> tuple[np.ndarray, Diagnostics]:
        """The marginals and their report. Each state's indicator is a series, with variance p (1 - p)."""
        wiring, n_batches, n_draws = self.field.wiring, self.n_chains * _N_BATCHES, self.n_chains * n_sweeps
        mean, between = self.halves.mean(axis=(0, 2)), self.halves.var(axis=(0, 2), ddof=1)
        # Batches that are shorter than the chains' memory understate the error; half chains then show more.
        variance = np.maximum(
            (self.squares / n_batches - mean**2) / (n_batches - 1), between / (2 * self.n_chains)
        )
        within = (self.halves * (1 - self.halves)).mean(axis=(0, 2))
        r_hat = float(np.sqrt(1 + (between / np.maximum(within, 1e-12)).max(initial=0)))
        effective = float(
            (mean * (1 - mean) / np.maximum(variance, 1e-300))[variance > 1e-14].min(initial=n_draws)
        )
        free = np.repeat(wiring.free, wiring.cards)
        errors = (
            np.sqrt(variance + 1 / n_draws**2) * free
        )  # a state rarer than one in all draws may go unseen

        problems = []
        if r_hat > _WORST_R_HAT:
            problems.append(f"the chains disagree (R-hat {r_hat:.3g})")
        if effective < _FEWEST_EFFECTIVE:
            problems.append(f"the effective sample size is only {effective:.0f}")
        if self.field.is_rigid:
            problems.append("a chain cannot cross the deterministic tables; method='importance' can")
        report = Diagnostics(
            "gibbs",
            not problems,
            n_sweeps,
            errors,
            r_hat=r_hat,
            effective_sample_size=effective,
            problems=(*problems,),
        )
        return np.where(free, mean, np.exp(self.field.unary)), report

    def _sweep(self, n_sweeps: int, group: int) -> None:
        tally = self.tallies[group] if self.tallies else None
        self.groups[group].kernel.sweep(self.field.finite_logs, self.field.unary, n_sweeps, tally)
