"""The state store on Redis."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url

from agentreach.protocol.errors import StoreError
from agentreach.protocol.events import TaskStatus
from agentreach.state import redis_scripts as scripts
from agentreach.state.address import URL_VARIABLE, Address, unreadable_url
from agentreach.state.link import CONNECT_SECONDS, RECEIPT_LENGTH, Link, new_receipt
from agentreach.state.rows import record_of, row_of
from agentreach.state.store import STATE_VERSION, TaskRecord, refuse_writes, require_version

REPLY_SECONDS = 15
REWRITE_SECONDS = 600
PAGE = 500

_DURABLE = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}


class _RedisLink(Link[Any]):
    """Bare connections, since the client's own retries know nothing of receipts."""

    errors = (redis.RedisError,)

    def __init__(self, address: Address, patience: float) -> None:
        super().__init__(address, patience)
        try:
            given: dict[str, Any] = parse_url(address.url)  # type: ignore[no-untyped-call]
            # The client would take any other path for database 0.
            int(urlsplit(address.url).path.strip("/") or 0)
        except ValueError:
            raise unreadable_url() from None
        self.is_vouched_for = given.pop("durable", None) == "yes"
        self._kind = given.pop("connection_class", redis.Connection)
        limits = {"socket_connect_timeout": CONNECT_SECONDS, "socket_timeout": REPLY_SECONDS}
        self._options = limits | given | {"protocol": 2, "decode_responses": True}

    def connect(self) -> Any:
        try:
            return self._kind(**self._options)
        except TypeError:
            raise unreadable_url() from None

    @staticmethod
    def close(connection: Any) -> None:
        connection.disconnect()

    def is_outage(self, error: Exception) -> bool:
        return isinstance(error, redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError)


