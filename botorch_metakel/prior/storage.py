"""The saved file: its envelope, and a `GPPrior` in it. docs/files.md describes the format.

Keys are written out here, or in a `to_dict` or `arguments` method. A record that has neither is
saved by its fields, whose names are therefore part of the format.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from botorch_metakel import features as dictionaries
from botorch_metakel.adaptive.mode import Adaptive
from botorch_metakel.certified.mode import Certified
from botorch_metakel.errors import check_positive
from botorch_metakel.features import CallableFeatures, Features
from botorch_metakel.features.kernels import KernelFeatures, KernelSections
from botorch_metakel.files import existing
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.modes.base import GPPrior, Mode, Prior
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.notes import Note, Topic, topic_of
from botorch_metakel.prior import saved_kernels
from botorch_metakel.prior.migrations import VERSION, Document, upgrade
from botorch_metakel.space import Space
from botorch_metakel.space.matching import CarriedFeatures
from botorch_metakel.version import __version__

FORMAT = "botorch_metakel.prior"
MAX_BYTES = 2**28

Functions = Mapping[str, Callable[[Tensor], Tensor]]


class Supplied(NamedTuple):
    """The code that a file cannot hold: functions by name, and kernels of other libraries."""

    functions: Functions | None = None
    kernels: Sequence[Kernel] | None = None


_KINDS: dict[str, type[Features]] = {
    "AnovaFeatures": dictionaries.AnovaFeatures,
    "AugmentedFeatures": dictionaries.AugmentedFeatures,
    "CallableFeatures": dictionaries.CallableFeatures,
    "CarriedFeatures": CarriedFeatures,
    "ColumnFeatures": dictionaries.ColumnFeatures,
    "ConstantFeatures": dictionaries.ConstantFeatures,
    "CosineFeatures": dictionaries.CosineFeatures,
    "IndicatorFeatures": dictionaries.IndicatorFeatures,
    "JoinedFeatures": dictionaries.JoinedFeatures,
    "KernelFeatures": KernelFeatures,
    "KernelSections": KernelSections,
    "LegendreFeatures": dictionaries.LegendreFeatures,
    "RandomFourierFeatures": dictionaries.RandomFourierFeatures,
    "SectionFeatures": dictionaries.SectionFeatures,
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_MODES: dict[str, type[Mode]] = {Adaptive.name: Adaptive, Certified.name: Certified}
_DTYPES = {"float32": torch.float32, "float64": torch.float64}
# What a wrong or missing entry can raise on its way into a prior.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, ArithmeticError)
_REMEDY = "Restore it from a copy, or learn the prior again."


class _MissingFunctionError(Exception):
    pass


def dumps(entries: Sequence[Document]) -> str:
    """The entries of one or more outcomes' priors as JSON, in the newest version."""
    body = entries[0] if len(entries) == 1 else {"priors": entries}
    document = {"format": FORMAT, "version": VERSION, "package_version": __version__, **body}
    return json.dumps(document, default=_encode, allow_nan=False, separators=(",", ":"))


def to_dict(prior: GPPrior) -> Document:
    return {
        "dtype": "float32" if prior.eta.dtype == torch.float32 else "float64",
        "features": prior.features,
        "eta": prior.eta,
        "mean_weights": prior.mean_weights,
        "amplitude": prior.amplitude,
        "noise_std": prior.noise_std,
        "space": prior.space.to_dicts(),
        "maximize": prior.maximize,
        "settings": prior.provenance.to_dict(),
        "shares": prior.shares,
        "path": prior.path,
        "notes": [{"text": note, "topic": topic_of(note)} for note in prior.notes],
        "mode": {"name": prior.inference.name, **prior.inference.to_dict()},
    }


def from_dict(entry: Document, supplied: Supplied) -> GPPrior:
    if not isinstance(entry["maximize"], bool):
        raise ValueError("maximize has the wrong type")
    dtype = _DTYPES[entry["dtype"]]
    space = Space.from_dicts(entry["space"])
    features = _features(entry["features"], supplied)
    prior = GPPrior(
        space=space,
        features=features,
        eta=torch.tensor(entry["eta"], dtype=dtype),
        mean_weights=torch.tensor(entry["mean_weights"], dtype=dtype),
        amplitude=check_positive("amplitude", entry["amplitude"]),
        noise_std=check_positive("noise_std", entry["noise_std"]),
        inference=_MODES[entry["mode"]["name"]].from_dict(entry["mode"], space, features),
        maximize=entry["maximize"],
        provenance=Provenance.from_dict(entry["settings"]),
        shares=entry["shares"],
        path=entry["path"],
        notes=[_note(**note) for note in entry["notes"]],
    )
    centre = space.snap(space.bounds.mean(0, keepdim=True))
    variance = MetaLearnedAdditiveKernel(features, prior.eta)(centre, diag=True)
    mean = MetaLearnedMean(features, prior.mean_weights)(centre)
    if not (variance.isfinite().all() and mean.isfinite().all()):
        raise ValueError("its kernel or its mean is not finite")
    return prior


