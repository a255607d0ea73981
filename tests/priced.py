"""A family whose cost rises a hundredfold with `size`, which gains only a little."""

import numpy as np
import pandas as pd

from botorch_metakel import Space, read_tasks

SPACE = Space.from_dicts(
    [{"name": name, "type": "float", "bounds": [0, 1]} for name in ("x", "size")]
)


def run(rows, best=0.6, speed=1.0):
    gain = 0.05 * rows["size"] - (rows["x"] - best) ** 2
    return rows.assign(y=gain, seconds=100 ** rows["size"] / speed)


def rows_of(count, seed=0):
    return SPACE.decode(SPACE.sample(count, seed))


def table():
    parts = [run(rows_of(25, s), 0.4 + s / 20, 0.8 + s / 10).assign(task=s) for s in range(6)]
    return pd.concat(parts, ignore_index=True)


def history(rows=None, **options):
    return read_tasks(table() if rows is None else rows, space=SPACE, cost="seconds", **options)


def log_error(found, expected):
    return np.abs(np.log(np.asarray(found, float) / np.asarray(expected, float))).max()
