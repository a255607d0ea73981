"""The saved prior's format. docs/files.md describes it."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from botorch_metakel import features as dictionaries
from botorch_metakel.adaptation import Adaptation
from botorch_metakel.calibration import LEVELS, Calibration
from botorch_metakel.certificate import Certificate
from botorch_metakel.features import CallableFeatures, Features
from botorch_metakel.space import Space
from botorch_metakel.version import __version__

FORMAT, VERSION = "botorch_metakel.prior", 1
MAX_BYTES = 2**28

_KINDS = {name: getattr(dictionaries, name) for name in dictionaries.__all__ if name != "Features"}
_DTYPES = {"float32": torch.float32, "float64": torch.float64}
T = TypeVar("T")


class _MissingFunctionError(Exception):
    pass


def _encode(value: object) -> object:
    if isinstance(value, Tensor):
        return value.tolist()
    if isinstance(value, Space):
        return value.to_dicts()
    if isinstance(value, Certificate | Calibration):
        return asdict(value)
    if isinstance(value, Adaptation):
        return value.state_dict()
    kind = type(value).__name__
    if not isinstance(value, Features):
        raise ValueError(f"Cannot save the {kind} {value!r}. Labels must be texts or numbers.")
    if _KINDS.get(kind) is not type(value) or getattr(value, "name", "") is None:
        raise ValueError(
            f"Cannot save this {kind}, since a saved prior holds no code. Learn with "
            "CallableFeatures(function, group_sizes, name='mine'), and load with "
            "MetaPrior.load(path, functions={'mine': function})."
        )
    return {"kind": kind, **value.arguments()}


def dumps(values: Mapping[str, Any]) -> str:
    dtype = "float32" if values["eta"].dtype == torch.float32 else "float64"
    header = {"format": FORMAT, "version": VERSION, "package_version": __version__, "dtype": dtype}
    return json.dumps({**header, **values}, default=_encode, allow_nan=False, separators=(",", ":"))


def _features(entry: dict[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Features:
    arguments = dict(entry)
    kind = _KINDS[arguments.pop("kind")]
    if "features" in arguments:
        arguments["features"] = _features(arguments["features"], functions)
    if "parts" in arguments:
        arguments["parts"] = [_features(part, functions) for part in arguments["parts"]]
    if kind is CallableFeatures:
        if arguments["name"] not in functions:
            raise _MissingFunctionError(arguments["name"])
        arguments["function"] = functions[arguments["name"]]
    return kind(**arguments)


def _decode(data: dict[str, Any], functions: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    dtype = _DTYPES[data["dtype"]]
    plain = ["amplitude", "noise_std", "objective", "maximize", "settings", "shares", "path"]
    values = {name: data[name] for name in plain}
    values |= {name: torch.tensor(data[name], dtype=dtype) for name in ("eta", "mean_weights")}
    values["space"] = space = Space.from_dicts(data["space"])
    values["features"] = features = _features(data["features"], functions)
    if not isinstance(data["maximize"], bool) or not isinstance(data["objective"], str):
        raise ValueError("maximize or objective has the wrong type")
    if data["certificate"] is not None:
        return values | {"certificate": Certificate(**data["certificate"])}
    adaptation, calibration = Adaptation(**data["adaptation"]), Calibration(**data["calibration"])
    tables = torch.tensor([calibration.raw, calibration.warped])
    if (
        adaptation.lengthscales.shape != (len(space),)
        or adaptation.uncertainty.shape[:-1] != (features.num_features,)
        or (len(calibration.leans), len(calibration.slopes)) != (len(calibration.counts), 2)
        or tables.shape[1:] != (len(calibration.counts), len(LEVELS))
    ):
        raise ValueError("the sizes of its parts disagree")
    return values | {"adaptation": adaptation, "calibration": calibration}


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds the number {text}")
    return value


def loads(
    text: str | bytes,
    functions: Mapping[str, Callable[..., Any]],
    where: str,
    build: Callable[[dict[str, Any]], T],
) -> T:
    """Parse and check a saved prior, and pass its fields to `build`."""
    remedy = "Restore it from a copy, or learn the prior again."
    try:
        data = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{where} is truncated or is not a saved prior: it is not valid JSON "
            f"({error}). {remedy}"
        ) from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(
            f"{where} is not a saved prior. Make one with `metakel learn` or prior.save."
        )
    if data.get("version") != VERSION:
        raise ValueError(
            f"{where} has format version {data.get('version')!r}, written by botorch_metakel "
            f"{data.get('package_version')}. This release, {__version__}, reads version {VERSION} "
            "and nothing newer. Upgrade the package."
        )
    try:
        return build(_decode(data, functions))
    except _MissingFunctionError as error:
        raise ValueError(
            f"{where} uses the feature function {error.args[0]!r}, and a file holds no code. "
            f"Load it with MetaPrior.load(path, functions={{{error.args[0]!r}: function}})."
        ) from None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
        ArithmeticError,
    ) as error:
        raise ValueError(
            f"{where} is damaged ({type(error).__name__}: {error}). {remedy}"
        ) from error


def read(path: str | os.PathLike[str]) -> bytes:
    with Path(path).open("rb") as stream:
        if os.fstat(stream.fileno()).st_size > MAX_BYTES:
            raise ValueError(f"{path} is above {MAX_BYTES >> 20} MB, the limit for a saved prior.")
        return stream.read(MAX_BYTES)
