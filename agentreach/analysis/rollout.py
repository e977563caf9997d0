"""Whether a rollout's candidate has earned the next stage, judged from its traces."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.health import Meter, Metrics
from agentreach.analysis.red_lines import find_red_lines, unchecked_scorers
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.settings import STAGE_SHARES, RedLineSettings, RolloutSettings, Stage
from agentreach.analysis.statistics import share_interval
from agentreach.analysis.tasks import ratio
from agentreach.protocol.shown import Ruling
from agentreach.tracing.store import Row, TraceStore

Advice = Literal["advance", "hold", "roll back"]

EXIT_CODES: dict[Advice, int] = {"advance": 0, "roll back": 1, "hold": 3}
LEAST_TOOL_SUCCESS = 0.5
"""A task ends normally however its tools fare, so completion alone can hide broken ones."""
_COUNTS = """
    SELECT
        count(*) AS tasks, count(*) FILTER (finished) AS finished, count(passed) AS scored,
        count(*) FILTER (completed) AS completed,
        -- A task whose process died never finishes, and must not drop out of the rate unseen.
        count(*) FILTER (status IN ('running', 'diverged')) AS unfinished,
        count(latency_ms) FILTER (finished) AS timed,
        count(*) FILTER (finished AND latency_ms > $most) AS slow,
        min(started_at) AS began
    FROM tasks WHERE $tag IS NULL OR list_contains(tags, $tag)"""


class Check(NamedTuple):
    name: str
    value: str
    required: str
    advice: Advice

    def __str__(self) -> str:
        return f"{self.name}: {self.value}; needs {self.required}."


@dataclass(frozen=True, repr=False)
class RolloutStatus(Result, Ruling):
    html_view = "verdict.rollout"

    name: str
    stage: Stage
    checks: list[Check]
    candidate: Metrics
    live: Metrics
    """The live agent's tasks in the same stage, for comparison."""

    @property
    def advice(self) -> Advice:
        given = (check.advice for check in self.checks)
        return min(given, key=("roll back", "hold", "advance").index)

    @property
    def reasons(self) -> list[str]:
        if self.advice != "advance":
            return [str(check) for check in self.checks if check.advice == self.advice]
        if self.next_stage is None:
            return ["Every check is met at the last stage: the rollout is complete."]
        return [f"Every check is met. Set `rollout.stage` to `{self.next_stage}`."]

    @property
    def next_stage(self) -> Stage | None:
        return dict(pairwise(STAGE_SHARES)).get(self.stage)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.advice]

    @property
    def headline(self) -> str:
        return f"{self.advice.capitalize()}: {self.name} at the stage {self.stage}"

    def __str__(self) -> str:
        table = say.aligned([("Check", "Candidate", "Needs", "Says"), *self.checks])
        return "\n".join([self.headline, *(f"  - {reason}" for reason in self.reasons), "", table])

    def to_json(self) -> dict[str, Any]:
        return {
            "advice": self.advice,
            "reasons": self.reasons,
            "name": self.name,
            "stage": self.stage,
            "next_stage": self.next_stage,
            "checks": self._records(),
            "candidate": asdict(self.candidate),
            "live": asdict(self.live),
        }

    def _records(self) -> list[Row]:
        return [check._asdict() for check in self.checks]


def rollout_status(
    store: TraceStore, settings: RolloutSettings, red_lines: RedLineSettings
) -> RolloutStatus:
    with store.connect():
        rollout = Scope.of_all(store).where(
            "(attributes ->> 'rollout') = $name", name=settings.name
        )
        arms = [
            rollout.where("(attributes ->> 'arm') = $arm", arm=a) for a in ("candidate", "live")
        ]
        # A red line counts from whichever stage it was crossed in.
        crossed = find_red_lines(arms[0], arms[1], red_lines)
        unchecked = unchecked_scorers(arms[0], red_lines)
        now = [arm.where("(attributes ->> 'stage') = $stage", stage=settings.stage) for arm in arms]
        candidate, live = (Meter(arm).overall() for arm in now)
        earned = [Check("Stage", "off", "a stage that reaches users", "hold")]
        if settings.stage != "off":
            earned = list(_Stage(now[0], candidate, settings).checks())
    checks = [Check("Red line", line.deed, "none", "roll back") for line in crossed]
    checks += [Check(f"Red line {name}", "never scored", "a score", "hold") for name in unchecked]
    checks = checks or [Check("Red lines", "none", "none", "advance")]
    return RolloutStatus(settings.name, settings.stage, checks + earned, candidate, live)


