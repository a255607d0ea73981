"""The manual's examples, the tutorials, and the installed package."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import botorch_metakel
from tests.families import python
from tests.public import documented_paths

ROOT = Path(__file__).parents[2]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("ignore:The new results do not follow")
@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_everything_public(tmp_path):
    paths = documented_paths()
    assert {f"botorch_metakel:{name}" for name in botorch_metakel.__all__} <= set(paths)
    assert all(getattr(botorch_metakel, name).__doc__ for name in botorch_metakel.__all__)
    python(ROOT / "docs" / "reference.py", tmp_path)
    for module, name in (path.split(":") for path in paths):
        page = tmp_path.joinpath(*module.split(".")).with_suffix(".html")
        html = page.read_text(encoding="utf-8")
        entry = html.partition(f'id="{name}"')[2].partition("</section>")[0]
        assert 'class="docstring"' in entry, f"{module}.{name}"
    html = (tmp_path / "botorch_metakel.html").read_text(encoding="utf-8")
    assert 'id="LegendreFeatures.__init__"' in html


@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_tutorials_run_and_have_their_pictures(path, monkeypatch):
    monkeypatch.setenv("SMOKE_TEST", "1")
    notebook = nbformat.read(path, 4)
    assert "image/png" in str(notebook)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}}).execute()


def test_an_install_from_git_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "botorch_metakel",
        source / "botorch_metakel",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    python("-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, f"git+{source.as_uri()}")
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    (info,) = site.glob("*.dist-info")
    assert "metakel = botorch_metakel.cli:main" in (info / "entry_points.txt").read_text()
    assert re.findall("Provides-Extra: (.*)", (info / "METADATA").read_text(encoding="utf-8"))[
        :2
    ] == ["ax", "optuna"]
    assert (site / "botorch_metakel" / "py.typed").exists()
    script = examples(PAGES[0])[0] + "import botorch_metakel; print(botorch_metakel.__file__)"
    assert Path(python("-c", script, cwd=site).splitlines()[-1]).is_relative_to(site)
