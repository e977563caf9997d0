"""What a job of upkeep reports."""

from dataclasses import asdict, dataclass
from html import escape
from typing import Any

from agentreach.analysis.result import Result


@dataclass(frozen=True, repr=False)
class Outcome(Result):
    def to_json(self) -> Any:
        return asdict(self)

    def _records(self) -> list[dict[str, Any]]:
        return [asdict(self)]

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(str(self))}</pre>'


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
