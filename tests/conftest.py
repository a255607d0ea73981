import os

import pytest
import torch
from hypothesis import settings

from botorch_metakel import LegendreFeatures, meta_learn, read_tasks
from botorch_metakel.cli import main
from tests.families import (
    BOX,
    LAB,
    MIXED,
    TRADE,
    bowl_tasks,
    lab_table,
    legendre_tasks,
    mixed_table,
    read,
    trade_table,
)
from tests.kernels import CUBE, base_kernels, kernel_tasks
from tests.priced import history
from tests.search.samples import GOALS

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
# The matrices are small, and the test workers and their subprocesses share the cores.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    """BoTorch has its hypervolume code in Python too, and compiling the C++ takes a minute."""
    monkeypatch.setattr("botorch.acquisition.multi_objective.logei._load_attempted", True)


@pytest.fixture
def rough_search(monkeypatch):
    """For tests of whether suggestions are valid, and not of how good they are."""
    for name, value in [("_RAW_SAMPLES", 64), ("_RESTARTS", 2), ("_ITERATIONS", 1)]:
        monkeypatch.setattr(f"botorch_metakel.search.optimize.{name}", value)


@pytest.fixture(scope="session")
def certified():
    features = LegendreFeatures(BOX, 8)
    return meta_learn(legendre_tasks(50), features=features, mode="certified", noise_std=0.05)


@pytest.fixture(scope="session")
def adaptive():
    return meta_learn(bowl_tasks(10), bounds=[[0.0, 10.0], [2.0, 30.0]])


@pytest.fixture(scope="session")
def with_kernels():
    return meta_learn(kernel_tasks(mean=True), bounds=CUBE, features=base_kernels())


@pytest.fixture(scope="session")
def mixed():
    return meta_learn(read(mixed_table(8), space=MIXED))


@pytest.fixture(scope="session")
def priced():
    return meta_learn(history())


@pytest.fixture(params=["certified", "adaptive"])
def prior(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def trade_offs():
    return meta_learn(read_tasks(trade_table(), space=TRADE, **GOALS))


@pytest.fixture(scope="session")
def lab():
    return meta_learn(read_tasks(lab_table(), objective="strength", space=LAB))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds runs.csv, and checks its status."""
    monkeypatch.chdir(tmp_path)
    mixed_table(5).to_csv("runs.csv", index=False)

    def run(*arguments, status=0):
        assert main(arguments) == status
        return capsys.readouterr()

    return run
