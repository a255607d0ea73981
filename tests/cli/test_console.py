from pathlib import Path

from botorch_metakel import MetaPrior

LEARN = ["learn", "runs.csv", "--maximize", "y"]


def test_another_kind_of_file_is_not_replaced(run):
    Path("notes.docx").write_text("mine")
    assert "--force" in run(*LEARN, "-o", "notes.docx", status=1).err
    assert "--force" in run("backtest", *LEARN[1:], "--report", "notes.docx", status=1).err
    assert Path("notes.docx").read_text() == "mine"


def test_an_edited_space_is_not_replaced(run):
    for _ in range(2):
        run(*LEARN, "-o", "prior.json", "--save-space", "space.json")
    edited = Path("space.json").read_text().replace("true", "false")
    Path("space.json").write_text(edited)
    assert "edited" in run(*LEARN, "-o", "prior.json", "--save-space", "space.json", status=1).err
    assert Path("space.json").read_text() == edited


def test_force_replaces_any_file(run):
    Path("notes.docx").write_text("mine")
    run(*LEARN, "-o", "notes.docx", "--force")
    assert MetaPrior.load("notes.docx").objective == "y"
