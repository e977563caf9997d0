"""Write files so that a reader sees all of the new content or none of it."""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

OPEN_FILE_SECONDS = 5.0


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        # The error of a full disk names no file, and the temporary one means nothing to people.
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while a reader or a virus scanner has either file open."""
    deadline = time.monotonic() + (OPEN_FILE_SECONDS if sys.platform == "win32" else 0)
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(0.02)
    partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def private_folder(path: Path) -> Path:
    """Create a folder that only its owner can read and that git ignores."""
    if not (path / ".gitignore").exists():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.chmod(0o700)
        write_text(path / ".gitignore", "*\n")
    return path
