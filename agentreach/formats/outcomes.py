"""Whether each task passed, from a sheet that was kept beside the traces."""

import unicodedata
from collections.abc import Callable
from pathlib import Path

from agentreach.formats.runs import Score, read_tags
from agentreach.protocol.errors import BadInput
from agentreach.protocol.scores import read_outcome
from agentreach.protocol.sheets import column_name, read_sheet

SCORER = "outcome"
OUTCOME_COLUMNS = ("passed", "pass", "outcome", "success", "correct", "reward", "score", "result")
KEY_COLUMNS = ("task_id", "trace_id", "traceid", "case_id", "case", "id", "request")

_ALSO = {
    "task_id": ("trace_id", "case_id"),
    "id": ("trace_id", "case_id"),
    "traceid": ("trace_id",),
    "case": ("case_id",),
    **dict.fromkeys(["question", "input", "prompt", "query"], ("request",)),
}


class Outcomes:
    """Rows by the value of one column, which names something that each task has."""

    def __init__(self, path: Path, case_by: str | None) -> None:
        self.path = path
        self._rows = read_sheet(path, [OUTCOME_COLUMNS])
        if not self._rows:
            raise BadInput(f"{path}: has no rows below its header")
        columns = list(self._rows[0].cells)
        self._outcome = next(name for name in OUTCOME_COLUMNS if name in columns)
        preferred = (*KEY_COLUMNS[:3], column_name(case_by or ""), *KEY_COLUMNS[3:], *columns)
        self.columns = [
            n for n in dict.fromkeys(preferred) if n in columns and n not in (self._outcome, "tags")
        ]
        """Those that may name a task, best first. The first that does so is the only one kept."""
        if self.columns and self.columns[0] in (*KEY_COLUMNS[:3], column_name(case_by or "")):
            del self.columns[1:]
        if not self.columns:
            raise BadInput(f"{path}: needs a column that names the task, such as trace_id")
        self._values = {
            name: {_key(row.cells[name]) for row in self._rows} for name in self.columns
        }
        self._scores: dict[str, Score] = {}
        self._tags: dict[str, list[str]] = {}
        self.unmatched: dict[str, int] = {}
        """The lines of the rows that no task has matched so far."""

    def find(self, label: Callable[[str], str | None]) -> tuple[Score | None, list[str]]:
        """The outcome and tags of a task, given a function that looks up its values by name."""
        for column in self.columns:
            for name in (column, *_ALSO.get(column, ())):
                if (key := _key(label(name) or "")) and key in self._values[column]:
                    if not self._scores:
                        self._choose(column)
                    self.unmatched.pop(key, None)
                    return self._scores[key], self._tags[key]
        return None, []

    def _choose(self, column: str) -> None:
        self.columns = [column]
        for row in self._rows:
            place, key = f"{self.path}, line {row.line}", _key(row.cells[column])
            outcome = read_outcome(row.cells[self._outcome], place)
            score = Score(SCORER, outcome.passed, outcome.value)
            self._tags.setdefault(key, []).extend(read_tags(row.cells.get("tags")))
            if key and self._scores.setdefault(key, score) != score:
                raise BadInput(
                    f"{place}: line {self.unmatched[key]} gives this {column} another outcome"
                )
            self.unmatched.setdefault(key, row.line)


def _key(text: str) -> str:
    """Text that went through a spreadsheet may differ in its spaces and its Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).split())
