import dataclasses

import numpy as np
import pytest

from botorch_metakel.tables import regular
from tests.tables.samples import contents


@pytest.mark.parametrize(
    "odd", ["", "Mean,,{},\n", "task,c,x,y\n", "a,u,1_0,2\n", "a,u,1,2,9\n", "\n"]
)
@pytest.mark.parametrize("european", [False, True])
def test_the_short_cut_for_long_files_changes_nothing(read_texts, monkeypatch, odd, european):
    rng = np.random.default_rng(0)
    x = rng.random(300).round(4)
    rows = [f"{i % 3:02},{'uv'[i % 2]},{x[i]},{'' if i == 200 else i % 11}\n" for i in range(300)]
    text = (
        "Log\ntask,c,x,y\n"
        + "".join(rows[:250])
        + odd.format(x[:250].mean().round(4))
        + "".join(rows[250:])
    )
    text = text.replace(",", ";").replace(".", ",") if european else text

    def outcome():
        try:
            tasks = read_texts(text)
        except ValueError as error:
            return str(error)
        return contents(tasks), tasks.names, tasks.left_out, tasks.space

    usual = outcome()
    monkeypatch.setattr(regular, "_LONG", 0)
    monkeypatch.setattr(regular, "_HEAD", 1000)
    taken = []
    monkeypatch.setattr(
        regular, "replace", lambda *a, **k: taken.append(1) or dataclasses.replace(*a, **k)
    )
    assert outcome() == usual and bool(taken) == (not odd.strip())
