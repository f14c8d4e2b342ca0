"""The main job on a made-up clinic: ``python -m pgmfast.demo``."""

import time

import numpy as np

from pgmfast.data.dataset import Dataset
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.cpt import CPT

_NO_YES = ["no", "yes"]


def clinic_network() -> BayesianNetwork:
    """A small network about coughs. Its numbers are made up."""
    by_smoker_and_flu = [[[0.95, 0.05], [0.3, 0.7]], [[0.6, 0.4], [0.1, 0.9]]]
    by_season_and_vaccine = [[[0.98, 0.02], [0.99, 0.01]], [[0.65, 0.35], [0.9, 0.1]]]
    return BayesianNetwork(
        [
            CPT("age", ["young", "middle", "old"], [0.3, 0.45, 0.25]),
            CPT("season", ["summer", "winter"], [0.5, 0.5]),
            CPT("smoker", _NO_YES, [[0.85, 0.15], [0.65, 0.35], [0.8, 0.2]], parents=["age"]),
            CPT("vaccinated", _NO_YES, [[0.8, 0.2], [0.6, 0.4], [0.25, 0.75]], parents=["age"]),
            CPT("flu", _NO_YES, by_season_and_vaccine, parents=["season", "vaccinated"]),
            CPT("cough", _NO_YES, by_smoker_and_flu, parents=["smoker", "flu"]),
            CPT("fever", ["none", "mild", "high"], [[0.9, 0.08, 0.02], [0.15, 0.35, 0.5]], parents=["flu"]),
            CPT("off_work", _NO_YES, [[0.95, 0.05], [0.6, 0.4], [0.1, 0.9]], parents=["fever"]),
        ]
    )


def clinic_survey(n_rows: int = 20_000, blank: float = 0.2, rng: int = 0) -> Dataset:
    """Rows drawn from `clinic_network`, with a share `blank` of the cells left blank at random."""
    network, generator = clinic_network(), np.random.default_rng(rng)
    drawn = network.sample(n_rows, rng=generator)
    columns = {
        name: np.where(generator.random(n_rows) < blank, None, drawn[name]) for name in drawn.variables
    }
    return Dataset(columns, states=network.states)


def main() -> None:
    from pgmfast import BayesianNetworkEstimator

    survey, truth = clinic_survey(), clinic_network()
    print(f"A survey with a fifth of its cells blank:\n{survey}\n")

    start = time.perf_counter()
    fit = BayesianNetworkEstimator(random_state=0).fit(survey)
    print(f"Learned the graph and its tables from every row in {time.perf_counter() - start:.2f} s:")
    print(*(f"  {parent} -> {child}" for parent, child in fit.model_.edges), sep="\n")

    given = {"cough": "yes", "season": "winter"}
    low, high = fit.interval("flu", given=given, rng=0)
    print(f"\nP(flu | a cough in winter) = {fit.model_.query('flu', given)['yes']:.3f}", end=", ")
    print(f"95% interval {low['yes']:.3f} to {high['yes']:.3f}", end="; ")
    print(f"the survey was drawn with {truth.query('flu', given)['yes']:.3f}")

    print("\nThe first rows, with their blanks [filled] at the most probable joint state:")
    filled = fit.model_.impute(survey[:5])
    for name in survey.variables:
        cells = (f"[{guess}]" if seen is None else seen for seen, guess in zip(survey[name], filled[name]))
        print(f"  {name:<12}", *(f"{cell:<9}" for cell in cells))


if __name__ == "__main__":
    main()
