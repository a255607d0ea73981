import pytest

from botorch_metakel import read_tasks
from tests.tables.samples import EXPECTED, contents, frame


@pytest.mark.parametrize(
    "extra",
    [
        {
            "Name": list("uvwxyz"),
            "State": "finished",
            "other": [3, 1, 4, 1, 5, 9],
        },  # Weights & Biases
        {
            "trial_index": range(6),
            "arm_name": list("uvwxyz"),
            "trial_status": "COMPLETED",
            "other": [3, 1, 4, 1, 5, 9],
        },
        {"val_loss": [3, 1, 4, 1, 5, 9]},
        {"k": range(6)},
        {"substrate_mass": [1, 1, 1, 2, 2, 2]},
    ],
)
def test_doubtful_columns_are_asked_about(extra):
    with pytest.raises(ValueError, match="--parameters.*candidates are: base,temp,load,"):
        read_tasks(frame().assign(**extra), objective="yield")
    assert (
        contents(
            read_tasks(
                frame().assign(**extra), objective="yield", parameters=["base", "temp", "load"]
            )
        )
        == EXPECTED
    )
