"""Density estimation on the binary benchmark sets, beside the published test log-likelihoods.

    python benchmarks/twenty_datasets.py FOLDER [NAME ...]

FOLDER holds NAME.train.csv.gz, NAME.valid.csv.gz, NAME.test.csv.gz and results.csv. Models are fitted on the
training split and chosen on the validation split; the test split is only reported.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

import pgmfast as pf

TREE_SIZES = 2, 5, 10, 20, 30
ENSEMBLE = 6  # rounds of models from different starts


class Candidate(NamedTuple):
    name: str
    valid: np.ndarray  # each row's log-likelihood
    test: np.ndarray
    seconds: float = 0.0


def fitted(name, estimator, train, valid, test):
    start = time.perf_counter()
    estimator.fit(train)
    seconds = time.perf_counter() - start
    return Candidate(name, estimator.score_samples(valid), estimator.score_samples(test), seconds)


def best(candidates):
    return max(candidates, key=lambda candidate: candidate.valid.mean())


def stacked(candidates):
    """The average of the models, with the weights that EM finds best for the validation split."""
    valid, test = np.array([c.valid for c in candidates]), np.array([c.test for c in candidates])
    weights = np.full((len(candidates), 1), 1 / len(candidates))
    likelihoods = softmax(valid, axis=0)
    for _ in range(100):
        weights *= likelihoods @ (1 / (weights.T @ likelihoods)).T / valid.shape[1]
    return Candidate("average", logsumexp(valid, axis=0, b=weights), logsumexp(test, axis=0, b=weights))


def others(train, valid, test):
    """Learned networks, and large, quickly fitted mixtures, which overfit alone but average well."""
    frame = train.to_pandas()
    for seed in range(ENSEMBLE):
        options = {"n_init": 1, "max_iter": 60, "tol": 0, "random_state": seed}
        yield fitted("48 trees", pf.TreeMixture(48, shrinkage=5, **options), train, valid, test)
        yield fitted("200 classes", pf.LatentClass(200, prior=0.1, **options), train, valid, test)
        for order, score in enumerate(["bdeu", "k2"] * 2):  # the columns' order leads a search elsewhere
            network = pf.BayesianNetworkEstimator(pf.HillClimbing(score=score), prior=0.5, random_state=seed)
            shuffled = frame.sample(frac=1, axis="columns", random_state=4 * seed + order)
            yield fitted(f"{score} network", network, shuffled, valid, test)


def study(folder, name, published):
    paths = (folder / f"{name}.{split}.csv.gz" for split in ("train", "valid", "test"))
    splits = [pf.Dataset(np.loadtxt(path, np.int8, delimiter=",")) for path in paths]
    trees = [fitted(f"{size} trees", pf.TreeMixture(size, random_state=0), *splits) for size in TREE_SIZES]
    singles = [*trees, *others(*splits)]
    tree, single, overall = best(trees), best(singles), best([*singles, stacked(singles)])
    print(
        f"| {name} | {tree.test.mean():.3f} ({tree.name}) | {published['MT']:.2f} "
        f"| {max(candidate.seconds for candidate in trees):.1f} s | {single.test.mean():.3f} ({single.name}) "
        f"| {overall.test.mean():.3f} ({overall.name}) | {published.max():.2f} ({published.idxmax()}) |",
        flush=True,
    )


def main(folder, *names):
    published = pd.read_csv(Path(folder) / "results.csv", index_col="data")
    print("| Data | TreeMixture | Published MT | Longest fit | Best single | Best of all | Best published |")
    print("|---" * 7 + "|")
    for name in names or published.index:
        study(Path(folder), name, published.loc[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
