"""Import trace files into a batch: all of them or, if any is bad, none."""

import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from agentreach.formats.contents import Contents, Stored, possible_ids
from agentreach.formats.conversion import Converted, Converter, Destination, storing
from agentreach.formats.imported import Imported
from agentreach.formats.labelling import Labelling
from agentreach.formats.recognising import read_record, read_spans
from agentreach.formats.records import Record, find_files, read_body, read_records, reading
from agentreach.formats.runs import Run, Score
from agentreach.formats.spans.span import Span, Traces
from agentreach.formats.suites import SeveralSuites, Suites
from agentreach.process.progress import progress
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import Event
from agentreach.tracing.reading import STOPS_DECISION_REPLAY, STOPS_REPLAY

Files = Generator[tuple[str, Iterable[Record]]]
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
        with closing(read()) as files:
            return _Importer(into, Labelling(case_by, outcomes), several_suites).run(files)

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
    def __init__(self, into: Destination, labelling: Labelling, several_suites: bool) -> None:
        self.into, self.result = into, Imported(into.batch)
        self._labelling, self._converter = labelling, Converter(into)
        self._contents = Contents(into.store, into.batch)
        self._suites = Suites(self._contents.suites, several_suites)
        self._oddities: Counter[str] = Counter()

    def run(self, files: Files) -> Imported:
        with storing(self.into.store) as write:
            for run in self._runs(files):
                with reading(run.place):
                    write(self._add(run))
            self.result.warnings += self._labelling.misses()
        self.result.outcomes_joined = self._labelling.joined
        self.result.warnings += [text.format(f"{n:,}") for text, n in self._oddities.items() if n]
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
        self._contents.look_up(map(self.into.task_id, traces.ids))
        with progress("Importing traces", len(traces.ids)) as advance:
            for spans in traces:
                if run := read_spans(spans):
                    yield run
                self._oddities[_IDLE] += not run
                advance()

    def _add(self, run: Run) -> list[Event]:
        task_id = self.into.task_id(run.key)
        stored = self._contents.find(possible_ids(task_id, run))
        self._suites.qualify(run)
        outcome, tags = self._labelling.apply(run, stored.task_id if stored else task_id)
        if stored:
            self.result.already_imported += 1
            self._compare(stored, run, tags)
            return self._rescored(stored, run, outcome)
        passed = outcome.passed if outcome else None
        self._contents.add(Stored(task_id, 1, passed, run.attributes.get("spans", 0)))
        run.add_tags(tags)
        run.scores = [outcome] if outcome else run.scores
        converted = self._converter.convert(run)
        self._count(run, converted)
        return converted.events

    def _compare(self, stored: Stored, run: Run, tags: list[str]) -> None:
        """A task's steps, case and tags are written once, so new ones must not seem to be taken."""
        self._oddities[_GROWN] += run.attributes.get("spans", 0) > stored.spans
        if stored.case_id is None:
            return
        case_id, *tags = map(self.into.redactor.vault().value, [run.fields.get("case_id"), *tags])
        if self._labelling.case_by and case_id and case_id != stored.case_id:
            self._oddities[_OTHER_CASE] += 1
        if new := [tag for tag in tags if tag not in stored.tags]:
            raise BadInput(
                f"is already in the batch without the tag {new[0]!r}, and its tags cannot change; "
                "import into a new batch"
            )

    def _rescored(self, stored: Stored, run: Run, outcome: Score | None) -> list[Event]:
        """An outcome that comes after its task did is a new round of scores."""
        if stored.passed is None and len(run.scores) == 1:
            outcome = outcome or run.scores[0]
        if not outcome or outcome.passed == stored.passed:
            return []
        stored.last_round, stored.passed = stored.last_round + 1, outcome.passed
        return self._converter.rescore(stored.task_id, outcome, stored.last_round)

    def _count(self, run: Run, converted: Converted) -> None:
        result, (events, lacks, has_other_cost) = self.result, converted
        self._oddities[_OTHER_COST] += has_other_cost
        result.tasks += 1
        result.formats[run.source] += 1
        result.lacking.update(lacks)
        result.replayable += STOPS_REPLAY.isdisjoint(lacks)
        result.decisions_replayable += STOPS_DECISION_REPLAY.isdisjoint(lacks)
        result.model_calls += sum(event.get("purpose", "judge") != "judge" for event in events)
        result.tool_calls += sum(event["kind"] == "tool_call" for event in events)
