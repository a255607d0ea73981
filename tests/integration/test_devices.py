"""Nothing mixes devices. test_cuda.py does the same on a real one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from botorch_metakel import (
    LegendreFeatures,
    MetaGP,
    MetaPrior,
    MetaUCB,
    Space,
    meta_learn,
    predict,
    read_tasks,
    suggest,
)
from tests.described import history, ligand_table, sized_tasks
from tests.elsewhere import ELSEWHERE, Devices
from tests.families import BOX, MIXED, TRADE, legendre_tasks, mixed_table, read, trade_table
from tests.ridges import RIDGE, ridge_tables

pytestmark = [
    pytest.mark.filterwarnings("ignore:In this history", "ignore:The new results do not"),
    pytest.mark.usefixtures("rough_search"),
]


@pytest.fixture(autouse=True)
def devices():
    # Otherwise a moved parameter would keep its class, which is what marks its device.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    with Devices():
        yield
    torch.__future__.set_overwrite_module_params_on_conversion(False)


def moved(tasks):
    return replace(tasks, pairs=[(X.to(ELSEWHERE), Y.to(ELSEWHERE)) for X, Y in tasks])


def certified():
    pairs = [(X.to(ELSEWHERE), Y.to(ELSEWHERE)) for X, Y in legendre_tasks(30)]
    return meta_learn(pairs, features=LegendreFeatures(BOX, 8), mode="certified", noise_std=0.05)


LEARNERS = {
    "adaptive": lambda: meta_learn(moved(read(mixed_table(4, 20), space=MIXED))),
    "certified": certified,
    "own dictionary": lambda: meta_learn(
        [(X.to(ELSEWHERE), Y.to(ELSEWHERE)) for X, Y in legendre_tasks(4)],
        features=LegendreFeatures(BOX, 4),
    ),
    "labels described": lambda: meta_learn(
        moved(read_tasks(history(), descriptors={"ligand": ligand_table()}))
    ),
    "tasks described": lambda: meta_learn(moved(sized_tasks())).given(
        {"size": 300, "colour": 0, "halide": "Br"}
    ),
    "unknown and carried": lambda: meta_learn(
        moved(read_tasks(ridge_tables(0.2), space=RIDGE))
    ).over(Space.from_dicts([{"name": "x", "type": "float", "bounds": [0, 2]}])),
}


def test_the_pretence_catches_what_cuda_would():
    there = torch.ones(2, device=ELSEWHERE)
    assert (there[torch.tensor([0])] * torch.tensor(2.0)).device == ELSEWHERE
    for mistake in [
        lambda: there + torch.ones(2),
        lambda: torch.ones(2)[there > 0],
        lambda: torch.cat([there, torch.ones(1)]),
        there.numpy,
    ]:
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()


@pytest.mark.parametrize("kind", LEARNERS)
def test_learning_conditioning_suggesting_and_loading(kind):
    prior = LEARNERS[kind]()
    assert prior.eta.device == ELSEWHERE and prior.summary()
    rows = prior.space.decode(prior.space.sample(7))
    results = rows.assign(y=np.sin(np.arange(7.0)) / 10)
    name = prior.space.names[-1]
    assert len(suggest(prior, results[:3], q=2, where=f"{name} >= 0.1")) == 2
    assert len(suggest(prior, results[:3], q=2, candidates=rows)) == 2

    loaded = MetaPrior.from_json(prior.to_json())
    assert np.allclose(predict(prior, results[:3], rows), predict(loaded, results[:3], rows))
    X = prior.space.sample(7).to(ELSEWHERE)
    Y = torch.zeros(7, 1, dtype=torch.float64, device=ELSEWHERE)
    for own in (prior, loaded):
        model = MetaGP(X[:2], Y[:2], own).condition_on_observations(X[2:4], Y[2:4])
        assert MetaUCB(model, X_pending=X[4:5])(X[None, 5:]).device == ELSEWHERE
        assert own.confidence().interval(model, X)[0].device == ELSEWHERE
    assert prior.covar_module()(X).to_dense().device == ELSEWHERE


def test_several_outcomes():
    goals = {"objective": ["gain", "cost"], "maximize": [True, False]}
    priors = meta_learn([moved(tasks) for tasks in read_tasks(trade_table(), space=TRADE, **goals)])
    results = trade_table()[:3].drop(columns="task")
    assert len(suggest(priors, results, where=["cost <= 5", "x + z <= 1"])) == 1
