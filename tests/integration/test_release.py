"""What users saved or wrote with an earlier release still works. fixtures/make.py saved it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.storage.sqa_store.db import init_engine_and_session_factory
from torch.testing import assert_close

from benchmarks.stopping import search
from botorch_metakel import LegendreFeatures, MetaGP, MetaPrior, StoppingRule, meta_learn
from botorch_metakel.ax import refit
from botorch_metakel.prior import load_priors
from botorch_metakel.search import stopping
from botorch_metakel.tables import read_space
from tests.families import BOX, MIXED, legendre_tasks, mixed_table, read
from tests.fixtures import searches
from tests.fixtures.make import answers, described
from tests.public import arguments, documented_paths

pytestmark = pytest.mark.filterwarnings("ignore:.*as if they were in other units")


FOLDERS = sorted(path for path in Path(__file__).parents[1].glob("fixtures/v*") if path.is_dir())


modes = pytest.mark.parametrize("mode", ["adaptive", "certified"])


@pytest.fixture(params=FOLDERS, ids=lambda path: path.name)
def folder(request):
    return request.param


def recorded(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


def medians(predictions):
    """Of `predict`'s columns for one outcome, the predictions, and then any predicted costs."""
    return tensor(predictions)[..., ::3]


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


SEARCHED = Path(__file__).parents[1] / "fixtures" / "v2"


SEARCHES = json.loads((SEARCHED / "searches.json").read_text())


@modes
def test_a_saved_prior_holds_what_was_learned(folder, mode):
    expected = recorded(folder, mode)
    prior = MetaPrior.load(folder / f"{mode}.json")
    found = answers(prior, pd.DataFrame(expected["results"]), pd.DataFrame(expected["rows"]))
    assert prior.mode == mode
    # Measured widths may change, and version 1 saved less than today's model of a new task needs.
    names = ["eta", "mean", "kernel"]
    names += ["interval"] if mode == "certified" else []
    names += ["posterior"] if mode == "certified" or folder.name != "v1" else []
    for name in names:
        assert_close(tensor(found[name]), tensor(expected[name]), rtol=1e-7, atol=1e-7, msg=name)


def test_a_saved_prior_is_written_again_without_digests_of_its_results():
    path = SEARCHED.with_name("v3_released") / "adaptive.json"
    digests = json.loads(path.read_text())["settings"]["fingerprints"]
    assert digests and not any(f'"{key}"' in MetaPrior.load(path).to_json() for key in digests)


@modes
def test_a_saved_state_replaces_all_that_another_prior_gave_a_model(folder, mode):
    expected = recorded(folder, mode)
    if mode == "adaptive":
        other = meta_learn(read(mixed_table(5, points=25), space=MIXED))
    else:
        options = {"features": LegendreFeatures(BOX, 8), "noise_std": 0.2, "norm_bound": 9}
        other = meta_learn(legendre_tasks(5, seed=1), mode="certified", **options)
    results = pd.DataFrame(expected["results"])
    data = other.space.encode(results), tensor(results[["y"]].to_numpy())
    points = other.space.encode(pd.DataFrame(expected["rows"]))
    saved = MetaGP(*data, MetaPrior.load(folder / f"{mode}.json")).marginals(points)
    model = MetaGP(*data, other)
    assert not torch.allclose(model.marginals(points)[1], saved[1])
    model.load_state_dict(torch.load(folder / f"{mode}_state.pt", weights_only=True))
    assert_close(model.marginals(points), saved)


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda path: path.name)
def test_a_saved_stopping_rule_meets_the_search_that_it_was_certified_for(folder):
    """If the search has changed on purpose, raise `stopping.POLICY`."""
    expected = recorded(folder, "stopping")
    rule = StoppingRule.load(folder / "stopping.json")
    table = pd.DataFrame(expected["table"])
    if rule.prior.stopping.policy == stopping.POLICY:
        assert search(rule, table, 1).index.tolist() == expected["tried"]
    else:
        with pytest.raises(ValueError, match="Certify it again"):
            rule.should_stop(None, table)


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda path: path.name)
def test_saved_outcomes_descriptors_and_carried_priors(folder):
    for name, expected in recorded(folder, "stated").items():
        found = described(load_priors(folder / f"{name}.json"))
        assert_close(medians(found), medians(expected), msg=name)


@pytest.mark.parametrize(
    "old", SEARCHES["searches"], ids=lambda old: f"{old['prior']}-{old['task']}"
)
def test_a_saved_prior_repeats_its_searches(old):
    found = searches.search(load_priors(SEARCHED / f"{old['prior']}.json"), old["task"], old["q"])
    assert found["tried"] == old["tried"]
    assert_close(medians(found["predictions"]), medians(old["predictions"]), rtol=1e-6, atol=1e-6)


def test_a_stock_models_saved_state_loads():
    prior = MetaPrior.load(SEARCHED / "given_noise.json")
    model = searches.stock_model(prior)
    model.load_state_dict(torch.load(SEARCHED / "stock_state.pt", weights_only=True))
    assert_close(model.posterior(prior.space.sample(4)).mean[:, 0], tensor(SEARCHES["stock"]))


def test_a_saved_space(folder):
    assert read_space(folder / "space.json") == MIXED


@pytest.mark.parametrize("kind", ["json", "db"])
def test_a_saved_ax_client_goes_on(folder, kind, tmp_path):
    path = shutil.copy(folder / f"ax_client.{kind}", tmp_path)
    if kind == "json":
        client = Client.load_from_json_file(path)
    else:
        init_engine_and_session_factory(url=f"sqlite:///{path}", force_init=True)
        client = Client.load_from_database("saved", StorageConfig(url=f"sqlite:///{path}"))
    expected = recorded(folder, "ax")
    assert client.summarize()[["x0"]].to_dict("records") == expected["points"]
    refit(client)
    mean, error = expected["prediction"]
    slack = error if folder.name == "v1" else 1e-6
    assert client.predict([{"x0": 3.0}])[0]["y"][0] == pytest.approx(mean, abs=slack)
    assert list(client.get_next_trials(1)) == [3]


def test_released_names_take_the_same_arguments(folder):
    for path, old in json.loads((folder / "api.json").read_text()).items():
        new = arguments(path)
        assert new["positional"][: len(old["positional"])] == old["positional"], path
        assert set(old["keywords"]) <= set(new["keywords"]), path
        assert set(new["required"]) <= set(old["required"]), path


def test_every_path_in_the_reference_imports():
    paths = documented_paths()
    assert {"botorch_metakel:suggest", "botorch_metakel.bandits:Bandit.pulls"} <= set(paths)
    for path in paths:
        arguments(path)
