from botorch_metakel import Space
from botorch_metakel.region import Region
from botorch_metakel.rules.parsing import parse_rules


def floats(names, high):
    return Space.from_dicts([{"name": n, "type": "float", "bounds": [0, high]} for n in names])


def region_of(space, rule):
    return Region(space, parse_rules(rule, space.parameters))
