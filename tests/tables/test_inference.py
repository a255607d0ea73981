import pandas as pd
import pytest

from botorch_metakel import read_tasks
from tests.families import MIXED, mixed_table, read
from tests.space.samples import STATED


def test_a_condition_on_an_integer_is_inferred():
    rows = STATED.decode(STATED.sample(40)).assign(y=range(40))
    tasks = read_tasks(rows, parameters=STATED.names)
    assert tasks.space["units"].active_when == {"layers": [2, 3]}


def test_a_blank_label_is_read_as_none():
    rows = STATED.decode(STATED.sample(40)).assign(y=range(40))
    tasks = read_tasks(rows, parameters=STATED.names)
    assert tasks.space["norm"].choices == ("l2", None)
    assert "blank cells of norm are read as the label None" in tasks.notes


def test_the_space_is_inferred():
    space = read(mixed_table(8)).space
    assert [(p.type, p.log, p.active_when) for p in space] == [
        (p.type, p.log, p.active_when) for p in MIXED
    ]


def test_too_many_labels_are_refused():
    with pytest.raises(ValueError, match="1,001 labels"):
        read_tasks(pd.DataFrame({"x": [f"l{i}" for i in range(1001)], "y": 1}), parameters=["x"])


def test_a_label_that_looks_like_a_slip_is_kept_and_noted():
    solvents = [*["toluene", "ligand-12"] * 6, "tolune", "Toluene", "ligand-13", "water"]
    tasks = read_tasks([pd.DataFrame({"solvent": solvents, "y": range(16)})], objective="y")
    (note,) = [note for note in tasks.notes if "may be meant" in note]
    assert note.startswith("'tolune'") and note.endswith("'toluene'")
    assert len(tasks.space["solvent"].choices) == 5
