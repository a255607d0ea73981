import math

import pandas as pd
import pytest

from botorch_metakel import MetaPrior, Space, status
from botorch_metakel.cli import main
from botorch_metakel.errors import MetaKeLWarning
from tests.families import bowl


def results(prior, count=8, best=False):
    rows = prior.space.decode(prior.space.sample(count, seed=3))
    if best:
        rows.loc[count] = [1.4, 16.0]
    return rows.assign(y=bowl(prior.space.encode(rows))[:, 0].numpy())


def test_a_campaign_at_its_optimum_is_unlikely_to_gain(adaptive):
    found = status(adaptive, results(adaptive, 12, best=True), gain=0.05)
    assert found.chance < 0.1
    assert found.best.index.tolist() == [12]
    assert "unlikely" in repr(found)
    assert "not proved" in repr(found)


def test_a_campaign_far_from_its_optimum_goes_on(adaptive):
    rows = results(adaptive, 20).nsmallest(5, "y")
    assert status(adaptive, rows, gain=0.05).chance > 0.7


@pytest.mark.usefixtures("rough_search")
def test_a_larger_gain_is_less_likely(adaptive):
    chances = [status(adaptive, results(adaptive), gain).chance for gain in (0, 0.03, 0.3)]
    assert chances[0] > chances[1] > chances[2]


def test_a_slip_is_among_the_surprises(adaptive):
    rows = results(adaptive, 12)
    rows.loc[5, "y"] -= 3
    (surprise,) = status(adaptive, rows).surprises
    assert "row 5" in surprise


def test_without_results_it_is_too_early(adaptive):
    assert math.isnan(status(adaptive, results(adaptive)[:0]).chance)


@pytest.mark.parametrize("tried", [2, 3])
def test_the_plate_shrinks_to_what_is_left(tried):
    prior = MetaPrior.from_space(Space.from_dicts([{"name": "n", "type": "int", "bounds": [1, 3]}]))
    found = status(prior, pd.DataFrame({"n": [1, 2, 3], "y": [1.0, 2.0, 1.5]})[:tried])
    assert found.q == 3 - tried
    assert ("You are done" in repr(found)) == (tried == 3)


@pytest.mark.usefixtures("rough_search")
def test_the_command_takes_a_gain(adaptive, tmp_path, capsys):
    adaptive.save(prior := tmp_path / "prior.json")
    results(adaptive).to_csv(path := tmp_path / "new.csv", index=False)
    assert main(["status", str(prior), "--results", str(path), "--gain", "0.25", "-n", "6"]) == 0
    assert "another 6 trial(s) beat the best y by more than 0.25" in capsys.readouterr().out


def test_a_mistyped_label_is_still_warned_of(mixed):
    results = pd.DataFrame({"kernel": ["rbg"], "C": [1.0], "depth": [3], "y": [1.5]})
    with pytest.warns(MetaKeLWarning, match="'rbg'"):
        status(mixed, results, q=1)
