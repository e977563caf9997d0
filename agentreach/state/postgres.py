"""The state store on PostgreSQL.

Users' text is kept as UTF-8 in `bytea`: `text` refuses NUL and depends on the database's encoding.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agentreach.protocol.errors import StoreError
from agentreach.protocol.events import TaskStatus
from agentreach.state.address import Address, unreadable_url
from agentreach.state.link import CONNECT_SECONDS, RECEIPT_LENGTH, RECEIPTS_KEPT, Link, new_receipt
from agentreach.state.rows import record_of, row_of
from agentreach.state.store import (
    SILENT_HOLDERS_KEPT,
    STATE_VERSION,
    TaskRecord,
    refuse_writes,
    require_version,
)

Connection = psycopg.Connection[Any]

_SCHEMA = f"""
SELECT pg_advisory_xact_lock(hashtext('agentreach'));
CREATE TABLE IF NOT EXISTS agentreach_tasks (
    id bytea PRIMARY KEY, context bytea, status text, state bytea, data bytea,
    holder text, fence bigint, updated_at float8, due_at float8, receipts text
);
CREATE INDEX IF NOT EXISTS agentreach_tasks_by_status ON agentreach_tasks (status, due_at);
CREATE TABLE IF NOT EXISTS agentreach_entries (
    task_id bytea REFERENCES agentreach_tasks ON DELETE CASCADE,
    key bytea, value bytea, receipt text,
    -- An index cannot hold a long key.
    key_hash bytea GENERATED ALWAYS AS (sha256(key)) STORED,
    PRIMARY KEY (task_id, key_hash)
);
CREATE TABLE IF NOT EXISTS agentreach_holders (holder text PRIMARY KEY, until float8);
CREATE TABLE IF NOT EXISTS agentreach_letters (
    box text, number bigint GENERATED ALWAYS AS IDENTITY, body bytea, PRIMARY KEY (box, number)
);
CREATE TABLE IF NOT EXISTS agentreach_settings (name text PRIMARY KEY, value text);
-- The planner's samples would keep values that were erased.
ALTER TABLE agentreach_tasks ALTER context SET STATISTICS 0, ALTER data SET STATISTICS 0;
ALTER TABLE agentreach_entries ALTER value SET STATISTICS 0;
ALTER TABLE agentreach_letters ALTER body SET STATISTICS 0;
INSERT INTO agentreach_settings VALUES ('version', '{STATE_VERSION}') ON CONFLICT DO NOTHING;
"""

# Whatever the server's defaults: a commit must outlive a crash, and a fence be read afresh.
_SESSION = """
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'"""

_CONNECTION_DEFAULTS = {
    "application_name": "agentreach",
    "connect_timeout": CONNECT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_COLUMNS = "id, context, status, state, data, holder, fence, updated_at, due_at"
_NOW = "extract(epoch FROM clock_timestamp())::float8"


class _PostgresLink(Link[Connection]):
    errors = (psycopg.Error,)

    def connect(self) -> Connection:
        try:
            options: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(self.address.url)
        except psycopg.ProgrammingError, UnicodeError:
            raise unreadable_url() from None
        db = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)
        db.execute(_SESSION)
        return db

    @staticmethod
    def close(connection: Connection) -> None:
        connection.close()

    def is_outage(self, error: Exception) -> bool:
        # After a failover, the old primary answers but no longer writes.
        return isinstance(error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction)


