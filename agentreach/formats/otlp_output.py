"""Write spans as OTLP, to a file or to a collector."""

import gzip
import os
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic.alias_generators import to_snake
lazy from google.protobuf.message import DecodeError
lazy from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from agentreach.formats.spans.otel import protobuf_request
from agentreach.formats.spans.span import Span
from agentreach.process.files import replacing
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.errors import AgentreachError, BadInput

REQUEST_CHARACTERS = 2**20
"""Well under the 4 MB that collectors accept by default."""
TIMEOUT_SECONDS = 30
PROTOBUF_SUFFIXES = (".pb", ".binpb", ".protobuf")

_INTERNAL, _CLIENT = 1, 3
_FROM_TEXT: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("traceId", "spanId", "parentSpanId"), bytes.fromhex),
    **dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano", "intValue"), int),
}
_field = cache(to_snake)

Request = dict[str, Any]


def requests_of(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """The spans in groups that each fit one request."""
    group, size = [], 0
    for span in spans:
        group.append(span)
        size += 500 + sum(len(value) for value in span.attributes.values() if type(value) is str)
        if size >= REQUEST_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _as_json(spans: list[Span]) -> Request:
    by_service: dict[str, list[Span]] = {}
    for span in spans:
        by_service.setdefault(span.resource["service.name"], []).append(span)
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": _attributes(group[0].resource)},
                "scopeSpans": [{"scope": {"name": "agentreach"}, "spans": list(map(_span, group))}],
            }
            for group in by_service.values()
        ]
    }


def _span(span: Span) -> Request:
    return {
        "traceId": span.trace_id,
        "spanId": span.id,
        "parentSpanId": span.parent or "",
        "name": span.name,
        "kind": _CLIENT if span.attributes["gen_ai.operation.name"] == "chat" else _INTERNAL,
        "startTimeUnixNano": str(round((span.start or 0) * 1e6) * 1000),
        "endTimeUnixNano": str(round((span.end or 0) * 1e6) * 1000),
        "attributes": _attributes(span.attributes),
        "status": {"code": 2, "message": span.error} if span.error else {},
    }


def _attributes(values: dict[str, Any]) -> list[Request]:
    return [{"key": key, "value": _typed(value)} for key, value in values.items()]


def _typed(value: Any) -> Request:
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_typed, value))}}
    if type(value) is int:
        return {"intValue": str(value)}
    return {{bool: "boolValue", float: "doubleValue", str: "stringValue"}[type(value)]: value}


def _as_protobuf(spans: list[Span]) -> bytes:
    return bytes(type(protobuf_request())(**_as_fields(_as_json(spans))).SerializeToString())


def _as_fields(value: Any) -> Any:
    """OTLP's JSON for a message's constructor. `ParseDict` is slow, and takes no ids in hex."""
    if type(value) is dict:
        return {_field(name): _FROM_TEXT.get(name, _as_fields)(v) for name, v in value.items()}
    return list(map(_as_fields, value)) if type(value) is list else value


def write_file(spans: Iterable[Span], path: Path) -> None:
    """One request to a line, as the collector's file exporter writes; `.json` is one request."""
    name = path.name.lower()
    with replacing(path) as partial, partial.open("wb") as raw:
        file = gzip.GzipFile("", "wb", 6, raw) if name.endswith(".gz") else raw
        name = name.removesuffix(".gz")
        with file:
            if name.endswith(PROTOBUF_SUFFIXES):
                # Protobuf messages that follow each other read as one.
                file.writelines(map(_as_protobuf, requests_of(spans)))
            elif name.endswith(".json"):
                file.writelines(text.encode() for text in _as_one_request(spans))
            else:
                file.writelines(f"{dump_json(_as_json(g))}\n".encode() for g in requests_of(spans))


def _as_one_request(spans: Iterable[Span]) -> Iterator[str]:
    """In pieces, so that it is never all in memory."""
    yield '{"resourceSpans":['
    resources = (r for group in requests_of(spans) for r in _as_json(group)["resourceSpans"])
    for number, resource in enumerate(resources):
        yield "," * bool(number) + dump_json(resource)
    yield "]}\n"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, and hand the headers to another host."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


def endpoint_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and url.isascii() and " " not in url
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc:
        raise BadInput(
            "name a collector as in http://localhost:4318; "
            "credentials go in OTEL_EXPORTER_OTLP_HEADERS"
        )
    return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


def send(spans: Iterable[Span], endpoint: str) -> None:
    opener, sent = urllib.request.build_opener(_NoRedirects), 0
    headers = _configured_headers() | {"Content-Type": "application/x-protobuf"}
    for group in requests_of(spans):
        request = urllib.request.Request(endpoint, _as_protobuf(group), headers)
        try:
            with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                problem = _refusal(response.read(2**16), response.headers.get_content_type())
        except (OSError, HTTPException) as error:
            problem = str(error)
        if problem:
            raise AgentreachError(f"{endpoint} took {sent:,} spans, and then: {problem}")
        sent += len(group)


def _refusal(answer: bytes, content_type: str) -> str | None:
    """A collector answers 200 even when it drops spans."""
    if content_type == "text/html" and answer.strip():
        return "it answered with a web page, so it is not an OTLP endpoint"
    try:
        partial = ExportTraceServiceResponse.FromString(answer).partial_success
    except DecodeError:
        return None
    rejected = partial.rejected_spans
    return f"it rejected {rejected:,} spans: {partial.error_message}" if rejected else None


def _configured_headers() -> dict[str, str]:
    names = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
    pairs = [pair.partition("=") for name in names for pair in os.environ.get(name, "").split(",")]
    headers = {name.strip(): unquote(value).strip() for name, _, value in pairs if name.strip()}
    if not all(text.isascii() and text.isprintable() for pair in headers.items() for text in pair):
        raise BadInput(f"{names[0]} holds a character that a header cannot")
    return headers