class _Stage:
    """A missed threshold holds. It rolls back when chance cannot explain the miss."""

    def __init__(self, scope: Scope, metrics: Metrics, settings: RolloutSettings) -> None:
        self.scope, self.metrics, self.settings = scope, metrics, settings
        self.counts = self._count()
        self.enough = metrics.finished >= settings.min_tasks

    def _count(self, tag: str | None = None) -> Row:
        most = 1000 * self.settings.max_p95_latency_seconds
        return self.scope.rows(_COUNTS, tag=tag, most=most)[0]

    def checks(self) -> Iterator[Check]:
        limits = self.settings
        yield self._days()
        required = f"at least {limits.min_tasks:,}"
        yield Check("Finished tasks", f"{self.metrics.finished:,}", required, _met(self.enough))
        yield self._completion("Completion", self.counts, limits.min_completion)
        for tag in ("simple", "complex"):
            if (tagged := self._count(tag))["tasks"]:
                least = getattr(limits, f"min_completion_{tag}")
                yield self._completion(f"Completion of {tag} tasks", tagged, least)
        yield self._latency()
        yield self._abnormal()
        if (success := self.metrics.tool_success_rate) is not None:
            required = f"at least {say.percent(LEAST_TOOL_SUCCESS)}"
            yield Check(
                "Tool success", say.percent(success), required, _met(success >= LEAST_TOOL_SUCCESS)
            )
        if (budget := limits.max_cost_per_task_usd) is not None:
            cost = self.metrics.cost_per_task_usd
            within = _met(cost is not None and cost <= budget + 1e-12)
            yield Check("Cost a task", say.dollars(cost), f"at most {say.dollars(budget)}", within)

    def _days(self) -> Check:
        now = datetime.now(UTC).replace(tzinfo=None)
        began = self.counts["began"] or now
        days, least = (now - began).total_seconds() / 86400, self.settings.min_days
        shown = f"{int(10 * days) / 10:g}"
        return Check("Days at this stage", shown, f"at least {least:g}", _met(days >= least))

    def _completion(self, name: str, counts: Row, least: float) -> Check:
        finished, completed, unfinished = (
            counts[n] for n in ("finished", "completed", "unfinished")
        )
        value = say.percent(ratio(completed, finished))
        if finished:
            value += f" of {finished:,} ({counts['scored']:,} scored)"
        value += f", and {unfinished:,} unfinished" if unfinished else ""
        met = (ratio(completed, finished + unfinished) or 0) >= least - 1e-12
        advice = self._advice(met, finished - completed, finished, 1 - least)
        return Check(name, value, f"at least {say.percent(least)}", advice)

    def _latency(self) -> Check:
        most, p95 = 1000 * self.settings.max_p95_latency_seconds, self.metrics.p95_latency_ms
        met = p95 is not None and p95 <= most
        advice = self._advice(met, self.counts["slow"], self.counts["timed"], 0.05)
        return Check("P95 latency", say.duration(p95), f"at most {say.duration(most)}", advice)

    def _abnormal(self) -> Check:
        most, rate, count = (
            self.settings.max_abnormal,
            self.metrics.abnormal_rate,
            self.metrics.abnormal,
        )
        met = rate is not None and rate <= most + 1e-12
        advice = self._advice(met, count, max(self.metrics.finished, count), most)
        return Check("Abnormal tasks", say.percent(rate), f"at most {say.percent(most)}", advice)

    def _advice(self, met: bool, bad: int, among: int, allowed_share: float) -> Advice:
        beyond_chance = share_interval({1: bad, 0: among - bad})[0] > allowed_share
        return "roll back" if not met and self.enough and beyond_chance else _met(met)


def _met(met: bool) -> Advice:
    return "advance" if met else "hold"
