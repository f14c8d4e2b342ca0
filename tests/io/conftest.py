import pytest

import pgmfast as pf


@pytest.fixture
def read(tmp_path):
    """Read a model from text, as a file with the given suffix."""

    def read_as(suffix, text):
        path = tmp_path / f"model.{suffix}"
        path.write_bytes(text.encode())
        return pf.read_model(path)

    return read_as


@pytest.fixture
def round_trip(tmp_path):
    def write_and_read(model, suffix):
        pf.write_model(model, tmp_path / f"saved.{suffix}")
        return pf.read_model(tmp_path / f"saved.{suffix}")

    return write_and_read
