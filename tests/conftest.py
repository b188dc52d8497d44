import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already run on every core


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the course's digits and weights and the penguins, which are not committed."""
    directory = os.environ.get("GLASSGRAD_DATA")
    if not directory:
        pytest.skip(
            "set GLASSGRAD_DATA to the directory that holds ex4data1.mat to run the tests on real data"
        )
    return Path(directory)


@pytest.fixture(scope="session")
def digits(data_directory):
    """The course's trained 400-25-10 network, its 5,000 digits and their one-hot targets."""
    from scipy.io import loadmat

    import nn

    data = loadmat(data_directory / "ex4data1.mat")
    return nn.load(data_directory / "ex4weights.mat"), data["X"], nn.one_hot(data["y"])
