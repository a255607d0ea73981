import sys

import pytest

from botorch_metakel.progress import bar


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_appears_unasked_only_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert bar([], "work").disable != is_terminal
