"""Ranges that depend on earlier values, and values that another sampler holds."""

import math

import optuna
import pytest

from botorch_metakel.optuna.planning import held_values
from tests.optuna.networks import tune
from tests.optuna.studies import run, sampler_after

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna.exceptions.ExperimentalWarning", "ignore:The new results do not follow"
)


def leaves(trial):
    depth = trial.suggest_int("depth", 2, 8)
    count = trial.suggest_int("leaves", 2, 2**depth)
    return (depth - 3) ** 2 / 10 + (math.log2(count) - 5) ** 2 / 5


def shares(trial, best=(0.6, 0.35)):
    a = trial.suggest_float("a", 0, 1)
    b = trial.suggest_float("b", 0, 1 - a)
    return (a - best[0]) ** 2 + (b - best[1]) ** 2


@pytest.mark.usefixtures("rough_search")
def test_a_range_that_is_a_power_repeats_no_setting():
    study = run(sampler_after(leaves), leaves, 12)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 12


def test_a_search_leaves_the_edge_when_the_optimum_has():
    def moved(trial):
        return shares(trial, best=(0.25, 0.3))

    study = run(sampler_after(shares), moved, 20)
    assert sum(sum(trial.params.values()) > 0.999 for trial in study.trials) <= 5
    assert study.best_value < run(optuna.samplers.TPESampler(seed=0), moved, 20).best_value


def test_a_range_of_one_value_follows_the_others():
    def with_rest(trial, best=0.2):
        shares(trial)
        rest = 1 - trial.params["a"] - trial.params["b"]
        return (trial.params["a"] - 0.3) ** 2 + (trial.suggest_float("c", rest, rest) - best) ** 2

    assert run(sampler_after(with_rest), lambda t: with_rest(t, 0.4), 12).best_value < 2e-3


@pytest.mark.parametrize("later", [(), ("c",)])
def test_a_value_that_another_sampler_fixes_is_planned_for(later):
    def ridge(trial):
        a, b, *rest = (trial.suggest_float(name, 0, 1) for name in ("a", "b", *later))
        return (a - b) ** 2 + 0.3 * (b - 0.3) ** 2 + 0.1 * sum(rest)

    study = run(optuna.samplers.PartialFixedSampler({"b": 0.85}, sampler_after(ridge)), ridge, 5)
    assert held_values(study.trials) == {"b": 0.85}
    assert study.best_params["a"] == pytest.approx(0.85, abs=0.07)


def test_a_value_that_the_sampler_itself_changed_is_not_taken_for_fixed():
    def listed(trial):
        trial.suggest_categorical("a", [0.0, 0.05])
        return trial.suggest_float("b", 0, 1)

    assert held_values(run(sampler_after(shares), listed, 1).trials) == {}


def test_a_range_that_depends_on_another_parameter(tuned):
    def nested(trial):
        low = trial.suggest_float("low", 0.02, 0.2)
        return trial.suggest_float("lr", low, 1, log=True)

    assert all(t.params["low"] <= t.params["lr"] < 0.5 for t in tune(tuned, nested, 4).trials[:2])
