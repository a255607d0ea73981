"""Build the API reference from the docstrings: python docs/reference.py FOLDER

It has the modules and the names that api.md lists, in that order.
"""

import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pdoc

import botorch_metakel as package


def publish(module: ModuleType, names: list[str]) -> None:
    """Make a module export these names and no others."""
    module.__all__ = names
    for name in names:
        # The package imports its names on first use, but pdoc reads only those that it holds.
        vars(module)[name] = member = getattr(module, name)
        if inspect.isclass(member):
            show_constructor(member)


def show_constructor(cls: type) -> None:
    """pdoc leaves out a constructor that comes from an internal class, and the rest of that."""
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    if not owner.__module__.startswith(package.__name__):
        return
    # Without a text of its own, a constructor would show torch's.
    owner.__init__.__doc__ = owner.__init__.__doc__ or "The arguments are described above."
    if owner is not cls:
        cls.__init__ = owner.__init__
        for name in vars(owner):
            if not name.startswith("_"):
                setattr(cls, name, inspect.getattr_static(cls, name))
        cls.__doc__ = f"{inspect.getdoc(cls)}\n\n{inspect.getdoc(owner)}"


def main(folder: Path) -> None:
    index = Path(__file__).with_name("api.md").read_text(encoding="utf-8")
    top, submodules = index.split("\n## ")[1:3]
    row = re.compile(r"^\| `([\w.]+)`[^|]*\|(.*)", re.MULTILINE)
    publish(package, [name for name, _ in row.findall(top)])
    modules = []
    for name, cell in row.findall(submodules):
        module = import_module(f"{package.__name__}.{name}")
        publish(module, [word for word in re.findall(r"`(\w+)`", cell) if word in vars(module)])
        modules.append(module.__name__)
    package.__doc__ += "\nMore is in " + ", ".join(f"`{name}`" for name in modules) + "."
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(package.__name__, *modules, output_directory=folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
