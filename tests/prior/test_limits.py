import numpy as np
import pytest
from torch.testing import assert_close

from botorch_metakel import MetaPrior, meta_learn, predict, suggest
from tests.families import MIXED, mixed_rows, mixed_table, read, score


def test_predictions_stay_within_the_outcomes_limits():
    table = mixed_table(5)
    table["y"] = 100 + 9 * (score(table) - score(table).max())
    tasks = read(table, space=MIXED)
    free = meta_learn(tasks)
    limited = MetaPrior.from_json(meta_learn(tasks, limits=(0, 100)).to_json())
    done, rows = table.head(3).drop(columns="task"), mixed_rows(200)
    assert predict(free, done, rows)["upper"].max() > 100
    assert_close(*(predict(p, done, rows).to_numpy().clip(0, 100) for p in (free, limited)))
    assert predict(limited, done, rows).stack().between(0, 100).all()


def test_a_new_result_far_outside_the_limits_is_refused():
    table = mixed_table(5)
    table["y"] = 100 + 9 * (score(table) - score(table).max())
    tasks = read(table, space=MIXED)
    limited = MetaPrior.from_json(meta_learn(tasks, limits=(0, 100)).to_json())
    done = table.head(3).drop(columns="task")
    with pytest.raises(ValueError, match="row 0, column 'y' holds '120': that is far outside"):
        suggest(limited, done.assign(y=120))


def test_a_past_result_far_outside_the_limits_is_refused():
    table = mixed_table(5)
    table["y"] = 100 + 9 * (score(table) - score(table).max())
    tasks = read(table, space=MIXED)
    with pytest.raises(ValueError, match="In task t0, result .* is far outside"):
        meta_learn(tasks, limits=(None, 50))


def test_bad_limits_are_refused():
    table = mixed_table(5)
    tasks = read(table, space=MIXED)
    for limits in [(1, 0), (0,), "01", (0, np.nan)]:
        with pytest.raises(ValueError, match="limits must be"):
            meta_learn(tasks, limits=limits)
