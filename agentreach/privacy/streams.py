"""Put real values back into text that arrives in pieces."""

import re
from collections.abc import Callable

from agentreach.privacy.redactor import Vault

_UNFINISHED_PSEUDONYM = re.compile(r"\[[a-z_:]{0,50}$")


class RestoredStream:
    """Holds back the start of a pseudonym until its end has come."""

    def __init__(self, vault: Vault, send: Callable[[str], object]) -> None:
        self._vault = vault
        self._send = send
        self._held = ""

    def __call__(self, piece: str) -> None:
        text = self._held + piece
        cut = found.start() if (found := _UNFINISHED_PSEUDONYM.search(text)) else len(text)
        self._held = text[cut:]
        if cut:
            self._send(self._vault.restore(text[:cut]))

    def finish(self) -> None:
        if self._held:
            self._send(self._held)
