import pandas as pd
import pytest
import torch
from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig

from botorch_metakel import Space, meta_learn, suggest
from botorch_metakel.errors import MetaKeLWarning
from tests.ax.clients import PARAMETERS, advance, client_for, height


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_outcomes_units_do_not_move_the_trials(adaptive, scale):
    plain = advance(client_for(adaptive), 4)
    scaled = advance(client_for(adaptive), 4, lambda point: {"y": scale * height(point)})
    # Two results are needed to show the scale.
    assert scaled[-1] == pytest.approx(plain[-1], rel=1e-3)


def test_a_batch_on_the_edge_of_a_constraint_is_spread_out():
    X = Space.from_bounds([[0, 0], [1, 1]]).sample(40)
    prior = meta_learn(
        [(X, -s * (X - 0.9).square().sum(-1)) for s in (1, 2, 3)], bounds=[[0, 0], [1, 1]]
    )
    square = [RangeParameterConfig(name, (0, 1), "float") for name in ("x0", "x1")]
    trials = client_for(prior, square, limits=["x0 + x1 <= 1"]).get_next_trials(4)
    batch = prior.space.encode(pd.DataFrame(trials.values()))
    assert batch.sum(-1).max() == pytest.approx(1) and torch.pdist(batch).min() > 0.02


@pytest.mark.parametrize("acquisition", ["ucb", "default"])
@pytest.mark.parametrize("fate", ["failed", "nan"])
def test_a_point_without_a_result_is_not_proposed_again(acquisition, fate):
    X = torch.linspace(0, 1, 20, dtype=torch.float64)[:, None]
    prior = meta_learn([(X, s * X) for s in (1, 2, 3)])
    client = client_for(
        prior, [RangeParameterConfig("x0", (0, 1), "float")], acquisition=acquisition
    )
    for x0 in (0.1, 0.3, 0.5):
        client.complete_trial(client.attach_trial({"x0": x0}), {"y": x0})
    ((index, point),) = client.get_next_trials(1).items()
    if fate == "failed":
        client.mark_trial_failed(index)
    else:
        client.complete_trial(index, {"y": float("nan")})
    assert abs(client.get_next_trials(1)[4]["x0"] - point["x0"]) > 0.005


def test_batches_after_failures_obey_parameter_constraints(adaptive):
    client = client_for(adaptive, limits=["10 * x0 + x1 <= 22"])
    trials = client.get_next_trials(2)
    for index in trials:
        client.mark_trial_failed(index)
    X = adaptive.space.encode(pd.DataFrame([*trials.values(), *client.get_next_trials(1).values()]))
    assert (10 * X[:, 0] + X[:, 1] <= 22 + 1e-5).all()
    assert torch.pdist(adaptive.space.to_unit(X)).min() > 0.01


def test_a_fixed_value_holds_for_a_whole_batch(adaptive):
    assert [p["x1"] for p in client_for(adaptive).get_next_trials(2, {"x1": 12.0}).values()] == [
        12,
        12,
    ]


def test_an_outcome_constraint_is_kept_to_beside_a_tracking_metric(adaptive):
    client, start = client_for(adaptive, constraints=["cost <= 0.8"]), {"x0": 0.3, "x1": 20.0}
    known = {"y": (height(start), 0.01), "cost": 0.3, "a_note": 20.0}
    client.complete_trial(client.attach_trial(start), known)
    points = advance(
        client, 6, lambda p: {"y": (height(p), 0.01), "cost": p["x0"], "a_note": p["x1"]}
    )
    assert sorted(point["x0"] for point in points[-3:])[1] < 1  # the free optimum is at 1.4
    assert client.get_best_parameterization()[0]["x0"] <= 0.8
    assert set(client.predict(points[:1])[0]) == {"y", "cost", "a_note"}


@pytest.mark.usefixtures("rough_search")
def test_a_weighted_sum_of_objectives(adaptive):
    client = client_for(adaptive, objective="y - 9 * z")
    points = advance(client, 8, lambda point: {"y": height(point), "z": point["x0"]})
    assert min(point["x0"] for point in points) < 0.2  # y alone is best at 1.4


@pytest.mark.parametrize("acquisition", ["ucb", "default"])
def test_rules_that_ax_was_not_told_are_obeyed(adaptive, acquisition):
    prior = adaptive.over(Space.from_dicts(adaptive.space.to_dicts(), rules=["x0 + x1 <= 15"]))
    points = advance(client_for(prior, acquisition=acquisition), 3)
    assert max(point["x0"] + point["x1"] for point in points) <= 15 + 1e-6


@pytest.mark.parametrize("wild", [-300.0, 300.0])
def test_a_wild_result_with_a_large_error_does_not_move_the_next_trial(adaptive, wild):
    def next_trial(more):
        client = client_for(adaptive)
        points = adaptive.space.decode(adaptive.space.sample(6)).to_dict("records")
        for point, result in [*((point, (height(point), 0.01)) for point in points), *more]:
            client.complete_trial(client.attach_trial(point), {"y": result})
        return next(iter(client.get_next_trials(1).values()))

    found = next_trial([({"x0": 0.1, "x1": 29.0}, (wild, 500.0))])
    assert found == pytest.approx(next_trial([]), rel=0.05)


@pytest.mark.usefixtures("rough_search")
def test_a_limit_relative_to_the_baseline_is_the_same_as_its_number(adaptive):
    def outcomes(point):
        return {"y": height(point), "cost": point["x0"]}

    start = {"x0": 0.5, "x1": 20.0}
    relative = client_for(adaptive, constraints=["cost <= 1.6 * baseline"])
    relative.complete_trial(relative.attach_baseline(start), outcomes(start))
    absolute = client_for(adaptive, constraints=["cost <= 0.8"])
    absolute.complete_trial(absolute.attach_trial(start), outcomes(start))
    found, expected = (advance(client, 4, outcomes)[-1] for client in (relative, absolute))
    assert found == pytest.approx(expected, rel=1e-3)


def test_a_derived_label_follows_its_source(mixed):
    source = ChoiceParameterConfig("family", ["rbf", "poly"], "str", is_ordered=False)
    derived = DerivedParameterConfig("kernel", "family", "str")
    others = [PARAMETERS[name] for name in ("C", "degree", "depth")]
    client = client_for(mixed, [source, derived, *others])
    with pytest.warns(MetaKeLWarning, match="not the prior's"):
        (point,) = client.get_next_trials(1).values()
    assert point["family"] == point["kernel"] == suggest(mixed)["kernel"].item()
