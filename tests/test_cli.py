import io
from html.parser import HTMLParser

import pandas as pd
import pytest
from matplotlib.figure import Figure

from botorch_metakel import MetaPrior, Space, plots, predict
from botorch_metakel.cli import main
from botorch_metakel.tables import write_space
from tests.families import MIXED, mixed_rows, mixed_table, python, score, trade_off, trade_table

HOSTILE = "<script>alert(1)</script> $\\oops{$"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mixed_table(5).to_csv("runs.csv", index=False)

    def run(*arguments, status=0):
        assert main(arguments) == status
        return capsys.readouterr()

    return run


def test_learn_then_suggest_then_suggest_again(run):
    out, err = run(
        "learn", "runs.csv", "--maximize", "y", "-o", "prior.json", "--save-space", "space.json"
    )
    assert "What matters" in out and "when kernel is poly" in err
    run("learn", "runs.csv", "--maximize", "y", "-o", "again.json", "--space", "space.json")
    assert MetaPrior.load("again.json").eta.tolist() == MetaPrior.load("prior.json").eta.tolist()
    first = pd.read_csv(io.StringIO(run("suggest", "prior.json", "-n", "3").out))
    assert list(first) == ["kernel", "C", "degree", "depth", "y"] and first["y"].isna().all()
    first.assign(y=[*score(first)[:2], None]).to_csv("new.csv", index=False)
    mixed_rows(20).to_csv("candidates.csv", index=False)
    out, err = run(
        "suggest", "prior.json", "--results", "new.csv", "--candidates", "candidates.csv"
    )
    assert "2 complete, 1 running" in err
    assert out.splitlines()[1][:-1] in mixed_rows(20).to_csv(index=False).splitlines()


def test_a_first_campaign_starts_from_a_space_alone(run):
    write_space(MIXED, "space.json")
    run(
        *[
            "learn",
            "--space",
            "space.json",
            "--minimize",
            "cost",
            "--limits",
            "0:",
            "-o",
            "prior.json",
        ]
    )
    prior = MetaPrior.load("prior.json")
    assert (prior.objective, prior.maximize, prior.limits) == ("cost", False, (0, None))
    out, _ = run(*["suggest", "prior.json", "-n", "3", "--replicates", "2", "--explore", "2"])
    rows = pd.read_csv(io.StringIO(out))
    assert (len(rows), len(rows.drop_duplicates())) == (6, 3)


def test_failed_trials_are_counted_and_can_be_ignored(run):
    table = mixed_table(3)
    table["y"] = table["y"].astype(object).mask(table.index < 4, "failed")
    table.to_csv("runs.csv")
    arguments = ["learn", "--maximize", "y", "runs.csv", "-o", "prior.json"]
    assert "4 pruned or failed" in run(*arguments).out
    assert "pruned or failed" not in run(*arguments, "--count-as-bad", "pruned").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn --maximize y -o p.json", "give --space to start without"),
        ("learn nothing.csv --maximize y -o p.json", "no file or folder nothing.csv"),
        ("learn runs.csv --maximize z -o p.json", "no column 'z'"),
        ("learn runs.csv --maximize y -o runs.csv", "one of the inputs"),
        ("learn runs.csv --maximize y -o no/p.json", "folder does not exist"),
        ("learn runs.csv --maximize y -o p.json --space runs.csv", "not a valid space"),
        ("suggest runs.csv", "not a saved prior"),
    ],
)
def test_mistakes_give_a_message_and_status_1(run, arguments, message):
    out, err = run(*arguments.split(), status=1)
    assert message in err and not out


def test_help_needs_no_torch_and_the_core_no_extras():
    script = """
import contextlib, sys
from botorch_metakel.cli import main
with contextlib.suppress(SystemExit):
    main(["suggest", "--help"])
assert "torch" not in sys.modules
sys.modules.update(ax=None, matplotlib=None, gymnasium=None, openpyxl=None)
from botorch_metakel import *
try:
    import botorch_metakel.ax
except ImportError as error:
    print(error)
"""
    out = python("-c", script)
    assert "--results" in out and "pip install '.[ax]'" in out


