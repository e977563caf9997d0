"""Which tasks and decisions a ledger covers."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import Any

from agentreach.protocol.errors import BadInput, require_name
from agentreach.tracing.store import Row, TraceStore

Moment = str | date | datetime
Period = tuple[Moment | None, Moment | None]

_TASK_FILTERS = {
    "since": "started_at >= $since",
    "until": "started_at < $until",
    "task": "task_id = $task",
    "user": "user_id = $user",
    "tag": "list_contains(tags, $tag)",
}
_SPENT = "purpose != 'judge' AND NOT reused"


@dataclass(frozen=True)
class Selection:
    """A batch, or else all live tasks, narrowed by whatever else is given."""

    batch: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    task: str | None = None
    user: str | None = None
    tag: str | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        for name in ("batch", "task", "user", "tag", "model"):
            if (given := getattr(self, name)) is not None:
                require_name(f"`{name}`", given)

    def __str__(self) -> str:
        words = [self.batch or ("" if self.task else "live tasks")]
        for word, moment in (("from", self.since), ("before", self.until)):
            if moment:
                words.append(f"{word} {moment.isoformat(' ').removesuffix(' 00:00:00')}")
        for name in ("task", "user", "tag", "model"):
            if (value := getattr(self, name)) is not None:
                words.append(f"{name} {value}")
        return " ".join(words).strip()

    def to_json(self) -> dict[str, str]:
        return {name: str(value) for name, value in vars(self).items() if value is not None}

    def counts(self, decision: Row) -> bool:
        """Whether a decision of a chosen task is in the totals, as in `chosen_bills`."""
        spent = decision.get("purpose") != "judge" and not decision.get("reused")
        return spent and self.model in (None, decision.get("model"))

    def rows(self, store: TraceStore, sql: str, **parameters: Any) -> list[Row]:
        """Run a query that may read `chosen_tasks`, `chosen_bills` and `chosen_ledger`.

        `all_bills` adds what the totals leave out, with `counted` false.
        """
        given = {name: value for name, value in vars(self).items() if value is not None}
        tasks = " AND ".join(sql for name, sql in _TASK_FILTERS.items() if name in given)
        batch = "batch = $batch" if "batch" in given else "true"
        mode = "true" if given.keys() & {"batch", "task"} else "mode = 'live'"
        bills = batch + (" AND model = $model" if "model" in given else "")
        if tasks:
            bills += f" AND task_id IN (SELECT task_id FROM tasks WHERE {batch} AND {tasks})"
        if "task" in given:
            bills += " AND first_load IN (SELECT first_load FROM tasks WHERE task_id = $task)"
        if "model" in given:
            tasks = f"task_id IN (SELECT task_id FROM bills WHERE {bills})"
        return store.rows(
            f"""WITH
            chosen_tasks AS NOT MATERIALIZED (
                FROM tasks WHERE {batch} AND {mode} AND {tasks or "true"}
            ),
            all_bills AS NOT MATERIALIZED (
                SELECT *, {mode} AND {_SPENT} AS counted FROM bills WHERE {bills}
            ),
            chosen_bills AS NOT MATERIALIZED (FROM bills WHERE {bills} AND {mode} AND {_SPENT}),
            chosen_ledger AS NOT MATERIALIZED (FROM ledger WHERE {bills} AND {mode} AND {_SPENT})
            FROM ({sql})""",
            given | parameters,
        )

    def during(self, since: Moment | None, until: Moment | None) -> Selection:
        start, end = _utc(since), _utc(until)
        if start and end and start >= end:
            raise BadInput(f"the period from {since} to before {until} is empty")
        return replace(self, since=start, until=end)


def batch_or_period(store: TraceStore, side: str | Period, within: Selection) -> Selection:
    """A batch's name, `(since, until)`, `SINCE..UNTIL`, a day or a month."""
    if not isinstance(side, str):
        if not isinstance(side, tuple | list):
            require_name("a batch's name", side)
        if len(side) != 2:
            raise BadInput(f"{side!r} is neither a batch's name nor a period (since, until)")
        return within.during(*side)
    is_batch = store.rows("SELECT 1 FROM tasks WHERE batch = ? LIMIT 1", [side])
    if not is_batch and (period := _period(side)):
        return within.during(*period)
    return replace(within, batch=side)


def _period(text: str) -> Period | None:
    if ".." in text:
        since, _, until = text.partition("..")
        return since or None, until or None
    try:
        if len(text) == len("2026-01"):
            first = date.fromisoformat(f"{text}-01")
            return first, (first + timedelta(days=31)).replace(day=1)
        day = date.fromisoformat(text)
        return day, day + timedelta(days=1)
    except ValueError, OverflowError:
        return None


def _utc(moment: Moment | None) -> datetime | None:
    """A time with no zone is UTC, as in the tables."""
    if moment is None:
        return None
    try:
        time = datetime.fromisoformat(str(moment).strip())
    except ValueError:
        raise BadInput(
            f"{moment!r} is not a date or a time; write it like 2026-01-31 or 2026-01-31T14:00Z"
        ) from None
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
