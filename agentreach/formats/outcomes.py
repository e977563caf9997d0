"""Whether each task passed, from a sheet that was kept beside the traces."""

from pathlib import Path

from agentreach.formats.runs import Score
from agentreach.protocol.errors import BadInput
from agentreach.protocol.sheets import column_name, read_sheet

SCORER = "outcome"
OUTCOME_COLUMNS = ("passed", "pass", "outcome", "success", "correct", "reward", "score", "result")
KEY_COLUMNS = ("task_id", "trace_id", "traceid", "case_id", "case", "id", "request")

_VERDICTS = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "success", "correct", "c", "ok"], True),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "failure", "incorrect", "i"], False),
    **dict.fromkeys(["", "-", "na", "n/a", "null", "none", "nan", "unknown", "unscored"], None),
}


class Outcomes:
    """Rows by the value of one column, which names something that each task has."""

    def __init__(self, path: Path, case_by: str | None) -> None:
        self.path = path
        rows = read_sheet(path, [OUTCOME_COLUMNS])
        if not rows:
            raise BadInput(f"{path}: has no rows below its header")
        columns = list(rows[0].cells)
        outcome = next(name for name in OUTCOME_COLUMNS if name in columns)
        preferred = (*KEY_COLUMNS[:3], column_name(case_by or ""), *KEY_COLUMNS[3:], *columns)
        keys = [name for name in preferred if name in columns and name != outcome]
        if not keys:
            raise BadInput(f"{path}: needs a column that names the task, such as trace_id")
        self.column = keys[0]
        self._scores: dict[str, Score] = {}
        self.unmatched: dict[str, int] = {}
        """The lines of the rows that no task has matched so far."""
        for row in rows:
            place, key = f"{path}, line {row.line}", row.cells[self.column]
            score = _score(row.cells[outcome], place)
            if self._scores.setdefault(key, score) != score:
                raise BadInput(
                    f"{place}: line {self.unmatched[key]} gives this {self.column} another outcome"
                )
            self.unmatched.setdefault(key, row.line)

    def find(self, key: str | None) -> Score | None:
        key = key and key.strip()
        if not key or key not in self._scores:
            return None
        self.unmatched.pop(key, None)
        return self._scores[key]


def _score(text: str, place: str) -> Score:
    if text.lower() in _VERDICTS:
        return Score(SCORER, _VERDICTS[text.lower()])
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise BadInput(
            f"{place}: {text[:40]!r} is not an outcome; write pass or fail, true or false, "
            "or a reward from 0 to 1"
        )
    return Score(SCORER, value >= 1 - 1e-6, None if value in (0, 1) else value)
