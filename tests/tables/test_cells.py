import pytest

from botorch_metakel import Space
from tests.tables.samples import labels, number


def test_all_bad_cells_are_listed_at_once(read_texts):
    space = Space.from_dicts([number("x"), labels("c", "a", "b")])
    with pytest.raises(ValueError, match="(?s)row 2.*'y'.*row 3.*'x'.*row 4.*'c'.*row 5.*is empty"):
        read_texts("x,c,y\n1,a,high\n2O,a,1\n3,q,1\n,a,1\n", space=space)


def test_the_list_of_bad_cells_has_a_limit(read_texts):
    space = Space.from_dicts([number("x"), labels("c", "a", "b")])
    with pytest.raises(ValueError, match="more bad cells") as caught:
        read_texts("x,c,y\n1,a,1\n" + "1,a,?\n" * 99, space=space)
    assert len(str(caught.value).splitlines()) == 21
