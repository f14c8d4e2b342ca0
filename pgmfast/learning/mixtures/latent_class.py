"""Latent class analysis: items that are independent given a hidden class."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from math import prod
from numbers import Real
from typing import Any, Self

import numpy as np

from pgmfast.core.blas import single_threaded_blas
from pgmfast.core.errors import DataError, ModelError, listing, warn
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.random import RandomLike
from pgmfast.data.blocks import Blocks
from pgmfast.data.encoding import encode, encode_for
from pgmfast.data.frames import as_frame
from pgmfast.data.numeric import NumericTable, as_points
from pgmfast.data.results import labels_of
from pgmfast.data.sources import Source, open_table
from pgmfast.data.states import own_codes
from pgmfast.data.table import EncodedTable
from pgmfast.data.weights import names_a_column
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.learning.mixtures.categorical import CategoricalMixture, merged_blocks, most_distinct_rows
from pgmfast.learning.mixtures.estimator import posteriors
from pgmfast.learning.mixtures.gaussians import DiagonalGaussians
from pgmfast.learning.mixtures.items import Items, KnownClass
from pgmfast.learning.mixtures.mixture import Mixture
from pgmfast.learning.mixtures.model import Block, HiddenProblem
from pgmfast.learning.mixtures.reports import Report
from pgmfast.learning.mixtures.survey import Survey
from pgmfast.learning.priors import BDeu, prior_counts
from pgmfast.models.bayesian_network import BayesianNetwork


class LatentClass(CategoricalMixture):
    """`n_components` hidden classes, within which the columns are independent. Blanks are summed out.

    Columns are categorical, except those that `gaussian` names, which have a mean and a variance in each
    class. The fit is maximum likelihood, unless `prior` (a count for every cell, or `BDeu`) adds to the
    counts. The other options are those of `GaussianMixture`.

    A fit has `classes_`, `weights_`, `states_`, `probabilities_` (``{item: (classes, states)}``), `means_`
    and `variances_` (``{item: (classes,)}``), `log_likelihood_`, `n_parameters_`, `n_iter_`, `converged_`
    and `history_`. Classes without a label are numbered from the largest.

    >>> answers = {item: ["no"] * 30 + ["yes"] * 10 for item in "abc"}
    >>> LatentClass(2, random_state=0).fit(answers).weights_.round(3)
    array([0.75, 0.25])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        gaussian: Sequence[Label] | None = None,
        prior: float | BDeu | None = None,
        min_variance: float = 1e-6,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        init: Self | None = None,
        callback: Callable[[Self], object] | None = None,
        random_state: RandomLike = None,
    ):
        self.n_components, self.gaussian = n_components, gaussian
        self.prior, self.min_variance = prior, min_variance
        self.n_init, self.max_iter, self.tol = n_init, max_iter, tol
        self.init, self.callback, self.random_state = init, callback, random_state

    @single_threaded_blas()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to any table. `y`, an array or a column's name, gives the class wherever it is known.

        An unknown class is a blank. In an array -1 is one too, as in scikit-learn, unless the only other
        label is 1. A `Pipeline` hands its `y` on, so give it none to cluster without labels.
        """
        rng, X = self._begin(), open_table(X)
        named = [self.gaussian] if isinstance(self.gaussian, str | int) else self.gaussian
        self._gaussian = Labels(X.names[X.names.position(name)] for name in (() if named is None else named))
        table = encode(X, states=self._fixed_states(), sample_weight=sample_weight, skip=self._gaussian)
        table = self._with_labels(table, y, streamed=isinstance(X, Source))
        items = {name: states for name, states in table.states.items() if name != self._class_name}
        self._remember(table, items, self._gaussian)
        if self._gaussian:
            numbers = self._numbers(X, sample_weight)
            survey = Survey(numbers, self.n_components, rng)
            blocks, size = _paired(table, numbers), table.n_rows
        else:
            survey, blocks, size = None, merged_blocks(table), most_distinct_rows(table)
        self._climb(self._problem(blocks, table.total_weight, survey), size, rng)
        n_patterns = prod(table.cards[:64])
        if not (self._gaussian or self._n_labels) and self.n_parameters_ >= n_patterns:
            warn(
                f"{self.n_components} classes have {self.n_parameters_} parameters, but these items can "
                f"identify at most {n_patterns - 1}; other classes would fit as well, so use fewer"
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest of `classes_` for each row, judged by its items alone."""
        self._bound()
        classes = self.classes_
        return self._each_row(X, lambda model, block: classes[posteriors(model, block).argmax(axis=1)])

    def profiles(self) -> Report:
        """A table with a column for each class: its weight, and its distribution of each item."""
        self._bound()
        rows: list[tuple[Label, Label, np.ndarray]] = [(self._class_name, "weight", self.weights_)]
        for name, table in self.probabilities_.items():
            rows += [(name, state, column) for state, column in zip(self._states[name], table.T)]
        for name in self._gaussian:
            rows += [(name, "mean", self.means_[name]), (name, "variance", self.variances_[name])]
        items, states, values = zip(*rows)
        by_class = {f"class {label}": own for label, own in zip(self._classes, np.transpose(values).tolist())}
        return Report("Class profiles", {"item": list(items), "state": list(states), **by_class})

    @property
    def model_(self) -> BayesianNetwork:
        """The fit as a network: the class ("class", or `y`'s column) is the parent of every item."""
        self._bound()
        if self._gaussian:
            raise AttributeError(
                "a fit with Gaussian items has no model_, as a BayesianNetwork is categorical"
            )
        return self._network

    @cached_property
    def _network(self) -> BayesianNetwork:
        tables = [self.weights_, *(table.ravel() for table in self.probabilities_.values())]
        states = {self._class_name: self._classes, **self._states}
        return BayesianNetwork.from_tables(states, self._graph(len(self._classes)), np.concatenate(tables))

    def _problem(self, blocks: Blocks[Block], total_weight: float, survey: Survey | None) -> HiddenProblem:
        class_prior, item_prior = self._prior_counts()
        items = Items([len(states) for states in self._states.values()], item_prior) if self._states else None
        gaussians = DiagonalGaussians(survey, self.min_variance) if survey else None
        known = KnownClass(self._n_labels) if self._n_labels else None
        families = [family for family in (items, gaussians, known) if family]
        mixture = Mixture(self.n_components, families, class_prior, self._n_labels)

        def start(rng: np.random.Generator, restart: int) -> np.ndarray:
            parts = [items.start(rng, self.n_components)] if items else []
            if gaussians and survey:
                parts.append(gaussians.start(survey, self.n_components, rng, restart))
            if known and restart % 3 == 0:  # nearly equal classes, so that the labels decide which is which
                parts = [0.99 * part.mean(axis=0) + 0.01 * part for part in parts]
            return mixture.evenly_weighted(parts)

        return HiddenProblem(mixture, blocks, total_weight, start)

    def _graph(self, n_classes: int) -> FactorGraph:
        cards = [n_classes, *map(len, self._states.values())]
        return FactorGraph(cards, [[0], *([0, item] for item in range(1, len(cards)))], directed=True)

    def _prior_counts(self) -> tuple[float, np.ndarray | float]:
        """What the prior adds to a class's count, and to each of its items' states."""
        if self.prior is None:
            return 0.0, 0.0
        if not isinstance(self.prior, Real | BDeu):
            raise ModelError(f"prior must be None, a number or pgmfast.BDeu(...), not {self.prior!r}")
        graph = self._graph(self.n_components)
        classes, *items = graph.tables(prior_counts(self.prior, "bayes", graph, {}))
        return float(classes[0]), np.concatenate([[], *(table[0] for table in items)])

    def _with_labels(self, table: EncodedTable, y: Any, *, streamed: bool) -> EncodedTable:
        """Name the classes. If there are labels, they become the table's last column."""
        name: Label = "class"
        while name in table.states or name in self._gaussian:
            name = f"{name}_"
        if names_a_column(y):
            name = table.variables[table.variables.position(y)]
            table = table.select([*(other for other in table.variables if other != name), name])
        elif y is not None:
            if streamed:
                raise DataError("for a stream or a Dask frame, y must be the name of one of its columns")
            table = _with_known_classes(table, name, y)
        labels = table.states.get(name, States(()))
        if len(labels) > self.n_components:
            raise DataError(
                f"y has {len(labels)} labels ({listing(labels)}), but n_components is {self.n_components}; "
                "y holds the known classes, so leave it out to cluster without labels"
            )
        spare = (str(n) if labels and isinstance(labels[0], str) else n for n in count())
        unnamed = islice(
            (label for label in spare if labels.find(label) is None), self.n_components - len(labels)
        )
        self._class_name, self._classes, self._n_labels = name, States([*labels, *unnamed]), len(labels)
        return table

    def _numbers(self, X: Any, sample_weight: Any) -> NumericTable:
        return as_points(X, sample_weight=sample_weight, allow_nan=True, columns=self._gaussian)

    def _read(self, X: Any, sample_weight: Any = None) -> tuple[Blocks[Block], float]:
        X = open_table(X)
        table = encode_for(X, self._states, sample_weight=sample_weight, skip=self._gaussian)
        if self._n_labels:  # rows are judged by their items alone
            table = table.select([*self._states, self._class_name], {self._class_name: self._classes})
        if self._gaussian:
            return _paired(table, self._numbers(X, sample_weight)), table.total_weight
        return table.blocks.view(Block.of), table.total_weight

    def _layout(self) -> object:
        return super()._layout(), self._gaussian, self._classes

    def _publish(self) -> None:
        self.__dict__.pop("_network", None)
        self.weights_, parts = self._model.split(self._parameters.copy())
        self.classes_ = labels_of(np.arange(self.n_components), self._classes)
        self.states_ = dict(self._states)
        ends = np.cumsum([len(states) for states in self._states.values()], dtype=np.int64)
        self.probabilities_ = dict(zip(self._states, np.split(parts[0], ends, axis=1)))
        moments = parts[bool(self._states)].T if self._gaussian else np.empty(0)
        self.means_ = dict(zip(self._gaussian, moments))
        self.variances_ = dict(zip(self._gaussian, moments[len(self._gaussian) :]))


