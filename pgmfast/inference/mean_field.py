"""Mean field: the posterior approximated by independent variables."""

from __future__ import annotations

import numpy as np

from pgmfast._kernels.messages import Ring
from pgmfast.inference.diagnostics import Diagnostics
from pgmfast.inference.field import Field, log_of
from pgmfast.inference.propagation import Sweeper, iterate, unconverged
from pgmfast.inference.proposals import likely_state

_FORBIDDEN = -1e250  # the log of a zero: finite, so that it drops out where it has no weight


def mean_field(field: Field, *, max_iter: int = 1000, tol: float = 1e-8) -> tuple[np.ndarray, Diagnostics]:
    """Flat marginals by coordinate ascent on the lower bound E_q[ln weight] + H(q) of ln Z."""
    wiring, logs, unary = field.wiring, np.maximum(field.logs, _FORBIDDEN), field.unary
    q = field.probabilities(unary)[0]
    if field.has_zeros:  # from a start that puts weight on zeros, the ascent stalls between them
        q = np.zeros_like(q)
        q[wiring.state_starts[:-1] + likely_state(field)] = 1
    sweeper = Sweeper(wiring, wiring.order, wiring.edge_variable, wiring.edge_factor)
    n_iter, residual = iterate(
        lambda: sweeper.sweep(lambda worker, part: worker.fit_mean_field(part, logs, unary, q)),
        "Mean field", max_iter, tol,
    )  # fmt: skip
    inputs, live = q[wiring.message_states], q > 0
    bound = sweeper.worker.total(logs, inputs, Ring.SUM_PRODUCT) + float(
        np.sum(q[live] * (unary[live] - log_of(q[live])))
    )
    problems = unconverged(n_iter, residual, tol, "raise max_iter")
    if field.has_zeros:
        problems += (
            "the tables hold zeros, which independent variables avoid only by ruling out possible states",
        )
        bound = bound if bound > 1e-100 * _FORBIDDEN else -np.inf
    report = Diagnostics(
        "mean_field",
        residual <= tol,
        n_iter,
        residual=residual,
        log_partition=field.constant + bound,
        problems=problems,
    )
    return q, report
