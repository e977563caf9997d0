"""Import trace files into a batch: all of them or, if any is bad, none."""

import math
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agentreach.formats.imported import LACKS, Imported
from agentreach.formats.outcomes import Outcomes
from agentreach.formats.recognising import read_record
from agentreach.formats.records import Record, find_files, read_body, read_records, reading
from agentreach.formats.runs import Run, Score
from agentreach.formats.spans.exported import read_exported, with_own_transitions
from agentreach.formats.spans.span import Span, Traces
from agentreach.formats.spans.tasks import read_trace
from agentreach.formats.storing import store_import
from agentreach.formats.suites import SeveralSuites, Suites
from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Redactor
from agentreach.process.progress import progress
from agentreach.protocol.canonical import digest
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import Event
from agentreach.protocol.sheets import column_name
from agentreach.tracing import inbox, schema
from agentreach.tracing.observed import ModelCall, ObservedTask, SeenPreambles
from agentreach.tracing.reading import STOPS_DECISION_REPLAY, STOPS_REPLAY
from agentreach.tracing.store import TraceStore

Files = Generator[tuple[str, Iterable[Record]], None, None]
"""The name and the records of each input."""

_IDLE = "left out {} trace(s) with no model or tool call"
_GROWN = (
    "{} trace(s) have more spans than when they were first imported, and are left as they were; "
    "import them into a new batch"
)
_OTHER_CASE = (
    "{} task(s) were first imported under another case id, and keep it; "
    "to pair them by this attribute, import them into a new batch"
)
_OTHER_COST = (
    "{} trace(s) state a total cost that is not the sum of their calls' costs; the total counts, "
    "shared among the calls in proportion, and the sum is the attribute summed_cost_usd"
)


@dataclass(frozen=True)
class Destination:
    store: TraceStore
    batch: str
    redactor: Redactor
    prices: PriceList
    tools_from_messages: bool = False
    """Count a call whose result is in a later message, though its run has no span."""


def import_files(
    paths: Sequence[Path], into: Destination, case_by: str | None, outcomes: Path | None
) -> Imported:
    if not paths:
        raise BadInput("name at least one file or folder to import")
    files, others = find_files(paths)
    result = _import(lambda: _each_file(files), into, case_by, outcomes)
    result.files = len(files)
    if others:
        names = ", ".join(path.name for path in others[:5]) + (", …" if others[5:] else "")
        result.warnings.append(f"left out {len(others):,} other file(s): {names}")
    return result


def import_otlp(bodies: Iterable[bytes], into: Destination, case_by: str | None = None) -> Imported:
    """Import the bodies of OTLP requests: JSON or protobuf, gzipped or not.

    A task is written once, so give all the requests that hold spans of a trace together.
    """
    named = {f"request {number}": body for number, body in enumerate(bodies, start=1)}
    return _import(lambda: ((n, read_body(body, n)) for n, body in named.items()), into, case_by)


def _import(
    read: Callable[[], Files], into: Destination, case_by: str | None, outcomes: Path | None = None
) -> Imported:
    def attempt(several_suites: bool) -> Imported:
        sheet = Outcomes(outcomes, case_by) if outcomes else None
        with closing(read()) as files:
            return _Importer(into, case_by, sheet, several_suites).run(files)

    if not (into.batch.strip() and into.batch.isprintable()):
        raise BadInput(f"a batch's name must be printable and not blank, not {into.batch!r}")
    with suppress(SeveralSuites):
        return attempt(several_suites=False)
    return attempt(several_suites=True)


def _each_file(files: list[Path]) -> Files:
    with progress("Reading", sum(file.stat().st_size for file in files)) as advance:
        for file in files:
            yield str(file), read_records(file, advance)


