"""Connections to a state server: reused, remade after an outage, and never shared with a child."""

import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agentreach.protocol.errors import StoreError
from agentreach.state.address import Address

PATIENCE_SECONDS = 30.0
CONNECT_SECONDS = 5
MOST_CONNECTIONS = 8
RECEIPT_LENGTH = 16
RECEIPTS_KEPT = 16

# Closing a connection in a forked child would end the parent's session.
_inherited: list[Any] = []


def new_receipt() -> str:
    """Stored with a change, so that sending it again finds it made and does not call it refused."""
    return os.urandom(RECEIPT_LENGTH // 2).hex()


class Link[Connection](ABC):
    errors: tuple[type[Exception], ...]
    """What the driver raises."""

    def __init__(self, address: Address, patience: float) -> None:
        self.address = address
        self._patience = patience
        # Until the server has answered once, a failure is more likely a wrong URL than an outage.
        self._give_up_at: float | None = 0.0
        self._reset()

    @abstractmethod
    def connect(self) -> Connection: ...

    @staticmethod
    @abstractmethod
    def close(connection: Connection) -> None: ...

    @abstractmethod
    def is_outage(self, error: Exception) -> bool: ...

    def _reset(self) -> None:
        self._idle: list[Connection] = []
        self._room = threading.Semaphore(MOST_CONNECTIONS)
        self._pid = os.getpid()
        weakref.finalize(self, _close_all, self._idle, self.close, self._pid)

    def call[Value](self, work: Callable[[Connection], Value]) -> Value:
        """Do `work`, which must be safe to repeat: a lost connection hides whether it was done."""
        if self._pid != os.getpid():
            _inherited.extend(self._idle)
            self._reset()
        wait = 0.01
        while True:
            try:
                value = self._once(work)
            except self.errors as error:
                if not (self.is_outage(error) and self._has_patience()):
                    cause = self.address.hide(" ".join(str(error).split()))
                    raise StoreError(f"cannot use {self.address}: {cause}") from None
                _close_all(self._idle, self.close, self._pid)
                time.sleep(wait)
                wait = min(2 * wait, 0.25)
            else:
                self._give_up_at = None
                return value

    def _once[Value](self, work: Callable[[Connection], Value]) -> Value:
        with self._room:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self.connect()
            try:
                value = work(connection)
            except BaseException:
                # Its reply may still come, and would be taken for the next one.
                self.close(connection)
                raise
            self._idle.append(connection)
            return value

    def _has_patience(self) -> bool:
        """Counted for the outage and not for each call, so that cleaning up does not wait again."""
        deadline = self._give_up_at
        if deadline is None:
            deadline = self._give_up_at = time.monotonic() + self._patience
        return time.monotonic() < deadline


def _close_all(idle: list[Any], close: Callable[[Any], None], pid: int) -> None:
    with suppress(IndexError):
        while pid == os.getpid():
            close(idle.pop())
