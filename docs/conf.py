"""The manual as one site, with the repository's root as its source: make docs

The pages are the README, docs/ and the tutorials as they stand, so their links work in a clone too.
"""

import logging
import re
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

from botorch_metakel import __version__ as release
from tests.public import documented_paths

# Importing Ax turns on its log, which would fill the output.
logging.disable(logging.INFO)

project = "botorch_metakel"
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "tutorials/*", "botorch_metakel/datasets/CREDITS.md"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
default_role = "literal"
napoleon_use_ivar = True
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# Otherwise torch's and GPyTorch's docstrings would fill the page.
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True}
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_math_renderer = "mathml"

SECTIONS = {
    "Use it": "botorch kernels ax optuna cli guide experiments files certified",
    "The method": "guarantees model benchmarks",
    "Look it up": "api reference upgrading architecture /botorch_metakel/datasets/CREDITS",
}


def contents(pages, caption=""):
    options = ":hidden:\n" + (f":caption: {caption}\n" if caption else "")
    return "\n```{toctree}\n" + options + "\n" + "\n".join(pages) + "\n```\n"


def reference():
    """An entry for each public name, under its module."""
    text = "# Reference\n"
    modules = {}
    for path in dict.fromkeys(documented_paths()):
        module, name = path.split(":")
        if "." not in name:
            modules.setdefault(module, []).append(name)
    for module, names in modules.items():
        text += f"\n## {module}\n"
        for name in names:
            kind = "autoclass" if name[0].isupper() else "autofunction"
            text += f"\n```{{eval-rst}}\n.. {kind}:: {module}.{name}\n```\n"
    return text


def complete_page(app, page, source):
    """Add what only the site has: the navigation, and the reference."""
    if page == root_doc:
        source[0] += contents(["tutorials/README"])
        for caption, pages in SECTIONS.items():
            source[0] += contents([str("docs" / Path(name)) for name in pages.split()], caption)
    elif page == "tutorials/README":
        source[0] += contents(re.findall(r"\((\w+)\.ipynb\)", source[0]))
    elif page == "docs/reference":
        source[0] = reference()


def keep_formulas(app, what, name, member, options, lines):
    """A docstring's indented paragraph is a formula, which must not be read as markup."""
    for index in reversed(range(2, len(lines))):
        before, gap, line = lines[index - 2 : index + 1]
        if line.startswith("    ") and not gap and before[:1].strip(" .:"):
            lines[index:index] = ["::", ""]


def write_mathml(writer, node):
    """Browsers render MathML themselves, so the site needs no script from elsewhere."""
    if isinstance(node, nodes.math_block):
        formula = convert(node.astext(), display="block")
        writer.body.append(f'<div style="overflow-x: auto; padding: 0.5em 0">{formula}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def setup(app):
    app.connect("source-read", complete_page)
    app.connect("autodoc-process-docstring", keep_formulas, priority=400)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
