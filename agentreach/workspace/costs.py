"""The cost ledger."""

from typing import Any, cast

from agentreach.pricing import PriceList
from agentreach.workspace.base import WorkspaceBase
from agentreach.workspace.settings import read_settings
lazy from agentreach.analysis.cost.change import CostChange, read_change
lazy from agentreach.analysis.cost.report import Cost, read_cost
lazy from agentreach.analysis.cost.selection import Moment, Period, Selection, batch_or_period
lazy from agentreach.analysis.cost.what_if import WhatIf
lazy from agentreach.tracing.ledger.repricing import Repriced, reprice
lazy from agentreach.workspace import Workspace


class Costs(WorkspaceBase):
    def cost(
        self,
        batch: str | None = None,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        task: str | None = None,
        user: str | None = None,
        tag: str | None = None,
        model: str | None = None,
    ) -> Cost:
        """Where the tokens and dollars of a batch went, or else those of all live tasks.

        `since` and `until` choose tasks that started from one moment and before the other.
        """
        selection = Selection(self._unpinned(batch), task=task, user=user, tag=tag, model=model)
        return read_cost(self.traces, self.prices, selection.during(since, until))

    def cost_change(
        self,
        a: str | Period,
        b: str | Period,
        *,
        batch: str | None = None,
        user: str | None = None,
        tag: str | None = None,
    ) -> CostChange:
        """Why the bill moved between two batches, or two periods of `batch` or of live tasks.

        A period is `(since, until)`, `"SINCE..UNTIL"`, a day or a month.
        """
        within = Selection(self._unpinned(batch), user=user, tag=tag)
        with self.traces.connect():
            sides = [batch_or_period(self.traces, self._unpinned(side), within) for side in (a, b)]
            return read_change(self.traces, self.prices, *sides)

    def check_what_if(self, what_if: WhatIf, *, batch: str, **options: Any) -> WhatIf:
        """Ask the model every decision again with the what-if's changes, into a new batch.

        `options` go to `replay_decisions`: `model`, `agent`, `sample`, `max_cost_usd` and so on.
        """
        source, swaps = what_if.swaps(options)
        replay = cast("Workspace", self).replay_decisions(source, batch=batch, **swaps)
        return what_if.checked_by(replay)

    def reprice(self, batch: str | None = None) -> Repriced:
        """Read agentreach.yaml again and apply its prices to what is already recorded.

        A cost that the source recorded stays as it is.
        """
        self.prices = PriceList(read_settings(self.path).prices)
        return reprice(self.traces, self.prices, self._unpinned(batch))

    def _unpinned(self, name: Any) -> Any:
        return cast("Workspace", self).pins.resolve(name) if isinstance(name, str) else name