class _Importer:
    def __init__(
        self,
        into: Destination,
        case_by: str | None,
        outcomes: Outcomes | None,
        several_suites: bool,
    ) -> None:
        self.into, self.case_by, self.outcomes = into, case_by, outcomes
        self.result = Imported(into.batch)
        self._stored, suites = _contents(into.store, into.batch)
        self._suites = Suites(suites, several_suites)
        self._clean: SeenPreambles = deque(maxlen=16)
        self._defined: set[str] = set()
        self._label_names: set[str] = set()
        self._unlabelled = 0
        self._oddities: Counter[str] = Counter()

    def run(self, files: Files) -> Imported:
        with inbox.all_or_nothing(self.into.store.inbox) as write:
            for run in self._runs(files):
                with reading(run.place):
                    write(self._add(run))
            self._check_joins()
        self.result.warnings += [text.format(f"{n:,}") for text, n in self._oddities.items() if n]
        with progress("Storing", None):
            store_import(self.into.store)
        return self.result

    def _runs(self, files: Files) -> Iterator[Run]:
        with tempfile.TemporaryFile(buffering=2**16) as spool:
            traces = Traces(spool)
            for name, records in files:
                yield from self._read_file(name, records, traces)
            yield from self._read_traces(traces)

    def _read_file(self, name: str, records: Iterable[Record], traces: Traces) -> Iterator[Run]:
        # Equal records in one file are repeats of a run. In two files, they are copies.
        seen: Counter[str] = Counter()
        size = traces.size
        for found in (found for record in records for found in read_record(record)):
            if isinstance(found, Span):
                traces.add(found)
            else:
                seen[found.key] += 1
                found.key += f"/{seen[found.key]}"
                yield found
        if not seen and traces.size == size:
            self.result.warnings.append(f"{name} holds no runs")

    def _read_traces(self, traces: Traces) -> Iterator[Run]:
        with progress("Importing traces", len(traces), show=bool(traces)) as advance:
            for spans in traces:
                with reading(place := f"{spans[0].place}, trace {spans[0].trace_id}"):
                    run = read_exported(spans) or read_trace(spans)
                if run:
                    run.place = place
                    yield run
                self._oddities[_IDLE] += not run
                advance()

    def _add(self, run: Run) -> list[Event]:
        into = self.into
        task_id = digest(f"{into.batch}\n{run.key}")
        if run.attributes.get("exported_task_id") in self._stored:
            task_id = run.attributes["exported_task_id"]
        vault = into.redactor.vault()
        counted = "answered" if into.tools_from_messages and run.counted == "run" else run.counted
        task = ObservedTask(
            task_id, into.batch, vault, into.prices, counted=counted, clean=self._clean
        )
        self._suites.qualify(run)
        outcome, tags = self._join(run, task_id) if self.case_by or self.outcomes else (None, [])
        if stored := self._stored.get(task_id):
            self.result.already_imported += 1
            self._oddities[_GROWN] += run.attributes.get("spans", 0) > (stored.spans or 0)
            self._compare_labels(stored, vault.value(run.fields.get("case_id")), vault.value(tags))
            if stored.passed is None and len(run.scores) == 1:
                outcome = outcome or run.scores[0]
            return _rescored(task, stored, outcome)
        self._stored[task_id] = _Stored(1, outcome and outcome.passed, run.attributes.get("spans"))
        run.add_tags(tags)
        if run.turns and not run.fields.get("case_id"):
            run.fields["case_id"] = digest("\n".join(map(vault.text, run.turns)))
        run.tell(task)
        steps: list[Any] = task.take()
        lacks = _lacks(run, steps)
        self._honour_stated_cost(run, steps)
        attributes = {name: value for name, value in run.attributes.items() if value is not None}
        task.start(run.source, run.started, **run.fields, attributes={"lacks": lacks} | attributes)
        for score in [outcome] if outcome else run.scores:
            task.score(*score)
        self._count(run, steps, lacks)
        events = [*task.take(), *steps]
        if run.transitions:
            events = with_own_transitions(events, run.transitions, vault)
        return [_checked(event) for event in events if self._is_new(event)]

    def _compare_labels(self, stored: "_Stored", case_id: str | None, tags: list[str]) -> None:
        """A task's case and tags are written once, so new ones must not seem to be taken."""
        if stored.case_id is None:
            return
        self._oddities[_OTHER_CASE] += bool(self.case_by and case_id and case_id != stored.case_id)
        if new := [tag for tag in tags if tag not in stored.tags]:
            raise BadInput(
                f"is already in the batch without the tag {new[0]!r}, and its tags cannot change; "
                "import into a new batch"
            )

    def _join(self, run: Run, task_id: str) -> tuple[Score | None, list[str]]:
        """Give the run the case that `case_by` names, and find its outcome and tags."""
        own = {name: v for name, v in (run.attributes | run.fields).items() if v is not None}
        labels = {"task_id": task_id, **run.labels(), **own}
        if self.case_by and (case_id := self._label(labels, self.case_by)):
            labels["case_id"] = run.fields["case_id"] = case_id
        elif self.case_by:
            self._unlabelled += 1
        return self._outcome(run, labels)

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

    def _outcome(self, run: Run, labels: dict[str, Any]) -> tuple[Score | None, list[str]]:
        if not self.outcomes:
            return None, []
        labels["request"] = run.request
        score, tags = self.outcomes.find(lambda name: self._label(labels, name))
        self.result.outcomes_joined += score is not None
        return score, tags

    def _honour_stated_cost(self, run: Run, steps: list[Any]) -> None:
        """The source's own total wins, so that the figure here is the one that its users know."""
        calls = [step for step in steps if step["kind"] == "decision"]
        stated, costs = run.attributes.get("recorded_cost_usd"), [c.get("cost_usd") for c in calls]
        if stated and costs and all(costs) and not math.isclose(stated, sum(costs), rel_tol=1e-6):
            self._oddities[_OTHER_COST] += 1
            run.attributes["summed_cost_usd"] = summed = sum(costs)
            for call in calls:
                call["cost_usd"] *= stated / summed
                call["price_version"] = "recorded"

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
                columns = " or ".join(map(repr, outcomes.columns))
                raise BadInput(f"{outcomes.path}: no value of {columns} matches a task")
            if lines := list(outcomes.unmatched.values()):
                result.warnings.append(
                    f"{len(lines):,} row(s) of {outcomes.path} match no task, "
                    f"the first on line {lines[0]}"
                )
            if missing := total - result.outcomes_joined:
                result.warnings.append(f"{missing:,} task(s) have no row in {outcomes.path}")


