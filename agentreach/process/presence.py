"""Tell at once whether a process on this machine is alive, by a file lock that dies with it."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Presence:
    """Held from creation until `end`, or until the process dies, however it dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = FileLock(path, thread_local=False)
        self._lock.acquire()

    def end(self) -> None:
        self._lock.release()
        with suppress(OSError):
            self._path.unlink()


def is_present(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        # The short wait outlasts another process that is only asking the same question.
        # The file tells others that its owner died here, and on Windows a release removes it.
        with FileLock(path, timeout=0.004, poll_interval=0.002, preserve_lock_file=True):
            return False
    except Timeout:
        return True
