"""Benchmarks number their tasks alike, and task 1 of one is no repeat of task 1 of another."""

from collections.abc import Callable
from functools import cache

from agentreach.formats.runs import Run


class SeveralSuites(Exception):
    """The import has to start again, with the suite in every new case id."""


class Suites:
    """A case id stays as its benchmark gives it, unless the batch holds several benchmarks."""

    def __init__(self, read_stored: Callable[[], dict[str, bool]], several: bool) -> None:
        self._stored = cache(read_stored)
        """The batch's suites, and whether their case ids name them."""
        self._several = several
        self._first: str | None = None

    def qualify(self, run: Run) -> None:
        if not run.suite:
            return
        run.attributes["suite"] = run.suite
        several = self._several or bool(self._stored())
        if self._stored().get(run.suite, several):
            run.fields["case_id"] = f"{run.suite}/{run.fields['case_id']}"
        elif not several:
            if self._first not in (None, run.suite):
                raise SeveralSuites
            self._first = run.suite
