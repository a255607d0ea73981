"""A space with steps, listed values, a default and a condition."""

from botorch_metakel import Space

STATED = Space.from_dicts(
    [
        {"name": "dose", "type": "float", "bounds": [0.1, 0.75], "step": 0.1},
        {"name": "batch", "type": "int", "values": [256, 16, 64], "log": True, "default": 64},
        {"name": "layers", "type": "int", "bounds": [1, 3]},
        {"name": "units", "type": "int", "bounds": [8, 99], "active_when": {"layers": [2, 3]}},
        {"name": "norm", "type": "categorical", "choices": ["l2", None]},
    ]
)
