import pandas as pd
import pytest

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.workflows.reader import TaskReader


def test_a_number_out_of_range_hides_no_misspelt_label(mixed):
    rows = pd.DataFrame({"kernel": ["linear", "linearr"], "C": [1e4, 1], "depth": 3, "y": [1, 2]})
    with pytest.warns(MetaKeLWarning, match=r"10000, outside.*'linearr' \(for 'linear'\?\)"):
        TaskReader(mixed).trials(rows)
