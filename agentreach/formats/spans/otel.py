"""OpenTelemetry's spans: OTLP as JSON or protobuf, Tempo, Jaeger, and the SDK's own dumps."""

import base64
from collections.abc import Iterator
from typing import Any

lazy from google.protobuf.message import DecodeError

from agentreach.formats.runs import amount, seconds
from agentreach.formats.shapes import first
from agentreach.formats.spans.span import Span
from agentreach.protocol.errors import BadInput

_RESOURCES = ("resourceSpans", "resource_spans", "batches")


def protobuf_request() -> Any:
    try:
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
    except ImportError:
        raise BadInput("OTLP as protobuf needs `pip install 'agentreach[otlp]'`") from None
    return trace_service_pb2.ExportTraceServiceRequest()


def parse_protobuf(body: bytes) -> Any:
    request = protobuf_request()
    try:
        request.ParseFromString(body)
    except DecodeError:
        raise BadInput("is not OTLP protobuf, or is cut off") from None
    return request


def read_protobuf(body: bytes) -> Iterator[Span]:
    for group in parse_protobuf(body).resource_spans:
        resource = _message_attributes(group.resource.attributes)
        for span in (span for scope in group.scope_spans for span in scope.spans):
            yield Span(
                "otlp",
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.name,
                span.start_time_unix_nano / 1e9 or None,
                span.end_time_unix_nano / 1e9 or None,
                _message_attributes(span.attributes),
                [
                    (e.name, e.time_unix_nano, _message_attributes(e.attributes))
                    for e in span.events[:]
                ],
                span.status.message if span.status.code == 2 else None,
                resource,
            )


def _message_attributes(pairs: Any) -> dict[str, Any]:
    # A slice, since iterating the field itself ends with an exception.
    return {
        pair.key: (value := pair.value).string_value or value.int_value or _message_value(value)
        for pair in pairs[:]
    }


