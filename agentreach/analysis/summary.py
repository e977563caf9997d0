"""One batch in figures, and the list of batches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.statistics import Interval, pass_hat_k, share_interval
from agentreach.analysis.tasks import Effort, ratio, total
from agentreach.tracing.store import Row, TraceStore

Tallies = Mapping[tuple[int, int], int]
"""How many cases have each number of passes and of scored tries."""


@dataclass(frozen=True)
class PassRate:
    """The outcomes of some tasks. Rates are over the scored ones."""

    passed: int
    scored: int
    rate: float | None
    interval: Interval | None
    hat_k: dict[int, float]
    flaky_cases: list[str]

    @classmethod
    def of(cls, tallies: Tallies, flaky: Sequence[str] = (), alpha: float = 0.05) -> PassRate:
        passed, scored = (sum(t[part] * cases for t, cases in tallies.items()) for part in (0, 1))
        interval = _clustered_interval(tallies, scored, alpha) if scored else None
        return cls(passed, scored, ratio(passed, scored), interval, pass_hat_k(tallies), [*flaky])

    @property
    def range(self) -> str:
        return " to ".join(map(say.percent, self.interval or ()))


def _clustered_interval(tallies: Tallies, scored: int, alpha: float) -> Interval:
    # Each case weighs as its tries do, and all together as Kish's effective number of cases.
    weight = scored / sum(cases * tries**2 for (_, tries), cases in tallies.items())
    sample: defaultdict[float, float] = defaultdict(float)
    for (passes, tries), cases in tallies.items():
        if tries:
            sample[passes / tries] += weight * tries * cases
    return share_interval(sample, alpha)


@dataclass(frozen=True, repr=False)
class Summary(Result):
    """A batch's outcomes and totals. None means unknown."""

    html_view = "summary.summary"

    batch: str
    tasks: int
    cases: int
    passed: int
    failed: int
    unscored: int
    """Tasks with no outcome. Diverged and unfinished tasks are among them."""
    diverged: int
    statuses: dict[str, int]
    pass_rate: float | None
    pass_rate_interval: Interval | None
    pass_hat_k: dict[int, float]
    flaky_cases: list[str]
    model_calls: int
    tool_calls: int
    tool_calls_by_name: dict[str, int]
    input_tokens: int | None
    cached_input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    """What was spent."""
    notional_cost_usd: float | None
    """What the answers that were reused from earlier tasks would have cost."""
    unpriced_calls: int
    models: list[str]
    synthetic: bool
    effort: Effort

    def to_json(self) -> dict[str, Any]:
        figures = {field.name: getattr(self, field.name) for field in fields(self)}
        del figures["effort"]
        figures["pass_hat_k"] = {str(k): value for k, value in self.pass_hat_k.items()}
        return figures | self.effort.to_json()

    def _records(self) -> list[Row]:
        flat = {k: v for k, v in self.to_json().items() if not isinstance(v, dict | list | tuple)}
        return [flat | {f"pass^{k}": value for k, value in self.pass_hat_k.items()}]

    def lines(self) -> list[tuple[str, str, str]]:
        """The headline figures, each with its label and a remark."""
        scored = f"{self.passed + self.failed:,} of {self.tasks:,} scored"
        if self.pass_rate_interval:
            scored += "; 95% interval " + " to ".join(map(say.percent, self.pass_rate_interval))
        states = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
        cost = f"{say.dollars(ratio(self.cost_usd, self.tasks))} a task"
        if self.cost_usd is None:
            cost = f"{self.unpriced_calls:,} model calls have no token count or no price"
        if self.notional_cost_usd:
            cost += (
                f"; reused answers worth {say.dollars(self.notional_cost_usd)} were not paid for"
            )
        calls = f"{self.model_calls:,} decisions, {self.tool_calls:,} tool calls"
        cached = f"cached {say.number(self.cached_input_tokens)}"
        tokens = f"{cached}; output {say.number(self.output_tokens)}"
        median = f"median {say.duration(self.effort.median_latency_ms)}"
        lines = [
            ("Pass rate", say.percent(self.pass_rate), scored),
            ("Tasks", f"{self.tasks:,}", f"{say.counted(self.cases, 'case')}; {states}"),
            ("Steps a task", say.number(self.effort.steps_per_task), calls),
            ("Input tokens", say.number(self.input_tokens), tokens),
            ("Cost", say.dollars(self.cost_usd), cost),
            ("P95 latency", say.duration(self.effort.p95_latency_ms), median),
        ]
        if (k := len(self.pass_hat_k)) > 1:
            series = ", ".join(f"{value:.3f}" for value in self.pass_hat_k.values())
            flaky = f"pass^1..{k} = {series}; {say.counted(len(self.flaky_cases), 'flaky case')}"
            lines.insert(1, (f"pass^{k}", say.percent(self.pass_hat_k[k]), flaky))
        return lines

    def __str__(self) -> str:
        title = self.batch + (f" ({', '.join(self.models[:3])})" if self.models else "")
        return "\n".join([title, say.aligned(self.lines()), *[say.SYNTHETIC] * self.synthetic])


