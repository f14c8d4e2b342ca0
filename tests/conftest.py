from pathlib import Path

import pytest

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def public_data():
    """The folder of public networks, files and tables, which is not part of the repository."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data set is not at ../shared/data")
    return PUBLIC_DATA
