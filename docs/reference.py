"""Build the API reference from the docstrings: python docs/reference.py FOLDER"""

import re
import sys
from pathlib import Path

import pdoc

PACKAGE = "botorch_metakel"


def main(folder: Path) -> None:
    index = Path(__file__).with_name("api.md").read_text(encoding="utf-8")
    table = index.split("## Submodules")[1].split("\n## ")[0]
    modules = [f"{PACKAGE}.{name}" for name in re.findall(r"^\| `([\w.]+)`", table, re.MULTILINE)]
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(PACKAGE, *modules, output_directory=folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
