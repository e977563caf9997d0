"""Choose a workspace's state store."""

import os
from pathlib import Path

from agentreach.protocol.errors import BadInput
from agentreach.state.sqlite import SqliteStore
from agentreach.state.store import StateStore

URL_VARIABLE = "AGENTREACH_STATE_URL"


def open_store(private: Path) -> StateStore:
    if url := os.environ.get(URL_VARIABLE):
        raise BadInput(f"{URL_VARIABLE}: {url.partition(':')[0]} is not a supported state store")
    return SqliteStore(private / "state.sqlite")
