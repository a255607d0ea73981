"""`model_config` in a strategy of the user's own."""

import json

import pandas as pd
import pytest
import torch
from ax.adapter.registry import Generators, MBM_X_trans, Y_trans
from ax.adapter.transforms.standardize_y import StandardizeY
from ax.adapter.transforms.unit_x import UnitX
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.core.parameter import ParameterType, RangeParameter
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generators.torch.botorch_modular.surrogate import SurrogateSpec

from botorch_metakel import MetaGP, MetaPrior, meta_learn
from botorch_metakel.adaptive.cold import in_any_units
from botorch_metakel.ax import model, model_config, register_kernels, save_client
from tests.ax.clients import PARAMETERS, PLANE, advance, client_for, height
from tests.families import BOWL, bowl_tasks, mixed_rows, score
from tests.kernels import Laplace

QUICK = {"optimizer_kwargs": {"num_restarts": 2, "raw_samples": 32}}


def own_client(prior, parameters, rows, constraints=None, **options):
    client = Client(random_seed=0)
    client.configure_experiment(list(parameters), name="new")
    client.configure_optimization("y", constraints)
    surrogate = SurrogateSpec(model_configs=[model_config(prior, client)])
    spec = GeneratorSpec(
        Generators.BOTORCH_MODULAR,
        generator_kwargs={"surrogate_spec": surrogate, **options},
        generator_gen_kwargs={"model_gen_options": QUICK},
    )
    client.set_generation_strategy(
        GenerationStrategy(name="own", nodes=[GenerationNode("own", [spec])])
    )
    names = [parameter.name for parameter in parameters]
    for row in rows.to_dict("records"):
        point = {name: row.pop(name) for name in names}
        client.complete_trial(client.attach_trial(point), row)
    return client


def plane_rows(count):
    X, _ = bowl_tasks(1, count, seed=5)[0]
    rows = pd.DataFrame(X.numpy(), columns=["x0", "x1"])
    return rows.assign(y=[height(row) for row in rows.to_dict("records")])


def predicted(client, rows, metric="y"):
    return [found[metric][0] for found in client.predict(rows.to_dict("records"))]


def test_log_scales_one_hot_labels_and_another_order_reach_the_prior(mixed):
    labels = ChoiceParameterConfig("kernel", ["rbf", "linear", "poly"], "str", is_ordered=False)
    wide = RangeParameterConfig("C", (0.01, 100), "float", scaling="log")
    parameters = [RangeParameterConfig("depth", (1, 9), "int"), labels, wide, PARAMETERS["degree"]]
    rows = (
        mixed_rows(30, seed=7).assign(degree=3)[[p.name for p in parameters]].astype({"depth": int})
    )
    y = torch.tensor(score(rows))
    unwinsorized = [*MBM_X_trans, StandardizeY]
    client = own_client(
        mixed, parameters, rows[:8].assign(y=y[:8].numpy()), transforms=unwinsorized
    )
    client.get_next_trials(1)
    X = mixed.space.snap(mixed.space.encode(rows))
    expected = MetaGP(X[:8], y[:8, None], in_any_units(mixed)).posterior(X[8:]).mean[:, 0]
    assert predicted(client, rows[8:]) == pytest.approx(
        expected.tolist(), abs=0.02 * float(y.std())
    )


def test_another_metric_starts_cold(adaptive):
    rows = plane_rows(14)
    rows["cost"] = rows.x1 / 30
    client = own_client(adaptive, PLANE, rows[:8], ["cost <= 0.9"])
    client.get_next_trials(1)
    assert predicted(client, rows[8:][["x0", "x1"]], "cost") == pytest.approx(
        rows.cost[8:].tolist(), abs=0.1
    )


def test_a_client_with_foreign_kernels_resumes_once_they_are_registered(tmp_path, monkeypatch):
    base = [Laplace(0.5, active_dims=[0]), Laplace(0.05, active_dims=[1])]
    prior = meta_learn(bowl_tasks(4), bounds=BOWL, features=base)
    client, test = own_client(prior, PLANE, plane_rows(5)), plane_rows(8)[5:][["x0", "x1"]]
    client.get_next_trials(1)
    save_client(client, tmp_path / "ax.json")
    json.loads((tmp_path / "ax.json").read_text())
    monkeypatch.setattr(model, "_KERNELS", [])
    model.unpack.cache_clear()
    loaded = Client.load_from_json_file(tmp_path / "ax.json")
    with pytest.raises(ValueError, match="k0 Laplace"):
        loaded.get_next_trials(1)
    register_kernels(base)
    loaded.get_next_trials(1)
    assert predicted(loaded, test) == pytest.approx(predicted(client, test))


def test_other_coordinates_than_axs_default_are_refused(adaptive):
    client = own_client(adaptive, PLANE, plane_rows(4), transforms=[*MBM_X_trans, UnitX, *Y_trans])
    with pytest.raises(ValueError, match="other coordinates for 'x0'"):
        client.get_next_trials(1)


def test_a_fidelity_is_refused_by_name(adaptive):
    client = client_for(adaptive)
    epochs = RangeParameter("epochs", ParameterType.FLOAT, 1, 9, is_fidelity=True, target_value=9)
    client._experiment.search_space.add_parameter(epochs)
    with pytest.raises(ValueError, match="'epochs' is a fidelity"):
        model_config(adaptive, client)


def test_the_first_trial_is_the_best_bet_and_explore_acts_after_it(adaptive):
    runs = [advance(client_for(adaptive, explore=explore), 3) for explore in (0, 4)]
    assert runs[0][0] == runs[1][0] and height(runs[0][0]) > -0.03
    timid, bold = (min(map(height, points)) for points in runs)
    assert bold < timid - 0.1
    with pytest.raises(ValueError, match="explore needs"):
        client_for(MetaPrior.from_space(adaptive.space), acquisition="default", explore=2)


def test_importances_are_in_axs_own_order():
    tasks = [(X, (X[:, :1] - 1.2 - s / 20).square()) for s, (X, _) in enumerate(bowl_tasks(3))]
    client = client_for(meta_learn(tasks, bounds=BOWL, maximize=False), objective="-y")
    advance(client, 2, lambda point: {"y": (point["x0"] - 1.25) ** 2})
    shares = client._generation_strategy.adapter.feature_importances("y")
    assert shares["x0"] > 2 * shares["x1"]