class RedisStore:
    def __init__(self, address: Address, patience: float) -> None:
        self._link = _RedisLink(address, patience)
        version = self.setting("version") or self.agree("version", str(STATE_VERSION))
        require_version(self, int(version))

    def __repr__(self) -> str:
        return repr(self._link.address)

    def _command(self, *words: Any) -> Any:
        return self._link.call(lambda connection: _ask(connection, *words))

    def _script(self, script: scripts.Script, *arguments: Any) -> Any:
        return self._link.call(lambda connection: _evaluate(connection, script, *arguments))

    def create(self, task: TaskRecord, entries: Mapping[str, str] | None = None) -> bool:
        pairs = chain.from_iterable((entries or {}).items())
        return bool(self._script(scripts.CREATE, task.id, new_receipt(), *_fields(task), *pairs))

    def get(self, task_id: str) -> TaskRecord | None:
        return _record(task_id, self._command("HMGET", f"task:{task_id}", *scripts.FIELDS))

    def fence(self, task_id: str) -> int | None:
        fence = self._command("HGET", f"task:{task_id}", "fence")
        return None if fence is None else int(fence)

    def swap(self, task: TaskRecord, fence: int) -> bool:
        return bool(self._script(scripts.SWAP, task.id, new_receipt(), *_fields(task), fence))

    def find(
        self,
        status: TaskStatus | None = None,
        due_by: float | None = None,
        limit: int | None = None,
    ) -> list[TaskRecord]:
        index = f"agentreach:{'updated' if due_by is None else 'due'}:{status or 'all'}"
        latest = "+inf" if due_by is None else due_by
        ids = self._command("ZREVRANGEBYSCORE", index, latest, "-inf", "LIMIT", 0, limit or -1)
        found = [
            task
            for page in _pages(ids)
            for task in self._get_all(page)
            # It may have changed since the index was read.
            if task and status in (None, task.status) and _is_due(task, due_by)
        ]
        return sorted(found, key=lambda task: task.updated_at, reverse=True)

    def _get_all(self, ids: Sequence[str]) -> list[TaskRecord | None]:
        def read(connection: Any) -> list[TaskRecord | None]:
            commands = [("HMGET", f"task:{id}", *scripts.FIELDS) for id in ids]
            connection.send_packed_command(connection.pack_commands(commands))
            return [_record(id, connection.read_response()) for id in ids]

        return self._link.call(read)

    def add(
        self, task_id: str, key: str, value: str, fence: int | None, flush: bool = False
    ) -> bool:
        arguments = (task_id, key, new_receipt() + value, "" if fence is None else fence)

        def save(connection: Any) -> bool:
            # Asked every time, since a restart or CONFIG SET can change the answer.
            if flush and (risk := self._risk(connection)):
                raise refuse_writes(self, risk)
            return bool(_evaluate(connection, scripts.ADD, *arguments))

        return self._link.call(save)

    def entry(self, task_id: str, key: str) -> str | None:
        value: str | None = self._command("HGET", f"journal:{task_id}", key)
        return value and value[RECEIPT_LENGTH:]

    def entries(self, task_id: str) -> dict[str, str]:
        found = _mapping(self._command("HGETALL", f"journal:{task_id}"))
        return {key: found[key][RECEIPT_LENGTH:] for key in sorted(found)}

    def drop_entries(self, task_id: str, keep_prefix: str | None = None) -> None:
        self._script(scripts.DROP_ENTRIES, task_id, *([] if keep_prefix is None else [keep_prefix]))

    def delete(self, task_ids: list[str]) -> None:
        for page in _pages(task_ids):
            self._script(scripts.DELETE, *page)

    def scrub(self) -> None:
        """The append-only file and the snapshot hold deleted values until they are rewritten."""
        try:
            if self._when_idle()["aof_enabled"] == "1":
                self._command("BGREWRITEAOF")
                self._require_saved("aof_last_bgrewrite_status")
            if self._command("CONFIG", "GET", "save")[1]:
                self._command("BGSAVE")
                self._require_saved("rdb_last_bgsave_status")
        except StoreError as error:
            raise StoreError(f"the keys are deleted, but may remain on disk: {error}") from None

    def _require_saved(self, status: str) -> None:
        if self._when_idle()[status] != "ok":
            raise StoreError(f"{self} could not rewrite its files; see its log")

    def _when_idle(self) -> dict[str, str]:
        work = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
        deadline = time.monotonic() + REWRITE_SECONDS
        while time.monotonic() < deadline:
            lines = self._command("INFO", "persistence").splitlines()
            facts = dict(line.split(":", 1) for line in lines if ":" in line)
            if all(facts[name] == "0" for name in work):
                return facts
            time.sleep(0.05)
        raise StoreError(f"{self} is still rewriting its files")

    def renew(self, holder: str, seconds: float) -> None:
        self._script(scripts.RENEW, holder, seconds)

    def end_lease(self, holder: str) -> None:
        self._command("ZREM", "agentreach:holders", holder)

    def lease_left(self, holder: str) -> float | None:
        seconds = self._script(scripts.LEASE_LEFT, holder)
        return None if seconds is None else float(seconds)

    def now(self) -> float:
        seconds, microseconds = self._command("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def risk(self) -> str | None:
        return self._link.call(self._risk)

    def _risk(self, connection: Any) -> str | None:
        try:
            names = (*_DURABLE, "maxmemory", "maxmemory-policy")
            config = _mapping(_ask(connection, "CONFIG", "GET", *names))
        except redis.ResponseError:
            config = {}
        if len(config) < len(names):
            return None if self._link.is_vouched_for else _UNKNOWN_SETTINGS
        changes = [f"{name} {safe}" for name, safe in _DURABLE.items() if config[name] != safe]
        if config["maxmemory"] != "0" and config["maxmemory-policy"].startswith("allkeys"):
            changes.append("maxmemory-policy noeviction")
        return f"set {' and '.join(f'`{change}`' for change in changes)}" if changes else None

    def setting(self, name: str) -> str | None:
        value: str | None = self._command("HGET", "agentreach:settings", name)
        return value

    def agree(self, name: str, value: str, *, overrule: bool = False) -> str:
        return str(self._script(scripts.AGREE, name, value, "HSET" if overrule else "HSETNX"))

    def post(self, box: str, text: str) -> None:
        self._script(scripts.POST, box, text)

    def letters(self, box: str, limit: int | None = None) -> dict[int, str]:
        found = self._command("ZRANGE", f"agentreach:box:{box}", 0, (limit or 0) - 1)
        return {int(number): text for number, text in (one.split(" ", 1) for one in found)}

    def discard(self, box: str, numbers: list[int]) -> None:
        self._script(scripts.DISCARD, box, *numbers)


_UNKNOWN_SETTINGS = (
    "allow CONFIG GET (Redis 7 or later) so that its settings can be checked, or add durable=yes "
    f"to the query of {URL_VARIABLE} if it syncs every change to disk and evicts nothing"
)


def _ask(connection: Any, *words: Any) -> Any:
    connection.send_command(*words)
    return connection.read_response()


def _evaluate(connection: Any, script: scripts.Script, *arguments: Any) -> Any:
    try:
        return _ask(connection, "EVALSHA", script.sha, 0, *arguments)
    except redis.exceptions.NoScriptError:
        return _ask(connection, "EVAL", script.text, 0, *arguments)


def _mapping(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Redis serves nobody else while it works on one."""
    return (ids[start : start + PAGE] for start in range(0, len(ids), PAGE))


def _is_due(task: TaskRecord, due_by: float | None) -> bool:
    return due_by is None or (task.due_at is not None and task.due_at <= due_by)


def _fields(task: TaskRecord) -> list[Any]:
    return ["" if cell is None else cell for cell in row_of(task)[1:]]


def _record(id: str, fields: Sequence[Any]) -> TaskRecord | None:
    *texts, holder, fence, updated_at, due_at = fields
    if fence is None:
        return None
    times = float(updated_at), float(due_at) if due_at else None
    return record_of([id, *texts, holder or None, int(fence), *times])
