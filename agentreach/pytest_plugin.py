"""Make a test of each case: `pytest --agentreach-agent module:attribute cases/`."""

import secrets
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

import agentreach as ar
lazy from agentreach.evaluation.case_sets import SUFFIXES

_REPLAY = pytest.StashKey["_Replay"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("agentreach")
    for name, help in (
        ("agent", "Test this agent (module:attribute) on each case file that is collected."),
        ("workspace", "The workspace's folder; by default pytest's root."),
        ("batch", "The batch to record into, which is started again; by default a dated one."),
    ):
        group.addoption(f"--agentreach-{name}", help=help)
        parser.addini(f"agentreach_{name}", help)


def _option(config: pytest.Config, name: str) -> Any:
    return config.getoption(f"agentreach_{name}") or config.getini(f"agentreach_{name}")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not _option(parent.config, "agent"):
        return None
    replay = parent.config.stash.setdefault(_REPLAY, _Replay(parent.config))
    is_in_cases = file_path.is_relative_to(replay.ws.path / "cases")
    is_data = file_path.suffix.lower() in SUFFIXES and not file_path.name.startswith((".", "~$"))
    if is_data and (is_in_cases or parent.session.isinitpath(file_path)):
        return CaseFile.from_parent(parent, path=file_path)
    return None


class _Replay:
    """Replays all the selected cases together when the first of them is due."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._problems: dict[str, str] = {}

    @cached_property
    def ws(self) -> ar.Workspace:
        return ar.Workspace(_option(self._config, "workspace") or self._config.rootpath)

    @cached_property
    def batch(self) -> str:
        dated = f"pytest-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        name = _option(self._config, "batch") or dated
        # Workers of pytest-xdist must not start each other's batch again.
        worker = getattr(self._config, "workerinput", {}).get("workerid")
        return f"{name}-{worker}" if worker else str(name)

    def problem(self, item: CaseItem) -> str:
        if item.case.id not in self._problems:
            alone = hasattr(self._config, "workerinput")
            items = [item] if alone else item.session.items
            self._run([each.case for each in items if isinstance(each, CaseItem)])
        return self._problems[item.case.id]

    def _run(self, cases: list[ar.Case]) -> None:
        agent, first = _option(self._config, "agent"), not self._problems
        self.ws.replay(agent, cases, batch=self.batch, replace=first, progress=False)
        self._problems = dict.fromkeys((case.id for case in cases), "it was not run")
        for task in self.ws.traces.rows(_PROBLEMS, {"batch": self.batch}):
            unknown = "diverged" if task["status"] == "diverged" else "unscored"
            verdict = unknown if task["passed"] is None else "failed"
            heading = f"{verdict} (task {task['task_id']} in batch {self.batch})"
            self._problems[task["case_id"]] = "" if task["passed"] else f"{heading}\n{task['why']}"


_PROBLEMS = """
SELECT case_id, task_id, status, tasks.passed,
    string_agg(scorer || ': ' || coalesce(detail, ''), chr(10))
        FILTER (scores.passed IS NOT true) AS why
FROM tasks LEFT JOIN scores USING (task_id) WHERE tasks.batch = $batch GROUP BY ALL"""


class CaseFile(pytest.File):
    def collect(self) -> Iterator[CaseItem]:
        try:
            cases = self.config.stash[_REPLAY].ws.cases(self.path)
        except ar.BadInput as error:
            raise self.CollectError(str(error)) from None
        for case in cases:
            yield CaseItem.from_parent(self, name=case.id, case=case)


class CaseItem(pytest.Item):
    def __init__(self, *, case: ar.Case, **options: Any) -> None:
        super().__init__(**options)
        self.case = case
        self.extra_keyword_matches.update(case.tags)

    def runtest(self) -> None:
        try:
            problem = self.config.stash[_REPLAY].problem(self)
        except ar.AgentreachError as error:
            problem = str(error)
        if problem:
            pytest.fail(problem, pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"case {self.name}"