@dataclass(slots=True)
class _Stored:
    """A task that the batch holds."""

    last_round: int
    passed: bool | None
    spans: int | None
    case_id: str | None = None
    """None for a task that this import added."""
    tags: Sequence[str] = ()


def _rescored(task: ObservedTask, stored: _Stored, outcome: Score | None) -> list[Event]:
    """An outcome that comes after its task did is a new round of scores."""
    if outcome and outcome.passed != stored.passed:
        stored.last_round, stored.passed = stored.last_round + 1, outcome.passed
        task.score(*outcome, round=stored.last_round)
    return task.take()


def _contents(store: TraceStore, batch: str) -> tuple[dict[str, _Stored], dict[str, bool]]:
    """The batch's tasks, and its suites as `Suites` wants them."""
    if not (store.path.exists() or inbox.list_files(store.inbox)):
        return {}, {}
    with store.connect() as db:
        found = db.execute(
            """SELECT task_id, coalesce(max(round), 0), any_value(tasks.passed),
                any_value(TRY_CAST(attributes ->> 'spans' AS BIGINT)),
                any_value(case_id), any_value(tags)
            FROM tasks LEFT JOIN scores USING (task_id, batch)
            WHERE batch = ? GROUP BY task_id""",
            [batch],
        ).fetchall()
        suites = db.execute(
            """SELECT attributes ->> 'suite' AS suite, bool_or(starts_with(case_id, suite || '/'))
            FROM tasks WHERE batch = ? AND suite IS NOT NULL GROUP BY suite""",
            [batch],
        ).fetchall()
    return {task_id: _Stored(*facts) for task_id, *facts in found}, dict(suites)


def _lacks(run: Run, steps: list[Any]) -> list[str]:
    decisions = [step for step in steps if step.get("purpose") == "agent"]
    calls = [step for step in steps if step["kind"] == "tool_call"]
    asked = sum(len(step.get("tool_calls", ())) for step in decisions)
    found = {
        "decisions": not decisions,
        "messages": any(isinstance(h, ModelCall) and not h.recorded for h in run.happenings),
        "request": run.request is None,
        "tool_results": any(
            call["status"] == "unknown" or call.get("complete") is False for call in calls
        ),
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
