import pytest

from botorch_metakel import meta_learn
from botorch_metakel.optuna import read_studies
from tests.optuna.networks import past


@pytest.fixture(scope="session")
def tuned():
    return meta_learn(read_studies(past()))
