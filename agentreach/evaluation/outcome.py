"""What a replay reports when it returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

lazy import pandas as pd

from agentreach.protocol.shown import Shown
from agentreach.tracing.reading import COUNTED_STATUS
from agentreach.tracing.store import TraceStore


@dataclass(frozen=True)
class Estimate:
    """Made before anything is sent, from the size of the recorded conversations."""

    model_calls: int
    input_tokens: int
    cost_usd: float | None
    """At list prices with no caching. None when the model has no known price."""

    def __str__(self) -> str:
        cost = "price unknown" if self.cost_usd is None else f"${self.cost_usd:,.2f}"
        return f"about {self.model_calls:,} model calls, {self.input_tokens:,} input tokens, {cost}"


@dataclass(frozen=True, repr=False)
class Replayed(Shown):
    html_view = "objects.replayed"

    batch: str
    ran: int
    """Tasks that this call ran, or in a dry run would run."""
    already_done: int
    estimate: Estimate
    stopped: str | None = None
    """Why it stopped early. Calling again goes on from there."""
    dry_run: bool = False
    tasks: int = 0
    """This and the figures below are for the whole batch."""
    passed: int = 0
    failed: int = 0
    diverged: int = 0
    unscored: int = 0
    """Neither passed, failed nor diverged."""
    coverage: float | None = None
    """The share of the tool calls that needed a result and found it in the recording."""
    missing_calls: dict[str, int] = field(default_factory=dict)
    decisions: int = 0
    changed_decisions: int | None = None
    """In a decision replay: how many of the `decisions` chose another action than the recorded."""
    cost_usd: float | None = None
    """What was spent, judges included. None when any of it is unknown."""
    model_failures: int = 0
    first_model_failure: str | None = None

    @property
    def exit_code(self) -> int:
        return 3 if self.stopped or self.model_failures else 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def to_frame(self) -> pd.DataFrame:
        """One row."""
        frame: pd.DataFrame = self._draw("objects.one_row")
        return frame

    @property
    def headline(self) -> str:
        earlier = f" ({self.already_done:,} were already done)" if self.already_done else ""
        tasks = f"{self.ran:,} task{'s' * (self.ran != 1)} into {self.batch!r}{earlier}"
        return f"Would run {tasks}: {self.estimate}." if self.dry_run else f"Ran {tasks}."

    @property
    def warnings(self) -> list[str]:
        lines = []
        if self.missing_calls:
            missing = ", ".join(f"{tool} ({count})" for tool, count in self.missing_calls.items())
            advice = "record them, or allow a stub or a live read"
            lines.append(f"The recording lacks calls to {missing}: {advice}.")
        if self.model_failures:
            lines.append(f"The model failed on {self.model_failures:,}: {self.first_model_failure}")
        if self.stopped:
            lines.append(f"Stopped early: {self.stopped}. Run it again to go on.")
        return lines

    def __repr__(self) -> str:
        lines = [self.headline]
        if self.dry_run:
            return self.headline
        if self.changed_decisions is None:
            counts = ("passed", "failed", "diverged", "unscored")
            lines.append(", ".join(f"{getattr(self, name):,} {name}" for name in counts) + ".")
        else:
            lines.append(f"{self.changed_decisions:,} of {self.decisions:,} decisions changed.")
        if self.coverage is not None:
            lines.append(f"The recording answered {self.coverage:.1%} of the tool calls.")
        if self.cost_usd is not None:
            lines.append(f"Spent ${self.cost_usd:,.4f}.")
        return "\n".join([*lines, *self.warnings])


_TASKS = f"""
SELECT
    count(*) AS tasks,
    count(*) FILTER (passed) AS passed,
    count(*) FILTER (NOT passed) AS failed,
    count(*) FILTER ({COUNTED_STATUS} = 'diverged') AS diverged,
    count(*) FILTER (passed IS NULL AND status != 'diverged') AS unscored,
    count(*) FILTER (error_code = 'ERR_MODEL_FAILED') AS model_failures,
    min(reason) FILTER (error_code = 'ERR_MODEL_FAILED') AS first_model_failure,
    bool_or(attributes ->> 'replay' = 'decisions') AS asks_again
FROM tasks WHERE batch = $batch"""

_STEPS = """
SELECT
    count(*) FILTER (purpose = 'agent') AS decisions,
    CASE WHEN count(cost_usd) = count(purpose) THEN sum(cost_usd) END AS cost_usd,
    count(*) FILTER (answered_by = 'recording') / nullif(count(*) FILTER (
        status = 'missing' OR answered_by IN ('recording', 'stub', 'tool')
    ), 0) AS coverage,
    coalesce(histogram(tool) FILTER (status = 'missing'), MAP {}) AS missing_calls
FROM steps WHERE batch = $batch AND reused IS NOT true"""

# A decision replay puts each new decision at twice the position of the recorded one.
_CHANGED = """
SELECT count(*) AS changed_decisions
FROM tasks
JOIN decisions AS new USING (task_id)
JOIN decisions AS recorded ON recorded.task_id = tasks.parent_task_id
    AND recorded.thread = new.thread AND recorded.position = new.position // 2
WHERE tasks.batch = $batch AND new.batch = $batch AND new.action_hash != recorded.action_hash"""


def describe_batch(traces: TraceStore, batch: str) -> dict[str, Any]:
    with traces.connect():
        figures = (
            traces.rows(_TASKS, {"batch": batch})[0] | traces.rows(_STEPS, {"batch": batch})[0]
        )
        if figures.pop("asks_again"):
            figures |= traces.rows(_CHANGED, {"batch": batch})[0]
    return figures
