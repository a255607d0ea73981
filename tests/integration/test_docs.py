"""The manual's examples, the tutorials, and the installed package."""

import pkgutil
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


def test_everything_public_is_listed_and_has_a_docstring():
    paths = documented_paths()
    assert {f"botorch_metakel:{name}" for name in botorch_metakel.__all__} <= set(paths)
    assert [path for path in paths if not pkgutil.resolve_name(path).__doc__] == []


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


def test_a_dependency_that_fails_on_import_is_not_taken_for_a_missing_name(monkeypatch):
    def broken(name):
        raise AttributeError("module 'torch.jit' has no attribute 'script'")

    monkeypatch.setattr(botorch_metakel, "import_module", broken)
    with pytest.raises(ImportError, match="torch.jit"):
        from botorch_metakel import MetaGP  # noqa: F401
