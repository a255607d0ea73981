import json
import os
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaPrior, meta_learn
from botorch_metakel import features as F
from tests.families import BOX, legendre_tasks, python, sample

FIXTURES = Path(__file__).parents[1] / "fixtures"


PROBE = """
import sys, torch
from botorch_metakel import MetaGP, MetaPrior
def probe(prior):
    unit = torch.linspace(0.05, 0.95, 5).double()[:, None].repeat(1, len(prior.space))
    X = prior.space.snap(prior.space.from_unit(unit))
    Y = prior.mean()(X[:2])[:, None] + torch.tensor([[0.1], [0.2]]).double()
    return torch.stack(prior.confidence().interval(MetaGP(X[:2], Y, prior), X)).tolist()
"""


exec(PROBE, scope := {})


probe = scope["probe"]


def cube(X):
    return (X / 6) ** 3


def every_kind():
    return F.JoinedFeatures(
        [
            F.LegendreFeatures(BOX, 6),
            F.ConstantFeatures(),
            F.ColumnFeatures(F.CosineFeatures(BOX, 2), [0]),
            F.RandomFourierFeatures(BOX, 2, [0.05], group_by="frequency"),
            F.IndicatorFeatures(7),
            F.CallableFeatures(cube, [1], name="cube"),
        ]
    )


def test_a_fresh_process_predicts_identically(certified, mixed, tmp_path):
    certified.save(tmp_path / "a.json")
    mixed.save(tmp_path / "b.json")
    script = PROBE + "print([probe(MetaPrior.load(path)) for path in sys.argv[1:]])"
    assert json.loads(python("-c", script, tmp_path / "a.json", tmp_path / "b.json")) == [
        probe(certified),
        probe(mixed),
    ]
    assert MetaPrior.load(tmp_path / "b.json").to_json() == mixed.to_json()


@pytest.mark.filterwarnings("ignore:.*neither noise_std nor replicates")
@pytest.mark.parametrize("name", ["certified", "adaptive"])
def test_version_1_files_still_open_whole(name):
    """Never regenerate these fixtures: they stand for users' files."""
    path = FIXTURES / f"v1_{name}.json"
    expected = json.loads((FIXTURES / "v1_expected.json").read_text())[name]
    prior = MetaPrior.load(path, {"cube": cube})
    X = torch.tensor(expected["X"], dtype=torch.float64)
    assert_close(prior.mean()(X).tolist(), expected["mean"])
    assert_close(prior.kernel()(X).to_dense().tolist(), expected["kernel"])
    assert torch.tensor(probe(prior)).isfinite().all()
    assert probe(MetaPrior.from_json(prior.to_json(), {"cube": cube})) == probe(prior)
    assert prior.guarantee.startswith("No guarantee")  # this certified one estimated its noise
    assert prior.settings.items() >= json.loads(path.read_text())["settings"].items()


def test_a_missing_function_is_named():
    prior = meta_learn(
        legendre_tasks(5), features=every_kind(), mode="certified", noise_std=0.05, norm_bound=9
    )
    with pytest.raises(ValueError, match="functions={'cube': function}"):
        MetaPrior.from_json(prior.to_json())


def test_every_dictionary_is_saved():
    prior = meta_learn(
        legendre_tasks(5), features=every_kind(), mode="certified", noise_std=0.05, norm_bound=9
    )
    X, _ = sample(prior, 5)
    assert torch.equal(
        MetaPrior.from_json(prior.to_json(), {"cube": cube}).features(X), prior.features(X)
    )


def test_float32_priors_come_back_the_same():
    prior = meta_learn([(X.float(), Y.float()) for X, Y in legendre_tasks(5)], bounds=BOX)
    X, Y = (part[:3].float() for part in legendre_tasks(1)[0])
    assert_close(
        *(
            MetaGP(X, Y, p).marginals(BOX.float())
            for p in (prior, MetaPrior.from_json(prior.to_json()))
        ),
        rtol=0,
        atol=0,
    )


def test_a_failed_save_leaves_the_old_file(certified, tmp_path, monkeypatch):
    (path := tmp_path / "prior.json").write_text("old")
    nameless = MetaPrior.from_weights(F.CallableFeatures(cube, [1], bounds=BOX), [1], 1, 1)
    with pytest.raises(ValueError, match="holds no code"):
        nameless.save(path)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        certified.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_broken_file_is_refused_with_its_cause(prior):
    text, data = prior.to_json(), json.loads(prior.to_json())
    cases = [
        (text[:-20], "truncated"),
        (b"\x80\x04\x95pickle", "not a saved prior"),
        ("[" * 10**5, "not a saved prior"),
        ('{"a": 1}', "not a saved prior"),
        ({**data, "version": 5}, "version 5.*Upgrade"),
        ({**data, "version": "2"}, "damaged"),
        ({**data, "mode": {"name": "other"}}, "damaged"),
        ({**data, "features": {"kind": "os.system", "command": "true"}}, "damaged"),
        ({**data, "eta": data["eta"][1:]}, "damaged"),
        ({**data, "amplitude": float("nan")}, "number NaN"),
        *(
            ({k: v for k, v in data.items() if k != key}, "damaged")
            for key in ("space", "eta", "settings")
        ),
    ]
    for case, message in cases:
        with pytest.raises(ValueError, match=message):
            MetaPrior.from_json(json.dumps(case) if isinstance(case, dict) else case)
