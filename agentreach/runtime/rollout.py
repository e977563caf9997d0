"""Send each user to the live agent or the candidate, by the stage of a rollout."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agentreach.protocol.users import ANONYMOUS, User
from agentreach.runtime.run import Runnable
from agentreach.runtime.shadow import Shadow, stable_share


@dataclass(frozen=True)
class Route:
    agent: Runnable
    shadow: Shadow | None = None
    attributes: dict[str, Any] | None = None


@dataclass(frozen=True)
class Rollout:
    """Splits users between two agents.

    Give it to `run` in place of an agent. The stage is set in `agentreach.yaml`.
    """

    live: Runnable
    candidate: Runnable

    def route(
        self, user: User, name: str, stage: str, share: float, internal_users: Collection[str]
    ) -> Route:
        """A user's place is fixed, so whoever has the candidate at 5% still has it at 20%."""
        place = 1 - 1e-9 if user == ANONYMOUS else stable_share(f"{name}/{user.id}")
        chosen = stage != "off" and (user.id in internal_users or place < share)
        if stage in ("internal", "shadow"):
            marks = {"arm": "live", "shadowed": chosen}
        else:
            marks = {"arm": "candidate" if chosen else "live"}
        return self.route_as({"rollout": name, "stage": stage} | marks)

    def route_as(self, marks: dict[str, Any]) -> Route:
        """The route of a task with these attributes. It stays with the agent that began it."""
        if marks.get("arm") == "candidate":
            return Route(self.candidate, None, marks)
        if not marks.get("shadowed"):
            return Route(self.live, None, marks)
        own = {"rollout": marks["rollout"], "stage": marks["stage"], "arm": "candidate"}
        return Route(self.live, Shadow(self.candidate, f"{marks['rollout']}-shadow", 1, own), marks)
