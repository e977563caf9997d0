"""Keep labels few, and free of personal data."""

import re
from functools import lru_cache

from agentreach.privacy.redactor import Redactor

OTHER = "(other)"
MOST_VALUES = 100
_NAME = re.compile(r"\(\w+\)|[^\W\d][\w.:/-]{0,79}")
_OWN_WORDS = {"le", "status", "kind", "topic", "need"}
"""Labels whose values come from agentreach's own closed sets."""


@lru_cache(maxsize=4096)
def _is_a_plain_name(redactor: Redactor, label: str, value: str) -> bool:
    # A run of digits is someone's id, but for the date in a model's name.
    undated = re.sub(r"20\d{6}\b", "", value) if label == "model" else value
    if not _NAME.fullmatch(value) or re.search(r"\d{5}", undated):
        return False
    return redactor.vault().text(value) == value


class Labels:
    """Each label takes the first values that it meets. `seen` may come from an earlier run."""

    def __init__(self, redactor: Redactor, seen: dict[str, list[str]] | None = None) -> None:
        self._redactor = redactor
        self.seen = {} if seen is None else seen

    def value(self, label: str, value: str | None) -> str:
        if not value:
            return "(unknown)"
        if label in _OWN_WORDS:
            return value
        known = self.seen.setdefault("state" if label.endswith("state") else label, [])
        if value not in known:
            if len(known) >= MOST_VALUES or not _is_a_plain_name(self._redactor, label, value):
                return OTHER
            known.append(value)
        return value

    def values(self, labels: tuple[str, ...], values: list[str | None]) -> tuple[str, ...]:
        return tuple(self.value(*pair) for pair in zip(labels, values, strict=True))
