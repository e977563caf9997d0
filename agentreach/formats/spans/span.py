"""A span, whatever file it came from, and the gathering of spans into traces."""

import marshal
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any

from agentreach.formats.records import MAX_RECORD_BYTES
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

    def merge(self, other: "Span") -> None:
        """Take in another record of this span: a copy, a later update or a log record."""
        for name in ("parent", "name", "start", "end", "error", "resource"):
            setattr(self, name, getattr(other, name) or getattr(self, name))
        self.attributes |= other.attributes
        self.events += [event for event in other.events if event not in self.events]


def merged(records: Iterable[Span]) -> list[Span]:
    """Each span of a trace once."""
    spans: dict[str, Span] = {}
    for span in records:
        if spans.setdefault(span.id, span) is not span:
            spans[span.id].merge(span)
    return list(spans.values())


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
            spans = map(self._read, extents[::2], extents[1::2])
            first = next(spans)
            require_bounded(f"{first.place}: the trace {first.trace_id}", sum(extents[1::2]))
            yield merged(chain([first], spans))

    def _read(self, offset: int, size: int) -> Span:
        self._file.seek(offset)
        return Span(*marshal.loads(self._file.read(size)))
