"""What each field of a tool's results costs, and whether the agent went on to use it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agentreach.analysis.cost.contexts import Sample
from agentreach.analysis.cost.echoes import Phrase, echoes_of, last_said
from agentreach.analysis.cost.totals import Entry
from agentreach.protocol.tokens import estimate_tokens
from agentreach.tracing.ledger.parts import MESSAGE_FRAME, lenient_json

DEEPEST_FIELD = 8
ANY_KEY = "*"

_ID = re.compile(r"\d.*\d")


@dataclass(frozen=True)
class Field:
    """One field of one tool's results, with everything nested in it."""

    tool: str
    path: str
    """Dotted, passing through lists. `*` stands for keys that are ids."""
    input_tokens: int
    cached_input_tokens: int
    cost_usd: float | None
    share: float
    """Of the tokens that the tool's results carried."""
    results: int
    """How many of the results that were read had it."""
    used_in: int
    """In how many of those a value of it came back in a later reply or call."""
    used: bool | None
    """Unknown when none came back, but it holds values such as `true` that leave no trace."""


@dataclass
class _Content:
    """What one result holds under one path."""

    tokens: int = 0
    phrases: set[Phrase] = field(default_factory=set)
    traceless: bool = False


def read_fields(sample: Sample, entries: list[Entry]) -> list[Field]:
    """Heaviest first. A sample's shares are scaled up to each tool's exact total."""
    sums: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(Counter)  # type: ignore[arg-type]
    parsed: dict[str, dict[str, _Content]] = {}
    for thread in sample.threads:
        said = last_said(thread.steps)
        for step, part in thread.results():
            if step["message_id"] not in parsed:
                parsed[step["message_id"]] = _contents(step["text"])
            contents = parsed[step["message_id"]]
            body = max(1 - MESSAGE_FRAME / part.tokens, 0) / contents[""].tokens
            for path, content in contents.items():
                share = body * content.tokens if path else 1.0
                total = sums[part.tool or "", path]
                total["tokens"] += share * part.charged
                total["cached"] += share * part.cached
                total["cost"] += share * part.cost
                total["results"] += 1
                total["traceless"] += content.traceless
                total["used"] += any(said.get(p, -1) > step["position"] for p in content.phrases)
    exact = {entry.tool: entry for entry in entries if entry.source == "tool_result"}
    fields = [
        _field(exact[tool], path, total, sums[tool, ""])
        for (tool, path), total in sums.items()
        if path and tool in exact
    ]
    return sorted(fields, key=lambda f: (-(f.cost_usd or 0), -f.input_tokens, f.tool, f.path))


def outermost(fields: list[Field]) -> list[Field]:
    """Those that are not nested in another of them, so that no token is counted twice."""
    chosen = {(field.tool, field.path) for field in fields}
    return [
        field
        for field in fields
        if not any((field.tool, outer) in chosen for outer in _outer_paths(field.path))
    ]


def _outer_paths(path: str) -> Iterator[str]:
    while path := path.rpartition(".")[0]:
        yield path


def _field(entry: Entry, path: str, own: dict[str, float], whole: dict[str, float]) -> Field:
    share = {name: own[name] / (whole[name] or 1) for name in ("tokens", "cached", "cost")}
    return Field(
        entry.tool or "",
        path,
        round(share["tokens"] * entry.input_tokens),
        round(share["cached"] * entry.cached_input_tokens),
        entry.known_cost_usd and share["cost"] * entry.known_cost_usd,
        share["tokens"],
        int(own["results"]),
        int(own["used"]),
        True if own["used"] else None if own["traceless"] else False,
    )


def _contents(text: str) -> dict[str, _Content]:
    """By path. The empty path holds the size of the whole result."""
    contents: defaultdict[str, _Content] = defaultdict(_Content)
    try:
        value = json.loads(text)
        wrapping = 1
        if isinstance(value, dict) and value.keys() >= {"status", "data", "error"}:
            wrapping = estimate_tokens(lenient_json(value | {"data": 0}))
            value = value["data"]
        if isinstance(value, str):
            # A tool that returns JSON as text.
            value = json.loads(value)
        contents[""].tokens = wrapping + _visit(value, [], "", contents)
    except ValueError, RecursionError:
        return {"": _Content(1)}
    return dict(contents)


def _visit(value: Any, within: list[_Content], path: str, found: dict[str, _Content]) -> int:
    """Note a value under every field that holds it, and return its tokens."""
    if isinstance(value, list):
        return 1 + sum(_visit(item, within, path, found) for item in value)
    if not isinstance(value, dict) or len(within) >= DEEPEST_FIELD:
        written = lenient_json(value)
        _note(value if isinstance(value, str | bool | None) else written, within)
        return estimate_tokens(written.strip('"')) + 1
    tokens = 0
    keyed_by_id = all(_ID.search(key) for key in value)
    for key, item in value.items():
        name = f"{path}.{ANY_KEY if keyed_by_id else key}".removeprefix(".")
        inner = [*within, found[name]]
        if keyed_by_id:
            _note(key, inner)
        size = estimate_tokens(key) + 1 + _visit(item, inner, name, found)
        found[name].tokens += size
        tokens += size
    return tokens


def _note(value: str | bool | None, within: list[_Content]) -> None:
    if value is None or value == "":
        return
    phrases = echoes_of(value) if isinstance(value, str) else []
    for content in within:
        content.traceless |= not phrases
        content.phrases.update(phrases)
