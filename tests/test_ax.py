import json

import pandas as pd
import pytest
import torch
from ax.adapter.cross_validation import cross_validate
from ax.api.client import Client
from ax.api.configs import (
    ChoiceParameterConfig,
    DerivedParameterConfig,
    RangeParameterConfig,
    StorageConfig,
)
from ax.core.analysis_card import ErrorAnalysisCard
from ax.service.ax_client import AxClient, ObjectiveProperties
from ax.storage.sqa_store.db import create_all_tables, get_engine, init_engine_and_session_factory

from botorch_metakel import MetaGP, Space, meta_learn, predict, suggest
from botorch_metakel.ax import generation_strategy, read_experiments, refit, save_client
from botorch_metakel.ax.model import pack
from botorch_metakel.errors import MetaKeLWarning
from tests.families import MIXED, bowl, bowl_tasks, mixed_rows, python, score

PARAMETERS = {
    "depth": ChoiceParameterConfig("depth", [1, 3, 7, 9], "int", is_ordered=True),
    "C": RangeParameterConfig("C", (0.1, 50), "float", scaling="log"),
    "degree": RangeParameterConfig("degree", (2, 5), "int"),
    "kernel": ChoiceParameterConfig("kernel", ["rbf", "poly"], "str", is_ordered=False),
    "site": ChoiceParameterConfig("site", ["here"], "str", is_ordered=False),
}
PLANE = [RangeParameterConfig("x1", (10, 30), "float"), RangeParameterConfig("x0", (0, 2), "float")]


def client_for(
    prior, parameters=PLANE, objective="y", limits=None, constraints=None, storage=None, **options
):
    client = Client(storage, random_seed=0)
    client.configure_experiment(list(parameters), limits, name="new")
    client.configure_optimization(objective, constraints)
    strategy = generation_strategy(prior, **options)
    if limits:
        # BoTorch's default walk through a polytope takes seconds, and a plane needs far less.
        walk = {"options": {"n_burnin": 200, "n_thinning": 2}}
        strategy.current_node.generator_specs[0].generator_gen_kwargs.update(
            model_gen_options={"optimizer_kwargs": walk}
        )
    client.set_generation_strategy(strategy)
    return client


def height(point):
    return bowl(torch.tensor([point["x0"], point["x1"]])).item()


def advance(client, steps, outcome=lambda point: {"y": height(point)}):
    points = []
    for _ in range(steps):
        ((index, point),) = client.get_next_trials(1).items()
        client.complete_trial(index, outcome(point))
        points.append(point)
    return points


@pytest.mark.parametrize("acquisition", ["ucb", "default"])
def test_the_history_is_used_from_the_first_trial(adaptive, acquisition):
    client = client_for(adaptive, acquisition=acquisition)
    heights = [height(point) for point in advance(client, 4)]
    assert heights[0] > -0.1 and max(heights) > -0.01
    assert height(client.get_best_parameterization()[0]) > -0.02


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_outcomes_units_do_not_move_the_trials(adaptive, scale):
    plain = advance(client_for(adaptive), 4)
    scaled = advance(client_for(adaptive), 4, lambda point: {"y": scale * height(point)})
    # Two results are needed to show the scale.
    assert scaled[-1] == pytest.approx(plain[-1], rel=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"depth": RangeParameterConfig("depth", (1, 9), "int", scaling="log")},
        {"depth": ChoiceParameterConfig("depth", [1, 2, 4, 8], "int", is_ordered=True)},
        {"C": RangeParameterConfig("C", (1, 10), "float")},
        {
            "kernel": ChoiceParameterConfig(
                "kernel", ["rbf", "linear", "poly"], "str", is_ordered=True
            )
        },
        {
            "kernel": ChoiceParameterConfig(
                "kernel", ["rbf", "linear", "poly"], "str", is_ordered=False
            )
        },
        {"kernel": ChoiceParameterConfig("kernel", ["poly"], "str", is_ordered=False)},
        {
            "kernel": ChoiceParameterConfig(
                "kernel", ["rbf", "poly"], "str", False, {"poly": ["degree"]}
            )
        },
    ],
)
def test_the_model_sees_the_priors_coordinates(mixed, changes):
    client = client_for(mixed, {**PARAMETERS, **changes}.values())
    points = advance(client, 2, lambda point: {"y": float(point["C"]) ** 0.1})
    refit(client)
    rows = pd.DataFrame(points).reindex(columns=MIXED.names)
    X = MIXED.encode(rows)
    expected = MetaGP(X, X[:, 1:2] ** 0.1, mixed).posterior(X)
    found = torch.tensor([p["y"] for p in client.predict(points)], dtype=torch.float64)
    torch.testing.assert_close(found, torch.cat([expected.mean, expected.variance.sqrt()], -1))


