"""The saved prior's format. docs/files.md describes it.

Keys are written out here, or in a `to_dict` or `arguments` method. Those of `Tuning`, `Units` and
`Provenance` are their fields' names, which are therefore part of the format.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from botorch_metakel import features as dictionaries
from botorch_metakel.errors import check_positive
from botorch_metakel.features import CallableFeatures, Features
from botorch_metakel.files import existing
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.modes.basis import Basis
from botorch_metakel.modes.learning import Learned
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.notes import Note, Topic, topic_of
from botorch_metakel.prior.costs import PastCosts
from botorch_metakel.prior.failures import PastFailures
from botorch_metakel.prior.limits import Limits
from botorch_metakel.prior.migrations import VERSION, Document, upgrade
from botorch_metakel.prior.modes import MODES
from botorch_metakel.prior.parts import Prior, PriorParts
from botorch_metakel.prior.summary import summarize_all
from botorch_metakel.prior.threshold import StoppingThreshold
from botorch_metakel.space import Space
from botorch_metakel.space.matching import CarriedFeatures
from botorch_metakel.space.noticing import Noticed
from botorch_metakel.version import __version__

FORMAT = "botorch_metakel.prior"
MAX_BYTES = 2**28

Functions = Mapping[str, Callable[[Tensor], Tensor]]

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
    "LegendreFeatures": dictionaries.LegendreFeatures,
    "RandomFourierFeatures": dictionaries.RandomFourierFeatures,
    "SectionFeatures": dictionaries.SectionFeatures,
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_DTYPES = {"float32": torch.float32, "float64": torch.float64}
# What a wrong or missing entry can raise on its way into a prior.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, ArithmeticError)
_REMEDY = "Restore it from a copy, or learn the prior again."


class _MissingFunctionError(Exception):
    pass


def dumps(priors: Sequence[PriorParts]) -> str:
    """The priors of one or more outcomes as JSON, in the newest version."""
    entries = [_entry(prior) for prior in priors]
    body = entries[0] if len(entries) == 1 else {"priors": entries}
    document = {"format": FORMAT, "version": VERSION, "package_version": __version__, **body}
    return json.dumps(document, default=_encode, allow_nan=False, separators=(",", ":"))


def _entry(prior: PriorParts) -> Document:
    return {
        **_learned_entry(prior.learned),
        "objective": prior.objective,
        "limits": list(prior.limits),
        "stopping": None if prior.stopping is None else prior.stopping.to_dict(),
        "noticed": [{"rule": noticed.text, "slack": noticed.slack} for noticed in prior.noticed],
        "failures": None if prior.failures is None else prior.failures.to_dict(),
        "costs": None if prior.costs is None else _costs_entry(prior.costs),
    }


def _learned_entry(learned: Learned) -> Document:
    basis, mode, provenance = learned
    return {
        "dtype": "float32" if basis.eta.dtype == torch.float32 else "float64",
        "features": basis.features,
        "eta": basis.eta,
        "mean_weights": basis.mean_weights,
        "amplitude": basis.amplitude,
        "noise_std": basis.noise_std,
        "space": basis.space.to_dicts(),
        "maximize": basis.maximize,
        "settings": provenance.settings,
        "shares": provenance.shares,
        "path": provenance.path,
        "notes": [{"text": note, "topic": topic_of(note)} for note in provenance.notes],
        "mode": {"name": mode.name, **mode.to_dict()},
    }


def _costs_entry(costs: PastCosts) -> Document:
    return {
        "name": costs.name,
        "level": costs.level,
        "level_std": costs.level_std,
        "scatter": costs.within_std,
        "prior": None if costs.model is None else _learned_entry(costs.model),
    }


def _encode(value: object) -> object:
    if isinstance(value, Tensor):
        return value.tolist()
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
    return {"kind": _KIND_NAMES[type(value)], **value.arguments()}


def loads(text: str | bytes, functions: Functions, where: str, cls: type[Prior]) -> list[Prior]:
    """Parse, upgrade and check the saved priors of one or more outcomes.

    Args:
        text: The JSON.
        functions: The functions of any `CallableFeatures`, by their names.
        where: What errors call the text.
        cls: The class to build.
    """
    document = _parse(text, where)
    try:
        first, *others = document.get("priors", [document])
        entries = [upgrade({**entry, "version": document["version"]}) for entry in (first, *others)]
        return [_decode(entry, functions, cls) for entry in entries]
    except _MissingFunctionError as error:
        raise ValueError(
            f"{where} uses the feature function {error.args[0]!r}, and a file holds no code. "
            f"Load it with MetaPrior.load(path, functions={{{error.args[0]!r}: function}})."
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


def _decode(document: Document, functions: Functions, cls: type[Prior]) -> Prior:
    if not isinstance(document["objective"], str):
        raise ValueError("objective has the wrong type")
    learned = _learned(document, functions)
    basis = learned.basis
    stopping = document["stopping"]
    failures = document["failures"]
    prior = cls.of(
        learned,
        objective=document["objective"],
        limits=Limits.parse(document["limits"]),
        stopping=None if stopping is None else StoppingThreshold.from_dict(stopping),
        noticed=[
            Noticed(noticed["rule"], float(noticed["slack"])) for noticed in document["noticed"]
        ],
        failures=None if failures is None else PastFailures.from_dict(failures, basis.features),
        costs=_costs(document["costs"], basis.space),
    )
    # Using the prior once shows whether its parts fit together.
    summarize_all([prior], with_details=True)
    for noticed in prior.noticed:
        noticed.rule(prior.space.parameters)
    return prior


def _learned(document: Document, functions: Functions) -> Learned:
    if not isinstance(document["maximize"], bool):
        raise ValueError("maximize has the wrong type")
    dtype = _DTYPES[document["dtype"]]
    basis = Basis(
        space=Space.from_dicts(document["space"]),
        features=_features(document["features"], functions),
        eta=torch.tensor(document["eta"], dtype=dtype),
        mean_weights=torch.tensor(document["mean_weights"], dtype=dtype),
        amplitude=check_positive("amplitude", document["amplitude"]),
        noise_std=check_positive("noise_std", document["noise_std"]),
        maximize=document["maximize"],
    )
    centre = basis.space.snap(basis.space.bounds.mean(0, keepdim=True))
    root = MetaLearnedAdditiveKernel(basis.features, basis.eta).root(centre)
    mean = MetaLearnedMean(basis.features, basis.mean_weights)(centre)
    if not (root.isfinite().all() and mean.isfinite().all()):
        raise ValueError("its kernel or its mean is not finite")
    notes = [_note(**entry) for entry in document["notes"]]
    provenance = Provenance(document["shares"], document["path"], notes)
    entry = document["mode"]
    mode = MODES[entry["name"]].kind.from_dict(entry, basis)
    return Learned(basis, mode, provenance.with_settings(document["settings"]))


def _costs(entry: Document | None, space: Space) -> PastCosts | None:
    if entry is None:
        return None
    model = None if entry["prior"] is None else _learned(entry["prior"], {})
    if model is not None and model.basis.space != space:
        raise ValueError("its cost is on another space")
    return PastCosts(entry["name"], entry["level"], entry["level_std"], entry["scatter"], model)


def _note(text: str, topic: Topic | None) -> str:
    return text if topic is None else Note(text, topic)


def _features(entry: dict[str, Any], functions: Functions) -> Features:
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


def read(path: str | os.PathLike[str]) -> bytes:
    """The bytes of a file that is small enough to be a saved prior."""
    with existing(path).open("rb") as stream:
        if os.fstat(stream.fileno()).st_size > MAX_BYTES:
            raise ValueError(f"{path} is above {MAX_BYTES >> 20} MB, the limit for a saved prior.")
        return stream.read(MAX_BYTES)
