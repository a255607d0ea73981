"""Everything that is known about older saved forms. The rest of the package reads only the newest.

A change to the format adds one step here, and one folder to `tests/fixtures`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from botorch_metakel.adaptive.task import COLD_BELOW
from botorch_metakel.certified.certificate import UNTESTED_DICTIONARY
from botorch_metakel.features import AnovaFeatures, AugmentedFeatures, JoinedFeatures
from botorch_metakel.link import IDENTITY, Link
from botorch_metakel.scale import UNITS
from botorch_metakel.space.meanings import direction_of

Document = dict[str, Any]


def _from_version_1(old: Document) -> Document:
    """Version 1 had a key for each part of either mode, and null for those of the other."""
    new: Document = {**old, "limits": [None, None], "stopping": None, "noticed": [], "notes": []}
    certificate = new.pop("certificate")
    adaptation = new.pop("adaptation")
    calibration = new.pop("calibration")
    settings = old["settings"]
    if certificate is not None:
        new["mode"] = {
            **certificate,
            "name": "certified",
            "norm_bound": settings.get("norm_bound"),
            # An estimated noise was not compared with replicates, nor a given B with the tasks.
            "doubts": [UNTESTED_DICTIONARY] if certificate["freedom"] else [],
            "least_norm": 0.0,
        }
    else:
        new["mode"] = {
            "name": "adaptive",
            "noise_given": settings.get("noise_std") is not None,
            "adaptation": adaptation,
            # Its coverage was measured on the tasks that set the widths.
            "calibration": {**calibration, "checked": 0},
            "terrain": {"layouts": {}, "explored": None},
            "regression": None,
        }
    return new


# Version 2's `noise` was all that past tasks left unexplained, and a new task got this share of it.
_NOISE_SHARE_2 = 0.5
# The numbers that it lacked, and whose zeros do what it did.
_ZERO_2 = ("scale_std", "ratio", "ratio_std", "warp_margin")


def _from_version_2(old: Document) -> Document:
    """Version 2 had flat priors on a task's units."""
    notes = [{"text": text, "topic": _topic_2(text)} for text in old["notes"]]
    old = {**old, "notes": notes, "failures": None, "costs": None}
    mode = old["mode"]
    if mode["name"] != "adaptive":
        return old
    adaptation = {
        **mode["adaptation"],
        "noise": _NOISE_SHARE_2 * mode["adaptation"]["noise"],
        **dict.fromkeys(_ZERO_2, 0.0),
    }
    settings = dict(old["settings"])
    if adaptation["trust"] < COLD_BELOW:
        settings["cold"] = True
    mode = {**mode, "adaptation": adaptation, "linked": None}
    return {**old, "settings": settings, "mode": mode}


def _topic_2(note: str) -> str | None:
    """Its notes were texts, which were known by their first words."""
    openings = {"Carried over from the space": "carried", "The mean is that of one task": "given"}
    return next((topic for words, topic in openings.items() if note.startswith(words)), None)


# Version 3 did not keep the range of past results. They are taken to reach this many scales.
_SCALES_3 = 2
# The keys that stay as they were.
_CERTIFICATE_3 = ("norms", "errors", "residual", "misfit", "doubts", "least_norm")
_CALIBRATION_3 = ("counts", "raw", "warped", "tasks", "coverage", "checked")


def _from_version_3(old: Document) -> Document:
    """Version 3 had digests of the past results, and the tuned numbers beside the learned ones."""
    new = _entry_from_version_3(old)
    settings = new["settings"]
    # It did not say whether anybody chose to maximise. Optuna's studies, of a "value", did.
    if old["maximize"] and old["objective"] != "value":
        with suppress(ValueError):
            settings["has_direction"] = direction_of(old["objective"]) is not None
    if old["mode"]["name"] == "adaptive" and settings.get("tasks"):
        settings["span"] = _span_3(old["mode"])
    costs = old["costs"]
    if costs is not None and costs["prior"] is not None:
        costs = {**costs, "prior": _entry_from_version_3(costs["prior"])}
    return {**new, "costs": costs}


