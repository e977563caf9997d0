"""Who is working on what, and whether they are still alive.

Tasks and writes name their holder. On this machine a file lock tells at once whether it lives;
from elsewhere, the lease that it keeps renewing does. Leases run on the store's clock, since those
of machines differ.
"""

import os
import platform
import secrets
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

from agentreach.process.presence import Presence, is_present
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import StoreError
from agentreach.state.store import StateStore

LEASE_SECONDS = 30.0


class Holders:
    def __init__(self, store: StateStore, private: Path, lease: float = LEASE_SECONDS) -> None:
        self._store = store
        self._folder = private / "holders"
        self._place = digest(f"{platform.node()}:{private}")[:8]
        self._lease = lease
        self._pid: int | None = None
        self._lock = threading.Lock()

    @property
    def me(self) -> str:
        if self._pid != os.getpid():
            with self._lock:
                if self._pid != os.getpid():
                    self._appear()
        return self._me

    def _appear(self) -> None:
        self._me = f"{self._place}-{secrets.token_hex(6)}"
        self._folder.mkdir(exist_ok=True)
        presence, gone = Presence(self._folder / self._me), threading.Event()
        self._store.renew(self._me, self._lease)
        arguments = (self._store, self._me, self._lease, gone)
        threading.Thread(target=_keep_renewing, args=arguments, daemon=True).start()
        weakref.finalize(self, _disappear, presence, gone, os.getpid()).atexit = False
        self._pid = os.getpid()
        self._clear_the_dead()

    def _clear_the_dead(self) -> None:
        for path in self._folder.iterdir():
            with suppress(OSError):
                # A file exists for a moment before its owner locks it.
                if path.stat().st_mtime < time.time() - 60 and not is_present(path):
                    if path.name.startswith(self._place):
                        self._store.end_lease(path.name)
                    path.unlink()

    def is_alive(self, holder: str) -> bool:
        return (self._seconds_left(holder) or 0) > 0

    def is_silent(self, holder: str) -> bool:
        """Its lease has run out, but it may only be cut off or paused, and still be at work."""
        return (seconds := self._seconds_left(holder)) is not None and seconds <= 0

    def _seconds_left(self, holder: str) -> float | None:
        path = self._folder / holder
        if is_present(path):
            return self._lease
        # The file must be here too: containers can share a host name and a path, and no disk.
        if holder.startswith(self._place) and path.exists():
            return None
        return self._store.lease_left(holder)


def _keep_renewing(store: StateStore, holder: str, lease: float, gone: threading.Event) -> None:
    wait = lease / 3
    while not gone.wait(wait):
        try:
            store.renew(holder, lease)
            wait = lease / 3
        except StoreError:
            wait = min(1.0, lease / 3)
    with suppress(StoreError):
        store.end_lease(holder)


def _disappear(presence: Presence, gone: threading.Event, pid: int) -> None:
    if pid == os.getpid():
        gone.set()
        presence.end()