def test_the_report_opens_with_the_verdict_and_keeps_names_as_text(run, tmp_path):
    table = (
        mixed_table(4).replace({"t1": HOSTILE, "rbf": HOSTILE}).rename(columns={"C": HOSTILE + "C"})
    )
    table.to_csv("runs.csv", index=False)
    out, _ = run(
        "backtest", "runs.csv", "--maximize", "y", "--budget", "3", "--report", "report.html"
    )
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text().split("</head>")[1])
    assert out.startswith("".join(texts).strip().splitlines()[0])
    assert HOSTILE in texts and not {"script", "link"} & {tag for tag, _ in tags}
    assert [dict(attributes)["src"][:14] for tag, attributes in tags if tag == "img"] == [
        "data:image/png"
    ] * 3


def test_demo(run, tmp_path):
    out, _ = run("demo", "--family", "glmnet", "--held-out", "2")
    assert "cold GP" in out and "random search" in out and "lambda" in out
    assert (tmp_path / "metakel_demo.png").read_bytes().startswith(b"\x89PNG")


def test_plots_show_the_priors_numbers(mixed, certified):
    def axes():
        return Figure().subplots()

    at = {"kernel": "rbf", "depth": 7}
    x, y = plots.plot_band(mixed, "C", at=at, ax=axes()).lines[0].get_data()
    assert y == pytest.approx(predict(mixed, None, pd.DataFrame({"C": x, **at}))["prediction"])
    assert len(set(plots.plot_band(mixed, "degree", ax=axes()).lines[0].get_ydata())) == 5
    assert plots.plot_mean(mixed, "kernel", "depth", ax=axes()).collections[
        0
    ].get_array().shape == (9, 3)
    assert sum(
        bar.get_width() for bar in plots.plot_weights(certified, axes()).patches
    ) == pytest.approx(1)
    assert (
        plots.plot_path(certified, axes()).lines[0].get_xdata().tolist()
        == certified.path["penalties"]
    )


def test_several_outcomes_with_rules_from_one_table(run, tmp_path):
    trade_table().to_csv("trade.csv", index=False)
    goals = ["--maximize", "gain", "--minimize", "cost", "--limits", "cost=0:"]
    out, _ = run("learn", "trade.csv", *goals, "-o", "both.json")
    assert "prior for gain" in out and "prior for cost" in out
    rules = ["--where", "x + z == 0.9", "--where", "cost <= 8"]
    plate = pd.read_csv(io.StringIO(run("suggest", "both.json", "-n", "4", *rules).out))
    assert list(plate) == ["x", "z", "gain", "cost"] and plate[["gain", "cost"]].isna().all(
        axis=None
    )
    assert (plate.x + plate.z).tolist() == pytest.approx([0.9] * 4, abs=1e-12)
    results = pd.concat([trade_off(plate), trade_off(plate[:1]).assign(gain=-99)])
    results.to_csv("new.csv", index=False)
    best = pd.read_csv(
        io.StringIO(run("front", "both.json", "--results=new.csv", "--plot=f.png").out)
    )
    assert 0 < len(best) < 5 and best.gain.is_monotonic_decreasing and best.gain.min() > -99
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert "^" in run("suggest", "both.json", "--where", "x ** < 1", status=1).err


def test_descriptors_and_another_space_on_the_command_line(run):
    table = mixed_table(8).assign(
        y=lambda t: score(t, t.task.str[1].astype(int).to_numpy() / 3 - 1)
    )
    table.to_csv("runs.csv", index=False)
    sizes = pd.DataFrame({"task": [f"t{s}" for s in range(8)], "size": range(8)})
    sizes.to_csv("tasks.csv", index=False)
    sizes[7:].to_csv("new_task.csv", index=False)
    out, _ = run(
        "learn", "runs.csv", "--maximize=y", "--descriptors=task=tasks.csv", "-o", "p.json"
    )
    assert "Those that count: size" in out
    write_space(Space.from_dicts(MIXED.to_dicts()[:2]), "today.json")
    found = []
    for given in ["size=0", "new_task.csv"]:
        out, err = run("suggest", "p.json", "--given", given, "--space=today.json", "--explore=0")
        found.append(pd.read_csv(io.StringIO(out)).C[0])
    assert "depth is dropped" in err and found[1] > 10 * found[0]
