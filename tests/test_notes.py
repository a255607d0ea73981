import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from botorch_metakel import suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.notes import collected, entry_point, warn
from tests.search.samples import results


def test_an_entry_point_warns_once_and_at_its_caller():
    with pytest.warns(MetaKeLWarning) as caught:
        entry_point(lambda: [warn("twice"), warn("twice")])()
    assert [(str(w.message), w.filename) for w in caught] == [("twice", __file__)]


def test_another_threads_remark_is_not_collected():
    with pytest.warns(MetaKeLWarning, match="theirs"), collected() as ours:
        ThreadPoolExecutor().submit(warn, "theirs").result()
        warn("ours")
    assert [remark.text for remark in ours] == ["ours"]


def test_a_search_never_records_the_processs_warnings(mixed, monkeypatch):
    def without_a_record(*, record=False, **options):
        assert not record
        return catch_warnings(**options)

    catch_warnings = warnings.catch_warnings
    with monkeypatch.context() as patch:
        patch.setattr(warnings, "catch_warnings", without_a_record)
        assert len(suggest(mixed, results(1).assign(y=1.5), where="C + depth <= 9")) == 1


def test_the_default_device_changes_no_suggestion(mixed):
    expected = suggest(mixed)
    with torch.device("meta"):
        assert suggest(mixed).equals(expected)