_SPEND = """
    SELECT
        count(*) FILTER (NOT reused AND cost_usd IS NULL) AS unpriced,
        coalesce(sum(cost_usd) FILTER (NOT reused), 0) AS spent,
        CASE WHEN count(*) FILTER (reused AND cost_usd IS NULL) = 0
            THEN coalesce(sum(cost_usd) FILTER (reused), 0) END AS notional
    FROM decisions WHERE purpose <> 'judge'"""
_CALLS = "SELECT coalesce(tool, ''), count(*) FROM tool_calls GROUP BY tool ORDER BY 2 DESC, tool"
_STATUSES = "SELECT status, count(*) FROM tasks GROUP BY status ORDER BY 2 DESC, min(case_id)"
_TALLIES = """
    SELECT passes, tries, count(*), list(case_id) FILTER (passes NOT IN (0, tries)) FROM (
        SELECT case_id, count(*) FILTER (passed) AS passes, count(passed) AS tries
        FROM tasks GROUP BY case_id
    ) GROUP BY ALL ORDER BY passes, tries"""
_TOKENS = ("input_tokens", "cached_input_tokens", "output_tokens")
_TOTALS = f"""
    SELECT
        sum(model_calls) AS model_calls, sum(tool_calls) AS tool_calls,
        {", ".join(f"{total(name)} AS {name}" for name in _TOKENS)},
        list(DISTINCT model) AS models, bool_or(synthetic) AS synthetic, {Effort.columns()}
    FROM tasks"""


def summarise(store: TraceStore, batch: str) -> Summary:
    with store.connect():
        scope = Scope.of_batches(store, batch)
        (totals,), (spend,) = scope.rows(_TOTALS), scope.rows(_SPEND)
        calls, statuses = (dict(scope.read(query)) for query in (_CALLS, _STATUSES))
        found = scope.read(_TALLIES)
    tallies = {(passes, tries): cases for passes, tries, cases, _ in found}
    outcomes = PassRate.of(tallies, sorted(case for row in found for case in row[3] or ()))
    return Summary(
        batch=batch,
        tasks=scope.tasks,
        cases=sum(tallies.values()),
        passed=outcomes.passed,
        failed=outcomes.scored - outcomes.passed,
        unscored=scope.tasks - outcomes.scored,
        diverged=statuses.get("diverged", 0),
        statuses=statuses,
        pass_rate=outcomes.rate,
        pass_rate_interval=outcomes.interval,
        pass_hat_k=outcomes.hat_k,
        flaky_cases=outcomes.flaky_cases,
        tool_calls_by_name=calls,
        cost_usd=spend["spent"] if totals["model_calls"] and not spend["unpriced"] else None,
        notional_cost_usd=spend["notional"],
        unpriced_calls=spend["unpriced"],
        models=sorted(filter(None, totals["models"])),
        effort=Effort.of(totals),
        **{name: totals[name] for name in ("model_calls", "tool_calls", "synthetic", *_TOKENS)},
    )


@dataclass(frozen=True, repr=False)
class Batches(Result):
    """The workspace's batches, the most recently changed first."""

    html_view = "summary.batches"

    rows: list[Row]

    @property
    def names(self) -> list[str]:
        return [row["batch"] for row in self.rows]

    def __contains__(self, name: str) -> bool:
        """Whether a batch or a pin has this name."""
        return any(name in (row["batch"], *row["pinned_as"]) for row in self.rows)

    def to_json(self) -> list[Row]:
        return self.rows

    def _records(self) -> list[Row]:
        return self.rows

    def lines(self) -> list[tuple[str, ...]]:
        header = ("Batch", "Pinned as", "Model", "Latest (UTC)", "Tasks", "Scored", "Pass rate")
        rows = [
            (
                row["batch"],
                ", ".join(row["pinned_as"]),
                say.shortened(", ".join(row["models"]), 40),
                f"{row['latest']:%Y-%m-%d %H:%M}" if row["latest"] else "",
                f"{row['tasks']:,}",
                f"{row['scored']:,}",
                say.percent(row["pass_rate"]),
            )
            for row in self.rows
        ]
        return [header, *rows]

    def __str__(self) -> str:
        return say.aligned(self.lines()) if self.rows else NO_BATCHES


NO_BATCHES = "No batches yet. Try `agentreach demo`, or `agentreach import FILE --batch NAME`."


def list_batches(store: TraceStore, pins: Mapping[str, str]) -> Batches:
    rows = store.rows(
        """SELECT
            batch, count(*) AS tasks, count(DISTINCT case_id) AS cases,
            count(passed) FILTER (status IN ('done', 'failed')) AS scored,
            avg(passed::INTEGER) FILTER (status IN ('done', 'failed')) AS pass_rate,
            list_sort(list_filter(list(DISTINCT model), lambda m: m IS NOT NULL)) AS models,
            max(started_at) AS latest
        FROM tasks GROUP BY batch ORDER BY max(last_load) DESC, latest DESC, batch"""
    )
    for row in rows:
        row["pinned_as"] = [name for name, batch in pins.items() if batch == row["batch"]]
    return Batches(rows)
