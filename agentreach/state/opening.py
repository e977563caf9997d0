"""Choose a workspace's state store."""

import os
from pathlib import Path

from agentreach.protocol.errors import BadInput
from agentreach.state.address import URL_VARIABLE, Address
from agentreach.state.link import PATIENCE_SECONDS
from agentreach.state.shared_key import agree_on_key
from agentreach.state.sqlite import SqliteStore
from agentreach.state.store import StateStore


def open_store(private: Path) -> StateStore:
    """The store for running tasks. On a server, its workspaces have one pseudonym key."""
    store = reach_store(private)
    if os.environ.get(URL_VARIABLE):
        agree_on_key(store, private)
    return store


def reach_store(private: Path) -> StateStore:
    url = os.environ.get(URL_VARIABLE)
    return open_server(url) if url else SqliteStore(private / "state.sqlite")


def open_server(url: str, patience: float = PATIENCE_SECONDS) -> StateStore:
    """`patience` is how many seconds of an outage a call waits through."""
    address = Address(url)
    try:
        if address.kind == "postgres":
            from agentreach.state.postgres import PostgresStore

            return PostgresStore(address, patience)
        from agentreach.state.redis import RedisStore

        return RedisStore(address, patience)
    except ImportError:
        raise BadInput(f"{address} needs `pip install 'agentreach[{address.kind}]'`") from None
