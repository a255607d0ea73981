"""The parameters of a family of tasks."""

from botorch_metakel.space.geometry import Geometry
from botorch_metakel.space.parameter import MAX_LABELS, Parameter, label_key, text_key
from botorch_metakel.space.region import Region
from botorch_metakel.space.space import MAX_PARAMETERS, Space

__all__ = [
    "MAX_LABELS",
    "MAX_PARAMETERS",
    "Geometry",
    "Parameter",
    "Region",
    "Space",
    "label_key",
    "text_key",
]
