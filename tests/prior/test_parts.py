from dataclasses import FrozenInstanceError, replace

import pytest
import torch

from botorch_metakel import MetaPrior


def test_the_norm_bound_for_a_length_of_coefficients_is_tight(certified):
    kept = certified.eta > 0
    coefficients = 5 * torch.nn.functional.normalize(torch.randn(2000, int(kept.sum())), dim=-1)
    norms = (coefficients.square() / certified.eta[kept]).sum(-1).sqrt()
    assert 0.99 < norms.max() / certified.norm_bound_for(5) <= 1


def test_replacing_a_view_changes_that_part_alone(adaptive):
    doubled = replace(adaptive, eta=2 * adaptive.eta)
    assert torch.equal(doubled.basis.eta, 2 * adaptive.eta)
    assert doubled.basis.features is adaptive.features
    assert doubled.provenance == adaptive.provenance


def test_replaced_settings_steer_the_prior_and_come_back_whole(adaptive):
    settings = {**adaptive.settings, "cold": True, "mine": 1}
    changed = replace(adaptive, settings=settings)
    assert changed.is_cold
    assert MetaPrior.from_json(changed.to_json()).settings == settings


def test_a_prior_can_be_built_from_its_views(prior):
    views = ["features", "eta", "mean_weights", "amplitude", "noise_std", "space", "objective"]
    views += ["maximize", "settings", "shares", "path"]
    fields = {"inference": prior.inference, "notes": prior.notes}
    rebuilt = MetaPrior(*(getattr(prior, name) for name in views), **fields)
    assert rebuilt.to_json() == prior.to_json()


@pytest.mark.parametrize("name", ["eta", "basis", "limits"])
def test_a_prior_is_frozen(adaptive, name):
    with pytest.raises(FrozenInstanceError):
        setattr(adaptive, name, None)
