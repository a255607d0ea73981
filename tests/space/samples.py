"""A space with steps, listed values, a default and a condition."""

from botorch_metakel import Space
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.parsing import parse_rules

STATED = Space.from_dicts(
    [
        {"name": "dose", "type": "float", "bounds": [0.1, 0.75], "step": 0.1},
        {"name": "batch", "type": "int", "values": [256, 16, 64], "log": True, "default": 64},
        {"name": "layers", "type": "int", "bounds": [1, 3]},
        {"name": "units", "type": "int", "bounds": [8, 99], "active_when": {"layers": [2, 3]}},
        {"name": "norm", "type": "categorical", "choices": ["l2", None]},
    ]
)


def floats(names, high):
    return Space.from_dicts([{"name": n, "type": "float", "bounds": [0, high]} for n in names])


def region_of(space, rule):
    return Region(space, parse_rules(rule, space.parameters))
