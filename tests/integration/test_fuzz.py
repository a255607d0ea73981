"""Mangled input gives a result, or a ValueError that this package raised on purpose.

Set FUZZ to a factor above 1 for a longer run. tests/rules does the same for rules.
"""

import io
import json
import os
import traceback
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from botorch_metakel import MetaPrior, Space, predict, read_tasks
from botorch_metakel.tables import read_rows, read_space
from tests.families import MIXED, mixed_rows
from tests.space.samples import STATED
from tests.tables.samples import CLEAN, MESSY, write

pytestmark = pytest.mark.filterwarnings("ignore")


FACTOR = int(os.environ.get("FUZZ", 1))


PIECES = [
    *",;\t\"\n\r.%-='{}[]( ",
    "Mean",
    "y",
    "task",
    "1e999",
    "nan",
    "failed",
    "TYPE",
    "1,000",
    "°C",
]


VALUES = [None, True, -1, 0, 2.5, 1e300, 10**400, "", "x", [], [1], [[1]], {}, {"a": 1}]


@contextmanager
def only_our_errors(what):
    try:
        yield
    except ValueError as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        assert "botorch_metakel" in frame.filename and frame.line.startswith("raise"), (error, what)
    except Exception as error:
        raise AssertionError(repr(what)) from error


def mangle(document, rng):
    """Replace or remove one entry, at a random depth."""
    keys = list(document) if isinstance(document, dict) else range(len(document))
    key = keys[rng.integers(len(keys))]
    if isinstance(document[key], dict | list) and document[key] and rng.random() < 0.8:
        mangle(document[key], rng)
    elif rng.random() < 0.2:
        del document[key]
    else:
        document[key] = VALUES[rng.integers(len(VALUES))]
    return document


def test_tables(tmp_path):
    rng = np.random.default_rng(0)
    texts = [text for text in MESSY.values() if isinstance(text, str)]
    space = read_tasks(write(tmp_path / "a.csv", CLEAN), objective="yield").space
    for _ in range(150 * FACTOR):
        text = texts[rng.integers(len(texts))]
        for _ in range(rng.integers(1, 5)):
            place = rng.integers(len(text) + 1)
            text = (
                text[:place] + rng.choice(PIECES) + text[place + rng.choice([0, 1, 3, 30, 200]) :]
            )
        path = write(tmp_path / "a.csv", text)
        with only_our_errors(text):
            read_tasks(path, objective="yield")
        with only_our_errors(text):
            read_rows(path, space, "yield")


def test_a_damaged_workbook(tmp_path):
    content = io.BytesIO()
    pd.DataFrame({"x": [1, 5], "y": [2, 3]}).to_excel(content, index=False)
    rng = np.random.default_rng(0)
    for _ in range(80 * FACTOR):
        data = bytearray(content.getvalue())
        data[rng.integers(len(data))] ^= int(rng.integers(1, 256))
        try:
            assert read_tasks(write(tmp_path / "a.xlsx", bytes(data)))[0][1].tolist() == [[2], [3]]
        except ValueError as error:
            assert "a.xlsx" in str(error)


def test_spaces(tmp_path):
    rng = np.random.default_rng(0)
    text = json.dumps(Space(STATED.parameters, "dose <= 0.5").to_dicts())
    for _ in range(300 * FACTOR):
        mangled = json.dumps(mangle(json.loads(text), rng))
        with only_our_errors(mangled):
            space = read_space(write(tmp_path / "space.json", mangled))
            space.decode(space.sample(4))


def test_saved_priors(mixed):
    rng = np.random.default_rng(0)
    text = mixed.over(Space(MIXED.parameters[:2])).to_json()
    for attempt in range(100 * FACTOR):
        mangled = json.dumps(mangle(json.loads(text), rng))
        with only_our_errors(attempt):
            predict(MetaPrior.from_json(mangled), None, mixed_rows(2))
