"""Who is working on what, and whether they are still alive.

Tasks and writes name their holder. On this machine a file lock tells at once whether it lives;
from elsewhere, the lease that it keeps renewing does.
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
        self._store.renew(self._me, time.time() + self._lease)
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
                    path.unlink()

    def is_alive(self, holder: str) -> bool:
        if holder.startswith(self._place):
            return is_present(self._folder / holder)
        return is_present(self._folder / holder) or self._store.leased_until(holder) > time.time()


def _keep_renewing(store: StateStore, holder: str, lease: float, gone: threading.Event) -> None:
    while not gone.wait(lease / 3):
        with suppress(StoreError):
            store.renew(holder, time.time() + lease)


def _disappear(presence: Presence, gone: threading.Event, pid: int) -> None:
    if pid == os.getpid():
        gone.set()
        presence.end()
