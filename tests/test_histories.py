"""The histories that people have: pruned, short, single, with idle parameters, or none at all."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch.testing import assert_close

from botorch_metakel import (
    LegendreFeatures,
    MetaPrior,
    Space,
    Tasks,
    meta_learn,
    predict,
    read_tasks,
    suggest,
)
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.search.table_searches import play, with_history
from botorch_metakel.tables import read_rows
from tests.families import (
    MIXED,
    bowl,
    bowl_tasks,
    mixed_rows,
    mixed_table,
    read,
    score,
    uniform,
)

BOWL = [[0.0, 10.0], [2.0, 30.0]]


def pruned_table():
    """Every trial with a linear kernel was pruned, with a last value that flatters it."""
    table = mixed_table(5)
    linear = table["kernel"] == "linear"
    return table.assign(y=table["y"].mask(linear, 99), state=np.where(linear, "PRUNED", "COMPLETE"))


@pytest.mark.parametrize("space", [MIXED, None])
def test_pruned_trials_mark_bad_settings_and_their_values_are_not_results(space):
    table = pruned_table()
    count = (table["state"] == "PRUNED").sum()
    with pytest.warns(MetaKeLWarning, match=f"{count} of these trials are used"):
        tasks = read(table, space=space)
    prior = meta_learn(tasks)
    assert max(Y.max() for _, Y in tasks) < 10
    assert f"{count} pruned or failed" in str(tasks) and f"{count} pruned or failed" in str(prior)
    rows = mixed_rows(200)
    found = predict(prior, None, rows[rows["C"].between(0.1, 50) & rows["depth"].between(2, 8)])
    assert found["prediction"].groupby(rows["kernel"]).mean().idxmin() == "linear"


@pytest.mark.filterwarnings("ignore:Left out")
def test_pruned_trials_are_told_from_failed_ones_in_any_selection():
    table = pd.DataFrame({"task": list("aaaabbb"), "x": range(7), "y": [1, 2, 0, 0, 3, 4, 0]})
    table["state"] = ["done", "done", "FAIL", "PRUNED", "done", "done", "PRUNED"]
    tasks = read(table)
    both = tasks.select([1]) + tasks.select([0])
    assert [both.pruned_quantiles(s).nan_to_num(-1).tolist() for s in (0, 1)] == [
        [0.25],
        [-1, 0.25],
    ]


def test_the_user_chooses_which_stopped_trials_count():
    table = pruned_table()
    table.loc[:2, ["y", "state"]] = np.nan, "FAIL"
    table.loc[0, "C"] = np.nan  # it crashed before it had all its parameters
    pruned = (table["state"] == "PRUNED").sum()
    for states, count in [(("pruned", "failed"), pruned + 2), (["failed"], 2), ((), 0)]:
        with pytest.warns(MetaKeLWarning, match="3 failed"):
            tasks = read(table, space=MIXED, count_as_bad=states)
        assert sum(map(len, tasks.bad)) == count
        both = tasks.select([1, 0]) + tasks.select([2, 3, 4]) + [tasks[0]]
        assert sum(map(len, both.bad)) == count
    with pytest.raises(ValueError, match="count_as_bad must list"):
        read(table, count_as_bad=["running"])


def ray_records(epochs_tuned):
    lengths = {1: 8, 2: 8, 3: 2, 4: 1}
    return [
        {
            "loss": lr + 1 / step,
            "trial_id": f"t{lr}",
            "training_iteration": step,
            "config": {"lr": lr, **({"epochs": length} if epochs_tuned else {})},
        }
        for lr, length in lengths.items()
        for step in range(1, length + 1)
    ]


def test_results_at_smaller_budgets_count_as_pruned_unless_the_budget_was_tuned(tmp_path):
    path = tmp_path / "ray.jsonl"
    path.write_text("\n".join(map(json.dumps, ray_records(epochs_tuned=False))))
    with pytest.warns(MetaKeLWarning, match="2 pruned"):
        tasks = read_tasks(path, objective="loss")
    assert tasks[0][1][:, 0].tolist() == [1.125, 2.125] and tasks.bad[0].tolist() == [[3], [4]]
    assert len(read_tasks(path, objective="loss", budget=None)[0][1]) == 4
    path.write_text("\n".join(map(json.dumps, ray_records(epochs_tuned=True))))
    assert len(read_tasks(path, objective="loss")[0][1]) == 4


def test_a_budget_column_is_compared_within_each_task_and_promoted_settings_are_not_bad():
    rows = [
        ("a", 1, 3, 0.1),
        ("a", 5, 3, 0.2),
        ("a", 7, 3, 0.0),
        ("a", 5, 9, 0.7),
        ("a", 1, 9, 0.6),
    ]
    rows += [("b", 2, 3, 0.5), ("b", 6, 3, 0.4)]
    table = pd.DataFrame(rows, columns=["task", "x", "epochs", "y"])
    with pytest.warns(MetaKeLWarning, match="3 pruned. 1 of these"):
        tasks = read(table, budget="epochs")
    assert [Y[:, 0].tolist() for _, Y in tasks] == [[0.7, 0.6], [0.5, 0.4]]
    assert [points.tolist() for points in tasks.bad] == [[[7]], []]


def ray_csv(path, lengths, epochs=None):
    table = pd.DataFrame(
        {"training_iteration": lengths, "config/lr": 0.1 ** np.arange(len(lengths))}
    )
    table = table.assign(trial_id=[f"t{i}" for i in table.index], y=table.index % 3)
    (table if epochs is None else table.assign(**{"config/epochs": epochs})).to_csv(
        path, index=False
    )
    return path


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("lengths", "epochs", "results"),
    [
        ([5, 10, 20, 20], [5, 10, 20, 20], 4),  # the length was tuned
        ([5, 10, 20, 3], [5, 10, 20, 20], 3),  # and one trial was cut short
        ([31, 20, 14, 25], None, 4),  # each ran until it converged
        ([16, 4, 4, 1, 1, 1], None, 1),  # a scheduler's rungs
    ],
)
def test_ray_tunes_budgets_in_a_file(tmp_path, lengths, epochs, results):
    tasks = read_tasks(ray_csv(tmp_path / "ray.csv", lengths, epochs))
    assert (len(tasks[0][1]), len(tasks.bad_points(0))) == (results, len(lengths) - results)
    # Pruned trials show the space as well as finished ones do.
    assert tasks.space["lr"].log and ("epochs" in tasks.space.names) == (epochs is not None)
    assert (
        list(read_rows(tmp_path / "ray.csv", tasks.space, "y").states).count("complete") == results
    )


@pytest.mark.filterwarnings("ignore:Left out")
def test_budgets_span_files_and_stopped_trials_may_hold_anything():
    table = pd.DataFrame({"task": "a", "x": np.arange(6) / 10, "epochs": [1, 1, 1, 9, 9, 9]})
    table["y"] = table["x"]
    crashed = pd.DataFrame({"task": "a", "x": [0.9, "?"], "epochs": "crashed", "y": "failed"})
    tasks = read_tasks([table[:3], pd.concat([table[3:], crashed])], budget="epochs")
    assert tasks.bad[0][:, 0].tolist() == [0, 0.1, 0.2, 0.9]
    assert tasks.space["x"].bounds == (0, 0.5)
    prior = meta_learn(tasks, features=LegendreFeatures(tasks.space.bounds, 2))
    assert prior.settings["bad_trials"] == 3
    with pytest.raises(ValueError, match="is the budget"):
        read_tasks(table, budget="epochs", parameters=["x", "epochs"])


def test_one_result_among_failures_is_still_a_lesson():
    X = torch.linspace(0, 1, 11).double()[:, None]
    tasks = Tasks([(X[8:9], X[8])] * 3, bad=[X[:7]] * 3)
    assert suggest(meta_learn(tasks, bounds=[[0], [1]]))["x0"].item() >= 0.7


@pytest.mark.parametrize("seed", range(4))
def test_a_small_effect_in_short_tasks_is_kept(seed):
    generator = torch.Generator().manual_seed(seed)
    points = uniform([[0, 0], [1, 1]], 6, 11, generator=generator)
    tasks = [(X, s + (1 + s / 5) * (10 * X[:, 0] + 0.5 * X[:, 1])) for s, X in enumerate(points)]
    mean = meta_learn(tasks, bounds=[[0, 0], [1, 1]]).mean()
    low, high, far = mean(torch.tensor([[0.3, 0.1], [0.3, 0.9], [0.7, 0.1]]).double())
    assert (high - low) / (far - low) == pytest.approx(0.4 / 4, rel=0.5)


def test_the_mean_of_one_task_keeps_a_narrow_peak():
    X = torch.cat([torch.rand(25, 4), 0.3 + 0.04 * torch.randn(15, 4)]).double()
    y = torch.exp(-(X - 0.3).square().sum(-1) / 0.01) + 0.3 * X[:, 0]
    mean = meta_learn([(X, y)], bounds=[[0] * 4, [1] * 4]).mean()
    assert y[mean(X).argmax()] >= y.topk(2).values[-1]


def test_idle_parameters_get_no_weight():
    idle = []
    for seed in range(4):
        tasks = [(torch.cat([X, torch.rand(40, 3)], -1), Y) for X, Y in bowl_tasks(8, 40, seed)]
        prior = meta_learn([(X, Y + 0.1 * Y.std() * torch.randn_like(Y)) for X, Y in tasks])
        weights = dict(zip(prior.features.group_names, prior.eta.tolist(), strict=True))
        idle += [w for name, w in weights.items() if any(x in name for x in ("x2", "x3", "x4"))]
    assert len(idle) >= 12 and np.mean(np.array(idle) == 0) >= 0.9


def test_searches_of_related_tasks_raise_no_alarm_and_reversed_ones_name_the_direction(mixed):
    rows = mixed_rows(200, seed=3)
    X = MIXED.encode(rows)
    for shift in (-0.3, 0.0, 0.3):
        y = torch.tensor(score(rows, shift)) + 0.05 * torch.randn(200)
        play(with_history(mixed, X), y, budget=20, q=5)  # any warning is an error here
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tried = play(with_history(mixed, X), -y, budget=30, q=5)
    assert any("direction may be wrong" in str(warning.message) for warning in caught)
    assert (-y[tried]).max() > (-y).quantile(0.97)


def test_a_prior_from_a_space_alone_finds_the_top_and_is_saved():
    prior = MetaPrior.from_json(MetaPrior.from_space(Space.from_bounds(BOWL), "gain").to_json())
    assert "without a history" in str(prior)
    with pytest.raises(ValueError, match="no history"):
        predict(prior, None, suggest(prior))
    done = None
    for _ in range(5):
        rows = suggest(prior, done, q=3)
        done = pd.concat([done, rows.assign(gain=bowl(torch.tensor(rows.to_numpy()))[:, 0])])
    assert done["gain"].max() > -0.003


def test_a_first_plate_without_a_history_spreads_over_the_labels_and_off_the_corners():
    plate = suggest(MetaPrior.from_space(MIXED), q=8)
    assert plate["kernel"].nunique() == 3 and plate["C"].between(0.011, 90).sum() >= 7


def test_predictions_stay_within_the_outcomes_limits():
    table = mixed_table(5)
    table["y"] = 100 + 9 * (score(table) - score(table).max())
    tasks = read(table, space=MIXED)
    free = meta_learn(tasks)
    limited = MetaPrior.from_json(meta_learn(tasks, limits=(0, 100)).to_json())
    done, rows = table.head(3).drop(columns="task"), mixed_rows(200)
    assert predict(free, done, rows)["upper"].max() > 100
    assert_close(*(predict(p, done, rows).to_numpy().clip(0, 100) for p in (free, limited)))
    assert predict(limited, done, rows).stack().between(0, 100).all()
    with pytest.raises(ValueError, match="row 0, column 'y' holds '120': that is far outside"):
        suggest(limited, done.assign(y=120))
    with pytest.raises(ValueError, match="In task t0, result .* is far outside"):
        meta_learn(tasks, limits=(None, 50))
    for limits in [(1, 0), (0,), "01", (0, np.nan)]:
        with pytest.raises(ValueError, match="limits must be"):
            meta_learn(tasks, limits=limits)


def test_the_summarys_coverage_comes_from_tasks_that_set_no_width(adaptive):
    assert (adaptive.calibration.tasks, adaptive.calibration.checked) == (8, 2)
    assert "On 2 other(s)" in adaptive.guarantee
    assert "not measured" in meta_learn(bowl_tasks(3)).guarantee


def fitted(X, Y, **modules):
    model = SingleTaskGP(X, Y, **modules)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def test_a_stock_model_with_the_covar_module_learns_what_the_history_lacks(adaptive):
    def rippled(X):
        return bowl(X) + 0.1 * torch.sin(7 * X[:, :1]) * torch.sin(X[:, 1:] / 3)

    X, test = uniform(BOWL, 80), uniform(BOWL, 50)
    errors = {}
    for make in (adaptive.covar_module, adaptive.kernel):
        model = fitted(X, rippled(X), covar_module=make(), mean_module=adaptive.mean())
        errors[make.__name__] = (model.posterior(test).mean - rippled(test)).abs().mean()
    assert errors["covar_module"] < 0.01 < errors["kernel"]


def test_the_covar_module_takes_the_options_of_a_kernel(mixed):
    X = MIXED.sample(6)
    plain = mixed.covar_module()
    expected = plain(X).to_dense()
    assert_close(plain(X, diag=True), expected.diagonal())
    unit = Normalize(4, bounds=mixed.bounds)(X)
    assert_close(mixed.covar_module(normalized=True)(unit).to_dense(), expected)
    wide = torch.cat([torch.rand(6, 1), X], dim=-1)
    assert_close(mixed.covar_module(active_dims=[1, 2, 3, 4])(wide).to_dense(), expected)
    batch = {"batch_shape": torch.Size([2])}
    modules = {"covar_module": mixed.covar_module(**batch), "mean_module": mixed.mean(**batch)}
    assert fitted(X, torch.randn(6, 2).double(), **modules).posterior(X).mean.shape == (6, 2)


def test_meta_gp_closes_in_on_an_optimum_among_idle_parameters():
    def peak(X, top):
        return -(X[:, :2] - top).square().sum(-1).sqrt().mul(3).tanh().square()

    past = torch.rand(40, 12).double()
    prior = meta_learn([(past, peak(past, 0.35))], bounds=[[0] * 12, [1] * 12])
    done = None
    for _ in range(25):
        row = suggest(prior, done)
        done = pd.concat([done, row.assign(y=peak(torch.tensor(row.to_numpy()), 0.4).item())])
    assert done["y"].max() > -0.005


@pytest.mark.parametrize("count", [1, 8])
def test_predictions_before_any_result_have_the_level_of_past_results(count):
    X = torch.rand(count, 20, 3, dtype=torch.float64)
    Y = 80 - 100 * (X - 0.6).square().sum(-1, keepdim=True) + torch.randn(count, 20, 1)
    prior = meta_learn(list(zip(X, Y, strict=True)))
    settings = pd.DataFrame(X.flatten(0, 1).numpy(), columns=prior.space.names)
    errors = predict(prior, None, settings)["prediction"] - Y.flatten().numpy()
    assert errors.abs().mean() < 0.3 * Y.std()


def summary_of(seed, effect):
    torch.manual_seed(seed)
    X = torch.rand(5, 15, 3, dtype=torch.float64)
    Y = torch.randn(5, 15, 1).double() - effect * (X[..., :1] - 0.6).square()
    return " ".join(str(meta_learn(list(zip(X, Y, strict=True)))).split())


@pytest.mark.filterwarnings("ignore:The past tasks show no more structure")
def test_the_summary_claims_a_head_start_for_a_real_effect_and_seldom_for_noise():
    real = summary_of(0, effect=200)
    assert "Head start" in real and "What matters: x0 (" in real
    assert sum("Head start" in summary_of(seed, effect=0) for seed in range(12)) <= 2
