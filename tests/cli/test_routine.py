"""A lab's routine on the command line, from unclear files to a page on the campaign."""

import io
import shlex
from pathlib import Path

import pandas as pd
import pytest

from botorch_metakel import MetaPrior, Space, read_tasks
from botorch_metakel.cli import main
from tests.tables.samples import labels, number, runs


@pytest.fixture
def metakel(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    MetaPrior.from_space(read_tasks(runs()).space, "y").save("cold.json")

    def run(line, code=0):
        assert main(shlex.split(line)) == code
        return capsys.readouterr()

    return run


def test_all_doubts_come_at_once_and_the_pasted_command_settles_them_for_good(metakel):
    for plate, solvent in enumerate(["NMP", "NMP (5)"]):
        table = runs(seed=plate).assign(solvent=[solvent, "THF"] * 6, purity=runs(seed=9).y)
        table.assign(task="ab"[plate]).to_csv(f"{plate}.csv", index=False)
        runs(seed=plate + 2).assign(solvent="THF").to_csv(f"plate {plate}.csv", index=False)
    line = "learn 0.csv 1.csv 'plate 0.csv' 'plate 1.csv' --maximize y -o p.json"
    *doubts, _, command = metakel(line, code=1).err.splitlines()[1:]
    assert len(doubts) == 3
    told = metakel(command.strip().removeprefix("metakel")).err
    assert "tasks, by the column 'task': " in told
    assert "not parameters, since they were not named: purity" in told
    assert "NMP (5)" not in metakel("suggest p.json --results 1.csv").err


@pytest.mark.parametrize(
    "rule",
    [
        '--where "heat <= 40"',
        "--where=heat <= 40",
        '# cool\n--where="heat <= 40"',
        "--where\nheat <= 40",
    ],
)
def test_a_campaigns_options_can_stand_in_a_file(metakel, rule):
    Path("campaign.txt").write_text(f"cold.json\n\n{rule}\n")
    assert pd.read_csv(io.StringIO(metakel("suggest @campaign.txt -n 5").out)).heat.max() <= 40


def test_the_screen_shows_every_digit_that_is_to_be_set(metakel):
    space = Space.from_dicts([{"name": "Hz", "type": "float", "values": [7654321.5, 7654322.5]}])
    MetaPrior.from_space(space, "y").save("p.json")
    assert "7654322.5" in metakel("suggest p.json -n 2").err


def test_a_narrow_interval_keeps_its_width(metakel):
    runs().assign(y=7654321 + runs().y / 100).to_csv("r.csv", index=False)
    row = pd.read_csv(
        io.StringIO(metakel("predict cold.json heat=70 dose=0.5 --results r.csv").out)
    )
    assert row.lower[0] < row.prediction[0] < row.upper[0]


def test_a_title_is_no_cause_for_a_warning(metakel):
    Path("r.csv").write_text("Screen of May\n" + runs().to_csv(index=False))
    assert "warning" not in metakel("suggest cold.json --results r.csv").err


def test_new_rows_get_the_substrate_but_no_observation(metakel):
    runs().assign(substrate="amide", appearance="clear", notes="fine").to_csv("r.csv", index=False)
    metakel("suggest cold.json --results r.csv --append")
    assert pd.read_csv("r.csv", na_filter=False).iloc[-1, 3:].tolist() == ["amide", "", ""]


def test_the_page_of_a_campaign_has_its_best_result_and_keeps_labels_as_text(metakel):
    space = Space.from_dicts([number("dose"), labels("base", "<i>a", "b")])
    MetaPrior.from_space(space, "y").save("p.json")
    runs().assign(base=["<i>a", "b"] * 6).to_csv("r.csv", index=False)
    for _ in range(2):  # It replaces its own earlier page.
        metakel("status p.json --results r.csv --report page.html")
    page = Path("page.html").read_text()
    assert f"<td>{runs().y.max()}</td>" in page.partition("Progress")[0]
    assert "&lt;i&gt;a" in page and "<i>" not in page


def test_the_pasted_command_holds_for_a_heading_with_a_comma(metakel):
    runs().rename(columns={"heat": "heat, C"}).assign(loss=runs(seed=1).y).to_csv("h.csv")
    command = metakel("learn h.csv --maximize y -o p.json", code=1).err.splitlines()[-1]
    assert "heat, C: float" in metakel(command.strip().removeprefix("metakel")).err
