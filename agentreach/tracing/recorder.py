"""A process's writer for one workspace, which has its events loaded at exit or past a size."""

import atexit
import sys
import threading
import warnings
from pathlib import Path
lazy import subprocess

from agentreach.process.threads import Job, after_fork
from agentreach.tracing.inbox import InboxWriter
lazy from agentreach.tracing.store import TraceStore

MOST_OPEN_WORKSPACES = 64
_LOAD = f"import sys, {__name__} as recorder; recorder._load(recorder.Path(sys.argv[1]))"

_recorders: dict[Path, InboxWriter] = {}
_loads: dict[Path, Job[None]] = {}
_lock = threading.Lock()


def recorder_for(folder: Path) -> InboxWriter:
    """The writer for a traces folder. All `Workspace` objects of a process share it."""
    with _lock:
        if folder not in _recorders:
            if len(_recorders) >= MOST_OPEN_WORKSPACES:
                _recorders.pop(next(iter(_recorders))).close()
            _recorders[folder] = InboxWriter(folder / "inbox", lambda: _load_in_background(folder))
        # The folder may have been deleted and made again since its file was opened.
        _recorders[folder].close()
        return _recorders[folder]


def _load(folder: Path) -> None:
    try:
        TraceStore(folder).load()
    except Exception as error:
        # The events stay in the inbox for the next reader, so this must not fail the program.
        if folder.exists():
            warnings.warn(f"the traces were not loaded: {error}", stacklevel=1)


def _load_in_another_process(folder: Path) -> None:
    """A load takes hundreds of megabytes, and the allocator would keep many of them."""
    # -P: a file in the current folder must not stand in for a library.
    command = [sys.executable, "-P", "-c", _LOAD, str(folder)]
    # In a session of its own, so that a Ctrl-C which is meant for the program leaves it alone.
    loader = subprocess.run(
        command, input=b"", capture_output=True, check=False, start_new_session=True
    )
    if loader.stderr:
        warnings.warn(loader.stderr.decode(errors="replace").strip(), stacklevel=1)


def _load_in_background(folder: Path) -> None:
    # In a frozen program, `sys.executable` would start that program again.
    load = _load if getattr(sys, "frozen", False) else _load_in_another_process
    if folder not in _loads or _loads[folder].done:
        _loads[folder] = Job(lambda: load(folder))


@atexit.register
def _finish() -> None:
    for job in _loads.values():
        job.join(60)
    for folder, recorder in _recorders.items():
        recorder.close()
        if recorder.has_written and recorder.folder.exists() and not sys.is_finalizing():
            _load(folder)


def _forget_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _loads.clear()


after_fork(_forget_parent)
