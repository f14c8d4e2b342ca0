"""The few joint states of a noisy node's independent parents that can be part of a best explanation.

A joint state has a score and a sum s, and is worth ``score + ln(1 - exp(-s - t))``, where t is what the
other parents will add. That is concave in s + t. So a state with a smaller sum that wins at the least t
wins at every t, as does a state with a larger sum that wins at the greatest t.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_MOST_CHOICES = 20_000


class Choices(NamedTuple):
    """Joint states of some `parents`, with a row of `codes` for each."""

    parents: list[int]
    codes: np.ndarray


def log_reached(sums: np.ndarray) -> np.ndarray:
    """ln(1 - exp(-s)): the log-chance that some effect reaches a state, given that none passes it."""
    with np.errstate(divide="ignore"):
        return np.log(-np.expm1(-sums))


def best_choices(
    scores: Mapping[int, np.ndarray], steps: Mapping[int, np.ndarray], start: np.ndarray, k: int
) -> Choices:
    """The states of the parents in `scores` that may be among the k best; of fewer parents, if need be.

    `steps` has the terms of s for every blank parent, and `start` is the rest of s. The last axis of each
    array runs over the states that the node may take.
    """
    largest = {parent: step.max(axis=0) for parent, step in steps.items()}
    parents = sorted(scores, key=lambda parent: -largest[parent].min())  # leaves the least undecided
    others = sum((largest[parent] for parent in steps if parent not in scores), np.zeros_like(start))
    still_to_come = np.cumsum([others, *(largest[parent] for parent in parents[:0:-1])], axis=0)[::-1]
    totals, sums, history = np.zeros((1, len(start))), start[None], []
    for parent, most in zip(parents, still_to_come):
        totals = (totals[:, None] + scores[parent]).reshape(-1, len(start))
        sums = (sums[:, None] + steps[parent]).reshape(-1, len(start))
        kept = np.unique(np.concatenate([_unbeaten(*case, k) for case in zip(totals.T, sums.T, most)]))
        if not 0 < len(kept) <= _MOST_CHOICES:
            break
        totals, sums = totals[kept], sums[kept]
        history.append(kept)
    rows = np.arange(len(history[-1]) if history else 1)
    codes = np.empty((len(rows), len(history)), np.intp)
    for column in reversed(range(len(history))):
        rows, codes[:, column] = np.divmod(history[column][rows], len(scores[parents[column]]))
    return Choices(parents[: len(history)], codes)


def _unbeaten(totals: np.ndarray, sums: np.ndarray, most: float, k: int) -> np.ndarray:
    """The possible states, less those that k others match or beat at every t from 0 to `most`."""
    kept = np.lexsort((-totals, sums))
    kept = kept[totals[kept] > -np.inf]
    kept = kept[_among_leaders(totals[kept] + log_reached(sums[kept]), k)][::-1]
    return kept[_among_leaders(totals[kept] + log_reached(sums[kept] + most), k)]


def _among_leaders(values: np.ndarray, k: int) -> np.ndarray:
    """A mask that leaves out only values which k earlier ones equal or pass."""
    kept, rest = np.arange(len(values)) < k, np.concatenate([[-np.inf], values])
    for _ in range(k if k < len(values) else 0):
        leaders = rest[1:] > np.maximum.accumulate(rest[:-1])
        kept |= leaders
        rest[1:][leaders] = -np.inf
    return kept
