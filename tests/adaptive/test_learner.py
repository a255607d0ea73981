"""What the history decides: the kernel, the transform and the trust."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from botorch_metakel import MetaGP, MetaPrior, Tasks, meta_learn, plots, predict
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.tasks import Pruned
from tests.families import read, sparse_tasks, unit_box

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


def test_the_kernel_lies_on_the_parameters_that_matter(sparse):
    shares = sparse.groups["kernel"]
    assert shares[["x1", "x4"]].min() > 0.2
    assert shares[shares.index.str.contains("x0|x2|x3|x5")].sum() < 0.01


def test_predictions_improve_as_the_history_grows(sparse):
    few = meta_learn(sparse_tasks(2), bounds=BOX)
    assert error(sparse) < 0.9 * error(few) < 0.9 * error(MetaPrior.from_space(sparse.space))


def test_the_residual_shrinks_as_the_history_grows(sparse):
    few = meta_learn(sparse_tasks(4), bounds=BOX)
    assert sparse.adaptation.residual < 0.7 * few.adaptation.residual


def test_the_covar_modules_priors_peak_at_the_learned_variances(sparse):
    modes = [term.outputscale_prior.mode.item() for term in sparse.covar_module().kernels[:2]]
    assert modes == pytest.approx([sparse.amplitude, sparse.adaptation.residual.item()], rel=1e-4)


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


@pytest.fixture(scope="module")
def noise():
    generator = torch.Generator().manual_seed(0)
    tasks = [(X, torch.randn(40, generator=generator)) for X, _ in sparse_tasks(10)]
    with pytest.warns(MetaKeLWarning, match="starts cold"):
        return meta_learn(tasks, bounds=BOX)


def test_a_program_can_ask_whether_a_search_starts_cold(noise, sparse):
    assert (noise.is_cold, noise.has_history, sparse.is_cold) == (True, True, False)


def test_a_cold_priors_file_says_so(noise):
    assert json.loads(noise.to_json())["settings"]["cold"] is True


def test_a_cold_priors_summary_says_so_and_names_no_best_settings(noise):
    summary = " ".join(MetaPrior.from_json(noise.to_json()).summary().split())
    assert "a search starts cold" in summary
    assert "Best known" not in summary


def pruned_logs(seed):
    """Low x0 finishes very badly, before any pruning begins. Pruned trials lie near the best."""
    generator = torch.Generator().manual_seed(seed)
    pairs, pruned = [], {}
    for task in range(10):
        X = torch.rand(40, 3, generator=generator).double()
        X[6:, 0] = 0.7 + 0.3 * X[6:, 0]
        y = X[:, 0] + 0.12 * torch.randn(40, generator=generator)
        stopped = (torch.arange(40) >= 6) & (y < y.median())
        pairs.append((X[~stopped], y[~stopped]))
        pruned[str(task)] = Pruned.unranked(X[stopped])
    return Tasks(pairs, bad=[own.points for own in pruned.values()], pruned=pruned)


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


@pytest.fixture(scope="module")
def without_kernel():
    X = torch.rand(12, 2, generator=torch.Generator().manual_seed(0)).double()
    return meta_learn([(X, (3 * X.prod(-1)).sin())])


def test_the_summary_gives_no_weights_if_no_group_survives(without_kernel):
    summary = without_kernel.summary(details=True)
    assert "0 of 8 base kernels survive" in summary
    assert "(fine)" not in summary


def test_the_path_is_flat_if_no_group_survives(without_kernel):
    assert not plots.plot_path(without_kernel).lines[0].get_ydata().any()
