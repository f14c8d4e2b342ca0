"""What queries return, besides factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

import numpy as np

from pgmfast.core.display import Displayed, View
from pgmfast.core.factor import Factor

if TYPE_CHECKING:
    from pgmfast.inference.diagnostics import Diagnostics

Entry = TypeVar("Entry", bound=tuple[Any, ...])


class Marginals(Displayed, dict[Any, Factor]):
    """A dict from each unobserved variable to its `Factor`; an approximate one has `diagnostics`."""

    diagnostics: Diagnostics | None = None

    def to_pandas(self) -> Any:
        """A frame with the columns variable, state and probability."""
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=["variable", "state", "probability"])

    def _rows(self) -> Iterator[tuple[Any, Any, float]]:
        return ((name, state, p) for name, factor in self.items() for state, p in factor.items())

    def _view(self) -> View:
        method = f", approximate ({self.diagnostics.method})" if self.diagnostics else ""
        title = f"Marginals of {len(self)} variables{method}"
        return View(title, ["variable", "state", "probability"], self._rows())


class Explanation(Displayed):
    """A most probable joint state.

    Attributes
    ----------
    assignment
        The state of each variable that was asked for and not observed.
    log_score
        The log of the product of the model's tables at this state and the evidence, not normalised.
    diagnostics
        For an approximate answer, its bound and how it was reached; otherwise None.
    """

    def __init__(
        self,
        assignment: Any,
        log_score: float,
        log_partition: Callable[[], float],
        diagnostics: Diagnostics | None = None,
        log_evidence: Callable[[], float] | None = None,
    ):
        self.assignment, self.log_score, self.diagnostics = assignment, float(log_score), diagnostics
        self._log_partition, self._log_evidence = log_partition, log_evidence or log_partition

    @property
    def log_probability(self) -> float:
        """ln P(assignment, evidence). Computed when asked, since an undirected model needs ln Z for it."""
        return self.log_score - self._log_partition()

    @property
    def posterior(self) -> float:
        """P(assignment | evidence), computed when asked."""
        return min(math.exp(self.log_score - self._log_evidence()), 1.0)

    def _view(self) -> View:
        bound = f", at most {self.diagnostics.gap:.6g} below the best" if self.diagnostics else ""
        states = (
            self.assignment.items() if isinstance(self.assignment, dict) else enumerate(self.assignment.flat)
        )
        return View(f"Explanation with log score {self.log_score:.6g}{bound}", ["variable", "state"], states)


class Sensitivity(NamedTuple):
    """How a posterior moves with one parameter, ``P(variable = state | parents)``."""

    variable: Any
    state: Any
    parents: dict[Any, Any]
    value: float
    derivative: float


class Information(NamedTuple):
    """What a variable would tell about the target: `information` in nats, and its `value` per unit `cost`."""

    variable: Any
    information: float
    cost: float
    value: float


class Ranking(Displayed, Sequence[Entry]):
    """Named tuples, best first. Each is made when it is read, since there may be millions."""

    def __init__(self, title: str, fields: Sequence[str], order: np.ndarray, entry: Callable[[int], Entry]):
        self._title, self._fields, self._order, self._entry = title, fields, order, entry

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> Ranking[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | Ranking[Entry]:
        if isinstance(index, slice):
            return Ranking(self._title, self._fields, self._order[index], self._entry)
        return self._entry(self._order[index])

    def to_pandas(self) -> Any:
        """A frame with a row for each entry."""
        import pandas as pd

        return pd.DataFrame(list(self), columns=list(self._fields))

    def _view(self) -> View:
        return View(self._title, self._fields, self)
