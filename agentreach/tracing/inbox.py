"""The inbox: each process appends events to a file of its own, so none ever waits for DuckDB."""

import os
import re
import secrets
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from agentreach.process.files import replacing
from agentreach.process.presence import Presence, is_present
from agentreach.process.threads import after_fork
from agentreach.protocol.errors import StoreError
from agentreach.protocol.events import EVENT_VERSION, Event
from agentreach.protocol.lines import dump_line

FULL_BYTES = 64 * 2**20

_writers: weakref.WeakSet[InboxWriter] = weakref.WeakSet()


def _new_file(folder: Path) -> Path:
    return folder / f"v{EVENT_VERSION}-{secrets.token_hex(8)}.jsonl"


def list_files(folder: Path) -> dict[str, int]:
    """The size of each event file, by name."""
    sizes = {}
    for path in folder.glob("v*.jsonl"):
        version = re.match(r"v(\d+)-", path.name)
        if version and int(version[1]) > EVENT_VERSION:
            raise StoreError(f"{path} was written by a newer agentreach; upgrade to read it")
        with suppress(FileNotFoundError):
            sizes[path.name] = path.stat().st_size
    return sizes


def is_being_written(path: Path) -> bool:
    return is_present(path.with_suffix(".lock"))


def remove_file(path: Path) -> None:
    # Windows cannot remove a file that is open elsewhere. The next load will.
    with suppress(PermissionError):
        path.unlink(missing_ok=True)
        path.with_suffix(".lock").unlink(missing_ok=True)


class InboxWriter:
    """Appends straight to the operating system, so a killed process loses nothing it wrote."""

    def __init__(self, folder: Path, when_full: Callable[[], object]) -> None:
        self.folder = folder
        self._when_full = when_full
        self._reset()
        _writers.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._file: FileIO | None = None
        self._defined: set[str] = set()
        self._bytes = 0
        self.has_written = False

    def write(self, *events: Event) -> None:
        self.write_lines("".join([f"{dump_line(event)}\n" for event in events]))

    def define(self, hash: str | None, text: str) -> None:
        """Record shared text, once for each file."""
        if hash is not None and hash not in self._defined:
            self.write({"kind": "definition", "hash": hash, "text": text})
            self._defined.add(hash)

    def write_lines(self, lines: str) -> None:
        """Append events that are already JSON, each ending in a newline."""
        data = lines.encode(errors="replace")
        with self._lock:
            try:
                file = self._file or self._open()
                written = file.write(data)
                while written < len(data):
                    written += file.write(data[written:])
            except OSError as error:
                # Whatever was half written stays the last line of its file.
                self._close()
                raise StoreError(f"cannot write to {self.folder}: {error.strerror}") from error
            self._bytes += written
            if full := self._bytes > FULL_BYTES:
                self._close()
        if full:
            self._when_full()

    def _open(self) -> FileIO:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = _new_file(self.folder)
        self._presence = Presence(path.with_suffix(".lock"))
        self._file = FileIO(path, "a")
        self._finalizer = weakref.finalize(self, self._file.close)
        self._finalizer.atexit = False
        self.has_written = True
        return self._file

    def close(self) -> None:
        """Finish the current file. The next event starts another."""
        with self._lock:
            self._close()

    def _close(self) -> None:
        if self._file is not None:
            # Not by calling the finalizer, which does nothing once Python is exiting.
            self._finalizer.detach()
            file, self._file, self._bytes = self._file, None, 0
            self._defined.clear()
            file.close()
            self._presence.end()


@contextmanager
def all_or_nothing(folder: Path) -> Iterator[Callable[[Iterable[Event]], None]]:
    """Yield `write(events)`. All enter the inbox when the block succeeds, or none does."""
    with (
        replacing(_new_file(folder)) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="\n") as file,
    ):
        yield lambda events: file.writelines(f"{dump_line(event)}\n" for event in events)


def read_lines(path: Path, offset: int, end: int, most: int) -> Iterator[bytes]:
    """Runs of whole lines between two offsets. The last may lack its newline."""
    with path.open("rb") as file:
        file.seek(offset, os.SEEK_SET)
        while offset < end and (data := file.read(min(most, end - offset))):
            if not data.endswith(b"\n"):
                data += file.readline(end - offset - len(data))
            offset += len(data)
            yield data


def _reset_writers() -> None:
    for writer in _writers:
        writer._reset()


after_fork(_reset_writers)
