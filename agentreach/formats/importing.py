"""Import trace files into a batch: all of them or, if any is bad, none."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agentreach.formats.imported import LACKS, STOPS_DECISION_REPLAY, STOPS_REPLAY, Imported
from agentreach.formats.outcomes import Outcomes
from agentreach.formats.recognising import read_record
from agentreach.formats.records import Record, find_files, read_records, reading
from agentreach.formats.runs import Run, Score
from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Redactor
from agentreach.process.progress import progress
from agentreach.protocol.canonical import digest
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import Event
from agentreach.protocol.sheets import column_name
from agentreach.tracing import inbox, schema
from agentreach.tracing.observed import ModelCall, ObservedTask
from agentreach.tracing.store import TraceStore


@dataclass(frozen=True)
class Destination:
    store: TraceStore
    batch: str
    redactor: Redactor
    prices: PriceList


def import_files(
    paths: Sequence[Path], into: Destination, case_by: str | None, outcomes: Path | None
) -> Imported:
    if not paths:
        raise BadInput("name at least one file or folder to import")
    files, others = find_files(paths)
    importer = _Importer(into, case_by, Outcomes(outcomes, case_by) if outcomes else None)
    importer.result.files = len(files)
    if others:
        names = ", ".join(path.name for path in others[:5]) + (", …" if others[5:] else "")
        importer.result.warnings.append(f"left out {len(others):,} other file(s): {names}")
    with progress("Importing", sum(file.stat().st_size for file in files)) as advance:
        return importer.run((str(file), read_records(file, advance)) for file in files)


class _Importer:
    def __init__(self, into: Destination, case_by: str | None, outcomes: Outcomes | None) -> None:
        if not into.batch.strip():
            raise BadInput("the batch needs a name")
        self.into, self.case_by, self.outcomes = into, case_by, outcomes
        self.result = Imported(into.batch)
        self._stored = _stored_tasks(into.store, into.batch)
        self._defined: set[str] = set()
        self._label_names: set[str] = set()
        self._unlabelled = 0

    def run(self, files: Iterable[tuple[str, Iterable[Record]]]) -> Imported:
        with inbox.all_or_nothing(self.into.store.inbox) as write:
            for run in self._runs(files):
                with reading(run.place):
                    write(self._add(run))
            self._check_joins()
        self.into.store.load()
        return self.result

    def _runs(self, files: Iterable[tuple[str, Iterable[Record]]]) -> Iterator[Run]:
        for name, records in files:
            # Equal records in one file are repeats of a run. In two files, they are copies.
            seen: Counter[str] = Counter()
            for record in records:
                for run in read_record(record):
                    seen[run.key] += 1
                    run.key += f"/{seen[run.key]}"
                    yield run
            if not seen:
                self.result.warnings.append(f"{name} holds no runs")

    def _add(self, run: Run) -> list[Event]:
        into = self.into
        task_id = digest(f"{into.batch}\n{run.key}")
        vault = into.redactor.vault()
        task = ObservedTask(
            task_id, into.batch, vault, into.prices, only_seen_runs=run.only_seen_runs
        )
        labels = {**run.labels, **run.attributes, **run.fields, "task_id": task_id}
        if self.case_by and (case_id := self._label(labels, self.case_by)):
            labels["case_id"] = run.fields["case_id"] = case_id
        elif self.case_by:
            self._unlabelled += 1
        outcome = self._outcome(run, labels)
        if task_id in self._stored:
            self.result.already_imported += 1
            return self._rescored(task, outcome)
        self._stored[task_id] = (1, outcome and outcome.passed)
        run.tell(task)
        steps: list[Any] = task.take()
        lacks = _lacks(run, steps)
        attributes = {name: value for name, value in run.attributes.items() if value is not None}
        task.start(run.source, run.started, **run.fields, attributes=attributes | {"lacks": lacks})
        for score in [outcome] if outcome else run.scores:
            task.score(*score)
        self._count(run, steps, lacks)
        return [_checked(event) for event in (*task.take(), *steps) if self._is_new(event)]

    def _is_new(self, event: Event) -> bool:
        if event["kind"] != "definition":
            return True
        is_new = event["hash"] not in self._defined
        self._defined.add(event["hash"])
        return is_new

    def _label(self, labels: dict[str, Any], name: str) -> str | None:
        """A value by its name or, failing that, by the end of its dotted name."""
        if labels.get(name) is not None:
            return str(labels[name])
        if len(self._label_names) < 1000:
            self._label_names.update(labels)
        ending = f".{column_name(name)}"
        for key, value in labels.items():
            if value is not None and f".{column_name(key)}".endswith(ending):
                return str(value)
        return None

    def _outcome(self, run: Run, labels: dict[str, Any]) -> Score | None:
        if not self.outcomes:
            return None
        labels = {**labels, "request": run.request, "case": labels.get("case_id")}
        names = [self.outcomes.column]
        if names[0] in ("task_id", "id", "traceid"):
            names += ["trace_id", "case_id"]
        for name in names:
            if score := self.outcomes.find(self._label(labels, name)):
                self.result.outcomes_joined += 1
                return score
        return None

    def _rescored(self, task: ObservedTask, outcome: Score | None) -> list[Event]:
        """An outcome that comes after its task did is a new round of scores."""
        last_round, passed = self._stored[task.id]
        if not outcome or outcome.passed == passed:
            return []
        self._stored[task.id] = (last_round + 1, outcome.passed)
        task.score(*outcome, round=last_round + 1)
        return task.take()

    def _count(self, run: Run, steps: list[Any], lacks: list[str]) -> None:
        result = self.result
        result.tasks += 1
        result.formats[run.source] += 1
        result.lacking.update(lacks)
        result.replayable += STOPS_REPLAY.isdisjoint(lacks)
        result.decisions_replayable += STOPS_DECISION_REPLAY.isdisjoint(lacks)
        result.model_calls += sum(step.get("purpose", "judge") != "judge" for step in steps)
        result.tool_calls += sum(step["kind"] == "tool_call" for step in steps)

    def _check_joins(self) -> None:
        result, known = self.result, sorted(self._label_names)
        total = result.tasks + result.already_imported
        if self.case_by and self._unlabelled:
            if self._unlabelled == total:
                raise BadInput(f"no task has {self.case_by!r}; {suggest(self.case_by, known)}")
            result.warnings.append(
                f"{self._unlabelled:,} task(s) have no {self.case_by!r}, "
                "so they pair by their own case id or request"
            )
        if outcomes := self.outcomes:
            if not result.outcomes_joined:
                raise BadInput(f"{outcomes.path}: no value of {outcomes.column!r} matches a task")
            if lines := list(outcomes.unmatched.values()):
                result.warnings.append(
                    f"{len(lines):,} row(s) of {outcomes.path} match no task, "
                    f"the first on line {lines[0]}"
                )
            if missing := total - result.outcomes_joined:
                result.warnings.append(f"{missing:,} task(s) have no row in {outcomes.path}")


def _stored_tasks(store: TraceStore, batch: str) -> dict[str, tuple[int, bool | None]]:
    """The batch's tasks, each with its last round of scores and whether it passed."""
    if not (store.path.exists() or inbox.list_files(store.inbox)):
        return {}
    with store.connect() as db:
        found = db.execute(
            """SELECT task_id, coalesce(max(round), 0), any_value(tasks.passed)
            FROM tasks LEFT JOIN scores USING (task_id, batch)
            WHERE batch = ? GROUP BY task_id""",
            [batch],
        ).fetchall()
    return {task_id: (last_round, passed) for task_id, last_round, passed in found}