@pytest.mark.parametrize(
    ("name", "parameter", "report"),
    [
        ("C", RangeParameterConfig("C", (0.1, 500), "float"), "wider"),
        ("C", None, "C is dropped"),
        ("kernel", None, "kernel is dropped"),
        ("kernel", ChoiceParameterConfig("kernel", ["rbf", "tanh"], "str", False), "labels tanh"),
        ("depth", ChoiceParameterConfig("depth", ["low", "high"], "str", True), "labels low"),
        ("extra", RangeParameterConfig("extra", (0, 1), "float"), "extra is new"),
    ],
)
def test_the_prior_is_carried_to_another_space_and_says_so_once(mixed, name, parameter, report):
    client = client_for(mixed, filter(None, {**PARAMETERS, name: parameter}.values()))
    with pytest.warns(MetaKeLWarning, match=report) as caught:
        first, _ = advance(client, 2, lambda point: {"y": float(point["degree"])})
    assert sum(report in str(warning.message) for warning in caught) == 1
    assert first["depth"] == 7 if name != "depth" else 1 < first["C"] < 10


def test_a_derived_parameter_is_read_as_the_priors(adaptive):
    derived = [DerivedParameterConfig("x1", "30 - 10 * x0", "float")]
    unused = [DerivedParameterConfig("twice", "2 * x0", "float")]
    client = client_for(adaptive, [PLANE[1], *derived, *unused])
    points = advance(client, 2)
    X = adaptive.space.encode(pd.DataFrame(points))
    expected = MetaGP(X, bowl(X), adaptive).posterior(X).mean[:, 0]
    assert [p["y"][0] for p in client.predict(points)] == pytest.approx(expected.tolist(), abs=1e-6)
    assert height(points[0]) > -0.1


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


def test_cross_validation_really_leaves_each_trial_out(adaptive):
    client = client_for(adaptive)
    rows = adaptive.space.decode(adaptive.space.sample(12)).to_dict("records")
    for point in rows:
        client.complete_trial(client.attach_trial(point), {"y": torch.randn(()).item()})
    client.get_next_trials(1)
    adapter = client._generation_strategy.adapter
    quick, refitted = (
        sorted(
            (r.observed.data.means[0], r.predicted.means[0], r.predicted.covariance[0, 0])
            for r in cross_validate(adapter, **how)
        )
        for how in ({}, {"test_selector": lambda _: True})
    )
    torch.testing.assert_close(torch.tensor(quick), torch.tensor(refitted))


def test_the_best_trial_counts_the_newest_result_also_after_loading(adaptive, tmp_path):
    client = client_for(adaptive, constraints=["cost <= 0.8"])
    for x0 in [0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5]:
        point = {"x0": x0, "x1": 16.0}
        client.complete_trial(client.attach_trial(point), {"y": height(point), "cost": x0})
    ((index, point),) = client.get_next_trials(1).items()
    client.complete_trial(index, {"y": height(point), "cost": 0.79})
    save_client(client, tmp_path / "ax.json")
    for own in (client, Client.load_from_json_file(str(tmp_path / "ax.json"))):
        assert own.get_best_parameterization()[2] == index


def test_a_saved_client_holds_its_prior_once(adaptive, tmp_path):
    client = client_for(adaptive)
    advance(client, 3)
    client.save_to_json_file(str(tmp_path / "ax.json"))
    assert (tmp_path / "ax.json").read_text().count(pack(adaptive)) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_style_client_is_read(tmp_path):
    old = AxClient(verbose_logging=False)
    old.create_experiment(
        [{"name": "x", "type": "range", "bounds": [0.0, 1.0]}],
        objectives={"loss": ObjectiveProperties(minimize=True)},
    )
    for x in (0.2, 0.7):
        old.complete_trial(old.attach_trial({"x": x})[1], 2 * x)
    old.save_to_json_file(str(tmp_path / "old.json"))
    for source in (old, [old], tmp_path / "old.json"):
        tasks = read_experiments(source)
        assert (tasks.objective, tasks.maximize, tasks[0][1][:, 0].tolist()) == (
            "loss",
            False,
            [0.4, 1.4],
        )


