"""Whole states drawn one variable at a time: proposals to weigh, and starts for chains and searches."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pgmfast._kernels import chains, messages
from pgmfast._kernels.messages import Ring, Rule
from pgmfast.core.config import config, get_config
from pgmfast.core.errors import ImpossibleEvidenceError, TooLargeError
from pgmfast.core.parallel import parallel_map
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, Potentials
from pgmfast.inference.field import Field
from pgmfast.inference.propagation import Propagation, iterate

NOTHING_FOUND = "no state of non-zero probability was found, so the evidence may be impossible"

_RESTARTS = 8
_ATTEMPTS = 30
_SHARPNESS = 1e9  # scales log weights until a draw is a maximum
_FALLBACK_MEMORY = 2**28


class Proposal(NamedTuple):
    """Each variable's weights are its unary term and its factors, with their later variables summed out."""

    prefixes: np.ndarray
    unary: np.ndarray


class Lanes:
    """`width` joint states of a field, with the kernel that moves them."""

    def __init__(self, field: Field, width: int, seed: int, stream: int = 0):
        self.field = field
        self.states = np.repeat(field.wiring.codes[:, None], width, axis=1)
        self.kernel = chains.Chains(field.wiring.view, self.states, seed, stream)

    def log_scores(self) -> np.ndarray:
        """Each state's log weight, without the field's constant."""
        return self.kernel.log_scores(self.field.logs, self.field.unary)

    def place(self, lanes: np.ndarray | slice, states: np.ndarray) -> None:
        self.states[:, lanes] = states
        self.kernel.locate()


def lane_width(field: Field) -> int:
    """As many lanes as stay in cache."""
    size = field.wiring.graph.n_variables + field.wiring.n_factors
    return 256 if size < 200 else 64 if size < 2000 else 16 if size < 20_000 else 8


def proposal_from(
    field: Field, beliefs: np.ndarray, cavities: np.ndarray, ring: Ring = Ring.LOG_SUM
) -> Proposal:
    """Later variables are weighed by `cavities`. With those of a tree, draws are exact."""
    prefixes = np.empty(field.wiring.prefix_starts[-1])
    messages.fill_prefixes(field.wiring.view, field.finite_logs, cavities, ring, prefixes)
    return Proposal(prefixes, np.where(beliefs > -np.inf, field.unary, -np.inf))


def guided_and_broad(field: Field) -> tuple[Proposal, Proposal]:
    """A proposal that follows loopy propagation, and one that takes from it only the impossible states."""
    state = _guide(field)
    return _following(state), _broad(state)


def broad_and_modes(field: Field, seed: int, most: int) -> tuple[Proposal, list[Proposal]]:
    """The broad proposal, and guided ones for the heaviest distinct fixed points of loopy propagation."""
    found = [_guide(field)]
    broad = _broad(found[0])
    if field.wiring.view.has_loop():
        lanes = Lanes(field, _RESTARTS, seed, stream=2**40)
        lanes.kernel.propose(*broad)
        lanes.kernel.sweep(field.finite_logs, broad.unary, 10)
        found += parallel_map(
            partial(_guide, field),
            list(lanes.states.T),
            max_threads=None if field.wiring.message_ns > 1e5 else 1,
        )
    ranked = sorted(((state.bethe(), state) for state in found), key=lambda pair: -pair[0])
    modes: list[tuple[np.ndarray, Propagation]] = []
    for log_z, state in ranked:
        beliefs = field.probabilities(state.beliefs)[0]
        if log_z >= ranked[0][0] - 10 and all(abs(beliefs - other).max() > 0.2 for other, _ in modes):
            modes.append((beliefs, state))
    return broad, [_following(state) for _, state in modes[:most]]


def _guide(field: Field, start: np.ndarray | None = None) -> Propagation:
    """Rough loopy propagation, since a proposal need not be exact; first drawn towards `start`, if given."""
    state = Propagation(field, Rule.SUM_BELIEFS, 0.3 * field.wiring.view.has_loop())
    if start is not None:
        state.lean_towards(start)
    iterate(state.sweep, "Belief propagation", max_iter=60, tol=1e-3)
    return state


def _following(state: Propagation) -> Proposal:
    return proposal_from(state.field, state.beliefs, state.cavities)


def _broad(state: Propagation) -> Proposal:
    return proposal_from(state.field, state.beliefs, np.where(state.cavities > -np.inf, 0, -np.inf))


def start_possible(lanes: Lanes, guided: Proposal, broad: Proposal) -> bool:
    """Put the lanes in widely spread states of non-zero weight. False if none was found.

    A quarter start from guided draws, or all might agree on a poor mode that the broad ones fall into.
    """
    field, width = lanes.field, lanes.states.shape[1]
    lanes.kernel.propose(*guided)
    found = lanes.states[:, lanes.log_scores() > -np.inf][:, : (width + 2) // 4]
    for attempt in range(_ATTEMPTS):
        lanes.kernel.propose(*(guided if attempt > 2 else broad))
        lanes.kernel.sweep(field.finite_logs, broad.unary, attempt)  # walks out of the zeros, where it can
        found = np.hstack([found, lanes.states[:, lanes.log_scores() > -np.inf]])
        if found.shape[1] >= width:
            break
    if not found.shape[1]:
        state = best_if_cheap(
            ExactEngine(field.wiring.graph), field.potentials, field.evidence, _FALLBACK_MEMORY
        )
        found = found if state is None else state[:, None]
    if found.shape[1]:
        lanes.place(slice(None), found[:, np.arange(width) % found.shape[1]])
    return found.shape[1] > 0


def likely_state(field: Field) -> np.ndarray:
    """A state of high weight, from max-product propagation; of non-zero weight if one can be found."""
    state, lanes = Propagation(field, Rule.MAX_BELIEFS, 0.3), Lanes(field, 8, seed=0)
    for _ in range(30):
        state.sweep()
    if decode(state, lanes).max() == -np.inf:
        start_possible(lanes, *guided_and_broad(field))
    return lanes.states[:, lanes.log_scores().argmax()]


def decode(state: Propagation, lanes: Lanes) -> np.ndarray:
    """Fill the lanes greedily under max-messages, ties broken at random, then climb. Returns their scores."""
    field = state.field
    prefixes, unary = proposal_from(field, state.beliefs, state.cavities, Ring.MAX_SUM)
    lanes.kernel.propose(prefixes * _SHARPNESS, unary * _SHARPNESS)
    lanes.kernel.sweep(field.finite_logs * _SHARPNESS, unary * _SHARPNESS, 3)
    return lanes.log_scores()


def check_possible(field: Field) -> tuple[str, ...]:
    """Raise if the evidence proves impossible. Returns the problem to report if that stays unknown."""
    if not field.has_zeros or start_possible(Lanes(field, 8, seed=0), *guided_and_broad(field)):
        return ()
    return (NOTHING_FOUND,)


def no_start_error() -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(f"the sampler cannot start: {NOTHING_FOUND}")


def best_if_cheap(
    engine: ExactEngine, potentials: Potentials, evidence: Evidence, n_bytes: int
) -> np.ndarray | None:
    """The exact best state, if it takes no more than this memory. Raises if the evidence is impossible."""
    try:
        with config(memory_limit=min(get_config().memory_limit, n_bytes), n_threads=1):
            return engine.best(potentials, evidence)[0][1]
    except TooLargeError:
        return None
