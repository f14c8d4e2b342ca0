"""Inputs that several benchmarks share, and peers' objects for the same models."""

import gzip

import numpy as np
import pytest

import pgmfast as pf


def simulate(public_data, name, n_rows, blanks=0.0):
    """A standard network, and a pandas frame of categoricals drawn from it."""
    network = pf.read_model(public_data / "networks" / f"{name}.bif.gz")
    frame, rng = network.sample(n_rows, rng=0).to_pandas(), np.random.default_rng(0)
    for column in frame.columns if blanks else []:
        frame[column] = frame[column].mask(rng.random(n_rows) < blanks)
    return network, frame


def agrum_engine(public_data, name, folder):
    """pyAgrum's LazyPropagation on one thread, which is its faster setting here."""
    gum = pytest.importorskip("pyagrum")
    plain = folder / f"{name}.bif"
    plain.write_bytes(gzip.decompress((public_data / "networks" / f"{name}.bif.gz").read_bytes()))
    try:
        engine = gum.LazyPropagation(gum.loadBN(str(plain)))
    except gum.GumException:
        pytest.skip("pyAgrum cannot read this file")
    engine.setNumberOfThreads(1)
    return engine
