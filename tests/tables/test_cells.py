import pytest

from botorch_metakel import Space, read_tasks
from tests.tables.samples import labels, number, runs, write


def test_all_bad_cells_are_listed_at_once(read_texts):
    space = Space.from_dicts([number("x"), labels("c", "a", "b")])
    with pytest.raises(ValueError, match="(?s)row 2.*'y'.*row 3.*'x'.*row 4.*'c'.*row 5.*is empty"):
        read_texts("x,c,y\n1,a,high\n2O,a,1\n3,q,1\n,a,1\n", space=space)


def test_the_list_of_bad_cells_has_a_limit(read_texts):
    space = Space.from_dicts([number("x"), labels("c", "a", "b")])
    with pytest.raises(ValueError, match="more bad cells") as caught:
        read_texts("x,c,y\n1,a,1\n" + "1,a,?\n" * 99, space=space)
    assert len(str(caught.value).splitlines()) == 21


@pytest.mark.parametrize(
    ("word", "state"),
    [
        *((word, "failed") for word in ("nan", "NaN", "TIMEOUT", "OOM", "out of memory")),
        *((word, "running or without a result") for word in ("", "NA", "#N/A")),
    ],
)
def test_words_in_place_of_a_result(word, state, tmp_path):
    text = runs().to_csv(index=False) + f"50.5,0.55,{word}\n"
    assert read_tasks(write(tmp_path / "a.csv", text)).skipped == {state: 1}


@pytest.mark.parametrize("words", [(True, False), ("TRUE", "FALSE"), ("yes", "no")])
def test_truth_values_are_an_outcome(words):
    assert read_tasks(runs().assign(y=words * 6))[0][1][:, 0].tolist() == [1, 0] * 6


def test_a_truth_value_among_numbers_is_a_bad_cell():
    with pytest.raises(ValueError, match="holds 'yes'"):
        read_tasks(runs().assign(y=[*range(11), "yes"]))
