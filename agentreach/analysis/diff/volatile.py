"""Find the fields that differ from run to run and mean nothing, and the rules that ignore them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from agentreach.analysis.fields import ABSENT, FieldChange, leaves, shown
from agentreach.formats.runs import seconds
from agentreach.protocol.documents import dump_yaml

# A date alone is left out: it is far more often data, such as the day of a flight.
PATTERNS = (
    r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?",
    r"\w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d",
    r"\b\d\d:\d\d:\d\d(?:\.\d+)?\b",
    r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b",
    r"\b[0-9a-f]{32}\b",
)
_COMPILED = [re.compile(pattern) for pattern in PATTERNS]
_MAY_HOLD_ONE = re.compile(r":\d\d|[0-9a-fA-F]{8}")
_TELLING_NAME = re.compile(
    r"(now|nonce|etag|(server|current|response|query)time(ms)?"
    r"|(fetched|generated|retrieved|queried|checked|served|requested)(at|on)"
    r"|x?(request|req|trace|span|correlation)id|(elapsed|latency|took)(ms|s|seconds)?)"
)
_TIME_NAMES = ("timestamp", "ts", "asof")
"""These name the time of a record as often as that of the call."""
_EPOCH_SECONDS = (1e9, 4e9)
_EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
USUAL_SHARE = 0.5
MOST_FIELDS = 5


class Suspect(NamedTuple):
    """A differing part of a message that looks like a clock or a generated id."""

    kind: Literal["field", "pattern"]
    rule: str
    source: str
    """The tool, `instructions`, or the role of the message."""
    certain: bool
    """Its name says so. Otherwise the census of all cases must show it."""


class Moment(NamedTuple):
    """When a message was made, in seconds since 1970, and how far off that may be."""

    time: float | None
    slack: float

    def is_shown_by(self, value: str) -> bool:
        stated = _as_time(value.strip('"'))
        return (
            self.time is not None and stated is not None and abs(stated - self.time) <= self.slack
        )


def _as_time(text: str) -> float | None:
    with suppress(ValueError):
        number = float(text)
        return next(
            (number / unit for unit in _EPOCH_UNITS if number / unit < _EPOCH_SECONDS[1]), None
        )
    with suppress(ValueError):
        return seconds(text.replace("/", "-"))
    with suppress(ValueError):
        return seconds(parsedate_to_datetime(text).isoformat())
    return None


class Inspection(NamedTuple):
    suspects: dict[Suspect, tuple[str, str]]
    """Each with its two values."""
    only_suspects: bool
    fields: list[FieldChange]
    """The first fields that differ, the suspects last."""

    @property
    def excuse(self) -> frozenset[Suspect]:
        """The suspects, if nothing else differs."""
        return frozenset(self.suspects if self.only_suspects else ())


def inspect(a: Any, b: Any, source: str) -> Inspection:
    """Look for suspects among the differences between two values of one source."""
    suspects: dict[Suspect, tuple[str, str]] = {}
    real: dict[str, FieldChange] = {}
    suspected: dict[str, FieldChange] = {}
    for change in _differences(_by_path(a, source), _by_path(b, source)):
        suspects |= (found := _suspects(change.field, source, change.a, change.b))
        (suspected if found else real).setdefault(change.field, change)
    fields = [*real.values(), *suspected.values()][:MOST_FIELDS]
    return Inspection(suspects, bool(suspects) and not real, fields)


def _differences(a: dict[str, list[Any]], b: dict[str, list[Any]]) -> Iterator[FieldChange]:
    for path in a | b:
        if a.get(path) != b.get(path):
            pairs = zip_longest(a.get(path, ()), b.get(path, ()), fillvalue=ABSENT)
            yield from (FieldChange(path, one, other) for one, other in pairs if one != other)


def _by_path(value: Any, source: str) -> dict[str, list[Any]]:
    values = defaultdict(list)
    for path, leaf in leaves(value, source):
        values[path].append(leaf)
    return values


def _suspects(path: str, source: str, a: Any, b: Any) -> dict[Suspect, tuple[str, str]]:
    if a is ABSENT or b is ABSENT:
        return {}
    name = path.rpartition(".")[2].lower().replace("_", "").replace("-", "")
    is_field = path != source
    telling = bool(_TELLING_NAME.fullmatch(name))
    if is_field and (telling or name in _TIME_NAMES or (_is_generated(a) and _is_generated(b))):
        return {Suspect("field", path, source, telling): (shown(a), shown(b))}
    if not (isinstance(a, str) and isinstance(b, str) and _MAY_HOLD_ONE.search(a)):
        return {}
    found = {}
    for pattern in _COMPILED:
        for one, other in zip(pattern.findall(a), pattern.findall(b), strict=False):
            if one != other:
                found[Suspect("pattern", pattern.pattern, source, False)] = (one, other)
        a, b = pattern.sub("", a), pattern.sub("", b)
    return found if a == b else {}


def _is_generated(value: Any) -> bool:
    if isinstance(value, str):
        return any(pattern.fullmatch(value) for pattern in _COMPILED)
    low, high = _EPOCH_SECONDS
    is_number = type(value) in (int, float)
    return is_number and any(low * unit < value < high * unit for unit in _EPOCH_UNITS)


def without_generated(text: str) -> str:
    for pattern in _COMPILED if _MAY_HOLD_ONE.search(text) else ():
        text = pattern.sub("", text)
    return text


@dataclass(frozen=True)
class VolatileField:
    kind: Literal["field", "pattern"]
    rule: str
    """The entry for `diff.ignore_fields` or `diff.ignore_patterns`."""
    source: str
    differed: int
    compared: int
    example: tuple[str, str]

    @property
    def name(self) -> str:
        return self.rule if self.kind == "field" else f"text in {self.source}"


class Census:
    """Counts, over all cases, how often each suspect differs when all else before it agreed."""

    def __init__(self) -> None:
        self._compared: Counter[str] = Counter()
        self._differed: Counter[Suspect] = Counter()
        self._on_the_clock: Counter[Suspect] = Counter()
        self._harmless: set[Suspect] = set()
        self._examples: dict[Suspect, tuple[str, str]] = {}

    def count_equal(self, sources: list[str]) -> None:
        for source in sources:
            self._compared[source] += 1

    def count(
        self,
        source: str,
        inspection: Inspection | None,
        moments: Callable[[], tuple[Moment, Moment]],
        decided_alike: bool,
    ) -> None:
        self._compared[source] += 1
        for suspect, example in inspection.suspects.items() if inspection else ():
            self._differed[suspect] += 1
            if not suspect.certain:
                self._on_the_clock[suspect] += all(
                    map(Moment.is_shown_by, moments(), example, strict=True)
                )
            if decided_alike:
                self._harmless.add(suspect)
            self._examples.setdefault(suspect, example)

    def is_volatile(self, suspect: Suspect) -> bool:
        usual = self._differed[suspect] > USUAL_SHARE * self._compared[suspect.source]
        is_clock = self._on_the_clock[suspect] > USUAL_SHARE * self._differed[suspect]
        return suspect.certain or (usual and (is_clock or suspect in self._harmless))

    def explains(self, excuse: frozenset[Suspect]) -> bool:
        return bool(excuse) and all(map(self.is_volatile, excuse))

    def fields(self) -> list[VolatileField]:
        return [
            VolatileField(s.kind, s.rule, s.source, n, self._compared[s.source], self._examples[s])
            for s, n in self._differed.most_common()
            if self.is_volatile(s)
        ]


def proposed_settings(fields: list[VolatileField]) -> str:
    """The lines of `agentreach.yaml` that ignore these fields."""
    rules: defaultdict[str, list[str]] = defaultdict(list)
    for kind, rule in dict.fromkeys((field.kind, field.rule) for field in fields):
        rules[f"ignore_{kind}s"].append(rule)
    return dump_yaml({"diff": dict(rules)}) if rules else ""
