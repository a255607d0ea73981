import pytest

from tests.families import python


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn --maximize y -o p.json", "give --space to start without"),
        ("learn nothing.csv --maximize y -o p.json", "no file or folder nothing.csv"),
        ("learn runs.csv --maximize z -o p.json", "no column 'z'"),
        ("learn runs.csv --maximize y -o runs.csv", "one of the inputs"),
        ("learn runs.csv --maximize y -o no/p.json", "folder does not exist"),
        ("learn runs.csv --maximize y -o p.json --space runs.csv", "not a valid space"),
        ("suggest runs.csv", "not a saved prior"),
    ],
)
def test_mistakes_give_a_message_and_status_1(run, arguments, message):
    out, err = run(*arguments.split(), status=1)
    assert message in err and not out


def test_help_needs_no_torch_and_the_core_no_extras():
    script = """
import contextlib, sys
from botorch_metakel.cli import main
with contextlib.suppress(SystemExit):
    main(["suggest", "--help"])
assert "torch" not in sys.modules
sys.modules.update(ax=None, matplotlib=None, gymnasium=None, openpyxl=None)
from botorch_metakel import *
try:
    import botorch_metakel.ax
except ImportError as error:
    print(error)
"""
    out = python("-c", script)
    assert "--results" in out and "pip install '.[ax]'" in out