def test_minimising_attached_trials_and_warped_predictions(adaptive):
    prior = meta_learn([(X, -Y) for X, Y in bowl_tasks(10)], bounds=adaptive.bounds, maximize=False)
    client, rows = client_for(prior, objective="-y"), suggest(prior, q=5)
    rows.loc[4, "x0"] = 2.2  # outside the box
    rows["y"] = [-height(point) for point in rows.to_dict("records")]
    for point in rows.to_dict("records"):
        y = point.pop("y")
        client.complete_trial(client.attach_trial(point), {"y": y})
    assert height(*client.get_next_trials(1).values()) > -0.1
    with pytest.warns(MetaKeLWarning, match="unexplored"):
        expected = predict(prior, rows, rows[:4])["prediction"]
    found = client.predict(rows[["x0", "x1"]][:4].to_dict("records"))
    assert [p["y"][0] for p in found] == pytest.approx(expected.tolist())


def test_batches_failures_and_parameter_constraints(adaptive):
    client = client_for(adaptive, limits=["10 * x0 + x1 <= 22"])
    trials = client.get_next_trials(2)
    for index in trials:
        client.mark_trial_failed(index)
    X = adaptive.space.encode(pd.DataFrame([*trials.values(), *client.get_next_trials(1).values()]))
    assert (10 * X[:, 0] + X[:, 1] <= 22 + 1e-5).all()
    assert torch.pdist(adaptive.space.to_unit(X)).min() > 0.01
    assert [p["x1"] for p in client_for(adaptive).get_next_trials(2, {"x1": 12.0}).values()] == [
        12,
        12,
    ]


def test_outcome_constraints_and_tracking_metrics(adaptive):
    client, start = client_for(adaptive, constraints=["cost <= 0.8"]), {"x0": 0.3, "x1": 20.0}
    known = {"y": (height(start), 0.01), "cost": 0.3, "a_note": 20.0}
    client.complete_trial(client.attach_trial(start), known)
    points = advance(
        client, 6, lambda p: {"y": (height(p), 0.01), "cost": p["x0"], "a_note": p["x1"]}
    )
    assert sorted(point["x0"] for point in points[-3:])[1] < 1  # the free optimum is at 1.4
    assert client.get_best_parameterization()[0]["x0"] <= 0.8
    assert set(client.predict(points[:1])[0]) == {"y", "cost", "a_note"}


@pytest.mark.parametrize("feasible", range(4))
def test_the_best_trial_is_feasible_even_if_it_is_the_worst(adaptive, feasible):
    client = client_for(adaptive, constraints=["cost <= 0.8"])
    places = [0.81, 1.0, 1.2, 1.3, 1.4, 1.5]
    places.insert(feasible, 0.1 + feasible / 10)
    for x0 in places:
        point = {"x0": x0, "x1": 16.0}
        client.complete_trial(client.attach_trial(point), {"y": height(point), "cost": x0})
    client.get_next_trials(1)
    assert client.get_best_parameterization()[2] == feasible


def test_analyses(adaptive):
    client = client_for(adaptive)
    advance(client, 5)
    cards = [leaf for card in client.compute_analyses(display=False) for leaf in card.flatten()]
    assert {"CrossValidationPlot", "SensitivityAnalysisPlot"} <= {card.name for card in cards}
    assert [card.subtitle for card in cards if isinstance(card, ErrorAnalysisCard)] == []


def test_several_objectives(adaptive):
    def outcome(point):
        return {"y": height(point), "z": point["x0"]}

    with pytest.raises(ValueError, match="acquisition='default'"):
        client_for(adaptive, objective="y, -z").get_next_trials(1)
    front = client_for({"y": adaptive}, objective="y, -z", acquisition="default")
    advance(front, 3, outcome)
    assert front.get_pareto_frontier(use_model_predictions=False)


def test_a_weighted_sum_of_objectives(adaptive):
    client = client_for(adaptive, objective="y - 9 * z")
    points = advance(client, 8, lambda point: {"y": height(point), "z": point["x0"]})
    assert min(point["x0"] for point in points) < 0.2  # y alone is best at 1.4


def test_a_certified_prior(certified):
    client = client_for(certified, [RangeParameterConfig("x0", (2.5, 6), "float")])
    points = advance(client, 5, lambda point: {"y": (point["x0"] - 4) / 2})
    assert max(point["x0"] for point in points) == pytest.approx(6)
    assert points[-1]["x0"] > 5.9


