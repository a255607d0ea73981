import pickle
import traceback
from copy import deepcopy

import pytest

from botorch_metakel import MetaPrior, read_tasks
from botorch_metakel.ax import read_experiments
from botorch_metakel.optuna import MetaSampler, read_studies
from botorch_metakel.passwords import scrubbed, shown
from botorch_metakel.tables import read_space

# There is no such driver, so nothing is connected to.
URLS = [
    "postgresql+absent://me:tiger77@localhost/db",
    "postgresql+absent://me@localhost/db?password=tiger77",
    "postgresql+absent://me:a@tiger77@localhost/db",
    "postgresql+absent://me:a/tiger77@localhost/db",
    "postgresql+absent://me:tiger77/db",
    "postgresql+absent:/me:tiger77@localhost/db",
    "postgresql+absent//me:tiger77@localhost/db",
    "postgresql+absent//me/tiger77@localhost/db",
    "postgresql+absent://me:a\ttiger77/db",
    "://me:tiger77@past.db",
    "me:tiger77@localhost/db",
    "sqlite://me:tiger77/past.db",
    "host=localhost user=me password=tiger77",
]


def whole_story(error):
    """What a log would show of an error, and of any that it was raised from or during."""
    return "".join(traceback.format_exception(error)) + (
        whole_story(error.__context__) if error.__context__ else ""
    )


@pytest.mark.parametrize(
    "read", [read_studies, read_tasks, read_experiments, read_space, MetaPrior.load]
)
@pytest.mark.parametrize("url", URLS)
def test_no_error_shows_a_password(url, read):
    with pytest.raises((ValueError, OSError)) as caught:
        read(url)
    assert "tiger77" not in whole_story(caught.value)


@pytest.mark.parametrize("url", URLS)
def test_no_pickle_holds_a_password(url):
    assert b"tiger77" not in pickle.dumps(deepcopy(MetaSampler(url)))


@pytest.mark.parametrize("url", URLS)
def test_the_command_shows_no_password(run, url):
    assert "tiger77" not in run("learn", url, "--minimize", "y", "-o", "p.json", status=1).err


def test_a_stray_argument_shows_no_password(run, capsys):
    with pytest.raises(SystemExit):
        run("demo", "postgresql+absent://me:a tiger77 b@localhost/db")
    assert "tiger77" not in capsys.readouterr().err


def test_a_drivers_message_loses_the_words_of_the_url():
    message = scrubbed('no host "ti ger@localhost"', "postgresql://me:a@ti%20ger@localhost/db")
    assert message == 'no host "*** ***@***"'


@pytest.mark.parametrize("path", ["runs/lr=0.1/past.db", "sqlite:///12:30.db", "C:\\runs\\past.db"])
def test_a_path_is_shown(path):
    assert shown(path) == path
