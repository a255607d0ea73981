"""Families whose labels or tasks have descriptors."""

import numpy as np
import pandas as pd

from botorch_metakel import read_tasks

LIGANDS = [f"L{i}" for i in range(40)]


def ligand_table(seed=0):
    values = np.random.default_rng(seed).normal(size=(40, 12))
    return pd.DataFrame(values, LIGANDS, ["cone angle", *(f"noise {j}" for j in range(11))])


def activity(rows):
    return (
        np.tanh(ligand_table().loc[rows.ligand, "cone angle"].to_numpy()) - (rows["T"] - 0.6) ** 2
    )


def history(seed=0):
    """Four tasks on the first 25 ligands."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"task": np.arange(160) % 4, "ligand": rng.choice(LIGANDS[:25], 160)})
    rows["T"] = rng.random(160)
    return rows.assign(y=activity(rows) + rows.task + 0.05 * rng.normal(size=160))


def sized_tasks():
    """Each task's best x follows its size, and its level of y its halide."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": 10 ** rng.uniform(2, 6, 20), "colour": rng.normal(size=20)})
    table = table.assign(halide=["Cl", "Br"] * 10).set_axis([f"set {s}" for s in range(20)])
    rows = pd.DataFrame({"set": table.index.repeat(20), "x": rng.random(400)})
    best = (np.log10(table["size"][rows.set].to_numpy()) - 2) / 5 + 0.1
    return read_tasks(
        rows.assign(y=-((rows.x - best) ** 2)), task="set", descriptors={"set": table}
    )
