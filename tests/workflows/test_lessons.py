import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from botorch_metakel import MetaPrior, Space, lessons, meta_learn, plots, read_tasks
from botorch_metakel.cli import main
from botorch_metakel.report import write_report

LIGANDS = {"<b>steady</b>": 60, "fair": 40, "poor": 10, "gambler": 0}


def screens():
    """One ligand is the best on half of the substrates, and useless on the others."""
    grid = pd.MultiIndex.from_product([range(10), LIGANDS, [20, 50, 80]])
    rows = grid.to_frame(index=False, name=["task", "Ligand", "Temp"])
    lucky = (rows.Ligand == "gambler") & (rows.task % 2 == 0)
    y = rows.Ligand.map(LIGANDS) + 70 * lucky + rows.Temp / 2 + rows.task
    return rows.assign(y=y + np.random.default_rng(0).normal(size=len(rows)))


@pytest.fixture(scope="module")
def found():
    tasks = read_tasks(screens())
    return lessons(meta_learn(tasks), tasks)


def test_labels_are_ranked_in_the_outcomes_units(found):
    expected = screens().groupby("Ligand").y.mean()
    effect = found.effects["Ligand"]
    assert (effect.index[0], effect.index[-1]) == ("<b>steady</b>", "poor")
    assert effect.tolist() == pytest.approx(expected[effect.index].tolist(), abs=7)


def test_a_numbers_effect_is_in_the_outcomes_units(found):
    effect = found.effects["Temp"]
    assert effect[80] - effect[20] == pytest.approx(30, abs=6)


def test_the_best_general_settings_are_those_of_a_pivot_table(found):
    best = found.general.iloc[0]
    measured = screens().query("Ligand == '<b>steady</b>' and Temp == 80").y
    assert len(found.general) == 5
    assert (best.Ligand, best.Temp, best.measured) == ("<b>steady</b>", 80, 1)
    assert [best["typical task"], best["hard task"]] == pytest.approx(measured.quantile([0.5, 0.2]))


def test_general_settings_obey_the_rules():
    space = read_tasks(screens()).space
    tasks = read_tasks(screens(), space=Space(space.parameters, ["Temp <= 50"]))
    assert lessons(meta_learn(tasks), tasks).general.Temp.max() == 50


@pytest.fixture
def learn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    screens().assign(z=lambda rows: rows.y**2).to_csv("runs.csv", index=False)

    def run(*options):
        goals = ["--maximize", "y", "--minimize", "z"]
        assert main(["learn", "runs.csv", *goals, "-o", "prior.json", *options]) == 0
        return "".join(capsys.readouterr())

    return run


def test_the_page_keeps_labels_as_text(learn, tmp_path):
    learn("--report", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;steady" in page
    assert "<b>steady" not in page


def test_each_note_is_printed_once(learn):
    printed = learn()
    assert printed.count("Temp took only a few values") == printed.count("Only a backtest") == 1


def test_kernel_weights_are_printed_on_request(learn):
    assert "base kernels" not in learn()
    assert "base kernels" in learn("--details")


def test_the_fronts_plot_shows_every_outcome():
    space = Space.from_bounds([[0], [1]])
    priors = [MetaPrior.from_space(space, name) for name in "abc"]
    results = pd.DataFrame({"x0": [0.1, 0.5], "a": [1, 2], "b": [2, 1], "c": [3, 4]})
    ax = plots.plot_front(priors, results)
    assert [label.get_text() for label in ax.get_xticklabels()] == list("abc")


def test_general_settings_lie_in_todays_ranges():
    tasks = read_tasks(screens())
    cooler = Space.from_dicts(
        [tasks.space["Ligand"].to_dict(), {"name": "Temp", "type": "int", "bounds": [20, 60]}]
    )
    assert lessons(meta_learn(tasks).over(cooler), tasks).general["Temp"].max() == 50


def test_printed_lessons_have_a_table_for_each_effect(found):
    titles = [line for line in repr(found).splitlines() if line.endswith(":")]
    assert titles == ["The best general settings:", "The effect of Ligand:", "The effect of Temp:"]


def test_the_first_general_settings_are_those_of_the_summary(found):
    assert found.general.iloc[0][["Ligand", "Temp"]].to_dict() == found.prior.provenance.best


def test_an_effects_interval_is_as_wide_as_the_tasks_disagree(found):
    means = screens().pivot_table("y", "task", "Ligand")
    expected = stats.t.ppf(0.95, 9) * means.sub(means.mean(axis=1), axis=0).sem()
    margins = found.margins["Ligand"]
    assert margins.tolist() == pytest.approx(expected[margins.index].tolist(), rel=0.25)


def test_the_page_names_a_parameter_without_an_effect(tmp_path):
    tasks = read_tasks(screens().assign(Stirring=np.random.default_rng(1).random(120)))
    write_report(lessons(meta_learn(tasks), tasks), tmp_path / "page.html")
    assert "tell from the noise: <b>Stirring</b>" in (tmp_path / "page.html").read_text()


def test_the_page_shows_two_outcomes_at_the_same_settings(learn, tmp_path):
    learn("--report", "page.html")
    first_table = (tmp_path / "page.html").read_text().split("</table>")[0]
    assert re.findall("<th>(.*)</th>", first_table) == ["Ligand", "Temp", "y", "z"]
    y, z = np.array(re.findall(r"<td>([\d.]+)</td>", first_table), float).reshape(-1, 3).T[1:]
    assert np.sqrt(z) == pytest.approx(y, rel=0.05)
