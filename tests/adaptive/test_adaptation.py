import json

import pytest
import torch

from botorch_metakel import MetaGP, MetaPrior, MetaUCB
from botorch_metakel.adaptive.adaptation import Hyperprior, Tuning
from tests.families import sample, uniform


def with_tuning(prior, **changes):
    document = json.loads(prior.to_json())
    document["mode"]["adaptation"]["tuning"].update(changes)
    return MetaPrior.from_json(json.dumps(document))


def test_the_record_survives_a_state_dict():
    tuning = Tuning(exact_chance=0.3, cold=Hyperprior(1, 2, 3, 4))
    assert Tuning.from_vector(tuning.to_vector()) == tuning


def test_a_search_follows_the_saved_numbers(adaptive):
    model = MetaGP(*sample(adaptive, 3), with_tuning(adaptive, search_multiplier=1e-9))
    X = uniform(adaptive.bounds, 5)
    torch.testing.assert_close(MetaUCB(model)(X[:, None]), model.marginals(X).mean)


@pytest.mark.parametrize("change", [{"warm": [1.0]}, {"exact_noise": -1}, {"cold_noise": "x"}])
def test_a_damaged_record_is_refused(adaptive, change):
    with pytest.raises(ValueError, match="damaged"):
        with_tuning(adaptive, **change)
