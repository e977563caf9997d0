"""The cost ledger."""

from typing import TYPE_CHECKING

from agentreach.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    from agentreach.analysis.cost.change import CostChange
    from agentreach.analysis.cost.report import Cost
    from agentreach.analysis.cost.selection import Moment, Period


class Costs(WorkspaceBase):
    def cost(
        self,
        batch: str | None = None,
        *,
        since: "Moment | None" = None,
        until: "Moment | None" = None,
        task: str | None = None,
        user: str | None = None,
        tag: str | None = None,
        model: str | None = None,
    ) -> "Cost":
        """Where the tokens and dollars of a batch went, or else those of all live tasks.

        `since` and `until` choose tasks that started from one moment and before the other.
        """
        from agentreach.analysis.cost.report import read_cost
        from agentreach.analysis.cost.selection import Selection

        selection = Selection(batch, task=task, user=user, tag=tag, model=model)
        return read_cost(self.traces, self.prices, selection.during(since, until))

    def cost_change(
        self,
        a: "str | Period",
        b: "str | Period",
        *,
        batch: str | None = None,
        user: str | None = None,
        tag: str | None = None,
    ) -> "CostChange":
        """Why the bill moved between two batches, or two periods of `batch` or of live tasks.

        A period is `(since, until)`, `"SINCE..UNTIL"`, a day or a month.
        """
        from agentreach.analysis.cost.change import read_change
        from agentreach.analysis.cost.selection import Selection, batch_or_period

        within = Selection(batch, user=user, tag=tag)
        with self.traces.connect():
            sides = [batch_or_period(self.traces, side, within) for side in (a, b)]
            return read_change(self.traces, self.prices, *sides)
