"""Finding a file, and writing one without ever leaving half of it."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path

from botorch_metakel.passwords import shown


def existing(path: str | os.PathLike[str]) -> Path:
    """A path that exists. The error does not repeat a URL that was given in its place."""
    if not os.path.exists(path):
        raise FileNotFoundError(f"There is no file or folder {shown(path)}.")
    return Path(path)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace `path` by bytes, or by text in UTF-8, and keep its owner, permissions and links.

    A whole draft is renamed into place. Where that would lose the owner or a link, the file is
    overwritten instead, and the draft stays until that has succeeded.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {shown(path)}: there is no such folder.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file. Choose another name.")
    data = content.encode() if isinstance(content, str) else content
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        _write(draft, "xb", data)
        if _renamed(draft, target):
            return
        target.open("r+b").close()  # If it cannot be written, there is nothing to rescue.
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    try:
        _write(target, "r+b", data)
    except OSError as error:
        raise OSError(
            f"Writing {path} failed ({error}). Its new contents are in {draft}."
        ) from None
    draft.unlink()


def _write(path: Path, mode: str, data: bytes) -> None:
    with path.open(mode) as stream:
        stream.write(data)
        stream.truncate()
        stream.flush()
        os.fsync(stream.fileno())


def _renamed(draft: Path, target: Path) -> bool:
    """Put a draft in a file's place, if nothing but the contents is then different."""
    try:
        if target.exists():
            old = target.stat()
            if old.st_nlink > 1:
                return False
            if (draft.stat().st_uid, draft.stat().st_gid) != (old.st_uid, old.st_gid):
                os.chown(draft, old.st_uid, old.st_gid)
            shutil.copystat(target, draft)
            os.utime(draft)
        os.replace(draft, target)
    except PermissionError:  # Only root may give a file away, and a share may forbid renaming.
        return False
    return True
