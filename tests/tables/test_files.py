import json
import zipfile

import pytest

from botorch_metakel import read_tasks
from botorch_metakel.tables import files
from tests.tables.samples import CLEAN, contents, runs, write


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


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zip", "a.zip", "a.jsonl.gz", "a.json"])
def test_packed_files_and_json_lines_read_like_plain_ones(name, tmp_path):
    if "json" in name:
        runs().to_json(tmp_path / name, orient="records", lines=True)
    else:
        runs().to_csv(tmp_path / name, index=False)
    tasks = read_tasks(tmp_path / name)
    assert (tasks.names, contents(tasks)) == (["a"], contents(read_tasks(runs())))


def test_an_archive_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(ValueError, match="holds 2 file.* Unpack it"):
        read_tasks(tmp_path / "a.zip")


def test_a_packed_file_is_limited_by_its_unpacked_size(tmp_path, monkeypatch):
    runs(1000).to_csv(tmp_path / "a.csv.gz")
    monkeypatch.setattr(files, "MAX_BYTES", (tmp_path / "a.csv.gz").stat().st_size)
    with pytest.raises(ValueError, match="unpacked, has over"):
        read_tasks(tmp_path / "a.csv.gz")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("content", "kind"), [({"configs": {}}, "SMAC"), ([{"trialJobId": 1}], "NNI"), ({}, "one JSON")]
)
def test_json_that_is_no_table_is_named(content, kind, indent, tmp_path):
    with pytest.raises(ValueError, match=f"seems to be .*{kind}.* Export a row"):
        read_tasks(write(tmp_path / "a.json", json.dumps(content, indent=indent)))