def test_json_and_sqlite_resume_in_a_fresh_process(adaptive, tmp_path):
    url = f"sqlite:///{tmp_path / 'ax.db'}"
    init_engine_and_session_factory(url=url, force_init=True)
    create_all_tables(get_engine())
    client = client_for(adaptive, storage=StorageConfig(url=url))
    points = advance(client, 3)
    save_client(client, tmp_path / "ax.json")
    script = f"""
import json
from ax.api.client import Client
from ax.api.configs import StorageConfig
from botorch_metakel.ax import refit
found = []
storage = StorageConfig(url={url!r})
for client in Client.load_from_json_file("ax.json"), Client.load_from_database("new", storage):
    refit(client)
    found.append([*client.predict({points[:1]!r})[0]["y"], *client.get_next_trials(1)])
print(json.dumps(found))
"""
    refit(client)
    expected = pytest.approx([*client.predict(points[:1])[0]["y"], 3], rel=1e-4)
    assert json.loads(python("-c", script, cwd=tmp_path).splitlines()[-1]) == [expected] * 2


def test_past_clients_files_and_summaries_become_tasks(tmp_path):
    clients = []
    parameters = [p for name, p in PARAMETERS.items() if name not in ("kernel", "depth")]
    parameters += [
        ChoiceParameterConfig(
            "kernel", ["rbf", "linear", "poly"], "str", False, {"poly": ["degree"]}
        )
    ]
    rows = mixed_rows(40).query("0.1 < C < 50 and (degree.isna() or degree < 6)").head(6)
    for _ in range(3):
        clients.append(client := Client())
        client.configure_experiment(parameters, name="old")
        client.configure_optimization("-loss")
        for row, value in zip(
            rows.drop(columns="depth").to_dict("records"), score(rows), strict=True
        ):
            index = client.attach_trial(
                {"site": "here", **{k: v for k, v in row.items() if pd.notna(v)}}
            )
            client.complete_trial(index, {"loss": -value, "seconds": 3.0 * index})
    client.mark_trial_failed(client.attach_trial({"site": "here", "kernel": "rbf", "C": 1.0}))
    clients[1].save_to_json_file(str(tmp_path / "old.json"))
    with pytest.warns(MetaKeLWarning, match="1 failed"):
        tasks = read_experiments([clients[0], tmp_path / "old.json", client.summarize()])
    assert (tasks.objective, tasks.maximize, len(tasks)) == ("loss", False, 3)
    assert str(tasks.space).splitlines() == [
        "C: float in [0.1, 50], log",
        "degree: int in [2, 5], when kernel is poly",
        "kernel: one of rbf, linear, poly",
    ]
    assert all(Y[:, 0].tolist() == pytest.approx(-score(rows)) for _, Y in tasks)
    with pytest.raises(ValueError, match="Pass objective= and maximize="):
        read_experiments([clients[0].summarize()])


def test_predictions_stay_within_the_limits():
    tasks = [(X, bowl(X).clamp_max(-0.2)) for X, _ in bowl_tasks(4)]
    grid = [{"x0": x0 / 5, "x1": float(x1)} for x0 in range(11) for x1 in range(10, 31, 2)]
    highest = []
    for limits in (None, (None, -0.2)):
        client = client_for(meta_learn(tasks, limits=limits))
        for point in grid[::17]:
            index = client.attach_trial(point)
            client.complete_trial(index, {"y": min(height(point), -0.2)})
        client.get_next_trials(1)
        highest.append(max(found["y"][0] for found in client.predict(grid)))
    assert highest[0] > -0.2 and highest[1] == -0.2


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


def test_predictions_after_two_close_results_are_those_of_predict(adaptive):
    points = [{"x0": 1.3, "x1": 16.0}, {"x0": 1.5, "x1": 16.1}, {"x0": 0.1, "x1": 28.0}]
    client = client_for(adaptive)
    for point in points[:2]:
        client.complete_trial(client.attach_trial(point), {"y": height(point)})
    rows = pd.DataFrame(points).assign(y=list(map(height, points)))
    found = client.predict(points[2:])[0]["y"][0]
    assert found == pytest.approx(predict(adaptive, rows[:2], rows[2:]).prediction.item())
    assert 0.3 < found / rows.y[2] < 3


def test_past_standard_errors_and_broken_constraints_are_read(adaptive):
    client = client_for(adaptive, constraints=["cost <= 1"])
    for x0, sem in [(0.5, 0.1), (1.5, 0.3), (0.8, 0.0)]:
        index = client.attach_trial({"x0": x0, "x1": 20.0})
        client.complete_trial(index, {"y": (x0, sem), "cost": x0})
    tasks = read_experiments(client)
    assert tasks.feasible[0].tolist() == [True, False, True]
    assert tasks.sems[0].nan_to_num(0).tolist() == [0.1, 0.3, 0]
