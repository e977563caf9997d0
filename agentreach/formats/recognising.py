"""Tell each record's format from its content, and read it."""

from collections.abc import Callable, Iterator
from io import IOBase
from typing import Any

from agentreach.formats import conversations, inspect_logs, tables, tau
from agentreach.formats.records import Record, reading
from agentreach.formats.runs import Run
from agentreach.formats.spans import otel, platforms
from agentreach.formats.spans.exported import read_exported
from agentreach.formats.spans.span import Span
from agentreach.formats.spans.tasks import read_trace
from agentreach.protocol.errors import BadInput

KNOWN = (
    "tau-bench, tau2-bench, OTLP (JSON, JSON Lines or protobuf), OpenTelemetry SDK spans, Jaeger, "
    "Tempo, Langfuse, LangSmith, MLflow, Inspect AI, OpenAI or Anthropic messages, "
    "and agentreach's own exports"
)

Fields = dict[str, Any]

_READERS: tuple[tuple[Callable[[Fields], bool], Callable[[Fields], Iterator[Run | Span]]], ...] = (
    (otel.is_otlp, otel.read_otlp),
    (tau.is_tau, tau.read_tau),
    (tau.is_tau2, tau.read_tau2),
    (inspect_logs.is_log, inspect_logs.read_log),
    (otel.is_jaeger, otel.read_jaeger),
    (platforms.is_mlflow, platforms.read_mlflow),
    (platforms.is_langsmith, platforms.read_langsmith),
    (conversations.is_conversation, conversations.read_conversation),
    (otel.is_dump, otel.read_dump),
    (platforms.is_langfuse, platforms.read_langfuse),
)
# Where the web APIs of Jaeger, Langfuse, LangSmith and MLflow put a page of records.
_PAGES = ("data", "runs", "traces")


def read_record(record: Record) -> Iterator[Run | Span]:
    place, value = record
    with reading(place):
        for found in _read(value):
            found.place = f"{place}, {found.place}" if found.place else place
            yield found


def read_spans(spans: list[Span]) -> Run | None:
    """The run that all the spans of one trace tell, if they hold a model call or a tool."""
    with reading(place := f"{spans[0].place}, trace {spans[0].trace_id}"):
        run = read_exported(spans) or read_trace(spans)
    if run:
        run.place = place
    return run


def _read(value: Any) -> Iterator[Run | Span]:
    if isinstance(value, bytes):
        return otel.read_protobuf(value)
    if isinstance(value, tuple):
        return tables.read_tables(value[0], value[1].parent)
    if isinstance(value, IOBase):
        return inspect_logs.read_archive(value)  # type: ignore[arg-type]
    if isinstance(value, dict):
        for recognises, read in _READERS:
            if recognises(value):
                return read(value)
        for name in _PAGES:
            if isinstance(value.get(name), list):
                return _read_page(name, value[name])
    why = "" if isinstance(value, dict) else ", nor a JSON object"
    raise BadInput(f"is not in a known format{why}. These can be imported: {KNOWN}")


def _read_page(name: str, values: list[Any]) -> Iterator[Run | Span]:
    for number, value in enumerate(values, start=1):
        yield from read_record(Record(f"{name} item {number}", value))
