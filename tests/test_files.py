import errno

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
