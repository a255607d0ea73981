"""Confidence bands: the interface, those that are proved, and those that are measured."""

from botorch_metakel.confidence.base import Confidence
from botorch_metakel.confidence.certified import (
    AnalyticMixtureConfidence,
    CertifiedConfidence,
    DualMixtureConfidence,
    MetaKeLConfidence,
)
from botorch_metakel.confidence.scaled import (
    CalibratedConfidence,
    ScaledConfidence,
    SearchConfidence,
)

__all__ = [
    "AnalyticMixtureConfidence",
    "CalibratedConfidence",
    "CertifiedConfidence",
    "Confidence",
    "DualMixtureConfidence",
    "MetaKeLConfidence",
    "ScaledConfidence",
    "SearchConfidence",
]
