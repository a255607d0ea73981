import pytest

from botorch_metakel import read_tasks
from botorch_metakel.tables import files
from tests.tables.samples import CLEAN, write


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Temp (°C)", "cp1252"),
        ("Größe /µm", "cp1252"),
        ("budget (€)", "cp1252"),
        ("ΔT − 5", "utf-8"),
    ],
)
def test_a_header_alone_shows_the_encoding(name, encoding, tmp_path):
    text = f"{name};y\n" + "".join(f"{20 + 7 * i % 30};{i % 4},5\n" for i in range(30))
    assert read_tasks(write(tmp_path / "a.csv", text.encode(encoding))).space.names == [name]


def test_another_encoding_is_named_by_the_user_who_is_told_so(tmp_path):
    path = write(tmp_path / "a.csv", "тепло;выход\n1;2\n3;5\n".encode("cp1251"))
    with pytest.raises(ValueError, match="no column 'выход'.*--encoding"):
        read_tasks(path, objective="выход")
    assert read_tasks(path, objective="выход", encoding="cp1251").space.names == ["тепло"]


def test_a_damaged_file_is_named(tmp_path):
    for name in ("a.xlsx", "a.parquet", "a.jsonl", "a.pkl"):
        with pytest.raises(ValueError, match=name):
            read_tasks(write(tmp_path / name, "not what it seems"))


def test_a_file_above_a_limit_is_refused(tmp_path, monkeypatch):
    for limit, unit in [("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns"), ("MAX_BYTES", "bytes")]:
        with monkeypatch.context() as patch, pytest.raises(ValueError, match=f"over 3 {unit}"):
            patch.setattr(files, limit, 3)
            read_tasks(write(tmp_path / "runs.csv", CLEAN), objective="yield")
