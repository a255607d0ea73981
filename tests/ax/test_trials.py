"""Ax's experiments as they can be: with equalities, changed parameters and abandoned arms."""

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.core import Arm, Data, Experiment, ParameterType, RangeParameter, SearchSpace
from ax.core.parameter_constraint import ParameterConstraint

from botorch_metakel import meta_learn
from botorch_metakel.ax import generation_strategy, read_experiments
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.trials.tasks import Tasks
from tests.ax.clients import advance, height
from tests.families import BOWL, bowl_tasks


def number(name, low, high, **options):
    return RangeParameter(name, ParameterType.FLOAT, low, high, **options)


def start(prior, constraints=(), objective="y", **options):
    space = SearchSpace([number("x0", 0, 2), number("x1", 10, 30)], list(constraints))
    experiment = Experiment(space)
    client = Client(random_seed=0)
    client.set_experiment(experiment)
    client.configure_optimization(objective)
    client.set_generation_strategy(generation_strategy(prior, **options))
    return client, experiment


def test_an_equality_is_kept_and_read(adaptive):
    client, _ = start(adaptive, [ParameterConstraint(equality="x0 + x1 == 25")])
    assert [sum(point.values()) for point in advance(client, 2)] == pytest.approx([25, 25])
    assert ["==" in rule for rule in read_experiments(client).space.rules] == [True]


@pytest.mark.parametrize("acquisition", ["ucb", "default"])
def test_a_disabled_parameter_keeps_its_value(adaptive, acquisition):
    client, experiment = start(adaptive, acquisition=acquisition)
    advance(client, 1)
    experiment.disable_parameters_in_search_space({"x1": 27.3})
    assert advance(client, 1)[0]["x1"] == 27.3


@pytest.mark.filterwarnings("ignore:The experiment's space is not the prior's")
def test_earlier_trials_have_an_added_parameters_backfill_value(adaptive):
    client, experiment = start(adaptive)
    advance(client, 1)
    experiment.add_parameters_to_search_space([number("z", 0, 1, backfill_value=0.25)])
    (point,) = advance(client, 1)
    assert read_experiments(client)[0][0][:, 2].tolist() == [0.25, point["z"]]


def test_an_abandoned_arm_gives_no_result(adaptive):
    client, experiment = start(adaptive)
    trial = experiment.new_batch_trial()
    trial.add_arms_and_weights([Arm({"x0": x, "x1": 20.0}) for x in (0.5, 1.0, 1.5)])
    trial.mark_running(no_runner_required=True)
    data = pd.DataFrame({"arm_name": [arm.name for arm in trial.arms], "mean": [0.2, 0.3, 7.7]})
    data = data.assign(trial_index=0, metric_name="y", metric_signature="y", sem=np.nan)
    experiment.attach_data(Data(df=data))
    trial.mark_arm_abandoned(trial.arms[2].name)
    trial.mark_completed()
    assert read_experiments(experiment)[0][1].flatten().tolist() == [0.2, 0.3]
    assert client.predict([trial.arms[2].parameters])[0]["y"][0] < 2


def test_a_penalty_moves_no_prediction(adaptive):
    client, _ = start(adaptive)
    points = advance(client, 2)
    expected = client.predict(points)
    client.complete_trial(client.attach_trial({"x0": 0.1, "x1": 29.0}), {"y": -999.0})
    with pytest.warns(MetaKeLWarning, match="-999 counts as a failed trial"):
        assert client.predict(points) == expected


def test_a_score_after_a_history_of_losses_is_sought_and_predicted_where_they_were_low():
    losses = Tasks([(X, 9 - Y) for X, Y in bowl_tasks(4)], objective="loss")
    client, _ = start(meta_learn(losses, bounds=BOWL))
    points = advance(client, 3)
    top, corner = client.predict([points[0], {"x0": 0.0, "x1": 30.0}])
    assert height(points[0]) > -0.1 and top["y"][0] > corner["y"][0]
