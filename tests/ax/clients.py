"""Clients for the tests, and the steps of their trials."""

import torch
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

from botorch_metakel.ax import generation_strategy
from tests.families import bowl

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
