"""Denoise a binary image with an Ising prior, and learn that prior back from the image."""

import numpy as np

import pgmfast as pf

SHAPE, COUPLING, FLIP_CHANCE = (256, 256), 0.7, 0.15


def main() -> None:
    rng = np.random.default_rng(0)
    clean = pf.Ising.lattice(SHAPE, COUPLING).gibbs(60, rng=rng)  # a short run from noise leaves blobs
    noisy = np.where(rng.random(SHAPE) < FLIP_CHANCE, -clean, clean)

    # A pixel that shows y multiplies the odds of being y by (1 - flip) / flip, which is a field.
    field = noisy * np.log((1 - FLIP_CHANCE) / FLIP_CHANCE) / 2
    posterior = pf.Ising.lattice(SHAPE, COUPLING, field)
    images = {
        "noisy": noisy,
        "most probable image": posterior.mpe().assignment,
        "most probable pixels": np.sign(
            posterior.simulate(1001, init=noisy, rng=rng, burn_in=100).site_means
        ),
    }
    for name, image in images.items():
        print(f"{name:>20}: {np.mean(image != clean):.1%} of pixels wrong")

    # With one coupling for all bonds, a single image is enough to learn from.
    learned = pf.IsingEstimator("lattice", tied=True).fit(clean[None]).model_
    print(
        f"learned coupling {learned.couplings[0, 1]:.3f} (true {COUPLING}), field {learned.field[0, 0]:.3f}"
    )


if __name__ == "__main__":
    main()