def _encode(value: object) -> object:
    if isinstance(value, Tensor):
        return value.tolist()
    if is_dataclass(value):
        return vars(value)
    kind = type(value).__name__
    if not isinstance(value, Features):
        raise ValueError(f"Cannot save the {kind} {value!r}. Labels must be texts or numbers.")
    nameless = isinstance(value, CallableFeatures) and value.name is None
    if nameless or type(value) not in _KIND_NAMES:
        raise ValueError(
            f"Cannot save this {kind}, since a saved prior holds no code. Learn with "
            "CallableFeatures(function, group_sizes, name='mine'), and load with "
            "MetaPrior.load(path, functions={'mine': function})."
        )
    arguments = value.arguments()
    if isinstance(value, KernelFeatures):
        bounds = arguments["bounds"]
        arguments["kernels"] = [saved_kernels.to_entry(k, bounds) for k in arguments["kernels"]]
    return {"kind": _KIND_NAMES[type(value)], **arguments}


def loads(text: str | bytes, where: str, build: Callable[[Document], Prior]) -> list[Prior]:
    """Parse, upgrade and check the saved priors of one or more outcomes.

    Args:
        text: The JSON.
        where: What errors call the text.
        build: Makes a prior from an entry of the newest version.
    """
    document = _parse(text, where)
    try:
        first, *others = document.get("priors", [document])
        entries = [upgrade({**entry, "version": document["version"]}) for entry in (first, *others)]
        return list(map(build, entries))
    except _MissingFunctionError as error:
        raise ValueError(
            f"{where} uses the feature function {error.args[0]!r}, and a file holds no code. "
            f"Load it with MetaPrior.load(path, functions={{{error.args[0]!r}: function}})."
        ) from None
    except saved_kernels.MissingKernelError as error:
        raise ValueError(
            f"{where} uses the base kernel {error.args[0]}, whose code a file cannot hold, and no "
            "given kernel has its values. Load it with MetaPrior.load(path, kernels=base), with "
            "the kernels and hyperparameters that it was learned from."
        ) from None
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"{where} is damaged ({cause}). {_REMEDY}") from error


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"it holds the number {text}")
    return value


def _parse(text: str | bytes, where: str) -> Document:
    """The JSON of a saved prior, in a version that this release knows."""
    try:
        document = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{where} is truncated or is not a saved prior: it is not valid JSON "
            f"({error}). Make one with `metakel learn` or prior.save, or restore it from a copy."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(
            f"{where} is not a saved prior. Make one with `metakel learn` or prior.save."
        )
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{where} is damaged (its format version is {version!r}). {_REMEDY}")
    if version > VERSION:
        raise ValueError(
            f"{where} has format version {version}, written by botorch_metakel "
            f"{document.get('package_version')}. This release, {__version__}, reads up to version "
            f"{VERSION} and nothing newer. Upgrade the package."
        )
    return document


def _note(text: str, topic: Topic | None) -> str:
    return text if topic is None else Note(text, topic)


def _features(entry: dict[str, Any], supplied: Supplied) -> Features:
    arguments = dict(entry)
    kind = _KINDS[arguments.pop("kind")]
    for key in {"features", "matern"} & set(arguments):
        arguments[key] = _features(arguments[key], supplied)
    if "parts" in arguments:
        arguments["parts"] = [_features(part, supplied) for part in arguments["parts"]]
    if kind is KernelFeatures:
        bounds = torch.tensor(arguments["bounds"], dtype=torch.float64)
        arguments["kernels"] = [
            saved_kernels.from_entry(kernel, name, bounds, supplied.kernels or [])
            for kernel, name in zip(arguments["kernels"], arguments["group_names"], strict=True)
        ]
    if kind is CallableFeatures:
        functions = supplied.functions or {}
        if arguments["name"] not in functions:
            raise _MissingFunctionError(arguments["name"])
        arguments["function"] = functions[arguments["name"]]
    return kind(**arguments)


def read(path: str | os.PathLike[str]) -> bytes:
    """The bytes of a file that is small enough to be a saved prior."""
    with existing(path).open("rb") as stream:
        if os.fstat(stream.fileno()).st_size > MAX_BYTES:
            raise ValueError(f"{path} is above {MAX_BYTES >> 20} MB, the limit for a saved prior.")
        return stream.read(MAX_BYTES)
