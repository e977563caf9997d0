"""The sections of `agentreach.yaml` that shape diffs, verdicts and rollouts."""

from typing import Annotated, Literal

from pydantic import Field

from agentreach.protocol.documents import Document

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Stage = Literal["internal", "shadow", "partial", "all"]

STAGE_SHARES: dict[Stage, float] = {"internal": 0.0, "shadow": 0.05, "partial": 0.2, "all": 1.0}


class RolloutSettings(Document):
    name: str = "rollout"
    """Marks the rollout's tasks, and seeds the split of users."""
    stage: Stage = "internal"
    """In `internal` and `shadow` the candidate's writes are intercepted; later it serves users."""
    internal_users: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = []
    """Users who get the candidate at every stage."""

    @property
    def share(self) -> float:
        """The share of all other users who get the candidate."""
        return STAGE_SHARES[self.stage]


class AnalysisSettings(Document):
    rollout: RolloutSettings = RolloutSettings.model_construct()
