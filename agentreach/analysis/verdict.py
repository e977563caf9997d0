"""May the candidate ship? Only if the evidence rules out a real drop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

lazy from plotly.graph_objects import Figure

from agentreach.analysis import statistics
from agentreach.analysis import wording as say
from agentreach.analysis.pairing import Pairing
from agentreach.analysis.red_lines import (
    RedLine,
    effects_are_known,
    find_red_lines,
    unchecked_scorers,
)
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.settings import GateSettings, RedLineSettings
from agentreach.analysis.summary import PassRate
from agentreach.analysis.tasks import Effort, ratio
from agentreach.analysis.unrecorded import Unrecorded, find_unrecorded
from agentreach.protocol.shown import Ruling
from agentreach.tracing.store import Row, TraceStore

Decision = Literal["ship", "block", "inconclusive"]

EXIT_CODES: dict[Decision, int] = {"ship": 0, "block": 1, "inconclusive": 3}
NOTICEABLE_MS = 100


class Finding(NamedTuple):
    """What one rule of the gate says."""

    rule: str
    decision: Decision
    reason: str


class Figures(NamedTuple):
    """One measure of both sides."""

    label: str
    a: float | None
    b: float | None
    show: Callable[[float | None], str]

    @property
    def increase(self) -> float | None:
        if self.a is None or self.b is None:
            return None
        return self.b / self.a - 1 if self.a else None if self.b else 0.0

    def cells(self) -> tuple[str, str, str, str]:
        change = "" if self.increase is None else say.percent(self.increase, signed=True)
        return self.label, self.show(self.a), self.show(self.b), change


def effort_figures(a: Effort, b: Effort) -> dict[str, Figures]:
    measures = {
        "steps_per_task": ("Steps a task", say.number),
        "input_tokens_per_task": ("Input tokens a task", say.number),
        "cost_per_task_usd": ("Cost a task", say.dollars),
        "cost_per_passed_task_usd": ("Cost per passed task", say.dollars),
        "median_latency_ms": ("Median latency", say.duration),
        "p95_latency_ms": ("P95 latency", say.duration),
    }
    return {
        name: Figures(label, getattr(a, name), getattr(b, name), show)
        for name, (label, show) in measures.items()
    }


@dataclass(frozen=True, repr=False)
class Verdict(Result, Ruling):
    """Ship, block or inconclusive, with the reasons. Figures are over the cases both scored."""

    html_view = "verdict.verdict"

    pairing: Pairing
    settings: GateSettings
    red_lines: Sequence[RedLine] = ()
    unchecked_scorers: Sequence[str] = ()
    unchecked_writes: bool = False
    unrecorded: Sequence[Unrecorded] = ()

    @property
    def verdict(self) -> Decision:
        decisions = {finding.decision for finding in self.findings}
        return min(decisions, key=("block", "inconclusive", "ship").index)

    @property
    def reasons(self) -> list[str]:
        return [finding.reason for finding in self.findings if finding.decision == self.verdict]

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @cached_property
    def findings(self) -> list[Finding]:
        crossed = [Finding("red lines", "block", str(line)) for line in self.red_lines]
        if self.unchecked_scorers:
            reason = (
                f"`red_lines.scorers` cannot be checked: no task of {self.pairing.b} was scored by "
                f"{say.listed(self.unchecked_scorers)}."
            )
            crossed.append(Finding("red lines", "inconclusive", reason))
        return [*crossed, *self._critical(), self._pass_rate(), *self._gaps(), *self._limits()]

    @property
    def difference(self) -> float | None:
        """The mean change in a case's pass rate."""
        return statistics.mean(self.pairing.changes) if self.pairing.scored else None

    @cached_property
    def interval(self) -> statistics.Interval:
        return statistics.difference_interval(self.pairing.changes, self.settings.alpha)

    @property
    def coverage(self) -> float:
        """The share of all cases that have an outcome on both sides."""
        return ratio(self.pairing.scored, self.pairing.cases) or 0.0

    @cached_property
    def pass_rates(self) -> tuple[PassRate, PassRate]:
        return self.pairing.pass_rates(self.settings.alpha)

    @cached_property
    def figures(self) -> dict[str, Figures]:
        return effort_figures(*self.pairing.efforts)

    @cached_property
    def more_cases(self) -> int | None:
        """About how many more scored cases would settle the pass rate, if it is open."""
        changes, alpha = self.pairing.changes, self.settings.alpha
        if self._rules_out_drop(changes) or statistics.is_significant_drop(changes, alpha):
            return None
        return statistics.cases_to_settle(changes, self.settings.margin, alpha)

    def _rules_out_drop(self, changes: statistics.Sample) -> bool:
        return statistics.rules_out_drop(changes, self.settings.margin, self.settings.alpha)

    @property
    def _margin(self) -> str:
        return f"{100 * self.settings.margin:g} points"

    @property
    def interval_text(self) -> str:
        low, high = map(say.points, self.interval)
        return f"{say.percent(1 - self.settings.alpha)} interval {low} to {high}"

    def _pass_rate(self) -> Finding:
        counts, changes = self.pairing.counts, self.pairing.changes
        more = ""
        if self.more_cases:
            proviso = ", if every case had an outcome" if self.gaps else ""
            more = f" About {say.counted(self.more_cases, 'more case')} would settle it{proviso}."
        if self.difference is None:
            none = "has an outcome in both" if self.pairing.common else "is in both"
            return Finding("pass rate", "inconclusive", f"No case {none} batches.{more}")
        evidence = (
            f"{say.points(self.difference)} points ({self.interval_text}; {counts['fixed']:,} "
            f"fixed, {counts['broken']:,} broken, {say.p_value(self.pairing.p_value)})"
        )
        if statistics.is_significant_drop(changes, self.settings.alpha):
            return Finding("pass rate", "block", f"The pass rate fell significantly: {evidence}.")
        drop = f"A drop of more than {self._margin}"
        if self._rules_out_drop(changes):
            return Finding("pass rate", "ship", f"{drop} is ruled out: {evidence}.")
        return Finding("pass rate", "inconclusive", f"{drop} is not ruled out: {evidence}.{more}")

    def _critical(self) -> Iterator[Finding]:
        critical = self.pairing.total(lambda case: case.critical)
        broken = self.pairing.ids(lambda case: case.critical and case.outcome == "broken")
        doubtful = self.pairing.ids(
            lambda case: case.critical and case.outcome != "broken" and case.worst_change < -1e-9
        )
        if broken:
            reason = f"{say.counted(len(broken), 'critical case')} broke: {say.listed(broken)}."
            yield Finding("critical cases", "block", reason)
        if doubtful:
            reason = (
                f"{say.counted(len(doubtful), 'critical case')} could have broken unseen, for "
                f"want of an outcome: {say.listed(doubtful)}."
            )
            yield Finding("critical cases", "inconclusive", reason)
        if critical and not (broken or doubtful):
            reason = f"No critical case broke, of {critical:,}."
            yield Finding("critical cases", "ship", reason)

    @cached_property
    def gaps(self) -> str:
        """What has no outcome, in words. Empty if everything has one."""
        total = self.pairing.total
        diverged = total(lambda case: case.outcome != "missing" and case.diverged)
        blank = total(
            lambda c: c.outcome != "missing" and c.tasks_a + c.tasks_b - c.scored_a - c.scored_b
        )
        kinds = (
            (total(lambda case: not case.tasks_b), "case", "missing from the candidate"),
            (total(lambda case: not case.tasks_a), "case", "missing from the baseline"),
            (diverged, "task", "diverged from the recording"),
            (blank - diverged, "task", "unscored"),
        )
        return ", ".join(f"{say.counted(n, noun)} {what}" for n, noun, what in kinds if n)

    @cached_property
    def _gaps_matter(self) -> bool:
        """Whether a rule would not be met if each unknown outcome were the worst."""
        worst, total = self.pairing.sample(lambda case: case.worst_change), self.pairing.total
        lowest = ratio(total(lambda case: case.passed_b), total(lambda case: case.tasks_b or 1))
        return bool(self.gaps) and (
            not self._rules_out_drop(worst)
            or statistics.is_significant_drop(worst, self.settings.alpha)
            or (lowest or 0) < (self.settings.min_pass_rate or 0)
        )

    def _gaps(self) -> Iterator[Finding]:
        if not self.gaps:
            return
        known = f"{self.pairing.scored:,} of {self.pairing.cases:,} cases scored on both sides"
        if self._gaps_matter:
            reason = f"{known} ({self.gaps}). The rest could change the answer."
            yield Finding("coverage", "inconclusive", reason)
        else:
            reason = f"{known} ({self.gaps}). Even at their worst the rest change nothing."
            yield Finding("coverage", "ship", reason)

    def _limits(self) -> Iterator[Finding]:
        cost, latency = self.figures["cost_per_passed_task_usd"], self.figures["p95_latency_ms"]
        limited: dict[str, tuple[str, float | None, Callable[[float], str]]] = {
            "min_pass_rate": ("The pass rate", self.pass_rates[1].rate, say.percent),
            "max_steps_increase": (
                "The growth in steps",
                self.figures["steps_per_task"].increase,
                say.percent,
            ),
            "max_cost_increase": ("The growth in cost per passed task", cost.increase, say.percent),
            "max_cost_per_passed_task_usd": (cost.label, cost.b, say.dollars),
            "max_p95_latency_seconds": (
                latency.label,
                ratio(latency.b, 1000),
                lambda seconds: say.duration(1000 * seconds),
            ),
        }
        for name, (label, value, show) in limited.items():
            if (limit := getattr(self.settings, name)) is None:
                continue
            if value is None:
                reason = f"{label} is unknown, so `{name}` cannot be checked."
                yield Finding(name, "inconclusive", reason)
                continue
            past = (limit - value if name.startswith("min") else value - limit) > 1e-12
            reason = (
                f"{label} is {show(value)}, {'past' if past else 'within'} "
                f"the limit of {show(limit)} (`{name}`)."
            )
            yield Finding(name, "block" if past else "ship", reason)

    @cached_property
    def flags(self) -> list[str]:
        """What a reader should weigh, although it does not decide the verdict."""
        flags = []
        if self.pairing.a == self.pairing.b:
            flags.append("The batch was compared with itself.")
        if all(side.rate == 0 for side in self.pass_rates):
            flags.append("No case passes in either batch, so the pass rate could not fall.")
        if self.unchecked_writes:
            flags.append(
                "`duplicate_writes` cannot be checked: the traces do not say which tools write."
            )
        flags += map(str, self.unrecorded)
        for figure in self._watched():
            if (figure.increase or 0) > self.settings.flag_increase:
                label, before, after, change = figure.cells()
                flags.append(f"{label} rose from {before} to {after} ({change}).")
        if flaky := self.pass_rates[1].flaky_cases:
            flags.append(
                f"The candidate is flaky on {say.counted(len(flaky), 'case')} (the baseline on "
                f"{len(self.pass_rates[0].flaky_cases):,}): {say.listed(flaky)}."
            )
        return flags

    def _watched(self) -> Iterator[Figures]:
        yield self.figures["steps_per_task"]
        spending = ("cost_per_passed_task_usd", "cost_per_task_usd", "input_tokens_per_task")
        grown = (self.figures[name] for name in spending)
        yield from [f for f in grown if (f.increase or 0) > self.settings.flag_increase][:1]
        latency = self.figures["p95_latency_ms"]
        if (latency.b or 0) - (latency.a or 0) > NOTICEABLE_MS:
            yield latency

    def lines(self) -> list[tuple[str, ...]]:
        """The figures of both sides, under a header."""
        a, b = self.pass_rates
        change = "" if self.difference is None else f"{say.points(self.difference)} points"
        lines: list[tuple[str, ...]] = [
            ("", self.pairing.a, self.pairing.b, "Change"),
            ("Pass rate", say.percent(a.rate), say.percent(b.rate), change),
        ]
        if (k := min(len(a.hat_k), len(b.hat_k))) > 1:
            change = f"{say.points(b.hat_k[k] - a.hat_k[k])} points"
            lines.append((f"pass^{k}", say.percent(a.hat_k[k]), say.percent(b.hat_k[k]), change))
        shown = ("steps_per_task", "cost_per_passed_task_usd", "p95_latency_ms")
        return lines + [self.figures[name].cells() for name in shown]

    @property
    def headline(self) -> str:
        return f"{self.verdict.capitalize()}: {self.pairing.b} against {self.pairing.a}"

    @property
    def other_findings(self) -> list[str]:
        """Doubts that a block overrides, and then the flags."""
        doubts = [f.reason for f in self.findings if f.decision not in (self.verdict, "ship")]
        return doubts + self.flags

    @property
    def in_favour(self) -> list[str]:
        """The rules that are met, when others stand in the way."""
        return [f.reason for f in self.findings if f.decision == "ship" != self.verdict]

    def __str__(self) -> str:
        return "\n".join(
            [
                self.headline,
                *(f"  - {reason}" for reason in self.reasons),
                *(f"  ! {remark}" for remark in self.other_findings),
                *(f"  + {reason}" for reason in self.in_favour),
                "",
                say.aligned(self.lines()),
                *["", say.SYNTHETIC] * self.pairing.synthetic,
            ]
        )

    def to_json(self) -> dict[str, Any]:
        def side(index: int, name: str) -> Row:
            rate = self.pass_rates[index]
            return {
                "pass_rate": rate.rate,
                "pass_hat_k": {str(k): value for k, value in rate.hat_k.items()},
                "flaky_cases": rate.flaky_cases,
                **{key: getattr(figure, name) for key, figure in self.figures.items()},
            }

        return {
            "verdict": self.verdict,
            "reasons": self.reasons,
            "flags": self.flags,
            **self.pairing.to_json(),
            "difference": self.difference,
            "interval": list(self.interval),
            "alpha": self.settings.alpha,
            "margin": self.settings.margin,
            "coverage": self.coverage,
            "more_cases": self.more_cases,
            "findings": self._records(),
            "baseline": side(0, "a"),
            "candidate": side(1, "b"),
        }

    def _records(self) -> list[Row]:
        return [finding._asdict() for finding in self.findings]

    def to_markdown(self) -> str:
        """A comment for a pull request."""
        return str(self._draw("verdict_files.markdown"))

    def to_junit(self) -> str:
        """JUnit XML: a suite of the gate's rules, and a suite of the cases."""
        return str(self._draw("verdict_files.junit"))

    def chart(self) -> Figure:
        """The change in pass rate with its interval, beside the margin."""
        return self._draw("charts.difference")


def judge(
    store: TraceStore, a: str, b: str, settings: GateSettings, red_lines: RedLineSettings
) -> Verdict:
    with store.connect():
        baseline, candidate = (Scope.of_batches(store, batch) for batch in (a, b))
        return Verdict(
            Pairing.read(Scope.of_batches(store, a, b), a, b),
            settings,
            find_red_lines(candidate, baseline, red_lines),
            unchecked_scorers(candidate, red_lines),
            red_lines.duplicate_writes and not effects_are_known(candidate),
            find_unrecorded(candidate),
        )
