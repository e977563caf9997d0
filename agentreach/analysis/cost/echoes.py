"""Recognise a value from a tool's result when the agent writes it again."""

import re
from collections.abc import Iterator

from agentreach.protocol.canonical import dump_json
from agentreach.tracing.store import Row

PHRASE_WORDS = 3

Phrase = tuple[str, ...]

# Each Chinese or Japanese character is a word, since no spaces part them.
_WORD = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+|[^\W_]")
_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])-(\d\d)")
_TIME = re.compile(r"(?:^|[T ])(\d\d):(\d\d)")
_MONTHS = "january february march april may june july august september october november december"


def last_said(steps: dict[int, Row]) -> dict[Phrase, int]:
    """The last position at which the agent wrote each short run of words."""
    said: dict[Phrase, int] = {}
    for position, step in steps.items():
        if step["role"] == "assistant" and not step.get("copied"):
            arguments = [call.get("args") for call in step.get("tool_calls", ())]
            words = _words(f"{step['text']} {dump_json(arguments)}".replace("\\n", " "))
            for length in range(1, PHRASE_WORDS + 1):
                said.update(dict.fromkeys(_phrases(words, length), position))
    return said


def echoes_of(value: str) -> list[Phrase]:
    """Runs of words that would show a value was repeated. One as short as `2` has none."""
    words = _words(value)
    if len("".join(words)) < 2:
        return []
    phrases = list(_phrases(words, min(len(words), PHRASE_WORDS)))
    return phrases + [tuple(_words(spelling)) for spelling in _other_spellings(value)]


def _other_spellings(value: str) -> Iterator[str]:
    if date := _DATE.match(value):
        name, day = _MONTHS.split()[int(date[1]) - 1], date[2]
        for month in (name, name[:3]):
            yield from (f"{month} {day}", f"{day} {month}")
        yield f"{date[1]}月{day}"
    if time := _TIME.search(value[:20]):
        hour, minute = int(time[1]) % 12 or 12, time[2]
        yield from (f"{time[1]}:{minute}", f"{hour}:{minute}", f"{time[1]}点", f"{hour}点")
        yield f"{hour} {'am' if time[1] < '12' else 'pm'}"


def _words(text: str) -> list[str]:
    return [_plain_number(w) if w[0].isdigit() else w for w in _WORD.findall(text.lower())]


def _plain_number(word: str) -> str:
    """1,200.50 is 1200.5, and 06 is 6."""
    word = word.rstrip("0").rstrip(".") if "." in word else word
    return word.replace(",", "").lstrip("0") or "0"


def _phrases(words: list[str], length: int) -> Iterator[Phrase]:
    return zip(*(words[start:] for start in range(length)), strict=False)
