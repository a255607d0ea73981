"""One small table, in the many forms in which people save it."""

import numpy as np
import pandas as pd


def labels(name, *choices):
    return {"name": name, "type": "categorical", "choices": list(choices)}


def number(name):
    return {"name": name, "type": "float", "bounds": [0, 100]}


CLEAN = """task,base,temp,load,yield
a,None,60,0.5,12.5
a,Éther,-5,1.25,40
a,NA,80,2.5,7.75
b,Éther,70,0.75,55.5
b,None,25,1.5,31
b,NA,40,2,0
"""


EXPECTED = [
    ([[1, 60, 0.5], [2, -5, 1.25], [0, 80, 2.5]], [12.5, 40, 7.75]),
    ([[2, 70, 0.75], [1, 25, 1.5], [0, 40, 2]], [55.5, 31, 0]),
]


HEADER, *ROWS = CLEAN.splitlines()


BODY = "\n".join(ROWS)


MESSY = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "\n".join(
        '"' + row.replace(",", '","').replace(".", ",") + '"' for row in [HEADER, *ROWS]
    ),
    "tabs": CLEAN.replace(",", "\t"),
    "declared delimiter": "sep=|\n" + CLEAN.replace(",", "|"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "carriage returns": CLEAN.replace("\n", "\r"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "title": "Yield\nExported by, me\n\n" + CLEAN,
    "headings": ",Conditions,,,Results\n" + CLEAN,
    "units row": f"{HEADER}\n,,°C,mol%,%\n{BODY}",
    "units in headers": f"Task,Base,Temp (°C),load [mol%],Yield /%\n{BODY}",
    "empty rows": CLEAN.replace("\nb", "\n,,,,\n\nb"),
    "spaces and case": CLEAN.replace(",", " , ").replace("b , Éther", "b , éther"),
    "percent signs": "\n".join([HEADER, *(row + "%" for row in ROWS)]),
    "unicode forms": CLEAN.replace("b,Éther", "\uff42.,E\u0301ther"),
    "minus sign": CLEAN.replace("-", "−"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,270,8.5,146.75",
    "row numbers": "\n".join(f"{i or ''},{row}" for i, row in enumerate([HEADER, *ROWS])),
    "appended": CLEAN.replace("b,Éther", f"{HEADER}\nb,Éther"),
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def contents(tasks):
    return [(X.tolist(), Y[:, 0].tolist()) for X, Y in tasks]


def frame():
    rows = pd.DataFrame([row.split(",") for row in ROWS], columns=HEADER.split(","))
    return rows.astype({"temp": int, "load": float, "yield": float})


def runs(count=12, seed=0):
    """Random settings in tenths and hundredths, with a result that has one peak."""
    rng = np.random.default_rng(seed)
    heat = rng.integers(200, 1200, count) / 10
    dose = rng.integers(0, 100, count) / 100
    y = 90 - abs(heat - 75) / 3 - 30 * (dose - 0.4) ** 2 + rng.normal(size=count)
    return pd.DataFrame({"heat": heat, "dose": dose, "y": y.round(2)})
