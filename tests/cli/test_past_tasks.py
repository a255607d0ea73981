import io

import pandas as pd

from botorch_metakel import MetaPrior
from botorch_metakel.tables import write_space
from tests.families import MIXED, mixed_table


def test_a_saved_space_gives_the_same_prior(run):
    out, err = run(
        "learn", "runs.csv", "--maximize", "y", "-o", "prior.json", "--save-space", "space.json"
    )
    assert "What matters" in out and "when kernel is poly" in err
    run("learn", "runs.csv", "--maximize", "y", "-o", "again.json", "--space", "space.json")
    assert MetaPrior.load("again.json").eta.tolist() == MetaPrior.load("prior.json").eta.tolist()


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
