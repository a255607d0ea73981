"""The `metakel` command. Heavy imports wait until the arguments are known to be good."""

from __future__ import annotations

import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from botorch_metakel.cli.arguments import parse
from botorch_metakel.cli.console import say

# For each command, the module that has a function of its name.
_HOMES = {
    "demo": "past_tasks",
    "learn": "past_tasks",
    "backtest": "past_tasks",
    "suggest": "new_task",
    "predict": "new_task",
    "front": "new_task",
    "status": "new_task",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, labels must survive
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"metakel: warning: {message}")
        try:
            module = import_module(f"{__name__}.{_HOMES[args.command]}")
            getattr(module, f"run_{args.command}")(args)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has gone, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (ValueError, OSError, ImportError) as error:
            say(f"metakel: error: {error}")
            if flags := getattr(error, "flags", None):
                say(f"  metakel {shlex.join([*(sys.argv[1:] if argv is None else argv), *flags])}")
            return 1
        except KeyboardInterrupt:
            say("metakel: interrupted")
            return 130
    return 0
