"""Move an import from the inbox into the tables, in bounded memory."""

from contextlib import suppress

import duckdb

from agentreach.tracing import access, inbox, loader
from agentreach.tracing.store import LOAD_PATIENCE_SECONDS, TraceStore

# Left alone, DuckDB keeps what it has written in memory, up to most of the machine's.
_FRUGAL = {"memory_limit": "400MB", "threads": "2"}


def store_import(store: TraceStore) -> None:
    if sum(inbox.list_files(store.inbox).values()) > 4 * loader.CHUNK_BYTES:
        # A load resumes where it stopped, so the ordinary one finishes or reports what is left.
        with suppress(duckdb.Error, OSError):
            _load_frugally(store)
    store.load()


def _load_frugally(store: TraceStore) -> None:
    with access.turn(store.path):
        access.create_if_missing(store.path)
        with access.writing(store.path, LOAD_PATIENCE_SECONDS) as db:
            if db is None:
                return
            # The settings also hold for a user's own connection in this process.
            usual = {
                n: db.execute("SELECT current_setting(?)", [n]).fetchall()[0][0] for n in _FRUGAL
            }
            try:
                _set(db, _FRUGAL)
                with db.cursor() as cursor:
                    loader.load(cursor, store.inbox)
            finally:
                _set(db, usual)


def _set(db: duckdb.DuckDBPyConnection, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        db.execute(f"SET {name} = ?", [value])
