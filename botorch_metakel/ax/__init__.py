"""Use a prior in Ax's `Client`, and learn one from past Clients.

Import this module before loading a saved Client that uses `generation_strategy` or `model_config`.
"""

from importlib.util import find_spec

if find_spec("ax") is None:
    raise ImportError(
        "botorch_metakel.ax needs Ax. Run `pip install '.[ax]'` in the package's folder, "
        "or `pip install 'ax-platform>=1.3,<1.4'`."
    )

from botorch_metakel.ax.config import model_config
from botorch_metakel.ax.experiments import read_experiments
from botorch_metakel.ax.internals import refit, save_client
from botorch_metakel.ax.model import register_function, register_kernels
from botorch_metakel.ax.strategy import generation_strategy

__all__ = [
    "generation_strategy",
    "model_config",
    "read_experiments",
    "refit",
    "register_function",
    "register_kernels",
    "save_client",
]
