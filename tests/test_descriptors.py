"""Descriptors of labels and of tasks."""

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.sampling.pathwise import draw_matheron_paths
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaPrior, Space, backtest, meta_learn, predict, read_tasks
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.modes.adaptive import relevance

LIGANDS = [f"L{i}" for i in range(40)]


def ligand_table(seed=0):
    values = np.random.default_rng(seed).normal(size=(40, 12))
    return pd.DataFrame(values, LIGANDS, ["cone angle", *(f"noise {j}" for j in range(11))])


def activity(rows):
    return (
        np.tanh(ligand_table().loc[rows.ligand, "cone angle"].to_numpy()) - (rows["T"] - 0.6) ** 2
    )


def history(seed=0):
    """Four tasks on the first 25 ligands."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"task": np.arange(160) % 4, "ligand": rng.choice(LIGANDS[:25], 160)})
    rows["T"] = rng.random(160)
    return rows.assign(y=activity(rows) + rows.task + 0.05 * rng.normal(size=160))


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


@pytest.mark.parametrize("items", [8, 30])
def test_chance_seldom_earns_a_weight(items):
    draws = [(torch.randn(items, 40).double(), torch.randn(items, 3).double()) for _ in range(20)]
    assert sum(relevance.weigh(Z, effects, 1.0).share > 0 for Z, effects in draws) <= 4


def test_a_file_of_descriptors_reads_like_a_frame(tmp_path):
    table = ligand_table().assign(smiles=[f"C{i}P" for i in range(40)], kind=["aryl", "alkyl"] * 20)
    table.rename(index=str.lower).to_csv(tmp_path / "d.csv", sep=";", decimal=",")
    tasks = read_tasks(history(), descriptors={"Ligand": tmp_path / "d.csv"})
    found = tasks.descriptors["ligand"]
    assert np.allclose(found.iloc[:, :12], ligand_table()) and found.kind.iloc[0] == "aryl"
    assert "not descriptors, since most of their texts differ: smiles" in tasks.notes


def test_what_is_missing_or_wrong_is_named():
    def read(table, key="ligand"):
        return read_tasks(history(), descriptors={key: table})

    with pytest.warns(MetaKeLWarning, match="No descriptors for the ligand 'L3'"):
        meta_learn(read(ligand_table().drop(index="L3")))
    with pytest.raises(ValueError, match="none of L0"):
        read(ligand_table().reset_index(drop=True))
    with pytest.raises(ValueError, match="neither the task nor"):
        read(ligand_table(), "T")
    with pytest.raises(ValueError, match="'L0' has two rows that differ"):
        read(pd.concat([ligand_table(), ligand_table(1)]))
    table = ligand_table().astype(object)
    table.loc["L5", "cone angle"] = "wide"
    with pytest.raises(ValueError, match="row L5, column 'cone angle' holds 'wide'"):
        read(table)


def sized_tasks():
    """Each task's best x follows its size, and its level of y its halide."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": 10 ** rng.uniform(2, 6, 20), "colour": rng.normal(size=20)})
    table = table.assign(halide=["Cl", "Br"] * 10).set_axis([f"set {s}" for s in range(20)])
    rows = pd.DataFrame({"set": table.index.repeat(20), "x": rng.random(400)})
    best = (np.log10(table["size"][rows.set].to_numpy()) - 2) / 5 + 0.1
    return read_tasks(
        rows.assign(y=-((rows.x - best) ** 2)), task="set", descriptors={"set": table}
    )


def test_a_new_task_starts_where_tasks_like_it_were_best():
    prior = MetaPrior.from_json(meta_learn(sized_tasks()).to_json())
    assert "Those that count: size" in prior.summary()
    grid = torch.linspace(0, 1, 101, dtype=torch.float64)[:, None]
    small = prior.given({"Size": 300, "colour": 0, "halide": "Br", "unused": 1})
    large = small.given(pd.Series({"size": 3e5, "colour": None, "halide": "I"}))
    tops = [grid[own.mean()(grid).argmax()].item() for own in (small, prior, large)]
    assert tops == pytest.approx([0.2, 0.5, 0.8], abs=0.13)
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


def test_a_backtest_gives_each_held_out_task_its_descriptors():
    tasks = sized_tasks()
    plain = type(tasks)(tasks.pairs, tasks.names, tasks.space)
    found = [
        backtest(t, budget=1, max_tasks=6).regret["with history"].mean() for t in (tasks, plain)
    ]
    assert found[0] < found[1] / 2


def test_remarks_and_footnotes_describe_nothing(tmp_path):
    path = tmp_path / "ligands.csv"
    table = ligand_table().assign(Remarks="checked").rename_axis("ligand")
    path.write_text(table.to_csv() + "From the supplier's catalogue\n")
    tasks = read_tasks(history(), descriptors={"ligand": path})
    assert set(tasks.space["ligand"].choices) == set(LIGANDS)
    assert list(tasks.descriptors["ligand"]) == list(ligand_table())
    assert "not descriptors: Remarks" in str(tasks)
