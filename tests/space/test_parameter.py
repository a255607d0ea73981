import pytest

from botorch_metakel import Space


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "float", "bounds": [1, 1]},
        {"type": "float", "bounds": [0, 1], "log": True},
        {"type": "float", "bounds": [1, 2], "scale": "log"},
        {"type": "int", "bounds": [0.5, 2]},
        {"type": "real", "bounds": [0, 1]},
        {"type": "categorical", "choices": ["a", "a"]},
        {"type": "categorical", "choices": ["a", "b"], "active_when": {"x": ["a"]}},
        {"type": "float", "bounds": [0, 1], "active_when": {"z": ["a"]}},
        {"type": "float", "bounds": [0, 1], "step": 0},
        {"type": "float", "bounds": [0, 1], "step": 2},
        {"type": "int", "bounds": [0, 9], "step": 1.5},
        {"type": "int", "values": [1, 2.5]},
        {"type": "int", "values": [1, 2, 2]},
        {"type": "int", "values": [1, 4], "step": 1},
        {"type": "int", "values": [1, 4], "bounds": [2, 4]},
        {"type": "float", "values": ["low", "high"]},
        {"type": "float", "values": [0, 1], "log": True},
        {"type": "float", "bounds": [0, 1], "default": "none"},
        {"type": "categorical", "choices": ["a", "b"], "default": None},
        {"type": "int", "bounds": [0, 2**70]},
    ],
)
def test_bad_parameters_are_named(entry):
    with pytest.raises(ValueError, match="'x'"):
        Space.from_dicts([{"name": "x", **entry}])
