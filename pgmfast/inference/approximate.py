"""The approximate answers by name of method, for any factor graph. Each warns if it cannot be trusted."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import ImpossibleEvidenceError, ModelError, listing
from pgmfast.core.options import as_count, check_choice
from pgmfast.core.random import RandomLike, as_generator, draw_seed
from pgmfast.inference.approximate_mpe import best_with_bound
from pgmfast.inference.diagnostics import Diagnostics, Estimate
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.inference.field import IMPOSSIBLE, Field
from pgmfast.inference.gibbs import gibbs, gibbs_sample
from pgmfast.inference.importance import annealed, importance, log_partition_error
from pgmfast.inference.mean_field import mean_field
from pgmfast.inference.propagation import loopy
from pgmfast.inference.proposals import check_possible, no_start_error

Options = Mapping[str, Any]
Engine = Callable[..., tuple[np.ndarray, Diagnostics]]

_MARGINALS: dict[str, Engine] = {
    "loopy": loopy,
    "mean_field": mean_field,
    "gibbs": gibbs,
    "importance": importance,
}
_PARTITION: dict[str, Engine] = {
    "bethe": loopy,
    "mean_field": mean_field,
    "ais": annealed,
    "importance": importance,
}


def marginals(
    graph: FactorGraph,
    potentials: Potentials,
    evidence: Evidence,
    method: str,
    rng: RandomLike,
    options: Options,
) -> tuple[np.ndarray, Diagnostics]:
    """Every variable's posterior, flat; a sampler's standard errors are laid out alike."""
    engine = _chosen(_MARGINALS, method, options)
    flat, report = _distributions(engine, Field(graph, potentials, evidence), rng, options)
    report.warn()
    return flat, report


def joint(
    graph: FactorGraph,
    potentials: Potentials,
    evidence: Evidence,
    variables: Sequence[int],
    method: str,
    rng: RandomLike,
    options: Options,
) -> tuple[np.ndarray, Diagnostics]:
    """The joint posterior by the chain rule: one run for each possible state of the leading variables."""
    engine, generator, reports = _chosen(_MARGINALS, method, options), as_generator(rng), []
    check_memory(32 * np.prod(graph.cards[list(variables)], dtype=float), "The joint table")
    table, variance = np.ones(()), np.zeros(())
    for depth, variable in enumerate(variables):
        cells = slice(*graph.state_starts[variable : variable + 2])
        given, errors = np.zeros((2, *table.shape, graph.cards[variable]))
        for state in map(tuple, np.argwhere(table > 0)):
            codes = evidence.codes.copy()
            codes[list(variables[:depth])] = state
            try:
                field = Field(graph, potentials, evidence._replace(codes=codes))
                flat, report = _distributions(engine, field, generator, options)
            except ImpossibleEvidenceError:
                continue  # an earlier run gave weight to a state that has none
            reports.append(report)
            given[state], errors[state] = (
                flat[cells],
                0 if report.standard_errors is None else report.standard_errors[cells],
            )
        variance = variance[..., None] * given**2 + (table[..., None] * errors) ** 2
        table = table[..., None] * given
    if not table.any():
        raise ImpossibleEvidenceError(IMPOSSIBLE)
    report = _worst(reports).with_errors(np.sqrt(variance))
    report.warn()
    return table / table.sum(), report


def log_partition(
    graph: FactorGraph,
    potentials: Potentials,
    evidence: Evidence,
    method: str,
    rng: RandomLike,
    options: Options,
) -> Estimate:
    """The log of the total weight of the states that agree with the evidence."""
    engine = _chosen(_PARTITION, method, options)
    try:
        report = _run(engine, Field(graph, potentials, evidence), rng, options)[1]
    except ImpossibleEvidenceError:
        return Estimate(-np.inf, Diagnostics(method, True, 0, log_partition=-np.inf))
    if report.standard_errors is not None:
        report = report.with_errors(log_partition_error(report))
    report = replace(report, method=method)
    report.warn()
    return Estimate(report["log_partition"], report)


def log_evidence(
    graph: FactorGraph,
    potentials: Potentials,
    evidence: Evidence,
    method: str,
    rng: RandomLike,
    options: Options,
) -> Estimate:
    """ln P(evidence), which in an undirected graph is the difference of two estimates."""
    generator = as_generator(rng)
    part = log_partition(graph, potentials, evidence, method, generator, options)
    if graph.directed or part == -np.inf:
        return part
    whole = log_partition(graph, potentials, Evidence.empty(graph), method, generator, options)
    errors = [estimate.diagnostics.standard_errors or 0.0 for estimate in (part, whole)]
    return Estimate(
        part - whole, _worst([part.diagnostics, whole.diagnostics]).with_errors(math.hypot(*errors))
    )


def mpe(
    graph: FactorGraph, potentials: Potentials, evidence: Evidence, method: str, options: Options
) -> tuple[float, np.ndarray, Diagnostics]:
    """A state's log score and codes, with a bound on the best score in the report."""
    check_mpe_options(method, options)
    score, codes, report = best_with_bound(graph, potentials, evidence, method, **options)
    report.warn()
    return score, codes, report


