import json
from copy import copy

import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaPrior, Space, meta_learn
from tests.families import BOWL, bowl_tasks, uniform

PAST = bowl_tasks(3)
X = uniform(BOWL, 9, generator=torch.Generator().manual_seed(5))
# No other task has this bump, so the mean can only get it from these rows.
Y = 3 * torch.cos(4 * X[:, :1])


@pytest.fixture(scope="module")
def prior():
    return MetaPrior.from_json(meta_learn([*PAST, (X[:8], Y[:8])], bounds=BOWL).to_json())


def test_a_campaign_in_its_own_history_meets_the_mean_of_the_other_tasks(prior):
    def shape(mean):
        return mean(X) - mean(X).mean()

    others = shape(meta_learn(PAST, bounds=BOWL).mean())
    met = shape(MetaGP(X, Y, prior).mean_module)
    assert (
        torch.cosine_similarity(met, others, 0)
        > 0.98
        > torch.cosine_similarity(shape(prior.mean()), others, 0)
    )


def test_the_order_of_its_rows_and_columns_does_not_matter(prior):
    turned = prior.over(Space(prior.space.parameters[::-1]))
    found = MetaGP(X[:8].flip(0, 1), Y[:8].flip(0), turned).mean_module.weights
    assert_close(found, MetaGP(X, Y, prior).mean_module.weights)


def test_it_may_be_rounded_and_have_lost_or_gained_rows(prior):
    rows = [8, 5, 1, 2, 3, 4, 6, 7, 7]
    found = MetaGP(X[rows].round(decimals=3), Y[rows], prior).mean_module.weights
    assert_close(found, MetaGP(X, Y, prior).mean_module.weights)


def test_a_model_that_is_given_it_later_is_the_same(prior):
    first = MetaGP(X[:3], Y[:3], prior)
    grown = copy(first)
    grown.set_train_data(X, Y, strict=False)
    assert_close(grown.marginals(X + 0.01), MetaGP(X, Y, prior).marginals(X + 0.01))
    assert_close(first.mean_module.weights, prior.mean_weights)


def test_any_other_campaign_meets_the_whole_mean(prior):
    assert_close(MetaGP(X[4:], Y[4:], prior).mean_module.weights, prior.mean_weights)


def test_a_design_that_all_tasks_share_points_to_none():
    prior = meta_learn([(X, s * Y) for s in (1, 2, 3)], bounds=BOWL)
    assert_close(MetaGP(X, 4 * Y, prior).mean_module.weights, prior.mean_weights)


def test_the_saved_witnesses_owe_nothing_to_the_results(prior):
    other = meta_learn([*PAST, (X[:8], -(Y[:8] ** 2))], bounds=BOWL)
    first, second = (
        json.loads(p.to_json())["mode"]["held_out"]["witnesses"] for p in (prior, other)
    )
    assert len(first) == 4 and first == second
