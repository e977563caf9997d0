"""Make a plain value smaller: by its fields, by its items, or into pages."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.tokens import estimate_tokens

Paths = list[list[str]]


def tokens_of(value: Any) -> int:
    return estimate_tokens(canonical_json(value))


def only_fields(data: Any, fields: Iterable[str]) -> tuple[Any, list[str]]:
    """`data` with just these dotted paths, which pass through lists; and the paths left out.

    Data that has none of them is another shape than its author had in mind, and stays whole.
    """
    left_out: dict[str, None] = {}
    found = False

    def keep(value: Any, paths: Paths, place: str) -> Any:
        nonlocal found
        if [] in paths:
            found = True
            return value
        if isinstance(value, list):
            return [keep(item, paths, place) for item in value]
        if not isinstance(value, dict):
            return value
        kept = {}
        for key, item in value.items():
            if within := [path[1:] for path in paths if path[0] in (key, "*")]:
                kept[key] = keep(item, within, f"{place}{key}.")
            else:
                left_out[place + key] = None
        return kept

    kept = keep(data, [field.split(".") for field in fields], "")
    return (kept, sorted(left_out)) if found else (data, [])


def first_items(data: Any, most: int, place: str = "data") -> tuple[Any, list[str]]:
    """`data` with the first items of its outermost lists; and what that leaves out, in words."""
    if isinstance(data, list) and len(data) > most:
        return data[:most], [f"the last {len(data) - most} of the {len(data)} items of {place}"]
    if not isinstance(data, dict):
        return data, []
    cut = {key: first_items(item, most, f"{place}.{key}") for key, item in data.items()}
    left_out = [words for _, some in cut.values() for words in some]
    return {key: kept for key, (kept, _) in cut.items()}, left_out


def pages_of(data: Any, tokens: int) -> list[Any]:
    """Parts of at most `tokens` each. They keep the data's shape if they can, or else are text."""
    if tokens_of(data) <= tokens:
        return [data]
    if isinstance(data, str):
        return list(_slices(data, tokens))
    if isinstance(data, dict):
        sizes = [tokens_of({key: data[key]}) for key in sorted(data)]
        largest = sorted(data)[sizes.index(max(sizes))]
        rest = sum(sizes) - max(sizes) + tokens_of({largest: None})
        if max(sizes) <= tokens:
            return list(_packed(sorted(data.items()), dict, tokens))
        if rest <= tokens // 2 and tokens > 100:
            return [data | {largest: page} for page in pages_of(data[largest], tokens - rest)]
    elif isinstance(data, list) and all(tokens_of([item]) <= tokens for item in data):
        return list(_packed(data, list, tokens))
    return list(_slices(canonical_json(data), tokens))


def _packed(items: list[Any], shape: Callable[[Any], Any], tokens: int) -> Iterator[Any]:
    """Runs of items, of which each fits by itself."""
    start, count = 0, min(len(items), tokens)
    while start < len(items):
        while (size := tokens_of(shape(items[start : start + count]))) > tokens:
            count = max(1, count * tokens // size)
        yield shape(items[start : start + count])
        start, count = start + count, 2 * count


def _slices(text: str, tokens: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        piece = text[start : start + 5 * tokens]
        while (size := tokens_of(piece)) > tokens:
            piece = piece[: max(1, len(piece) * tokens // size - 1)]
        if start + len(piece) < len(text):
            # Neither a word nor a pseudonym should be split.
            gap = max(piece.rfind(mark, len(piece) // 2) for mark in ("\n", " ", ",", "]"))
            piece = piece[: gap + 1] or piece
        start += len(piece)
        yield piece
