"""Find trace files and stream their records, each with its place."""

import glob
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import ValidationError

from agentreach.protocol.canonical import MAX_DEPTH
from agentreach.protocol.documents import MAX_FILE_BYTES, describe
from agentreach.protocol.errors import BadInput

MAX_RECORD_BYTES = MAX_FILE_BYTES
"""The most that one JSON document, line, archive entry or protobuf message may hold, unpacked."""

SUFFIXES = (".json", ".jsonl", ".ndjson", ".eval", ".pb", ".binpb", ".protobuf", ".otlp")

MANIFEST = "_agentreach.json"
"""Marks a folder of exported tables. Spark and Trino pass over a name that starts so."""

_SPACE = re.compile(r"\s*")
_BOM = b"\xef\xbb\xbf"
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class _CutOff(BadInput):
    """The text ends within a value."""


class Record(NamedTuple):
    place: str
    value: Any
    """Parsed JSON, protobuf bytes, an open zip archive, or an export's manifest with its path."""


def find_files(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The files to read, and those in the folders that are left out for their names."""
    wanted: dict[Path, Path] = {}
    others = []
    for path in chain.from_iterable(map(_matches, paths)):
        found = [path]
        if path.is_dir():
            inside = sorted(_visible_files(path))
            found = [f for f in inside if f.name.lower().removesuffix(".gz").endswith(SUFFIXES)]
            exports = {file.parent for file in found if file.name == MANIFEST}
            others += sorted(f for f in set(inside) - set(found) if f.parent not in exports)
            if not found:
                raise BadInput(f"{path}: holds no file that ends in {', '.join(SUFFIXES)}")
        wanted |= {file.resolve(): file for file in found}
    return list(wanted.values()), others


def _matches(path: Path) -> list[Path]:
    """On Windows, and in Python, no shell has expanded a pattern."""
    if found := [path] if path.exists() else sorted(map(Path, glob.glob(str(path)))):  # noqa: PTH207
        return found
    raise BadInput(f"{path}: no such file or folder")


def _visible_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise BadInput(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Report a record that is not shaped as its format says, with its place."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
    except ValidationError as error:
        raise BadInput(f"{place}: {describe(error)}") from None
    except KeyError as error:
        raise BadInput(f"{place}: lacks {error}") from None
    except RecursionError:
        raise BadInput(f"{place}: {_TOO_DEEP}") from None
    except (TypeError, AttributeError, ValueError, IndexError, OverflowError) as error:
        raise BadInput(f"{place}: a value has the wrong type or form ({error})") from None


def read_records(path: Path, advance: Callable[[int], None]) -> Iterator[Record]:
    """`advance` is told of the bytes read from the file as it is stored."""
    try:
        with path.open("rb", buffering=2**20) as file:
            done, is_manifest = 0, path.name == MANIFEST
            for record in _unpacked(file, str(path)):
                yield Record(record.place, (record.value, path)) if is_manifest else record
                if file.seekable():
                    advance(file.tell() - done)
                    done = file.tell()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def read_body(body: bytes, name: str) -> Iterator[Record]:
    return _unpacked(io.BufferedReader(io.BytesIO(body)), name) if body else iter(())


def _unpacked(file: Any, name: str) -> Iterator[Record]:
    start = file.peek(4)[:4]
    if start == b"PK\x03\x04":
        yield Record(name, file)
        return
    try:
        yield from _records(gzip.GzipFile(fileobj=file) if start[:2] == b"\x1f\x8b" else file, name)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"{name}: the gzip data is cut off or damaged: {error}") from None


def _records(stream: Any, name: str) -> Iterator[Record]:
    """The records of a binary stream that can `peek`."""
    start = stream.peek(64)[:64]
    if start[:2] in (b"\xff\xfe", b"\xfe\xff"):
        raise BadInput(f"{name}: is UTF-16; save it as UTF-8")
    if start[:1] == b"\n" and re.search(rb"[\x00-\x08\x0e-\x1f]", start):
        yield Record(name, bounded(stream.read(MAX_RECORD_BYTES + 1), name))
    elif start[:1] < b"\x09" and start[4:5] == b"\n":
        yield from _framed_messages(stream, name)
    else:
        for place, value in _json_values(stream, name):
            if isinstance(value, list) and value and _is_message(value[0]):
                yield Record(place, {"messages": value})
            elif isinstance(value, list):
                yield from (Record(f"{place}, item {n}", item) for n, item in enumerate(value, 1))
            else:
                yield Record(place, value)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def bounded(data: bytes, place: str) -> bytes:
    if len(data) > MAX_RECORD_BYTES:
        raise BadInput(
            f"{place}: is over {MAX_RECORD_BYTES >> 20} MB in one piece; "
            "split it, or write it as JSON Lines"
        )
    return data


def _framed_messages(stream: IO[bytes], name: str) -> Iterator[Record]:
    """The OpenTelemetry Collector writes each protobuf message after its length."""
    number = 0
    while length := stream.read(4):
        number += 1
        place, size = f"{name}, message {number}", int.from_bytes(length)
        data = bounded(stream.read(min(size, MAX_RECORD_BYTES + 1)), place)
        if len(length) < 4 or len(data) < size:
            raise BadInput(f"{place}: is cut off")
        yield Record(place, data)


def _json_values(stream: IO[bytes], name: str) -> Iterator[Record]:
    """One value a line, or else values that each span lines."""
    lines = enumerate(iter(lambda: stream.readline(MAX_RECORD_BYTES + 1), b""), start=1)
    filled = ((number, line) for number, line in lines if line.removeprefix(_BOM).strip())
    if not (first := next(filled, None)):
        raise BadInput(f"{name}: is empty")
    number, line = first
    if line.removeprefix(_BOM).lstrip()[:1] not in (b"{", b"["):
        yield Record(f"{name}, line {number}", None)
        return
    try:
        values = list(parse_values(_decode(line, name, number), name, number))
    except _CutOff:
        line += stream.read(MAX_RECORD_BYTES + 1 - len(line))
        yield from parse_values(_decode(line, name, number), name, number)
        return
    second = next(filled, None)
    is_lines = second or name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    yield from (Record(f"{name}, line {number}" if is_lines else name, v) for _, v in values)
    for number, line in chain([second] if second else [], filled):
        for _, value in parse_values(_decode(line.rstrip(), name, number), name, number):
            yield Record(f"{name}, line {number}", value)


def _decode(data: bytes, name: str, line: int) -> str:
    try:
        return bounded(data, f"{name}, line {line}").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start)
        raise BadInput(f"{name}, line {line}: is not UTF-8; save it as UTF-8") from None


def parse_values(text: str, name: str, first_line: int = 1) -> Iterator[Record]:
    """JSON values one after another, as OpenTelemetry's console exporter prints them."""
    decode, end, start, line = json.JSONDecoder().raw_decode, 0, 0, first_line
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", start, following)
        start = following
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            place = f"{name}, line {first_line + error.lineno - 1}, column {error.colno}"
            if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
                raise _CutOff(f"{place}: the JSON is cut off") from None
            raise BadInput(f"{place}: not JSON: {error.msg}") from None
        except RecursionError:
            raise BadInput(f"{name}, line {line}: {_TOO_DEEP}") from None
        except ValueError as error:
            raise BadInput(f"{name}, line {line}: {error}") from None
        yield Record(name if line == first_line else f"{name}, line {line}", value)
