"""Clusters and anomalies in real data: the wines that ship with scikit-learn, with cells blanked."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import pgmfast as pf

wines, cultivar = load_wine(return_X_y=True)
rng = np.random.default_rng(0)

# Clusters, from measurements of which a tenth are blank.
patchy = np.where(rng.random(wines.shape) < 0.1, np.nan, wines)
mixture = pf.GaussianMixture(3, covariance_type="diag", n_init=10, random_state=0).fit(patchy)
agreement = adjusted_rand_score(cultivar, mixture.predict(patchy))
print(f"Gaussian mixture against the true cultivars: adjusted Rand index {agreement:.2f}")

# The same as latent classes of low, middle and high values.
levels = pf.Dataset(patchy, bins=3)
classes = pf.LatentClass(3, random_state=0).fit(levels)
print(f"Latent classes: {adjusted_rand_score(cultivar, classes.predict(levels)):.2f}")

# Anomalies: learn two cultivars. A threshold set by leaving each wine out also holds on new ones.
known = rng.permutation(wines[cultivar < 2])
density = pf.KernelDensity().fit(known[:90])
threshold = np.quantile(density.loo_scores(), 0.05)
for name, new in [("the same two cultivars", known[90:]), ("the third", wines[cultivar == 2])]:
    print(f"Flagged among new wines of {name}: {np.mean(density.score_samples(new) < threshold):.0%}")
