import pandas as pd
import pytest

from botorch_metakel import Space, meta_learn, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.tables import read_rows
from tests.tables.samples import labels, number, runs, write


def test_the_prior_remembers_the_units_and_the_column_of_tasks(read_texts, tmp_path):
    rows = "".join(f"{'AB'[i % 2]},{5 * i + 5} min,{i * (9 - i)}\n" for i in range(10))
    prior = meta_learn(
        read_texts("Substrate,time,Yield (%)\n" + rows, task="substrate", objective="yield")
    )
    assert prior.objective == "Yield (%)"
    for text, cause in [
        ("time,yield (mg)\n5,1\n", "another unit"),
        ("time,yield\n1 h,1\n", "the history's is in 'min'"),
        ("substrate,time,yield\nC,5,1\nD,9,1\n", "2 tasks"),
    ]:
        with pytest.raises(ValueError, match=cause):
            suggest(prior, write(tmp_path / "new.csv", text))
    with pytest.warns(MetaKeLWarning, match="row 5 of .*sums up"):
        suggest(prior, write(tmp_path / "new.csv", "time,yield\n5,1\n9,2\n10,6\nMean,3\n"))


WITH_DEFAULT = Space.from_dicts([number("dose"), {**number("speed"), "default": 30}])


def test_a_default_is_not_assumed_beside_a_column_that_may_hold_the_value():
    with pytest.raises(ValueError, match="no column 'speed', but has 'heat'"):
        read_rows(runs(), WITH_DEFAULT, "y")


def test_a_column_that_the_history_ignored_is_not_asked_about_again():
    tasks = read_tasks(runs(), space=WITH_DEFAULT, parameters=["dose", "speed"])
    assert len(suggest(meta_learn(tasks), runs(4, seed=1))) == 1


def test_a_whole_number_that_would_lose_digits_is_refused(tmp_path):
    space = Space.from_dicts([{"name": "key", "type": "int", "bounds": [0, 2**60]}])
    assert read_rows(write(tmp_path / "a.csv", f"key\n{2**55}\n"), space).source.key[2] == 2**55
    with pytest.raises(ValueError, match="row 2, column 'key'"):
        read_rows(write(tmp_path / "a.csv", f"key\n{2**55 + 1}\n"), space)


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8"])
def test_the_historys_encoding_serves_for_results_that_are_not_unicode(encoding, tmp_path):
    text = runs().rename(columns={"heat": "тепло"}).to_csv(index=False)
    tasks = read_tasks(write(tmp_path / "a.csv", text.encode("cp1251")), encoding="cp1251")
    path = write(tmp_path / "new.csv", text.encode(encoding))
    suggest(meta_learn(tasks), path, append=True)
    assert path.read_text(encoding).startswith(text)


def test_the_historys_decimal_mark_settles_a_doubt(tmp_path):
    path = write(tmp_path / "a.csv", "x;y\n1,250;3\n2,500;5\n")
    tasks = read_tasks(path, decimal=",")
    assert read_rows(path, tasks.space, "y", answers=tasks.answers).parameters.x[2] == 1.25


def test_a_formula_in_two_cases_is_refused_and_a_word_is_not():
    space = Space.from_dicts([labels("solvent", "c1ccccc1", "DMF")])
    assert len(read_rows(pd.DataFrame({"solvent": ["DMF", "dmf"]}), space).parameters) == 2
    with pytest.raises(ValueError, match="row 1.*only its case"):
        read_rows(pd.DataFrame({"solvent": ["c1ccccc1", "C1CCCCC1"]}), space)