def check_mpe_options(method: str, options: Options) -> None:
    _chosen({"dual": best_with_bound, "loopy": best_with_bound}, method, options)


def sample(
    graph: FactorGraph,
    potentials: Potentials,
    evidence: Evidence,
    n: int,
    method: str,
    rng: RandomLike,
    options: Options,
) -> tuple[list[np.ndarray], Diagnostics]:
    """Code columns drawn from Markov chains."""
    engine = _chosen({"gibbs": gibbs_sample}, method, options)
    columns, report = engine(Field(graph, potentials, evidence), n, draw_seed(rng), **options)
    report.warn()
    return columns, report


def _run(engine: Engine, field: Field, rng: RandomLike, options: Options) -> tuple[np.ndarray, Diagnostics]:
    if engine not in (loopy, mean_field):
        return engine(field, draw_seed(rng), **options)
    flat, report = engine(field, **options)  # these can settle on beliefs that no single state bears out
    return flat, replace(report, problems=report.problems + check_possible(field))


def _distributions(
    engine: Engine, field: Field, rng: RandomLike, options: Options
) -> tuple[np.ndarray, Diagnostics]:
    flat, report = _run(engine, field, rng, options)
    if report.effective_sample_size == 0:
        raise no_start_error()
    return flat, report


def _worst(reports: Sequence[Diagnostics]) -> Diagnostics:
    """One report for several runs, of which the first had only the user's evidence."""
    picks = {"converged": min, "n_iter": max, "residual": max, "r_hat": max, "effective_sample_size": min}
    worst = {
        name: pick(r[name] for r in reports) for name, pick in picks.items() if reports[0][name] is not None
    }
    problems = dict.fromkeys(problem for report in reports for problem in report.problems)
    return replace(reports[0], **worst, problems=tuple(problems)[:4])


def _chosen(engines: Mapping[str, Any], method: str, options: Options) -> Any:
    """The method's function, once its options are found valid."""
    check_choice("method", method, ["exact", *engines])
    parameters = inspect.signature(engines[method]).parameters if method in engines else {}
    allowed = [name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]
    for name, value in options.items():
        if name not in allowed:
            known = f"its options are {listing(allowed)}" if allowed else "evidence goes in given={...}"
            raise TypeError(f"method={method!r} has no option {name!r}; {known}")
        if name in ("tol", "damping"):
            if not (isinstance(value, Real) and 0 <= float(value) < 1):
                raise ModelError(f"{name} must be at least 0 and below 1, not {value!r}")
        elif value is not None or parameters[name].default is not None:
            as_count(name, value, least=0 if name in ("burn_in", "n_searches") else 1)
    return engines[method]
