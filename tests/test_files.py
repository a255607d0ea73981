import errno
import os
from unittest.mock import Mock

import pytest

from botorch_metakel.files import write_atomically


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("old")
    return path


def test_a_full_disk_leaves_the_folder_as_it_was(old, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(old, "new")
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


def test_a_replaced_file_keeps_its_permissions(old):
    old.chmod(0o640)
    write_atomically(old, "new")
    assert old.stat().st_mode & 0o777 == 0o640


def test_a_link_is_written_through(old):
    link = old.with_name("link.csv")
    link.symlink_to(old)
    write_atomically(link, "new")
    assert old.read_text() == "new"


def test_a_hard_link_gets_the_new_contents(old):
    link = old.with_name("link.csv")
    link.hardlink_to(old)
    write_atomically(old, "n")
    assert [path.read_text() for path in old.parent.iterdir()] == ["n", "n"]


def test_a_file_that_cannot_be_renamed_over_is_overwritten(old, monkeypatch):
    monkeypatch.setattr("os.replace", Mock(side_effect=PermissionError))
    write_atomically(old, "new")
    assert [path.read_text() for path in old.parent.iterdir()] == ["new"]


def test_an_overwrite_that_fails_leaves_the_draft(old, monkeypatch):
    monkeypatch.setattr("os.replace", Mock(side_effect=PermissionError))
    monkeypatch.setattr("os.fsync", Mock(side_effect=[None, OSError("Input/output error")]))
    with pytest.raises(OSError, match="new contents are in"):
        write_atomically(old, "new")
    assert [path.read_text() for path in old.parent.glob(".*.tmp")] == ["new"]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root gives files away")
def test_a_replaced_file_keeps_its_owner(old):
    os.chown(old, 4321, 8765)
    write_atomically(old, "new")
    assert (old.stat().st_uid, old.stat().st_gid) == (4321, 8765)
