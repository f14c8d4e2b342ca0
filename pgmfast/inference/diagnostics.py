"""How far an approximate answer can be trusted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from pgmfast.core.errors import ConvergenceWarning, warn


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Mapping[str, Any]):
    """The report that comes with an approximate answer. It also reads as a mapping of its fields.

    Attributes
    ----------
    method
        The method's name.
    converged
        Whether the method's own checks passed. Loopy propagation and mean field may converge and still be
        biased.
    n_iter
        Sweeps over the model (in each chain, for a sampler), or draws for importance sampling.
    standard_errors
        A sampler's standard errors, shaped like the answer. None for a deterministic method.
    residual
        The largest change in the last sweep of a deterministic method.
    r_hat, effective_sample_size
        The worst over all variables and states.
    log_partition
        The method's estimate of the log of the total weight of the states that agree with the evidence.
    upper_bound, gap
        For an approximate MPE: a `log_score` that no assignment exceeds, and its distance from the answer's.
    problems
        The reasons, if any, not to trust the answer.
    """

    method: str
    converged: bool
    n_iter: int
    standard_errors: Any = None
    residual: float | None = None
    r_hat: float | None = None
    effective_sample_size: float | None = None
    log_partition: float | None = None
    upper_bound: float | None = None
    gap: float | None = None
    problems: tuple[str, ...] = ()

    def warn(self) -> None:
        """Raise a `ConvergenceWarning` if there are problems."""
        if self.problems:
            warn(
                f"The {self.method!r} answer cannot be trusted: {'; '.join(self.problems)}.",
                ConvergenceWarning,
            )

    def with_errors(self, standard_errors: Any) -> Diagnostics:
        """The same report with a sampler's standard errors in another arrangement."""
        return self if self.standard_errors is None else replace(self, standard_errors=standard_errors)

    def of_cells(self, cells: slice) -> Diagnostics:
        """The report for a part of a flat answer."""
        return self if self.standard_errors is None else self.with_errors(self.standard_errors[cells])

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    def __repr__(self) -> str:
        shown = {name: value for name, value in self.items() if isinstance(value, str | int | float)}
        parts = [f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in shown.items()]
        return f"Diagnostics({', '.join(parts + [f'problems={self.problems}'] * bool(self.problems))})"


class Estimate(float):
    """An approximate number, with its `diagnostics`."""

    diagnostics: Diagnostics

    def __new__(cls, value: float, diagnostics: Diagnostics) -> Self:
        estimate = super().__new__(cls, value)
        estimate.diagnostics = diagnostics
        return estimate

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimate, (float(self), self.diagnostics)
