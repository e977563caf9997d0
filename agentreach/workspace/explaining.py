"""Summaries, diffs, verdicts and failures. Wherever a batch is named, a pin will do."""

from typing import Any

from agentreach.protocol.documents import Document, validate
from agentreach.workspace.base import WorkspaceBase
lazy from agentreach.analysis.diff.comparison import Diff, compare
lazy from agentreach.analysis.failures import Failures, find_failures
lazy from agentreach.analysis.health import Breakdown, Health, measure_health
lazy from agentreach.analysis.pins import Pins
lazy from agentreach.analysis.rollout import RolloutStatus, rollout_status
lazy from agentreach.analysis.shadow import ShadowDiff, compare_shadow
lazy from agentreach.analysis.summary import Batches, Summary, list_batches, summarise
lazy from agentreach.analysis.verdict import Verdict, judge


def _overridden[Section: Document](section: Section, options: dict[str, Any]) -> Section:
    given = {name: value for name, value in options.items() if value is not None}
    return validate(type(section), dict(section) | given, "the options") if given else section


class Explaining(WorkspaceBase):
    @property
    def pins(self) -> Pins:
        return Pins(self.path, self.traces)

    def pin(self, batch: str, name: str) -> dict[str, str]:
        """Let `name` stand for a batch, until it is pinned to another. Returns all pins."""
        return self.pins.pin(batch, name)

    def unpin(self, name: str) -> dict[str, str]:
        """Remove a pin. The batch stays. Returns the remaining pins."""
        return self.pins.unpin(name)

    def batches(self) -> Batches:
        """The batches in the workspace."""
        return list_batches(self.traces, self.pins.read())

    def summary(self, batch: str) -> Summary:
        """A batch's pass rate, pass^k, steps, tokens, cost and latency."""
        return summarise(self.traces, self.pins.resolve(batch))

    def diff(self, a: str, b: str, **options: Any) -> Diff:
        """What the candidate `b` does differently from the baseline `a`, and why.

        `options` override the `diff` settings: `ignore_fields`, `ignore_patterns`.
        """
        a, b = map(self.pins.resolve, (a, b))
        return compare(self.traces, a, b, _overridden(self.settings.diff, options))

    def gate(self, a: str, b: str, **options: Any) -> Verdict:
        """Judge the candidate `b` against the baseline `a`. The result is true only for `ship`.

        `options` override the `gate` settings: `margin`, `alpha`, `max_cost_increase` and so on.
        """
        a, b = map(self.pins.resolve, (a, b))
        settings = _overridden(self.settings.gate, options)
        return judge(self.traces, a, b, settings, self.settings.red_lines)

    def failures(self, batch: str) -> Failures:
        """Each failed task, put down to the model, a tool or the orchestration."""
        return find_failures(self.traces, self.pins.resolve(batch))

    def health(self, batch: str, by: Breakdown = "tool") -> Health:
        """The headline metrics by `tool`, `tag`, `version`, `hour` of the week, `day` or `time`."""
        return measure_health(self.traces, self.pins.resolve(batch), by)

    def shadow_diff(self, live: str = "live", shadow: str = "shadow", **options: Any) -> ShadowDiff:
        """How a shadow's writes, calls and outputs compare with live's.

        `options` override the `diff` settings: `ignore_fields`, `ignore_patterns`, `tolerances`.
        """
        live, shadow = map(self.pins.resolve, (live, shadow))
        return compare_shadow(self.traces, live, shadow, _overridden(self.settings.diff, options))

    def rollout_status(self, **options: Any) -> RolloutStatus:
        """Advance, hold or roll back. `options` override the `rollout` settings."""
        settings = _overridden(self.settings.rollout, options)
        return rollout_status(self.traces, settings, self.settings.red_lines)
