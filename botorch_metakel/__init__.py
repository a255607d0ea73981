"""Meta-learned kernels for BoTorch: learn from past tasks, and optimise the next in fewer trials.

Names are imported on first use, so that `metakel --help` need not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from botorch_metakel.version import __version__ as __version__

if TYPE_CHECKING:
    from botorch_metakel.acquisition import MetaUCB
    from botorch_metakel.confidence import (
        AnalyticMixtureConfidence,
        Confidence,
        DualMixtureConfidence,
        MetaKeLConfidence,
        ScaledConfidence,
    )
    from botorch_metakel.cost import MetaCostModel
    from botorch_metakel.errors import AssumptionWarning
    from botorch_metakel.features import (
        CallableFeatures,
        LegendreFeatures,
        RandomFourierFeatures,
    )
    from botorch_metakel.kernel import MetaLearnedAdditiveKernel
    from botorch_metakel.model import MetaGP
    from botorch_metakel.prior import MetaPrior, meta_learn
    from botorch_metakel.solver import group_lasso, group_lasso_path
    from botorch_metakel.space import Space
    from botorch_metakel.tables import read_tasks
    from botorch_metakel.trials.tasks import Tasks
    from botorch_metakel.workflows.backtesting import backtest
    from botorch_metakel.workflows.front import front
    from botorch_metakel.workflows.lessons import lessons
    from botorch_metakel.workflows.status import status
    from botorch_metakel.workflows.stopping import StoppingRule, certify_stopping
    from botorch_metakel.workflows.suggesting import predict, suggest

_HOMES = {
    "acquisition": ["MetaUCB"],
    "confidence": [
        "AnalyticMixtureConfidence",
        "Confidence",
        "DualMixtureConfidence",
        "MetaKeLConfidence",
        "ScaledConfidence",
    ],
    "cost": ["MetaCostModel"],
    "errors": ["AssumptionWarning"],
    "features": ["CallableFeatures", "LegendreFeatures", "RandomFourierFeatures"],
    "kernel": ["MetaLearnedAdditiveKernel"],
    "model": ["MetaGP"],
    "prior": ["MetaPrior", "meta_learn"],
    "workflows.backtesting": ["backtest"],
    "workflows.front": ["front"],
    "workflows.lessons": ["lessons"],
    "workflows.status": ["status"],
    "workflows.stopping": ["StoppingRule", "certify_stopping"],
    "workflows.suggesting": ["predict", "suggest"],
    "solver": ["group_lasso", "group_lasso_path"],
    "space": ["Space"],
    "tables": ["read_tasks"],
    "trials.tasks": ["Tasks"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            try:
                home = import_module(f"{__name__}.{module}")
            except AttributeError as error:  # Python would take it for a missing name, and hide it.
                raise ImportError(f"{name} cannot be imported: {error}") from error
            return getattr(home, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
