import pandas as pd
import pytest

from botorch_metakel import Space, meta_learn, predict, read_tasks

GAINS = {16: 1.0, 32: 3.0, 64: 2.0}


def test_numbers_that_were_labels_keep_what_was_learned_of_them():
    labels = Space.from_dicts([{"name": "batch", "type": "categorical", "choices": list(GAINS)}])
    table = pd.DataFrame(
        [(task, batch, gain + task / 10) for task in range(9) for batch, gain in GAINS.items()],
        columns=["task", "batch", "y"],
    )
    prior = meta_learn(read_tasks(table, space=labels))
    numbers = prior.over(Space.from_dicts([{"name": "batch", "type": "int", "bounds": [16, 64]}]))
    rows = table[["batch"]].head(3)
    found, expected = (predict(each, None, rows)["prediction"] for each in (numbers, prior))
    assert found.tolist() == pytest.approx(expected.tolist())
