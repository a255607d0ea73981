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
from botorch.models import SingleTaskGP
from torch.testing import assert_close

from benchmarks.stopping import search
from botorch_metakel import (
    LegendreFeatures,
    MetaGP,
    MetaPrior,
    StoppingRule,
    meta_learn,
    suggest,
)
from botorch_metakel.ax import refit
from botorch_metakel.notes import collected
from botorch_metakel.prior import load_priors
from botorch_metakel.search import stopping
from botorch_metakel.tables import read_space
from tests.families import BOX, MIXED, bowl_tasks, legendre_tasks, mixed_table, read
from tests.fixtures.make import answers, described, stock_model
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


FIXTURES = FOLDERS[0].parent


@modes
def test_a_saved_prior_holds_what_was_learned(folder, mode):
    expected = recorded(folder, mode)
    prior = MetaPrior.load(folder / f"{mode}.json")
    found = answers(prior, pd.DataFrame(expected["results"]), pd.DataFrame(expected["rows"]))
    assert prior.mode == mode
    # An adaptive prior's model of a new task, and so its picks and widths, may change.
    names = ["eta", "mean", "kernel"]
    names += ["interval", "posterior"] if mode == "certified" else []
    for name in names:
        assert_close(tensor(found[name]), tensor(expected[name]), rtol=1e-7, atol=1e-7, msg=name)


@pytest.mark.parametrize("name", ["adaptive", "costs"])
def test_a_saved_prior_is_written_again_without_digests_of_its_results(name):
    path = FIXTURES / "v3_released" / f"{name}.json"
    assert "fingerprints" in path.read_text()
    assert "fingerprints" not in MetaPrior.load(path).to_json()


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


def numbers(entry):
    """All the numbers in some JSON."""
    if isinstance(entry, dict | list):
        parts = entry.values() if isinstance(entry, dict) else entry
        return {number for part in parts for number in numbers(part)}
    return {entry} if isinstance(entry, float) else set()


def without(entry, keys):
    if isinstance(entry, dict):
        return {key: without(part, keys) for key, part in entry.items() if key not in keys}
    return [without(part, keys) for part in entry] if isinstance(entry, list) else entry


PRIORS = [
    path
    for folder in FOLDERS
    for path in sorted(folder.glob("*.json"))
    if '"botorch_metakel.prior"' in path.read_text()[:99]
]
every_prior = pytest.mark.parametrize("path", PRIORS, ids=lambda p: f"{p.parent.name}-{p.stem}")


@every_prior
def test_every_learned_number_of_a_saved_prior_is_kept(path):
    old = json.loads(path.read_text())
    tuned = {"tuning", "inflations", "slopes"}
    # Up to version 2, "noise" was twice a new task's.
    learned = without(old, tuned if old["version"] > 2 else {*tuned, "noise"})
    assert numbers(learned) <= numbers([json.loads(p.to_json()) for p in load_priors(path)])


@every_prior
def test_a_saved_prior_is_searched_as_it_is_after_saving_it_again(path):
    priors = load_priors(path)
    again = [MetaPrior.from_json(prior.to_json()) for prior in priors]
    candidates = priors[0].space.decode(priors[0].space.sample(40))
    with collected():
        assert suggest(priors, None, 2, candidates).equals(suggest(again, None, 2, candidates))


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda path: path.name)
def test_priors_from_version_3_on_predict_as_they_did(folder):
    for name, expected in recorded(folder, "stated").items():
        found = described(load_priors(folder / f"{name}.json"))
        assert_close(medians(found), medians(expected), rtol=0.05, atol=0.05, msg=name)


def test_a_stock_models_saved_state_loads():
    prior = MetaPrior.load(FIXTURES / "v2" / "given_noise.json")
    modules = {"covar_module": prior.covar_module(), "mean_module": prior.mean()}
    model = SingleTaskGP(*bowl_tasks(1, points=8, seed=7)[0], **modules)
    model.load_state_dict(torch.load(FIXTURES / "v2" / "stock_state.pt", weights_only=True))
    expected = json.loads((FIXTURES / "v2" / "searches.json").read_text())["stock"]
    assert_close(model.posterior(prior.space.sample(4)).mean[:, 0], tensor(expected))


def test_the_saved_state_of_a_model_with_a_priors_modules_loads():
    folder = FIXTURES / "v4"
    prior = MetaPrior.load(folder / "kernels.json")
    model = stock_model(prior)
    model.load_state_dict(torch.load(folder / "stock_state.pt", weights_only=True))
    found = model.posterior(prior.space.sample(4)).mean[:, 0]
    assert_close(found, tensor(recorded(folder, "stock")))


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
    assert client.predict([{"x0": 3.0}])[0]["y"][0] == pytest.approx(mean, abs=error)
    assert list(client.get_next_trials(1)) == [3]


def test_released_names_take_the_same_arguments(folder):
    for path, old in json.loads((folder / "api.json").read_text()).items():
        if path == "botorch_metakel:MetaPrior":  # Its constructor needed an internal class.
            continue
        new = arguments(path)
        assert new["positional"][: len(old["positional"])] == old["positional"], path
        assert set(old["keywords"]) <= set(new["keywords"]), path
        assert set(new["required"]) <= set(old["required"]), path


def test_every_path_in_the_reference_imports():
    paths = documented_paths()
    assert {"botorch_metakel:suggest", "botorch_metakel.bandits:Bandit.pulls"} <= set(paths)
    for path in paths:
        arguments(path)
