"""Rules, with what each means in pandas."""

from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.parsing import parse_rules

A, B, C, T = "resin (%)", "filler (%)", "oil (%)", "Temp (°C)"


def region(space, rules):
    return Region(space, parse_rules(rules, space.parameters))


MEANINGS = {
    "resin (%) + filler (%) <= 80": lambda r: r[A] + r[B] <= 80,
    "RESIN(%) + 2*filler >= oil / 2 + 50": lambda r: r[A] + 2 * r[B] >= r[C] / 2 + 50,
    "`resin (%)` - (oil - 3) * 2 < 0": lambda r: r[A] - (r[C] - 3) * 2 < 0,
    '"Temp (°C)" = 80': lambda r: r[T] == 80,
    "temp != 80": lambda r: r[T] != 80,
    "40 < temp ≤ 70": lambda r: (r[T] > 40) & (r[T] <= 70),
    "temp in [30, 45]": lambda r: r[T].isin([30, 45]),
    "solvent != 'THF' or Temp (°C) <= 66": lambda r: (r.solvent != "THF") | (r[T] <= 66),
    "if solvent == thf then temp <= 66": lambda r: (r.solvent != "THF") | (r[T] <= 66),
    "not (solvent == 'THF' and temp > 66)": lambda r: (r.solvent != "THF") | (r[T] <= 66),
    "solvent not in ('1,4-dioxane', water)": lambda r: r.solvent == "THF",
    "(solvent, temp) not in [('THF', 30), ('water', 35)]": lambda r: (
        ~(((r.solvent == "THF") & (r[T] == 30)) | ((r.solvent == "water") & (r[T] == 35)))
    ),
    "resin > 50 or oil > 50 and -temp >= -50": lambda r: (r[A] > 50) | (r[C] > 50) & (r[T] <= 50),
}
