"""Give each run the case that a user's attribute names, and the outcome from a user's sheet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentreach.formats.outcomes import Outcomes
from agentreach.formats.runs import Run, Score
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.sheets import column_name

_MOST_SUGGESTED_NAMES = 1000


class Labelling:
    def __init__(self, case_by: str | None, outcomes: Path | None) -> None:
        self.case_by = case_by
        self.joined = 0
        """The runs that have an outcome."""
        self._outcomes = Outcomes(outcomes, case_by) if outcomes else None
        self._names: set[str] = set()
        self._runs = self._caseless = 0

    def apply(self, run: Run, task_id: str) -> tuple[Score | None, list[str]]:
        """Set the run's case, and find its outcome and tags."""
        if not (self.case_by or self._outcomes):
            return None, []
        self._runs += 1
        own = {name: v for name, v in (run.attributes | run.fields).items() if v is not None}
        labels = {"task_id": task_id, **run.labels(), **own}
        if self.case_by and (case_id := self._label(labels, self.case_by)):
            labels["case_id"] = run.fields["case_id"] = case_id
        elif self.case_by:
            self._caseless += 1
        if not self._outcomes:
            return None, []
        labels["request"] = run.request
        score, tags = self._outcomes.find(lambda name: self._label(labels, name))
        self.joined += score is not None
        return score, tags

    def _label(self, labels: dict[str, Any], name: str) -> str | None:
        """A value by its name or, failing that, by the end of its dotted name."""
        if labels.get(name) is not None:
            return str(labels[name])
        if len(self._names) < _MOST_SUGGESTED_NAMES:
            self._names.update(labels)
        ending = f".{column_name(name)}"
        for key, value in labels.items():
            if value is not None and f".{column_name(key)}".endswith(ending):
                return str(value)
        return None

    def misses(self) -> Iterator[str]:
        """A warning for what matched only in part. What matched nothing is bad input."""
        if (case_by := self.case_by) and self._caseless:
            if self._caseless == self._runs:
                raise BadInput(f"no task has {case_by!r}; {suggest(case_by, sorted(self._names))}")
            yield (
                f"{self._caseless:,} task(s) have no {case_by!r}, "
                "so they pair by their own case id or request"
            )
        if outcomes := self._outcomes:
            if not self.joined:
                columns = " or ".join(map(repr, outcomes.columns))
                raise BadInput(f"{outcomes.path}: no value of {columns} matches a task")
            if lines := list(outcomes.unmatched.values()):
                yield (
                    f"{len(lines):,} row(s) of {outcomes.path} match no task, "
                    f"the first on line {lines[0]}"
                )
            if missing := self._runs - self.joined:
                yield f"{missing:,} task(s) have no row in {outcomes.path}"