def _message_value(value: Any) -> Any:
    match value.WhichOneof("value"):
        case "array_value":
            return [_message_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _message_attributes(value.kvlist_value.values)
        case kind:
            return kind and getattr(value, kind)


def is_otlp(record: dict[str, Any]) -> bool:
    inner = first(record, "trace", "result")
    return any(key in record for key in (*_RESOURCES, "resourceLogs")) or (
        isinstance(inner, dict) and "resourceSpans" in inner
    )


def read_otlp(record: dict[str, Any]) -> Iterator[Span]:
    # The newer APIs of Tempo and Jaeger wrap it.
    record = first(record, "trace", "result") or record
    source = "tempo" if "batches" in record else "otlp"
    for group in first(record, *_RESOURCES) or ():
        resource = _attributes((group.get("resource") or {}).get("attributes"))
        for scope in first(group, "scopeSpans", "scope_spans", "instrumentationLibrarySpans") or ():
            for span in scope.get("spans") or ():
                yield read_span(span, source, resource)
    for group in record.get("resourceLogs") or ():
        for scope in group.get("scopeLogs") or ():
            yield from (
                _read_log(log) for log in scope.get("logRecords") or () if log.get("spanId")
            )


def _read_log(log: dict[str, Any]) -> Span:
    """Some instrumentations send a span's messages as log records."""
    attributes, body = _attributes(log.get("attributes")), _value(log.get("body") or {})
    name = log.get("eventName") or attributes.get("event.name") or ""
    time = first(log, "timeUnixNano", "observedTimeUnixNano")
    event = (name, time, attributes | (body if isinstance(body, dict) else {}))
    return Span("otlp", _id(log["traceId"]), _id(log["spanId"]), None, "", None, None, {}, [event])


def is_dump(record: dict[str, Any]) -> bool:
    if isinstance(spans := record.get("spans"), list) and spans:
        record = spans[0]
    if isinstance(record, dict) and isinstance(record.get("context"), dict):
        record = record["context"]
    return isinstance(record, dict) and ("span_id" in record or "spanId" in record)


def read_dump(record: dict[str, Any]) -> Iterator[Span]:
    for span in record.get("spans") or [record]:
        resource = span.get("resource") or {}
        yield read_span(span, "otel-spans", _attributes(resource.get("attributes")))


def read_span(span: dict[str, Any], source: str, resource: dict[str, Any]) -> Span:
    """One span in OTLP's spelling or in an SDK's."""
    ids = span.get("context") or span
    parent = first(span, "parentSpanId", "parent_span_id", "parent_id")
    status = span.get("status") or {}
    code = str(first(status, "code", "status_code")).upper()
    failed = code == "2" or code.endswith("ERROR")
    if not (span_id := _id(first(ids, "spanId", "span_id"))):
        raise BadInput("a span has no id")
    return Span(
        source,
        _id(first(ids, "traceId", "trace_id")),
        span_id,
        _id(parent or (span.get("parent") or {}).get("span_id")),
        str(span.get("name") or ""),
        _time(first(span, "startTimeUnixNano", "start_time_unix_nano", "start_time")),
        _time(first(span, "endTimeUnixNano", "end_time_unix_nano", "end_time")),
        _attributes(span.get("attributes")),
        [
            (first(event, "name", "event_name"), None, _attributes(event.get("attributes")))
            for event in first(span, "events", "span_events") or ()
        ],
        str(first(status, "message", "description") or "") if failed else None,
        resource,
    )


def _id(value: Any) -> str:
    """An id in hex, be it given in hex, in base64 or as a number."""
    if isinstance(value, int):
        return f"{value:032x}" if value >> 64 else f"{value:016x}"
    if not isinstance(value, str | None):
        raise BadInput(f"an id must be text or a whole number, not {value!r:.60}")
    if value and value.endswith("="):
        return base64.b64decode(value).hex()
    return (value or "").removeprefix("0x").lower()


def _time(value: Any) -> float | None:
    if isinstance(value, str) and not value.isdecimal():
        return seconds(value)
    return _moment(value, 1e9)


def _moment(ticks: Any, a_second: float) -> float | None:
    return (amount(ticks, "a time", 2**64) or 0) / a_second or None


def _attributes(pairs: Any) -> dict[str, Any]:
    if isinstance(pairs, dict):
        return pairs
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs or ()}


def _value(typed: dict[str, Any]) -> Any:
    for kind, value in typed.items():
        if kind in ("intValue", "int_value"):
            return int(value)
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in value.get("values") or ()]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(value.get("values"))
        return value
    return None


def is_jaeger(record: dict[str, Any]) -> bool:
    return "traceID" in record and "spans" in record


def read_jaeger(trace: dict[str, Any]) -> Iterator[Span]:
    resources = {
        key: {"service.name": process.get("serviceName"), **_tags(process.get("tags"))}
        for key, process in (trace.get("processes") or {}).items()
    }
    for span in trace["spans"]:
        tags, logs = (
            _tags(span.get("tags")),
            [_tags(log["fields"]) for log in span.get("logs") or ()],
        )
        parents = (r["spanID"] for r in span.get("references") or () if r["refType"] == "CHILD_OF")
        start, duration = (amount(span[key], key, 2**64) for key in ("startTime", "duration"))
        failed = tags.get("error") is True or tags.get("otel.status_code") == "ERROR"
        yield Span(
            "jaeger",
            span["traceID"].zfill(32),
            span["spanID"],
            next(parents, span.get("parentSpanID")),
            span["operationName"],
            _moment(start, 1e6),
            _moment(None if start is None or duration is None else start + duration, 1e6),
            tags,
            [(log.get("event", ""), None, log) for log in logs],
            tags.get("otel.status_description", "") if failed else None,
            resources.get(span.get("processID"), {}),
        )


def _tags(tags: Any) -> dict[str, Any]:
    return {tag["key"]: tag["value"] for tag in tags or ()}
