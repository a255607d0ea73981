"""Base kernels in a saved prior, which holds no code.

A kernel of GPyTorch's own is saved as its class's name, options and hyperparameters. Any other is
saved only as its *fingerprint*, the Gram matrix at a few fixed points, by which it is known again
among the kernels that the user supplies.
"""

from __future__ import annotations

from collections.abc import Sequence
from inspect import signature
from typing import Any

import gpytorch
import torch
from botorch.models.kernels import CategoricalKernel
from gpytorch.constraints import Interval
from gpytorch.kernels import AdditiveKernel, Kernel, ProductKernel
from torch import Tensor, nn

from botorch_metakel.gp.kernels import ExactKernel

_CLASSES: dict[str, type[Kernel]] = {
    kind.__name__: kind
    for kind in [*vars(gpytorch.kernels).values(), CategoricalKernel]
    if isinstance(kind, type) and issubclass(kind, Kernel)
}
# A fingerprint has this many points across the box, and further ones at these distances from one.
_PROBES = 6
_GAPS = (0.2, 0.04, 8e-3, 1.6e-3, 3e-4, 6e-5)
# Fingerprints agree to this share of their largest entry, which allows for float32 hyperparameters.
_TOLERANCE = 1e-5
# What a kernel can raise when it is built or called with arguments that are not meant for it.
_MISFITS = (TypeError, ValueError, LookupError, RuntimeError, AttributeError)


class MissingKernelError(Exception):
    """None of the supplied kernels is the saved one, whose name is the argument."""


def to_entry(exact: ExactKernel, bounds: Tensor) -> dict[str, Any]:
    """A base kernel's entry, for points in a `2 x d` box."""
    fingerprint = _fingerprint(exact, bounds)
    entry = {"fingerprint": fingerprint, "data": None}
    try:
        data = _describe(exact.kernel)
        rebuilt = _build(data)
    except _MISFITS:
        return entry
    return {**entry, "data": data} if _matches(rebuilt, fingerprint, bounds) else entry


def from_entry(
    entry: dict[str, Any], name: str, bounds: Tensor, supplied: Sequence[Kernel]
) -> Kernel:
    """The kernel of an entry, rebuilt or else found among the supplied ones."""
    fingerprint = torch.tensor(entry["fingerprint"], dtype=torch.float64)
    if entry["data"] is not None:
        kernel = _build(entry["data"])
        if not _matches(kernel, fingerprint, bounds):
            raise ValueError(f"its base kernel {name} does not have the saved values")
        return kernel
    for kernel in supplied:
        if isinstance(kernel, Kernel) and _matches(kernel, fingerprint, bounds):
            return kernel
    raise MissingKernelError(name)


def _fingerprint(exact: ExactKernel, bounds: Tensor) -> Tensor:
    """The Gram matrix at points that need no random generator.

    Some are corners, for labels, and some lie close together, for short lengthscales.
    """
    rows = torch.arange(1, _PROBES + 1, dtype=torch.float64)[:, None]
    columns = torch.arange(1, bounds.shape[-1] + 1, dtype=torch.float64)
    unit = (rows * (columns + 0.5).sqrt() + rows.square() / 7) % 1
    unit[::2] = unit[::2].round()
    near = unit[1].lerp(unit[3], unit.new_tensor(_GAPS)[:, None])
    low, high = bounds.double().cpu()
    points = torch.lerp(low, high, torch.cat([unit, near]))
    return exact(points, points).nan_to_num(0.0, 0.0, 0.0)


def _matches(kernel: Kernel, fingerprint: Tensor, bounds: Tensor) -> bool:
    try:
        own = _fingerprint(ExactKernel.of(kernel), bounds)
        return bool((own - fingerprint).abs().max() <= _TOLERANCE * fingerprint.abs().max())
    except _MISFITS:
        return False


def _constraint(kernel: Kernel, name: str) -> Interval | None:
    return getattr(kernel, f"{name}_constraint", None)


def _describe(kernel: Kernel) -> dict[str, Any]:
    """A kernel as data. Hyperparameters have their natural values, since constraints are lost."""
    kind = type(kernel)
    if _CLASSES.get(kind.__name__) is not kind:
        raise TypeError(f"{kind.__name__} is not GPyTorch's")
    names = [*signature(kind.__init__).parameters, "ard_num_dims"]
    settings = {name: getattr(kernel, name, None) for name in names}
    values = {}
    for name, raw in kernel.named_parameters(recurse=False):
        constraint = _constraint(kernel, name)
        values[name] = (raw if constraint is None else constraint.transform(raw)).tolist()
    buffers = {name: value.tolist() for name, value in kernel.named_buffers(recurse=False)}
    return {
        "class": kind.__name__,
        "options": {k: v for k, v in settings.items() if isinstance(v, int | float)},
        "inner": {k: _describe(v) for k, v in settings.items() if isinstance(v, Kernel)},
        "terms": [_describe(term) for term in settings.get("kernels") or []],
        "active_dims": buffers.pop("active_dims", None),
        "values": values,
        "buffers": buffers,
    }


def _build(data: dict[str, Any]) -> Kernel:
    kind: Any = _CLASSES[data["class"]]
    inner = {name: _build(part) for name, part in data["inner"].items()}
    if kind in (AdditiveKernel, ProductKernel):
        kernel = kind(*map(_build, data["terms"]))
    else:
        # Some kernels draw their first values at random.
        with torch.random.fork_rng(devices=[]):
            kernel = kind(**inner, **data["options"]).double()
    if data["active_dims"] is not None:
        kernel.active_dims = torch.tensor(data["active_dims"], dtype=torch.long)
    for name, listed in data["values"].items():
        value = torch.tensor(listed, dtype=torch.float64)
        constraint = _constraint(kernel, name)
        raw = value if constraint is None else constraint.inverse_transform(value)
        kernel.register_parameter(name, nn.Parameter(raw))
    for name, listed in data["buffers"].items():
        kernel.register_buffer(name, torch.tensor(listed, dtype=torch.float64))
    return kernel