class PostgresStore:
    def __init__(self, address: Address, patience: float) -> None:
        self._link = _PostgresLink(address, patience)
        if self._value("SELECT to_regclass('agentreach_settings')") is None:
            self._link.call(lambda db: db.execute(_SCHEMA))
        require_version(self, int(self.setting("version") or STATE_VERSION))

    def __repr__(self) -> str:
        return repr(self._link.address)

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        return self._link.call(lambda db: db.execute(sql, values).fetchall())

    def _value(self, sql: str, *values: Any) -> Any:
        rows = self._rows(sql, *values)
        return rows[0][0] if rows else None

    def _change(self, sql: str, *values: Any) -> bool:
        return self._link.call(lambda db: db.execute(sql, values).rowcount > 0)

    def create(self, task: TaskRecord, entries: Mapping[str, str] | None = None) -> bool:
        sql = """WITH task AS (
                INSERT INTO agentreach_tasks VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
                ON CONFLICT DO NOTHING RETURNING id
            ), journal AS (
                INSERT INTO agentreach_entries (task_id, key, value)
                SELECT id, key, value FROM task, unnest($11::bytea[], $12::bytea[]) e (key, value)
            )
            SELECT 1 FROM task"""
        keys = [key.encode() for key in entries or ()]
        values = [value.encode() for value in (entries or {}).values()]
        receipt = new_receipt()
        return self._change(sql, *_row(task), receipt, keys, values) or self._bears(task, receipt)

    def _bears(self, task: TaskRecord, receipt: str) -> bool:
        sql = "SELECT 1 FROM agentreach_tasks WHERE id = $1 AND strpos(receipts, $2) > 0"
        return bool(self._rows(sql, task.id.encode(), receipt))

    def get(self, task_id: str) -> TaskRecord | None:
        sql = f"SELECT {_COLUMNS} FROM agentreach_tasks WHERE id = $1"
        found = self._rows(sql, task_id.encode())
        return _record(found[0]) if found else None

    def fence(self, task_id: str) -> int | None:
        sql = "SELECT fence FROM agentreach_tasks WHERE id = $1"
        fence: int | None = self._value(sql, task_id.encode())
        return fence

    def swap(self, task: TaskRecord, fence: int) -> bool:
        sql = f"""UPDATE agentreach_tasks
            SET (context, status, state, data, holder, fence, updated_at, due_at)
                = ($2, $3, $4, $5, $6, $7, $8, $9),
                receipts = right(receipts || $10, {RECEIPTS_KEPT * RECEIPT_LENGTH})
            WHERE id = $1 AND fence = $11 AND strpos(receipts, $10) = 0"""
        receipt = new_receipt()
        return self._change(sql, *_row(task), receipt, fence) or self._bears(task, receipt)

    def find(
        self,
        status: TaskStatus | None = None,
        due_by: float | None = None,
        limit: int | None = None,
    ) -> list[TaskRecord]:
        tests = {"status =": status, "due_at <=": due_by}
        given = {test: value for test, value in tests.items() if value is not None}
        where = " AND ".join(f"{test} ${n}" for n, test in enumerate(given, start=2)) or "true"
        sql = f"""SELECT {_COLUMNS} FROM agentreach_tasks
            WHERE {where} ORDER BY updated_at DESC LIMIT $1"""
        return [_record(row) for row in self._rows(sql, limit or None, *given.values())]

    def add(
        self, task_id: str, key: str, value: str, fence: int | None, flush: bool = False
    ) -> bool:
        if flush and (risk := self.risk()):
            raise refuse_writes(self, risk)
        # The lock makes a claim wait, so that the new holder reads every entry of the old one.
        sql = """INSERT INTO agentreach_entries (task_id, key, receipt, value)
            SELECT id, $2, $3, $4 FROM agentreach_tasks
            WHERE id = $1 AND fence = coalesce($5, fence) FOR SHARE
            ON CONFLICT DO NOTHING"""
        mine = """SELECT 1 FROM agentreach_entries
            WHERE task_id = $1 AND key_hash = sha256($2) AND receipt = $3"""
        entry = (task_id.encode(), key.encode(), new_receipt())
        return self._change(sql, *entry, value.encode(), fence) or bool(self._rows(mine, *entry))

    def entry(self, task_id: str, key: str) -> str | None:
        sql = "SELECT value FROM agentreach_entries WHERE task_id = $1 AND key_hash = sha256($2)"
        value = self._value(sql, task_id.encode(), key.encode())
        return None if value is None else str(value, "utf-8")

    def entries(self, task_id: str) -> dict[str, str]:
        sql = "SELECT key, value FROM agentreach_entries WHERE task_id = $1 ORDER BY key"
        return {key.decode(): value.decode() for key, value in self._rows(sql, task_id.encode())}

    def drop_entries(self, task_id: str, keep_prefix: str | None = None) -> None:
        sql = """DELETE FROM agentreach_entries
            WHERE task_id = $1 AND position($2::bytea IN key) IS DISTINCT FROM 1"""
        self._change(sql, task_id.encode(), None if keep_prefix is None else keep_prefix.encode())

    def delete(self, task_ids: list[str]) -> None:
        ids = [id.encode() for id in task_ids]
        self._change("DELETE FROM agentreach_tasks WHERE id = ANY($1::bytea[])", ids)

    def scrub(self) -> None:
        warnings: list[str | None] = []

        def rewrite(db: Connection) -> None:
            def listen(notice: psycopg.errors.Diagnostic) -> None:
                warnings.append(notice.message_primary)

            db.add_notice_handler(listen)
            db.execute("VACUUM FULL agentreach_tasks, agentreach_entries, agentreach_letters")
            db.remove_notice_handler(listen)

        self._link.call(rewrite)
        # A role that does not own the tables only gets a warning.
        if warnings:
            raise StoreError(f"the rows are deleted, but {self} kept their bytes: {warnings[0]}")

    def renew(self, holder: str, seconds: float) -> None:
        sql = f"""INSERT INTO agentreach_holders VALUES ($1, {_NOW} + $2)
            ON CONFLICT (holder) DO UPDATE SET until = excluded.until"""
        self._change(sql, holder, float(seconds))
        self._change(f"DELETE FROM agentreach_holders WHERE until < {_NOW} - {SILENT_HOLDERS_KEPT}")

    def end_lease(self, holder: str) -> None:
        self._change("DELETE FROM agentreach_holders WHERE holder = $1", holder)

    def lease_left(self, holder: str) -> float | None:
        sql = f"SELECT until - {_NOW} FROM agentreach_holders WHERE holder = $1"
        seconds: float | None = self._value(sql, holder)
        return seconds

    def now(self) -> float:
        return float(self._value(f"SELECT {_NOW}"))

    def risk(self) -> str | None:
        return "set fsync = on" if self._value("SHOW fsync") == "off" else None

    def setting(self, name: str) -> str | None:
        sql = "SELECT value FROM agentreach_settings WHERE name = $1"
        value: str | None = self._value(sql, name)
        return value

    def agree(self, name: str, value: str, *, overrule: bool = False) -> str:
        sql = """INSERT INTO agentreach_settings AS old VALUES ($1, $2) ON CONFLICT (name)
            DO UPDATE SET value = CASE WHEN $3 THEN $2 ELSE old.value END RETURNING value"""
        return str(self._value(sql, name, value, overrule))

    def post(self, box: str, text: str) -> None:
        sql = "INSERT INTO agentreach_letters (box, body) VALUES ($1, $2)"
        self._change(sql, box, text.encode())

    def letters(self, box: str, limit: int | None = None) -> dict[int, str]:
        sql = "SELECT number, body FROM agentreach_letters WHERE box = $1 ORDER BY number LIMIT $2"
        return {number: body.decode() for number, body in self._rows(sql, box, limit)}

    def discard(self, box: str, numbers: list[int]) -> None:
        sql = "DELETE FROM agentreach_letters WHERE box = $1 AND number = ANY($2::bigint[])"
        self._change(sql, box, numbers)


def _row(task: TaskRecord) -> tuple[Any, ...]:
    id, context, status, state, data, *rest = row_of(task)
    return id.encode(), context.encode(), status, state.encode(), data.encode(), *rest


def _record(row: Sequence[Any]) -> TaskRecord:
    return record_of([cell.decode() if isinstance(cell, bytes) else cell for cell in row])
