import pytest

from botorch_metakel.tables import delimited, files
from tests.tables.samples import contents, runs

ODD_ROWS = ["", "task,c,x,y", "01,u,1_0,2", "01,u,1,2,9", "01,u,1", "01, u ,1,nan", "01,u,1,True"]


@pytest.mark.parametrize("odd", ODD_ROWS)
@pytest.mark.parametrize("european", [False, True])
def test_a_long_text_reads_like_a_short_one(read_texts, monkeypatch, odd, european):
    table = runs(300)
    rows = [f"1.{i % 3}0,{'uv'[i % 2]},{table.dose[i]},{table.y[i]}" for i in range(300)]
    text = "\n".join(["Log", "", "task,c,x,y", *rows[:250], odd, *rows[250:]])
    text = text.replace(",", ";").replace(".", ",") if european else text

    def outcome():
        try:
            tasks = read_texts(text)
        except ValueError as error:
            return str(error)
        return contents(tasks), tasks.names, tasks.left_out, tasks.skipped, tasks.space

    as_short = outcome()
    monkeypatch.setattr(delimited, "_CHUNK", 8)
    monkeypatch.setattr(delimited, "SPELLED_ROWS", 64)
    monkeypatch.setattr(files, "SPELLED_ROWS", 64)
    assert outcome() == as_short
