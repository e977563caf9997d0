"""The tables and views of `traces.duckdb`, generated from the events."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Annotated, Any, Literal, Required, get_args, get_origin, get_type_hints

from agentreach.protocol import events

MIGRATIONS: tuple[str, ...] = ()
"""SQL that takes a store from each version to the next. Append only."""
STORE_VERSION = 1 + len(MIGRATIONS)

_SQL_TYPES = {
    str: "VARCHAR",
    int: "BIGINT",
    float: "DOUBLE",
    bool: "BOOLEAN",
    list[str]: "VARCHAR[]",
}


@dataclass(frozen=True)
class Column:
    name: str
    event_type: str
    """The SQL type of the value in an event."""
    mark: str | None
    """`time` or `long text`."""

    @property
    def declaration(self) -> str:
        if self.mark == "time":
            return f'"{self.name}" TIMESTAMP'
        compression = " USING COMPRESSION zstd" if self.mark == "long text" else ""
        return f'"{self.name}" {self.event_type}{compression}'

    @property
    def conversion(self) -> str:
        if self.mark == "time":
            return f'make_timestamp(("{self.name}" * 1e6)::BIGINT) AS "{self.name}"'
        return f'"{self.name}"'


def _column(name: str, hint: Any) -> Column:
    mark = None
    if get_origin(hint) is Required:
        (hint,) = get_args(hint)
    if get_origin(hint) is Annotated:
        hint, mark = get_args(hint)
    sql_type = "VARCHAR" if get_origin(hint) is Literal else _SQL_TYPES.get(hint, "JSON")
    return Column(name, sql_type, mark)


@dataclass(frozen=True)
class EventTable:
    """Holds events as they came. Rows are only ever added, apart from erasing."""

    name: str
    kinds: dict[str, Any]
    key: tuple[str, ...]
    """Identifies an event, so that loading it twice adds nothing."""

    @cached_property
    def columns(self) -> list[Column]:
        hints: dict[str, Any] = {}
        for event in self.kinds.values():
            hints |= get_type_hints(event, include_extras=True)
        if len(self.kinds) == 1:
            del hints["kind"]
        return [_column(name, hint) for name, hint in hints.items()]


EVENT_TABLES = (
    EventTable("task_starts", {"task": events.TaskStarted}, ("task_id",)),
    EventTable(
        "steps",
        {
            "message": events.MessageAdded,
            "decision": events.Decided,
            "tool_call": events.ToolCalled,
        },
        ("task_id", "thread", "position"),
    ),
    EventTable("transitions", {"transition": events.Transitioned}, ("task_id", "number")),
    EventTable("scores", {"score": events.Scored}, ("task_id", "round", "scorer")),
    EventTable("notes", {"note": events.Noted}, ("task_id", "note_id")),
    EventTable("definitions", {"definition": events.Defined}, ("hash",)),
)

QUERIED_TABLES = ("tasks",)
"""Made by `sql/NAME.sql`, which reads `touched_TABLE` for each event table of tasks."""

_LEDGER_KEY = {
    **dict.fromkeys(("batch", "task_id", "mode"), "VARCHAR"),
    "first_load": "BIGINT",
    "purpose": "VARCHAR",
    "reused": "BOOLEAN",
    "model": "VARCHAR",
    "estimated": "BOOLEAN",
    "price_version": "VARCHAR",
}
LEDGER_TABLES = {
    "bills": {
        **_LEDGER_KEY,
        **dict.fromkeys(("model_calls", "calls_reporting_cache", "retries"), "BIGINT"),
        **dict.fromkeys(("retried_tokens", "input_tokens", "cached_input_tokens"), "BIGINT"),
        **dict.fromkeys(("cache_write_tokens", "output_tokens"), "BIGINT"),
        **dict.fromkeys(("cost_usd", "output_cost_usd"), "DOUBLE"),
        **dict.fromkeys(("if_all_read_usd", "if_all_written_usd"), "DOUBLE"),
    },
    "ledger": {
        **_LEDGER_KEY,
        **dict.fromkeys(("source", "tool", "tools_hash"), "VARCHAR"),
        **dict.fromkeys(("input_tokens", "first_sent_tokens", "cached_input_tokens"), "BIGINT"),
        **dict.fromkeys(("output_tokens", "reasoning_tokens"), "BIGINT"),
        **dict.fromkeys(("input_cost_usd", "output_cost_usd"), "DOUBLE"),
    },
}
"""Filled by `tracing.ledger`, which has to walk each context as a tree.

See docs/reference/methods.md.
"""

DERIVED_TABLES = (*QUERIED_TABLES, *LEDGER_TABLES)
"""Worked out again for each task that a load touches, in this order.

Each has `task_id` and `first_load`, which together locate a task's rows quickly.
"""

TASK_INDEX = "CREATE INDEX tasks_by_id ON {tasks} (task_id)"
"""The only index. A task's row names the loads that hold the rest of it."""

VIEWS = ("messages", "decisions", "tool_calls")


@cache
def query(name: str) -> str:
    return (files("agentreach.tracing") / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def task_tables() -> list[EventTable]:
    return [table for table in EVENT_TABLES if "task_id" in table.key]


def derivation(name: str, touched: str) -> str:
    """The query of a derived table over the rows that meet the condition `touched`.

    `{load}` in the condition stands for the table's column of load numbers.
    """
    condition = touched.format(load="load")
    scopes = ",\n".join(
        f"touched_{table.name} AS NOT MATERIALIZED (FROM {table.name} WHERE {condition})"
        for table in task_tables()
    )
    return f"WITH {scopes} FROM ({query(name)})"


def creation() -> list[str]:
    """The statements that turn an empty database into an empty store."""
    return [
        f"CREATE TABLE store AS SELECT {STORE_VERSION} AS version, 0::BIGINT AS loads",
        "CREATE TABLE inbox_offsets (file VARCHAR, loaded_bytes BIGINT)",
        "CREATE TABLE unstarted (task_id VARCHAR, first_load BIGINT)",
        *(
            f"CREATE TABLE {table.name} "
            f"({', '.join(column.declaration for column in table.columns)}, load BIGINT)"
            for table in EVENT_TABLES
        ),
        *(
            f"CREATE TABLE {table} ({', '.join(map(' '.join, columns.items()))})"
            for table, columns in LEDGER_TABLES.items()
        ),
        *derived_creation(),
    ]


def derived_creation() -> list[str]:
    """The statements that work out every queried table and view afresh."""
    return [
        *(
            f"CREATE OR REPLACE TABLE {name} AS {derivation(name, 'true')} ORDER BY first_load"
            for name in QUERIED_TABLES
        ),
        TASK_INDEX.format(tasks="tasks"),
        *(f"CREATE OR REPLACE VIEW {name} AS {query(name)}" for name in VIEWS),
    ]
