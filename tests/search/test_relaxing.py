from dataclasses import replace

import pytest

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.relaxing import propose_relaxing
from botorch_metakel.search.requests import Request, Trials
from botorch_metakel.space.noticing import Noticed
from botorch_metakel.space.rules.parsing import parse_rules


def point(prior, stated, inferred):
    noticing = replace(prior, noticed=[Noticed("x0 == 0.25")])
    stated, inferred = (parse_rules(rule, prior.space.parameters) for rule in (stated, inferred))
    none = Trials.finished(prior.bounds[:0], prior.bounds[:0, 0])
    return propose_relaxing([noticing], none, Aims(rules=stated), Request(1), 0, inferred)[0]


def test_rules_that_agree_are_all_kept(adaptive):
    assert point(adaptive, "x0 <= 1", "x1 == 12").tolist() == pytest.approx([0.25, 12])


def test_a_noticed_rule_gives_way_to_an_inferred_one(adaptive):
    assert point(adaptive, "x0 <= 1", "x0 == 0.5")[0] == pytest.approx(0.5)


def test_an_inferred_rule_gives_way_to_a_stated_one(adaptive):
    assert point(adaptive, "x0 == 1.5", "x0 == 0.5")[0] == pytest.approx(1.5)


def test_stated_rules_never_give_way(adaptive):
    with pytest.raises(NothingLeftError):
        point(adaptive, ["x0 >= 1.5", "x0 <= 1"], "x1 == 12")
