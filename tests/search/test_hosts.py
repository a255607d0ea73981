from dataclasses import replace

import numpy as np
import pytest
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaUCB, meta_learn, predict
from botorch_metakel.errors import NothingLeftError
from botorch_metakel.link import IDENTITY
from botorch_metakel.search.hosts import HostedSearch, directed
from botorch_metakel.space.noticing import Noticed
from botorch_metakel.space.rules.parsing import parse_rules
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.trials.trials import Trials
from tests.families import BOWL, bowl_tasks, sample


@pytest.fixture(scope="module")
def losses():
    return meta_learn(Tasks([(X, 9 - Y) for X, Y in bowl_tasks(4)], objective="loss"), bounds=BOWL)


def test_a_score_is_sought_where_the_loss_was_low(losses):
    X, Y = sample(losses, 3)
    points = losses.space.sample(20)[:, None]
    turned = directed(losses, True, "accuracy")
    assert_close(MetaUCB(MetaGP(X, Y, turned))(points), MetaUCB(MetaGP(X, -Y, losses))(points))


def test_a_negated_loss_is_predicted_as_minus_the_loss():
    history = Tasks([(X, (-9 * Y).exp()) for X, Y in bowl_tasks(5, seed=2)], objective="loss")
    prior = meta_learn(history, bounds=BOWL)
    X, Y = history[0]
    rows = prior.space.decode(X[:9])
    results = rows[:3].assign(loss=1.1 * Y[:3, 0].numpy())
    expected = predict(prior, results, rows)
    found = predict(directed(prior, True, None), results.assign(loss=-results.loss), rows)
    assert prior.inference.linked.link != IDENTITY
    np.testing.assert_allclose(-found[["prediction", "upper", "lower"]], expected, rtol=1e-5)


def test_the_same_metric_in_the_other_direction_is_asked_about(losses):
    with pytest.raises(ValueError, match="maximizes 'Loss', which the history minimizes"):
        directed(losses, True, "Loss")


def test_a_history_whose_direction_nobody_gave_is_asked_about(adaptive):
    with pytest.raises(ValueError, match="without a direction"):
        directed(adaptive, False, None)
    stated = meta_learn(bowl_tasks(2), maximize=True)
    assert not directed(stated, False, None).maximize


def point(prior, stated, inferred):
    noticing = replace(prior, noticed=[Noticed("x0 == 0.25")])
    stated, inferred = (parse_rules(rule, prior.space.parameters) for rule in (stated, inferred))
    none = Trials.of(prior.bounds[:0], prior.bounds[:0, 0])
    return HostedSearch([noticing], none, 1, given=stated, inferred=inferred).propose(1, 0)[0]


def test_rules_that_agree_are_all_kept(adaptive):
    assert point(adaptive, "x0 <= 1", "x1 == 12").tolist() == pytest.approx([0.25, 12])


def test_a_noticed_rule_gives_way_to_an_inferred_one(adaptive):
    assert point(adaptive, "x0 <= 1", "x0 == 0.5")[0] == pytest.approx(0.5)


def test_an_inferred_rule_gives_way_to_a_stated_one(adaptive):
    assert point(adaptive, "x0 == 1.5", "x0 == 0.5")[0] == pytest.approx(1.5)


def test_stated_rules_never_give_way(adaptive):
    with pytest.raises(NothingLeftError):
        point(adaptive, ["x0 >= 1.5", "x0 <= 1"], "x1 == 12")