def _lacks(run: Run, steps: list[Any]) -> list[str]:
    decisions = [step for step in steps if step.get("purpose") == "agent"]
    calls = [step for step in steps if step["kind"] == "tool_call"]
    asked = sum(len(step.get("tool_calls", ())) for step in decisions)
    found = {
        "decisions": not decisions,
        "messages": any(isinstance(h, ModelCall) and not h.recorded for h in run.happenings),
        "request": run.request is None,
        "tool_results": any(call["status"] == "unknown" for call in calls),
        "tool_spans": asked > len(calls),
        "instructions": any("instructions_hash" not in step for step in decisions),
        "tool_definitions": bool(asked or calls)
        and not any("tools_hash" in step for step in decisions),
    }
    return [lack for lack in LACKS if found[lack]]


@cache
def _validators() -> dict[str, Callable[..., Any]]:
    kinds = (kind for table in schema.EVENT_TABLES for kind in table.kinds.items())
    return {kind: TypeAdapter(event).validator.validate_python for kind, event in kinds}


def _checked(event: Event) -> Event:
    """The loader would set a malformed event aside, and leave its task half imported."""
    _validators()[event["kind"]](event, strict=True)
    time: Any = event.get("time", 0)
    if not 0 <= time < 2**37:
        raise BadInput(f"{time} is not a time in seconds since 1970")
    return event
