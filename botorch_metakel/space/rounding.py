"""Suggestions rounded to the digits that an instrument can be set to."""

from __future__ import annotations

import math
from dataclasses import replace

import pandas as pd
import torch

from botorch_metakel.space.parameter import Parameter
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.conditions import AllOf, Among, Rule, columns_of
from botorch_metakel.space.space import Space

# A float is written to about this many digits of its range.
_DIGITS = 5


def round_rows(rows: pd.DataFrame, region: Region) -> pd.DataFrame:
    """Round the floats of valid rows, so that the rows still obey the region's rules."""
    space = region.space
    X = space.encode(rows)
    rounded = X.clone()
    for column, parameter in enumerate(space):
        if not parameter.is_discrete:
            low, high = parameter.bounds
            digits = _DIGITS + max(0, round(math.log10(max(-low, high) / (high - low))))
            rounded[:, column] = X.new_tensor([float(f"{x:.{digits}g}") for x in X[:, column]])
    rounded = space.snap(rounded)
    if region.rules:
        # On fine steps, one share of a mixture makes up for the rounding of the others, and an
        # absent ingredient does not.
        ruled = columns_of(AllOf(tuple(rule.condition for rule in region.rules)))
        stepped = Space([_finely_stepped(p) if j in ruled else p for j, p in enumerate(space)])
        repaired = rounded.clone()
        for zeros in (X == 0).unique(dim=0):
            rows_alike = ((X == 0) == zeros).all(-1)
            absent = [Rule("", Among((j,), ((0.0,),))) for j in ruled if zeros[j]]
            repaired[rows_alike] = Region(stepped, [*region.rules, *absent]).repair(
                rounded[rows_alike]
            )
        near = (space.to_unit(repaired) - space.to_unit(X)).abs().amax(-1) < 10 ** (2 - _DIGITS)
        rounded = torch.where((near & region.holds(repaired))[:, None], repaired, X)
    return space.decode(rounded)


def _finely_stepped(parameter: Parameter) -> Parameter:
    if parameter.is_discrete:
        return parameter
    low, high = parameter.bounds
    size = min(high - low, 10 * low) if parameter.log else high - low
    decimals = _DIGITS - 1 - math.floor(math.log10(size))
    step = 10.0**-decimals
    first = round(math.ceil(low / step - 1e-6) * step, decimals)
    return replace(parameter, bounds=(first, high), step=step)
