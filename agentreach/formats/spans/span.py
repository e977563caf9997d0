"""A span, whatever file it came from, and the gathering of spans into traces."""

import json
import marshal
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any

from agentreach.formats.records import MAX_RECORD_BYTES, reading
from agentreach.protocol.errors import BadInput


@dataclass(eq=False)
class Span:
    source: str
    trace_id: str
    id: str
    parent: str | None
    name: str
    start: float | None
    end: float | None
    attributes: dict[str, Any]
    """Formats that are not OpenTelemetry's put their own fields here, under its names."""
    events: list[tuple[str, Any, dict[str, Any]]] = field(default_factory=list)
    """Name, time and attributes."""
    error: str | None = None
    resource: dict[str, Any] = field(default_factory=dict)
    place: str = ""


def merged(records: Iterable[Span]) -> list[Span]:
    """Each span of a trace once. Another record of it is a copy, an update or a log record."""
    spans: dict[str, Span] = {}
    told: dict[str, set[str]] = {}
    for other in records:
        if (span := spans.setdefault(other.id, other)) is other:
            continue
        for name in ("parent", "name", "start", "end", "error", "resource"):
            setattr(span, name, getattr(other, name) or getattr(span, name))
        span.attributes |= other.attributes
        if span.id not in told:
            told[span.id] = set(map(_spelt, span.events))
        span.events += [event for event in other.events if _spelt(event) not in told[span.id]]
        told[span.id].update(map(_spelt, other.events))
    return list(spans.values())


def _spelt(event: tuple[str, Any, dict[str, Any]]) -> str:
    return json.dumps(event, sort_keys=True, default=repr)


def require_bounded(trace: str, size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise BadInput(f"{trace} is over {MAX_RECORD_BYTES >> 20} MB")


class Traces:
    """Spans wait in a file, since the last line of the last input may belong to any trace."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._extents: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self.ids = self._extents.keys()
        self.size = 0

    def add(self, span: Span) -> None:
        if not (span.trace_id and isinstance(span.trace_id, str) and isinstance(span.id, str)):
            raise BadInput(f"{span.place}: a span has no trace id or no id")
        size = self._file.write(marshal.dumps(tuple(vars(span).values())))
        self._extents[span.trace_id].extend((self.size, size))
        self.size += size

    def __iter__(self) -> Iterator[list[Span]]:
        for extents in self._extents.values():
            spans = map(self._read, extents[::2], extents[1::2], strict=True)
            first = next(spans)
            require_bounded(f"{first.place}: the trace {first.trace_id}", sum(extents[1::2]))
            with reading(first.place):
                whole = merged(chain([first], spans))
            yield whole

    def _read(self, offset: int, size: int) -> Span:
        self._file.seek(offset)
        return Span(*marshal.loads(self._file.read(size)))
