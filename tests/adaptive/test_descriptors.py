import numpy as np
import pandas as pd
import pytest
import torch
from botorch.sampling.pathwise import draw_matheron_paths
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaPrior, Space, meta_learn, predict, read_tasks
from tests.described import LIGANDS, activity, history, ligand_table, sized_tasks

UNTRIED = pd.DataFrame({"ligand": LIGANDS[25:], "T": 0.5})


@pytest.fixture(scope="module")
def described():
    return meta_learn(read_tasks(history(), descriptors={"ligand": ligand_table()}))


def test_an_untried_ligand_is_predicted_from_the_descriptor_that_counts(described):
    prior = MetaPrior.from_json(described.to_json())
    assert set(prior.space["ligand"].choices) == set(LIGANDS)
    assert "Those that count: cone angle" in prior.summary()
    found = predict(prior, None, UNTRIED)
    assert np.corrcoef(found.prediction, activity(UNTRIED))[0, 1] > 0.9
    assert np.allclose(found, predict(described, None, UNTRIED))


def test_descriptors_survive_a_change_of_space(described):
    ligand = {"name": "ligand", "type": "categorical", "choices": LIGANDS[:19:-1]}
    carried = described.over(Space.from_dicts([ligand, described.space["T"].to_dict()]))
    results = UNTRIED[:3].assign(y=activity(UNTRIED[:3]))
    assert np.allclose(predict(carried, results, UNTRIED), predict(described, results, UNTRIED))


def test_sample_paths_have_the_posterior_covariance_between_alike_labels(described):
    X = described.space.encode(UNTRIED)
    model = MetaGP(X[:4], torch.tensor(activity(UNTRIED[:4]).to_numpy())[:, None], described)
    draws = torch.cat([draw_matheron_paths(model, torch.Size([300]))(X[4:]) for _ in range(20)])
    expected = model.posterior(X[4:]).distribution.covariance_matrix
    assert_close(draws.T.cov(), expected, atol=0.1 * expected.max().item(), rtol=0)


def test_descriptors_that_say_nothing_leave_the_prior_as_it_was():
    space = read_tasks(history(), descriptors={"ligand": ligand_table()}).space
    plain = meta_learn(read_tasks(history(), space=space))
    prior = meta_learn(read_tasks(history(), space=space, descriptors={"ligand": ligand_table(1)}))
    assert "did not predict held-out labels" in prior.summary()
    assert predict(prior, None, UNTRIED).equals(predict(plain, None, UNTRIED))


def test_a_new_task_starts_where_tasks_like_it_were_best():
    prior = MetaPrior.from_json(meta_learn(sized_tasks()).to_json())
    assert "Those that count: size" in prior.summary()
    grid = torch.linspace(0, 1, 101, dtype=torch.float64)[:, None]
    small = prior.given({"Size": 300, "colour": 0, "halide": "Br", "unused": 1})
    large = small.given(pd.Series({"size": 3e5, "colour": None, "halide": "I"}))
    tops = [grid[own.mean()(grid).argmax()].item() for own in (small, prior, large)]
    assert tops == pytest.approx([0.2, 0.5, 0.8], abs=0.13)


def test_a_missing_descriptor_of_a_new_task_is_named():
    prior = MetaPrior.from_json(meta_learn(sized_tasks()).to_json())
    with pytest.raises(ValueError, match="descriptor 'size'"):
        prior.given({"colour": 0, "halide": "Br"})


def test_given_needs_past_tasks_with_descriptors(adaptive):
    with pytest.raises(ValueError, match="had no descriptors"):
        adaptive.given({"size": 3})


@pytest.mark.parametrize("size", [300, 1e4, 3e5])
def test_descriptors_leave_the_level_of_predictions_alone(size):
    prior = meta_learn(sized_tasks()).given({"size": 100}).given({"size": size})
    rows = pd.DataFrame({"x": np.linspace(0.01, 0.99, 21)})
    errors = predict(prior, None, rows).prediction + (rows.x - (np.log10(size) - 2) / 5 - 0.1) ** 2
    assert (errors**2).mean() ** 0.5 < 0.15
