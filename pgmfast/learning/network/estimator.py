"""`BayesianNetworkEstimator`: from a table, with or without blanks, to a fitted network."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pgmfast.core.errors import DataError, ModelError, warn
from pgmfast.core.factor import Axes, Factor, positions
from pgmfast.core.labels import Label, Labels
from pgmfast.core.options import as_count, check_choice
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike, as_generator, draw_seed
from pgmfast.core.rows import Rows
from pgmfast.data.encoding import encode_for
from pgmfast.data.results import filled
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Potentials
from pgmfast.learning.em import check_iteration_options
from pgmfast.learning.network.fitting import Fit, Options, add_batch, fit_tables, network_of
from pgmfast.learning.network.missingness import with_indicators
from pgmfast.learning.network.optimizers import OPTIMIZERS
from pgmfast.learning.network.posterior import posterior_sample
from pgmfast.learning.network.reading import read_batch
from pgmfast.learning.network.skeleton import find_skeleton
from pgmfast.learning.network.statistics import total_log_likelihood
from pgmfast.learning.network.sweep import refits
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.evidence import EvidenceEncoder, Given


class BayesianNetworkEstimator(BaseEstimator):
    """Learns a `BayesianNetwork` from every row of a table: by counting, or by exact EM if it has blanks.

    Parameters
    ----------
    structure
        (parent, child) pairs, every other column being a node without edges; a `BayesianNetwork`, for its
        graph and states; or a search such as `HillClimbing`. None is the graph of `init`, or else the default
        search.
    estimate
        ``"ml"``, ``"map"`` (the posterior mode) or ``"bayes"`` (the posterior mean). With blanks, ``"bayes"``
        maximises the log-likelihood plus the sum of α ln θ.
    prior
        `BDeu`, a number (every cell's Dirichlet count α) or ``{name: counts}``. The default is ``BDeu(1)``,
        plus 1 a cell for ``"map"``.
    latent
        Variables that are never observed, as ``{name: number of states, or their labels}``.
    missingness
        For columns whose blanks are not at random: ``{column: [what its being blank depends on]}``, which is
        learned, or ``{column: {state: chance of being blank}}``, which is held fixed.
    optimizer
        ``"em"``, ``"gradient"``, ``"cg"``, ``"lbfgs"`` or ``"newton"``.
    init
        A network to start from. It also fixes the variables and their states.
    n_init
        The number of starts. ``"auto"`` is 10 with a hidden variable and no `init`, and otherwise 1.
    max_iter, tol
        A run stops after `max_iter` passes, or when one accelerated cycle gains less than `tol` per unit of
        weight. ``tol=0`` runs every pass.
    random_state
        Seeds the starts and the search.
    callback
        Called with the current network after each accepted step. Returning True stops the fit.

    Attributes
    ----------
    model_
        The fitted network.
    log_likelihood_
        The total over the rows, at `model_`. With `missingness`, it includes which cells are blank.
    n_iter_, converged_, history_
        Of the best run: its passes over the data, and the objective at each accepted step.
    missingness_
        For each column in `missingness`, its chance of being blank, as a `Factor`.

    Examples
    --------
    >>> rows = {"rain": ["no"] * 2 + ["yes"] * 4, "wet": ["no", "yes", "yes", "yes", None, None]}
    >>> fit = BayesianNetworkEstimator([("rain", "wet")], estimate="ml").fit(rows)
    >>> round(fit.model_.query("rain")["yes"], 4), round(fit.log_likelihood_, 4)
    (0.6667, -5.2054)
    """

    def __init__(
        self,
        structure: Any = None,
        estimate: str = "bayes",
        prior: Any = None,
        latent: Mapping[Any, Any] | None = None,
        missingness: Mapping[Any, Any] | None = None,
        optimizer: str = "em",
        init: BayesianNetwork | None = None,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        random_state: RandomLike = None,
        callback: Callable[[BayesianNetwork], object] | None = None,
    ):
        self.structure = structure
        self.estimate = estimate
        self.prior = prior
        self.latent = latent
        self.missingness = missingness
        self.optimizer = optimizer
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a table. A class to predict is one of its columns; a `y` is left out, with a warning."""
        _warn_if_given(y)
        options = self._options()
        skeleton = find_skeleton(X, sample_weight, self.structure, self.latent, self.init, self.random_state)
        return self._adopt(fit_tables(skeleton, options))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch: exactly while all rows are complete, and by stepwise EM with blanks.

        The first call is `fit`, and settles the variables and the graph. Later batches may bring new states,
        unless a network fixed them. Once there have been blanks, `log_likelihood_` is that of the last batch.
        """
        if not hasattr(self, "model_"):
            return self.fit(X, y, sample_weight)
        _warn_if_given(y)
        options, fixed = self._options(), self.init is not None or isinstance(self.structure, BayesianNetwork)
        table = read_batch(X, sample_weight, self.model_.states, fixed=fixed)
        return self._adopt(add_batch(self._fit, table, options)) if table.total_weight > 0 else self

    @property
    def posterior_(self) -> dict[Any, np.ndarray]:
        """Each table's Dirichlet parameters, for complete data. ``"ml"`` uses the default prior here."""
        check_is_fitted(self)
        fit = self._fit
        if not fit.counts.complete:
            raise AttributeError(
                "with blanks or latent variables the posterior is no Dirichlet; use interval()"
            )
        return dict(zip(self.model_.variables, self.model_.graph.tables(fit.prior + fit.counts.observed)))

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-probability of what each row shows."""
        check_is_fitted(self)
        return self.model_.logpmf(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`, weighted if `sample_weight` is given."""
        check_is_fitted(self)
        model = self.model_
        table = encode_for(X, model.states, sample_weight=sample_weight)
        if not table.total_weight > 0:
            raise DataError("there is nothing to score: the table has no rows, or every weight is zero")
        total = table.blocks.sum(partial(total_log_likelihood, model.engine, model.potentials))
        return total / table.total_weight

    def interval(
        self,
        variables: Any,
        given: Given = None,
        confidence: float = 0.95,
        rng: RandomLike = None,
        *,
        n_draws: int | None = None,
        training_data: Any = None,
        sample_weight: Any = None,
    ) -> tuple[Factor, Factor]:
        """The equal-tailed credible interval of each cell of ``model_.query(variables, given)``: (low, high).

        It comes from `n_draws` draws of the tables: by default 4,000 independent ones for complete data, and
        otherwise 2,000 steps of data augmentation, or up to ten times as many if they mix slowly. That needs
        the rows with blanks; where the fit did not keep them, pass `training_data` and its `sample_weight`.
        """
        check_is_fitted(self)
        model, chained = self.model_, not self._fit.counts.complete
        if not isinstance(confidence, Real) or not 0 < float(confidence) < 1:
            raise ModelError(f"confidence must lie between 0 and 1, not {confidence!r}")
        n_draws = as_count("n_draws", (2000 if chained else 4000) if n_draws is None else n_draws)
        asked = positions(model.variables, model.query(variables, given).variables)  # which checks the query
        states = list(model.states.values())
        evidence = EvidenceEncoder(model.variables, states, len(states))(given)

        def answer(values: np.ndarray) -> np.ndarray:
            return model.engine.joint(Potentials(values[: model.graph.n_cells]), evidence, asked).ravel()

        draws = self._fit.draws(rng, training_data, sample_weight)
        sample = posterior_sample(answer, draws, n_draws, chained=chained)
        axes = Axes(Labels(model.variables[v] for v in asked), tuple(states[v] for v in asked))
        low, high = np.quantile(sample, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
        return Factor.over(axes, low), Factor.over(axes, high)

    def sample_imputations(
        self,
        data: Any,
        n: int,
        rng: RandomLike = None,
        *,
        training_data: Any = None,
        sample_weight: Any = None,
    ) -> list[Any]:
        """`n` copies of `data` with the blanks drawn at random, each under its own draw of the tables.

        Their spread includes the uncertainty of the tables, as Rubin's rules require, and they respect
        `missingness`. `training_data` is as for `interval`.
        """
        check_is_fitted(self)
        fit, generator = self._fit, as_generator(rng)
        # Data augmentation forgets its state at the rate of plain EM, which needs more passes than the fit.
        gap = 1 if fit.counts.complete else int(np.clip(3 * self.n_iter_, 20, 300))
        draws = islice(fit.draws(generator, training_data, sample_weight), 0, gap * as_count("n", n), gap)
        engine, tables = ExactEngine(fit.mechanism.graph), []
        with Progress("Imputations", n, unit="table") as progress:
            for values in draws:
                draw = partial(
                    _draw_blanks, engine, Potentials(values), fit.mechanism.columns, draw_seed(generator)
                )
                tables.append(filled(data, self.model_.states, draw))
                progress.advance()
        return tables

    def sweep_missingness(
        self,
        data: Any,
        column: Label,
        state: Label,
        odds_ratios: Iterable[float] = (0.25, 0.5, 1, 2, 4),
        *,
        variables: Any = None,
        given: Given = None,
        sample_weight: Any = None,
    ) -> dict[float, Factor]:
        """How an answer moves with an assumption about blanks that the data cannot check.

        For each ratio, the tables are fitted to `data` again, assuming that the odds of `column` being blank
        are that many times higher in `state` than in its other states; 1 is missing at random. The result
        maps each ratio to ``query(variables, given)``, where `variables` is `column` by default.
        """
        check_is_fitted(self)
        table = encode_for(data, self.model_.states, sample_weight=sample_weight)
        models = refits(self.model_, table, self._options(), column, state, odds_ratios)
        return {
            ratio: model.query([column] if variables is None else variables, given) for ratio, model in models
        }

    def _options(self) -> Options:
        check_choice("estimate", self.estimate, ["ml", "map", "bayes"])
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_iteration_options(1 if self.n_init == "auto" else self.n_init, self.max_iter, self.tol)
        if self.estimate == "ml" and self.prior is not None:
            raise ModelError("estimate='ml' takes no prior; use 'map' or 'bayes' with it")
        if self.callback is not None and not callable(self.callback):
            raise ModelError(f"callback must be a function of the current network, not {self.callback!r}")
        return Options(*(getattr(self, name) for name in Options._fields))

    def _adopt(self, fit: Fit) -> Self:
        run = fit.run
        self._fit = fit
        self.model_ = network_of(fit.mechanism, run.parameters)
        self.log_likelihood_, self.n_iter_, self.converged_ = run.log_likelihood, run.n_iter, run.converged
        self.history_ = np.array(run.history)
        self.missingness_ = fit.mechanism.chances(run.parameters)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _warn_if_given(y: Any) -> None:
    if y is not None:
        warn("y is left out of the network: make a class a column of X, and pass weights as sample_weight=")


def _draw_blanks(
    engine: ExactEngine, potentials: Potentials, watched: list[int], seed: int, rows: Rows
) -> Any:
    return engine.draw(potentials, with_indicators(watched, rows), seed ^ rows.first_row)[: len(rows.columns)]
