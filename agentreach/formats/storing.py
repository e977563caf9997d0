"""Move an import from the inbox into the tables."""

from agentreach.tracing.store import TraceStore


def store_import(store: TraceStore) -> None:
    store.load()
