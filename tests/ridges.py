"""A family in which some tasks did not record a parameter."""

import numpy as np
import pandas as pd

from botorch_metakel import Space


def changed(space, name, **fields):
    return Space.from_dicts([e | fields if e["name"] == name else e for e in space.to_dicts()])


def ridge_tables(held, seed=0):
    """The best x is z. The later tasks held z at one value, and did not record it."""
    rng = np.random.default_rng(seed)
    tables = {}
    for task in range(8):
        x, z = rng.random((2, 15))
        z = z if task < 3 else np.full(15, held)
        table = pd.DataFrame({"x": x, "z": z, "y": -((x - z) ** 2)})
        tables[f"t{task}"] = table if task < 3 else table.drop(columns="z")
    return tables


RIDGE = Space.from_dicts([{"name": name, "type": "float", "bounds": [0, 1]} for name in "xz"])
