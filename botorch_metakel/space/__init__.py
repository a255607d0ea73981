"""The parameters of a family of tasks."""

from botorch_metakel.space.geometry import Geometry
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.space.space import MAX_PARAMETERS, Space

__all__ = ["MAX_PARAMETERS", "Geometry", "Parameter", "Space"]
