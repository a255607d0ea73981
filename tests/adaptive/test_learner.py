"""What the history decides: the kernel, the transform and the trust."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr

from botorch_metakel import (
    LegendreFeatures,
    MetaGP,
    MetaPrior,
    Tasks,
    meta_learn,
    plots,
    predict,
    suggest,
)
from botorch_metakel.errors import MetaKeLWarning
from tests.families import (
    BOWL,
    SUPPORT,
    bowl,
    bowl_tasks,
    legendre_tasks,
    read,
    sparse_tasks,
    uniform,
    unit_box,
)

BOX = unit_box(6)


@pytest.fixture(scope="module")
def sparse():
    return meta_learn(sparse_tasks(20), bounds=BOX)


def error(prior):
    """After 20 results, in standard deviations of each new task."""
    errors = []
    for X, y in sparse_tasks(12, points=120, seed=1):
        mean = MetaGP(X[:20], y[:20, None], prior).marginals(X[20:]).mean
        errors.append((mean - y[20:]).square().mean().sqrt() / y.std())
    return np.mean(errors)


@pytest.fixture(scope="module")
def noise():
    generator = torch.Generator().manual_seed(0)
    tasks = [(X, torch.randn(40, generator=generator)) for X, _ in sparse_tasks(10)]
    with pytest.warns(MetaKeLWarning, match="starts cold"):
        return meta_learn(tasks, bounds=BOX)


def pruned_logs(seed):
    """Low x0 finishes very badly, before any pruning begins. Pruned trials lie near the best."""
    generator = torch.Generator().manual_seed(seed)
    pairs, bad = [], []
    for _ in range(10):
        X = torch.rand(40, 3, generator=generator).double()
        X[6:, 0] = 0.7 + 0.3 * X[6:, 0]
        y = X[:, 0] + 0.12 * torch.randn(40, generator=generator)
        stopped = (torch.arange(40) >= 6) & (y < y.median())
        pairs.append((X[~stopped], y[~stopped]))
        bad.append(X[stopped])
    return Tasks(pairs, bad=bad, pruned=[[0.25] * len(X) for X in bad])


@pytest.fixture(scope="module")
def without_kernel():
    X = torch.rand(12, 2, generator=torch.Generator().manual_seed(0)).double()
    return meta_learn([(X, (3 * X.prod(-1)).sin())])


def skill(prior):
    X = uniform(BOWL, 200)
    return spearmanr(prior.mean()(X), bowl(X)[:, 0]).statistic


def test_the_kernel_lies_on_the_parameters_that_matter(sparse):
    shares = sparse.groups["kernel"]
    assert shares[["x1", "x4"]].min() > 0.2
    assert shares[shares.index.str.contains("x0|x2|x3|x5")].sum() < 0.01


def test_predictions_improve_as_the_history_grows(sparse):
    few = meta_learn(sparse_tasks(2), bounds=BOX)
    assert error(sparse) < 0.9 * error(few) < 0.9 * error(MetaPrior.from_space(sparse.space))


def test_the_residual_shrinks_as_the_history_grows(sparse):
    few = meta_learn(sparse_tasks(4), bounds=BOX)
    assert sparse.inference.residual < 0.7 * few.inference.residual


def test_the_covar_modules_priors_peak_at_the_learned_variances(sparse):
    modes = [term.outputscale_prior.mode.item() for term in sparse.covar_module().kernels[:2]]
    assert modes == pytest.approx([sparse.amplitude, sparse.inference.residual.item()], rel=1e-4)


def test_an_additive_function_is_not_bent(sparse):
    y = torch.tensor([1.0, 0.5, 0.2, 0.0, -0.3, -0.9, -1.6]).double()
    assert sparse.settings["transform"] == "linear"
    assert torch.equal(sparse.warp(y)(y), y)


def test_a_new_run_that_diverges_is_drawn_in_after_a_linear_history(sparse):
    y = torch.tensor([1.0, 0.5, 0.2, 0.0, -0.3, -1e6]).double()
    assert sparse.warp(y)(y).min() > -20


def test_diverging_runs_get_the_robust_transform():
    tasks = [(X, y - 1e3 * y.std() * (8 * X[:, 0] - 8).exp()) for X, y in sparse_tasks(8)]
    assert meta_learn(tasks, bounds=BOX).settings["transform"] == "robust"


def test_the_mean_is_in_standardised_units(adaptive):
    values = adaptive.mean()(adaptive.space.sample(500))
    assert values.mean().item() == pytest.approx(0, abs=0.15)
    assert values.std().item() == pytest.approx(1, abs=0.2)


def test_the_mean_of_three_tasks_that_disagree_is_small():
    X = torch.rand(3, 30, 1).double()
    shapes = [(6 * X[0]).sin(), -(6 * X[1]).sin(), (6 * X[2]).cos()]
    prior = meta_learn(list(zip(X, shapes, strict=True)), bounds=unit_box(1))
    assert prior.mean()(X[0]).std() < 0.1


def test_a_program_can_ask_whether_a_search_starts_cold(noise, sparse):
    assert (noise.is_cold, noise.has_history, sparse.is_cold) == (True, True, False)


def test_a_cold_priors_file_says_so(noise):
    assert json.loads(noise.to_json())["settings"]["cold"] is True


def test_a_cold_priors_summary_says_so_and_names_no_best_settings(noise):
    summary = " ".join(MetaPrior.from_json(noise.to_json()).summary().split())
    assert "a search starts cold" in summary
    assert "Best known" not in summary


@pytest.mark.parametrize("seed", range(3))
def test_pruned_trials_near_the_best_do_not_hide_the_trend(seed):
    prior = meta_learn(pruned_logs(seed), bounds=unit_box(3), seed=seed)
    low, middle, high = prior.mean()(torch.tensor([[x, 0.5, 0.5] for x in (0.1, 0.75, 0.95)]))
    assert low < middle < high


def test_a_factor_that_alternates_by_row_is_found_and_leaves_the_level_alone():
    rows = pd.DataFrame({"task": np.arange(1200) // 120, "solvent": ["THF", "water"] * 600})
    noise = np.random.default_rng(0).normal(size=1200)
    prior = meta_learn(read(rows.assign(y=3.0 * (rows.solvent == "water") + 0.1 * noise)))
    assert "What matters: solvent (100%)" in prior.summary()
    assert predict(prior, None, rows[:2]).prediction.tolist() == pytest.approx([0, 3], abs=0.2)


def test_the_summary_gives_no_weights_if_no_group_survives(without_kernel):
    summary = without_kernel.summary(details=True)
    assert "0 of 8 base kernels survive" in summary
    assert "(fine)" not in summary


def test_the_path_is_flat_if_no_group_survives(without_kernel):
    assert not plots.plot_path(without_kernel).lines[0].get_ydata().any()


def diverged_tasks(sign):
    return [
        (X, sign * Y.where(Y.quantile(0.2) <= Y, -1e200 * (1 + torch.rand_like(Y))))
        for X, Y in bowl_tasks(6)
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_diverged_past_runs_do_not_move_the_optimum(sign):
    tasks = diverged_tasks(sign)
    prior = meta_learn(tasks, bounds=BOWL, maximize=sign > 0)
    assert suggest(prior, explore=0).x0[0] == pytest.approx(1.4, abs=0.3)
    assert predict(prior, None, suggest(prior)).abs().max(axis=None) < 100


@pytest.mark.parametrize("sign", [1, -1])
def test_runs_that_diverged_in_the_good_direction_are_refused(sign):
    tasks = diverged_tasks(sign)
    with pytest.raises(ValueError, match="too large.*direction"):
        meta_learn(tasks, bounds=BOWL, maximize=sign < 0)


def test_tasks_that_each_repeat_one_point_get_a_message():
    tasks = [(torch.full((4, 2), s / 3).double(), torch.randn(4, 1).double()) for s in range(4)]
    with pytest.raises(ValueError, match="two settings whose results differ"):
        meta_learn(tasks)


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


@pytest.mark.parametrize("count", [1, 8])
def test_predictions_before_any_result_have_the_level_of_past_results(count):
    X = torch.rand(count, 20, 3, dtype=torch.float64)
    Y = 80 - 100 * (X - 0.6).square().sum(-1, keepdim=True) + torch.randn(count, 20, 1)
    prior = meta_learn(list(zip(X, Y, strict=True)))
    settings = pd.DataFrame(X.flatten(0, 1).numpy(), columns=prior.space.names)
    errors = predict(prior, None, settings)["prediction"] - Y.flatten().numpy()
    assert errors.abs().mean() < 0.3 * Y.std()


@pytest.mark.parametrize("count", [1, 2, 3, 300])
def test_adaptive_learns_the_shared_shape_from_any_number_of_tasks(count):
    assert skill(meta_learn(bowl_tasks(count, 25 if count < 9 else 6), bounds=BOWL)) > 0.85


def test_adaptive_with_uneven_tasks_diverged_runs_and_an_optimisers_logs():
    tasks = [bowl_tasks(1, size, seed)[0] for seed, size in enumerate([3, 4, 9, 30, 31, 2000])]
    tasks[3][1][tasks[3][1].argmin()] = -1.3712e12
    X, Y = bowl_tasks(1, 400, seed=9)[0]
    best = Y[:, 0].argsort()[-30:]
    assert skill(meta_learn([*tasks, (X[best], Y[best])], bounds=BOWL)) > 0.9


def test_each_tasks_offset_and_scale_are_irrelevant_and_global_state_is_left_alone(adaptive):
    state = torch.get_rng_state(), np.random.get_state()[1].copy()
    prior = meta_learn(
        [(X, 10.0**s * Y - s) for s, (X, Y) in enumerate(bowl_tasks(10))], bounds=BOWL
    )
    assert torch.equal(prior.eta, adaptive.eta) and torch.equal(
        prior.mean_weights, adaptive.mean_weights
    )
    assert (
        torch.equal(state[0], torch.get_rng_state())
        and (state[1] == np.random.get_state()[1]).all()
    )


def test_what_matters_is_found_among_thirty_parameters():
    Xs = [torch.rand(60, 30) for _ in range(10)]
    prior = meta_learn([(X, torch.sin(4 * X[:, 7]) + 0.2 * s * X[:, 21]) for s, X in enumerate(Xs)])
    assert prior.groups["mean"].nlargest(2).index.tolist() == ["x7", "x21"]
    assert "x21" in prior.summary() and prior.eta.dtype == torch.float32


def test_adaptive_with_the_users_dictionary_keeps_its_groups():
    prior = meta_learn(legendre_tasks(20), features=LegendreFeatures([[2.0], [6.0]], 8))
    assert sorted(prior.eta.topk(3).indices.tolist()) == SUPPORT and len(prior.eta) == 8


def test_flat_tasks_are_left_out_and_named():
    X = uniform(BOWL, 30)
    prior = meta_learn([*bowl_tasks(3), (X, torch.ones(30, 1)), (X[:1], torch.ones(1, 1))])
    assert "Left out 2 task(s) that are constant or have one point: ['3', '4']" in str(prior)


def test_a_history_without_structure_starts_cold():
    X = uniform(BOWL, 30)
    with pytest.warns(MetaKeLWarning, match="no more structure than noise"):
        prior = meta_learn([(uniform(BOWL, 30), torch.randn(30, 1)) for _ in range(8)], bounds=BOWL)
    assert MetaGP(X[:0], X[:0, :1], prior).task.hyperparameters.mean_coefficient == 0


@pytest.mark.parametrize("points", [50, 300])
def test_one_exact_past_task_sends_the_first_trial_near_its_optimum(points):
    X = uniform(BOWL, points)
    prior = meta_learn([(X, bowl(X))], bounds=BOWL)
    assert bowl(prior.space.encode(suggest(prior))) > -0.02