def compare_latent_classes(
    data: Any, n_components: Iterable[int] = range(1, 6), *, sample_weight: Any = None, **options: Any
) -> Report:
    """Fit `LatentClass` with each number of classes, and tabulate the fits. `options` go to every fit.

    The columns are n_components, log_likelihood, n_parameters, aic, bic, relative_entropy, smallest_class
    and fit, which holds the fitted estimators.
    """
    data = open_table(data)
    fits = [LatentClass(n, **options).fit(data, sample_weight=sample_weight) for n in n_components]
    columns: dict[str, list[Any]] = {
        "n_components": [fit.n_components for fit in fits],
        "log_likelihood": [fit.log_likelihood_ for fit in fits],
        "n_parameters": [fit.n_parameters_ for fit in fits],
        "aic": [fit.aic(data, sample_weight) for fit in fits],
        "bic": [fit.bic(data, sample_weight) for fit in fits],
        "relative_entropy": [fit.relative_entropy(data, sample_weight) for fit in fits],
        "smallest_class": [float(fit.weights_.min()) for fit in fits],
        "fit": fits,
    }
    return Report("Latent class models", columns)


def _paired(table: EncodedTable, numbers: NumericTable) -> Blocks[Block]:
    return table.blocks.zip(numbers.blocks).view(lambda pair: Block(*pair))


def _with_known_classes(table: EncodedTable, name: Label, y: Any) -> EncodedTable:
    """The table with `y` as its last column, unless that knows no row's class."""
    codes, labels = own_codes(as_frame({name: y}).columns[0], name)
    if len(codes) != table.n_rows:
        raise DataError(f"y has {len(codes)} labels, but there are {table.n_rows} rows")
    if -1 in labels and set(labels) != {-1, 1}:
        unknown = labels.index(-1)
        codes = np.where(codes == unknown, -1, codes - (codes > unknown))
        labels = States(labels[:unknown] + labels[unknown + 1 :])
    if not labels:
        return table
    rows = table.rows()
    rows = replace(rows, columns=[*rows.columns, codes], cards=[*rows.cards, len(labels)])
    return EncodedTable.of(table.states | {name: labels}, rows)
