"""Importance sampling, from a proposal that follows loopy propagation or by annealing."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmfast.core.parallel import parallel_map, parallel_sum, split
from pgmfast.core.progress import Progress
from pgmfast.inference.diagnostics import Diagnostics
from pgmfast.inference.field import Field, softened
from pgmfast.inference.proposals import Lanes, Proposal, broad_and_modes, check_possible, lane_width

_CYCLE = 4  # one group of lanes in this many is drawn from the broad proposal
_FEWEST_EFFECTIVE = 100
_FEWEST_EFFECTIVE_RUNS = 10


@dataclass
class _Weights:
    """Sums of w and of w**2, in units of exp(shift): over all draws, and over those in each state."""

    shift: float
    totals: np.ndarray  # (2,)
    by_state: np.ndarray  # (states, 2)

    def rescale(self, shift: float) -> None:
        if shift > self.shift:
            scale = np.exp(np.array([1, 2]) * (self.shift - shift))
            self.totals *= scale
            self.by_state *= scale
            self.shift = shift

    def take(self, log_weights: np.ndarray, lanes: Lanes) -> None:
        self.rescale(log_weights.max())
        weights = np.exp(log_weights - self.shift)
        self.totals += weights.sum(), (weights * weights).sum()
        lanes.kernel.count(weights, self.by_state)

    def __add__(self, other: _Weights) -> _Weights:
        self.rescale(other.shift)
        other.rescale(self.shift)
        return _Weights(self.shift, self.totals + other.totals, self.by_state + other.by_state)

    @classmethod
    def empty(cls, field: Field) -> _Weights:
        return cls(-1e300, np.zeros(2), np.zeros((len(field.unary), 2)))


def importance(field: Field, seed: int, *, n_samples: int | None = None) -> tuple[np.ndarray, Diagnostics]:
    """Flat marginals and ln Z from weighted independent draws.

    Three draws in four follow the fixed points that loopy propagation reaches from several starts. The rest
    ignore it, and all are weighed against that mixture, so that a mode which it misses may still be found.
    """
    n_samples = n_samples or int(np.clip(5e8 / field.wiring.sweep_ns, 4000, 200_000))
    width = min(lane_width(field), -(-n_samples // _CYCLE))
    n_cycles = -(-n_samples // (_CYCLE * width))
    n_draws = n_cycles * _CYCLE * width
    broad, modes = broad_and_modes(field, seed, most=_CYCLE - 1)
    cycle = [0, *(1 + slot % len(modes) for slot in range(_CYCLE - 1))]
    proposals, shares = [broad, *modes], np.bincount(cycle) / _CYCLE
    reporting = threading.Lock()
    chunks = split(n_cycles, 3 * _CYCLE * width * field.wiring.sweep_ns, ns_per_chunk=1e5)
    with Progress("Importance sampling", n_draws, "draw") as progress:

        def run(chunk: tuple[int, int]) -> _Weights:
            lanes, weights = Lanes(field, width, seed, chunk[0]), _Weights.empty(field)
            for chosen in cycle * (chunk[1] - chunk[0]):
                weights.take(_draw(lanes, proposals, shares, chosen), lanes)
            with reporting:
                progress.advance((chunk[1] - chunk[0]) * _CYCLE * width)
            return weights

        weights = parallel_sum(run, chunks)
    return _summary("importance", field, weights, n_draws, max(_FEWEST_EFFECTIVE, n_draws // 100))


def annealed(
    field: Field, seed: int, *, n_samples: int = 128, n_steps: int | None = None
) -> tuple[np.ndarray, Diagnostics]:
    """Flat marginals and ln Z by annealed importance sampling.

    Each run starts from the unary terms alone and raises the other tables' power from 0 to 1, with a Gibbs
    sweep at each step. Zeros come in gradually, and a run that ends on one has no weight.
    """
    wiring = field.wiring
    n_steps = n_steps or int(np.clip(1.5e9 / (n_samples * wiring.sweep_ns), 100, 5000))
    logs = softened(field.logs, wiring.table_starts)
    betas = (
        np.geomspace(1, 2 - logs.min(initial=0), n_steps + 1) - 1
    )  # small steps while strong tables freeze
    betas /= betas[-1]
    width = min(lane_width(field), 16)
    groups = [
        Lanes(field, min(width, n_samples - start), seed, start) for start in range(0, n_samples, width)
    ]
    start_from = Proposal(np.zeros(wiring.prefix_starts[-1]), field.unary)
    base = field.probabilities(field.unary)[1].sum()
    log_weights = [np.full(len(lanes.kernel.propose(*start_from)), base) for lanes in groups]

    def run(steps: np.ndarray, group: int) -> None:
        groups[group].kernel.anneal(logs, field.unary, steps, log_weights[group])

    with Progress("Annealing", n_steps) as progress:
        for start, stop in split(n_steps, width * wiring.sweep_ns, ns_per_chunk=2e5):
            parallel_map(partial(run, betas[start : stop + 1]), range(len(groups)))
            progress.advance(stop - start)
    weights = _Weights.empty(field)
    for lanes, own in zip(groups, log_weights):
        weights.take(np.where(lanes.log_scores() > -np.inf, own, -np.inf), lanes)
    return _summary("ais", field, weights, n_samples, _FEWEST_EFFECTIVE_RUNS)


def _draw(lanes: Lanes, proposals: list[Proposal], shares: np.ndarray, chosen: int) -> np.ndarray:
    """New states in the lanes from one proposal, and their log weights against the mixture of all."""
    log_q = np.empty((len(proposals), lanes.states.shape[1]))
    log_q[chosen] = lanes.kernel.propose(*proposals[chosen])
    for other, proposal in enumerate(proposals):
        if other != chosen:
            log_q[other] = lanes.kernel.propose(*proposal, keep=True)
    peak = log_q.max(axis=0)
    return lanes.log_scores() - peak - np.log((shares[:, None] * np.exp(log_q - peak)).sum(axis=0))


def _summary(
    method: str, field: Field, weights: _Weights, n: int, fewest: int
) -> tuple[np.ndarray, Diagnostics]:
    (total, squares), free = weights.totals, np.repeat(field.wiring.free, field.wiring.cards)
    if total == 0:
        problems = check_possible(field) or ("every draw had zero weight",)
        unknown = np.where(free, np.nan, np.exp(field.unary))
        return unknown, Diagnostics(
            method, False, n, unknown * 0, effective_sample_size=0.0, log_partition=-np.inf, problems=problems
        )
    mean, effective = weights.by_state[:, 0] / total, float(total**2 / squares)
    variance = (weights.by_state[:, 1] * (1 - 2 * mean) + mean**2 * squares) / total**2
    errors = np.sqrt(np.maximum(variance, 0) + 1 / effective**2) * free  # a rarer state may go unseen
    few = effective < fewest
    report = Diagnostics(
        method, not few, n, errors,
        effective_sample_size=effective,
        log_partition=float(field.constant + weights.shift + np.log(total / n)),
        problems=(f"a few draws hold all the weight (effective sample size {effective:.3g} of {n})",) * few,
    )  # fmt: skip
    return np.where(free, mean, np.exp(field.unary)), report


def log_partition_error(report: Diagnostics) -> float:
    """The standard error of a sampler's ln Z, which is the relative error of its mean weight."""
    effective = report["effective_sample_size"]
    return float(np.sqrt(max(1 / effective - 1 / report.n_iter, 0))) if effective else np.inf
