"""OTLP's bodies: split a request by trace, and word the reply in the request's encoding."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from compression import zstd
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.responses import Response

from agentreach.formats.records import reading
from agentreach.formats.shapes import first
from agentreach.formats.spans import otel
from agentreach.formats.spans.span import Span
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.errors import BadInput
from agentreach.service.refusals import Refused
from agentreach.state.spool import Piece

PATH = "/v1/traces"
Encoding = Literal["application/x-protobuf", "application/json"]
PROTOBUF: Encoding = "application/x-protobuf"
JSON: Encoding = "application/json"
MOST_GROWTH = 64 * 2**20
_LATE = "these spans came too long after the rest of their traces"


def _media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def encoding_of(headers: Mapping[str, str]) -> Encoding:
    for encoding in (PROTOBUF, JSON):
        if _media_type(headers) == encoding:
            return encoding
    raise Refused(415, "unsupported", f"Content-Type must be {PROTOBUF} or {JSON}")


@dataclass
class _Pieces:
    by_trace: dict[str, Piece] = field(default_factory=dict)
    parts: defaultdict[Piece, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    growth: int = 0

    def of(self, trace_id: str, span_id: str, is_root: bool) -> Piece:
        if not (trace_id and span_id.isalnum()):
            raise BadInput("a span has no trace id or no id")
        piece = self.by_trace.get(trace_id) or self.by_trace.setdefault(trace_id, Piece(trace_id))
        piece.span_ids.add(span_id)
        piece.has_root |= is_root
        return piece

    def repeat(self, resource_bytes: int, traces: int) -> None:
        """Each trace gets its own copy of the resource, so a small body could grow without end."""
        self.growth += resource_bytes * traces
        if self.growth > MOST_GROWTH:
            raise Refused(413, "too_large", "too many traces share a large resource; send fewer")


def split(body: bytes, encoding: Encoding) -> list[Piece]:
    """One piece for each trace, itself a request."""
    pieces = _Pieces()
    with reading("the request"):
        (_split_protobuf if encoding == PROTOBUF else _split_json)(body, pieces)
    for piece, parts in pieces.parts.items():
        # Each model call repeats the history, so a trace shrinks severalfold.
        request = b"".join(parts)
        piece.body, piece.size = zstd.compress(request, level=1), len(request)
    return list(pieces.parts)


def spans_in(body: bytes) -> Iterator[Span]:
    """The spans of a piece."""
    request = zstd.decompress(body)
    if not request.startswith(b"{"):
        return otel.read_protobuf(request)
    return (span for line in request.splitlines() for span in otel.read_otlp(json.loads(line)))


def _split_protobuf(body: bytes, pieces: _Pieces) -> None:
    for group in otel.parse_protobuf(body).resource_spans:
        spans: dict[Piece, list[bytes]] = {}
        for span in (span for scope in group.scope_spans for span in scope.spans):
            piece = pieces.of(span.trace_id.hex(), span.span_id.hex(), not span.parent_span_id)
            spans.setdefault(piece, []).append(_field(2, span.SerializeToString()))
        resource = _field(1, group.resource.SerializeToString())
        pieces.repeat(len(resource), len(spans))
        for piece, encoded in spans.items():
            pieces.parts[piece].append(_field(1, resource + _field(2, b"".join(encoded))))


def _split_json(body: bytes, pieces: _Pieces) -> None:
    try:
        request = json.loads(body)
    except json.JSONDecodeError as error:
        raise BadInput(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    groups = first(request, "resourceSpans", "resource_spans") if request else ()
    if groups is None and request.keys() - {"resourceSpans", "resource_spans"}:
        raise BadInput("is not OTLP: it has no resourceSpans")
    for group in groups or ():
        spans: dict[Piece, list[Any]] = {}
        for scope in first(group, "scopeSpans", "scope_spans", "instrumentationLibrarySpans") or ():
            for fields in scope.get("spans") or ():
                span = otel.read_span(fields, "otlp", {})
                piece = pieces.of(span.trace_id, span.id, not span.parent)
                spans.setdefault(piece, []).append(fields)
        pieces.repeat(len(json.dumps(group.get("resource"))), len(spans))
        for piece, own in spans.items():
            alone = {"resource": group.get("resource"), "scopeSpans": [{"spans": own}]}
            pieces.parts[piece] += [json.dumps({"resourceSpans": [alone]}).encode(), b"\n"]


def success(encoding: Encoding, late: int) -> Response:
    if encoding == JSON:
        partial = {"partialSuccess": {"rejectedSpans": str(late), "errorMessage": _LATE}}
        return Response(dump_json(partial if late else {}), media_type=JSON)
    rejected = _field(1, b"\x08" + _varint(late) + _field(2, _LATE.encode()))
    return Response(rejected if late else b"", media_type=PROTOBUF)


def failure(refused: Refused, headers: Mapping[str, str]) -> Response:
    """A `google.rpc.Status`, whose second field is the message."""
    if _media_type(headers) == PROTOBUF:
        message = str(refused).encode(errors="replace")
        return Response(_field(2, message), refused.status, media_type=PROTOBUF)
    return Response(json.dumps({"message": str(refused)}), refused.status, media_type=JSON)


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