def _entry_from_version_3(entry: Document) -> Document:
    """The entry of an outcome's or a cost's prior."""
    settings = {key: value for key, value in entry["settings"].items() if key != "fingerprints"}
    mode = entry["mode"]
    if mode["name"] == "certified":
        certificate = {key: mode[key] for key in _CERTIFICATE_3}
        mode = {**mode, "certificate": {**certificate, "dof": mode["freedom"]}}
        return {**entry, "settings": settings, "mode": mode}
    adaptation, terrain, calibration = mode["adaptation"], mode["terrain"], mode["calibration"]
    raw = {"link": vars(IDENTITY), "units": {name: adaptation[name] for name in UNITS}}
    measured = {key: calibration[key] for key in _CALIBRATION_3}
    mode = (
        mode
        | adaptation
        | {
            "raw": raw,
            "linked": mode["linked"] or raw,
            "calibration": {**measured, "selection_biases": calibration["leans"]},
            "learned_geometry": {"embeddings": terrain["layouts"], "explored": terrain["explored"]},
            "held_out": None,
        }
    )
    return {**entry, "settings": settings, "mode": mode}


def _span_3(mode: Document) -> list[float]:
    """Where past results lay: within the link's inner knots, or else around their usual level."""
    if mode["linked"] is not None and len(mode["linked"]["link"]["knots"]) > 2:
        link = Link.from_dict(mode["linked"]["link"])
        return link.inverse(torch.tensor(link.values, dtype=torch.float64))[[1, -2]].tolist()
    units = mode["adaptation"]
    level = units["offset"] + units["ratio"] * units["scale"]
    # An estimate must not cross zero, since many outcomes cannot.
    reach = min(_SCALES_3 * units["scale"], abs(level))
    return [level - reach, level + reach]


# Step i turns version i + 1 into the next.
_STEPS: list[Callable[[Document], Document]] = [_from_version_1, _from_version_2, _from_version_3]
VERSION = len(_STEPS) + 1


def upgrade(document: Document) -> Document:
    """A saved prior of any version up to `VERSION`, in the form of `VERSION`."""
    for step in _STEPS[document["version"] - 1 :]:
        document = step(document)
    return document


def upgrade_state(model: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A `load_state_dict` hook for the state of a `MetaGP` from the time of an older version."""
    _state_from_version_1(state, prefix)
    _state_from_version_2(state, prefix + "inference.adaptation.")
    _state_from_version_3(state, prefix + "inference.")


def _state_from_version_3(state: dict[str, Tensor], prefix: str) -> None:
    """The numbers of `adaptation` are now the mode's own, and the tuned ones are gone."""
    old = prefix + "adaptation."
    adaptation = {
        key.removeprefix(old): state.pop(key) for key in list(state) if key.startswith(old)
    }
    state.pop(prefix + "inflations", None)
    if adaptation:
        state[prefix + "units"] = torch.tensor(
            [adaptation[name] for name in UNITS], dtype=torch.float64
        )
        for name in ("lengthscales", "uncertainty", "residual", "noise", "trust"):
            state[prefix + name] = adaptation[name]


def _state_from_version_2(state: dict[str, Tensor], prefix: str) -> None:
    if prefix + "noise" in state and prefix + "tuned" not in state:
        state[prefix + "noise"] = _NOISE_SHARE_2 * state[prefix + "noise"]
        state.update({prefix + name: torch.tensor(0.0) for name in _ZERO_2})


def _state_from_version_1(state: dict[str, Tensor], prefix: str) -> None:
    """Unpack `constants`.

    It held the amplitude, the noise variance or zero if the user had not given it, and then
    further numbers if the prior was adaptive.
    """
    constants = state.pop(prefix + "constants", None)
    if constants is None:
        return
    amplitude, noise_variance = constants[:2]
    state[prefix + "amplitude"] = amplitude
    state[prefix + "noise_std"] = noise_variance.sqrt()
    if len(constants) > 2:
        state[prefix + "inference.noise_given"] = noise_variance > 0
    for key in [key for key in state if key.startswith(prefix + "adaptation.")]:
        state[prefix + "inference." + key.removeprefix(prefix)] = state.pop(key)


def upgrade_dictionary(module: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A `load_state_dict` hook for a kernel or a mean, which may meet version 1's dictionary.

    The default dictionary was then `AnovaFeatures` alone, perhaps augmented by patterns. The
    module takes that form, and loading then resizes and fills it.
    """
    features = module.features
    if not (isinstance(features, JoinedFeatures) and isinstance(features.parts[0], AnovaFeatures)):
        return
    anova = features.parts[0]
    if prefix + "features.knots" in state:
        module.features = anova
    elif prefix + "features.features.knots" in state:
        patterns = AugmentedFeatures(anova, torch.zeros(anova.num_features), [1], ["patterns"])
        module.features = patterns.to(anova.knots.device)
