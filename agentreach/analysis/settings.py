"""The sections of `agentreach.yaml` that shape diffs, verdicts and rollouts."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from agentreach.protocol.documents import Document, Listed

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Stage = Literal["internal", "shadow", "partial", "all", "off"]

STAGE_SHARES: dict[Stage, float] = {"internal": 0.0, "shadow": 0.05, "partial": 0.2, "all": 1.0}


class DiffSettings(Document):
    ignore_fields: Listed[list[str]] = []
    """Fields of results, arguments and outputs that do not count: `NAME`, `TOOL.PATH` or globs."""
    ignore_patterns: list[str] = []
    """Regular expressions for text that does not count, in messages and instructions."""
    tolerances: dict[str, Amount] = {}
    """By field, how far a shadow's number may be from live's and still agree."""

    @field_validator("ignore_patterns")
    @classmethod
    def _compile(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return patterns


class GateSettings(Document):
    alpha: Annotated[float, Field(ge=1e-9, lt=1)] = 0.05
    """The two-sided level of the test and of the interval."""
    margin: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The drop in pass rate that must be ruled out: 0.05 is five points."""
    flag_increase: Amount = 0.2
    """Steps, cost or latency that grow by more than this share are flagged. Flags do not block."""
    min_pass_rate: Share | None = None
    """Blocks a pass rate below this."""
    max_steps_increase: Amount | None = None
    """Blocks above this: 0.5 allows half as many steps again."""
    max_cost_increase: Amount | None = None
    """In cost per passed task: 0.25 allows a quarter more."""
    max_cost_per_passed_task_usd: Amount | None = None
    """Blocks above this."""
    max_p95_latency_seconds: Amount | None = None
    """Blocks above this."""


class RedLineSettings(Document):
    """What blocks a candidate or rolls it back, however rarely it happens."""

    duplicate_writes: bool = True
    """One write ran twice."""
    denied_calls: bool = True
    """Attempts at a call that the user may not make, unless the baseline made the same attempt."""
    tools: Listed[list[str]] = []
    """Tools that must never be called."""
    scorers: list[str] = []
    """Checks that must never fail."""


class RolloutSettings(Document):
    name: str = "rollout"
    """Marks the rollout's tasks, and seeds the split of users."""
    stage: Stage = "internal"
    """In `internal` and `shadow` the candidate's writes are intercepted; later it serves users.
    `off` gives it to nobody."""
    internal_users: Listed[list[Annotated[str, Field(coerce_numbers_to_str=True)]]] = []
    """Users who get the candidate at every stage."""
    min_days: Amount = 3
    """Since the stage's first task."""
    min_tasks: Annotated[int, Field(ge=1)] = 50
    """With fewer finished tasks, only a red line moves the rollout."""
    min_completion: Share = 0.85
    """For all tasks."""
    min_completion_simple: Share = 0.95
    """For tasks tagged `simple`."""
    min_completion_complex: Share = 0.75
    """For tasks tagged `complex`."""
    max_p95_latency_seconds: Amount = 20
    """The time within which 95% of tasks must end."""
    max_abnormal: Share = 0.005
    """The share of tasks that may be abnormal, as `health` counts them."""
    max_cost_per_task_usd: Amount | None = None
    """The budget."""

    @property
    def share(self) -> float:
        """The share of all other users who get the candidate."""
        return STAGE_SHARES.get(self.stage, 0.0)


class AnalysisSettings(Document):
    diff: DiffSettings = DiffSettings.model_construct()
    gate: GateSettings = GateSettings.model_construct()
    red_lines: RedLineSettings = RedLineSettings.model_construct()
    rollout: RolloutSettings = RolloutSettings.model_construct()
