"""What to do about the bill, ranked by the money at stake."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from agentreach.analysis.cost.caching import REMEDIES, find_misses
from agentreach.analysis.cost.contexts import Sample, Thread
from agentreach.analysis.cost.fields import Field, outermost
from agentreach.analysis.cost.selection import Selection
from agentreach.analysis.cost.tables import tokens
from agentreach.analysis.cost.totals import Entry
from agentreach.analysis.result import Result
from agentreach.analysis.wording import counted, dollars, listed, named, number, percent
from agentreach.protocol.canonical import canonical_json
from agentreach.tracing.store import Row, TraceStore

TIPS_SHOWN = 8
OUTLIER_TIMES = 3
EXAMPLES = 5
HEAVY_SHARE = 0.3
RARELY = 0.25

Kind = Literal["unused_fields", "heavy_field", "unused_tool", "repeated_call", "cache", "outliers"]


@dataclass(frozen=True)
class Tip:
    """One thing to change. Tips can overlap, so their amounts do not add up."""

    kind: Kind
    finding: str
    remedy: str
    tokens: int
    cost_usd: float | None
    tool: str | None = None
    fields: list[str] = field(default_factory=list)
    task_ids: list[str] = field(default_factory=list)
    """Some tasks that show it."""


@dataclass(frozen=True, repr=False)
class Advice(Result, Sequence[Tip]):
    """Tips, with the most money at stake first."""

    html_view = "cost.advice_html"

    tips: list[Tip]
    estimated: bool
    notes: list[str]

    def __len__(self) -> int:
        return len(self.tips)

    def __getitem__(self, index: Any) -> Any:
        return self.tips[index]

    def at_stake(self, tip: Tip) -> str:
        amount = f"{tokens(tip.tokens, self.estimated)} tokens"
        return amount if tip.cost_usd is None else f"{dollars(tip.cost_usd)}, {amount}"

    def to_json(self) -> list[Row]:
        return [asdict(tip) for tip in self.tips]

    def _records(self) -> list[Row]:
        return self.to_json()

    def __str__(self) -> str:
        lines = ["What to do"]
        for rank, tip in enumerate(self.tips[:TIPS_SHOWN], 1):
            see = f" See task {tip.task_ids[0]}." if tip.task_ids else ""
            lines += [f"{rank}. {self.at_stake(tip)}: {tip.finding}", f"   {tip.remedy}{see}"]
        if len(self.tips) > TIPS_SHOWN:
            lines.append(f"And {counted(len(self.tips) - TIPS_SHOWN, 'smaller tip')}.")
        return "\n".join(lines + self.notes)


def advise(
    store: TraceStore,
    selection: Selection,
    entries: list[Entry],
    fields: list[Field],
    sample: Sample,
) -> list[Tip]:
    scale = sample.of_tasks / (sample.tasks or 1)
    tips = [
        *_field_tips(fields),
        *_unused_tools(entries),
        *(_scaled(tip, scale) for tip in (*_repeated_calls(sample), *_cache_tips(sample))),
        *_outliers(store, selection),
    ]
    if any(entry.cost_usd is None for entry in entries):
        tips = [replace(tip, cost_usd=tip.cost_usd or None) for tip in tips]
    # Where a cached token costs what a fresh one does, a miss loses nothing.
    tips = [tip for tip in tips if tip.tokens and (tip.kind != "cache" or tip.cost_usd != 0)]
    return sorted(tips, key=lambda tip: (-(tip.cost_usd or 0), -tip.tokens, tip.finding))


def _scaled(tip: Tip, scale: float) -> Tip:
    if scale == 1:
        return tip
    finding = f"{tip.finding.removesuffix('.')} (in the tasks read)."
    cost = tip.cost_usd and tip.cost_usd * scale
    return replace(tip, finding=finding, tokens=round(tip.tokens * scale), cost_usd=cost)


def _field_tips(fields: list[Field]) -> Iterator[Tip]:
    unused = defaultdict(list)
    for found in outermost([found for found in fields if found.used is False]):
        unused[found.tool].append(found)
    for tool, own in unused.items():
        paths = [found.path for found in own]
        yield Tip(
            "unused_fields",
            f"{named(tool)} returns fields whose values the agent never repeated: {listed(paths)}.",
            "Leave them out of the result, if the decisions hold without them.",
            sum(found.input_tokens for found in own),
            sum(found.cost_usd or 0.0 for found in own),
            tool,
            paths,
        )
    for found in outermost([found for found in fields if _is_heavy_and_rarely_used(found)]):
        yield Tip(
            "heavy_field",
            f"{named(found.path)} is {percent(found.share)} of what {named(found.tool)} returns, "
            f"and was repeated from {found.used_in:,} of {counted(found.results, 'result')}.",
            "Return it only when the call asks for it.",
            found.input_tokens,
            found.cost_usd,
            found.tool,
            [found.path],
        )


def _is_heavy_and_rarely_used(found: Field) -> bool:
    rarely = found.used is not False and found.used_in <= RARELY * found.results
    return rarely and found.share >= HEAVY_SHARE


def _unused_tools(entries: list[Entry]) -> Iterator[Tip]:
    called = {entry.tool for entry in entries if entry.source in ("tool_call", "tool_result")}
    for entry in entries:
        if entry.source == "tool_schema" and entry.tool not in called:
            yield Tip(
                "unused_tool",
                f"{named(entry.tool or '')} is offered and never called.",
                "Offer it only to tasks that can need it.",
                entry.input_tokens,
                entry.known_cost_usd,
                entry.tool,
            )


def _repeats_in(thread: Thread) -> Iterator[Row]:
    """Calls that asked and learnt nothing new. Polling that gets a new answer is no repeat."""
    answers: dict[tuple[str, str], str] = {}
    for step in thread.steps.values():
        if step["kind"] == "tool_call":
            call = (step.get("tool", ""), canonical_json(step["args"]))
            if step.get("answered_by") == "repeat" or answers.get(call) == step["message_id"]:
                yield step
            answers[call] = step["message_id"]


def _repeated_calls(sample: Sample) -> Iterator[Tip]:
    repeats = defaultdict(list)
    for thread in sample.threads:
        charges = {step["position"]: part for step, part in thread.results()}
        bills = {bill.decision.position: bill.decision for bill in thread.bills}
        sent = {bill.decision.position: bill.input_tokens for bill in thread.bills}
        for step in _repeats_in(thread):
            part = charges.get(step["position"])
            carried, cost = (part.charged, part.cost) if part else (0, 0.0)
            # A decision that made only this call would not have been needed at all.
            if (decision := bills.get(step["parent"])) and len(decision.tool_calls or ()) == 1:
                carried, cost = carried + sent[step["parent"]], cost + (decision.cost_usd or 0)
            repeats[step.get("tool", "")].append((thread.trace.id, carried, cost))
    for tool, found in repeats.items():
        task_ids, all_tokens, costs = zip(*found, strict=True)
        yield Tip(
            "repeated_call",
            f"{named(tool)} was called again with equal arguments, for the same result, "
            f"{counted(len(found), 'time')} in {counted(len(set(task_ids)), 'task')}.",
            "Tell the model to use the result that it has, and what to do after an error.",
            sum(all_tokens),
            sum(costs),
            tool,
            task_ids=list(dict.fromkeys(task_ids))[:EXAMPLES],
        )


def _cache_tips(sample: Sample) -> Iterator[Tip]:
    by_cause = defaultdict(list)
    for miss in find_misses(sample):
        by_cause[miss.cause].append(miss)
    for cause, misses in by_cause.items():
        why, remedy = REMEDIES[cause]
        yield Tip(
            "cache",
            f"The cache is missed at {counted(len(misses), 'decision')}: {why}.",
            f"{misses[0].evidence} {remedy}".strip(),
            sum(miss.tokens for miss in misses),
            sum(miss.cost_usd for miss in misses),
            task_ids=list(dict.fromkeys(miss.task_id for miss in misses))[:EXAMPLES],
        )


def _outliers(store: TraceStore, selection: Selection) -> Iterator[Tip]:
    """By dollars if every task has a cost, and else by tokens."""
    (found,) = selection.rows(
        store,
        """WITH spent AS (
            SELECT
                task_id, sum(input_tokens + output_tokens) AS tokens, sum(cost_usd) AS cost,
                bool_and(count(cost_usd) = count(*)) OVER () AS priced
            FROM chosen_bills GROUP BY task_id
        ), sized AS (
            SELECT *, if(priced, cost, tokens) AS size, median(size) OVER () AS usual FROM spent
        )
        SELECT
            count(*) AS tasks, any_value(usual) AS usual, any_value(priced) AS priced,
            sum(tokens * (1 - usual / size)) AS tokens, sum(cost * (1 - usual / size)) AS cost,
            arg_max(task_id, size, $examples) AS task_ids
        FROM sized WHERE size >= $times * usual AND usual > 0""",
        times=OUTLIER_TIMES,
        examples=EXAMPLES,
    )
    if found["tasks"]:
        usual = dollars(found["usual"]) if found["priced"] else f"{number(found['usual'])} tokens"
        yield Tip(
            "outliers",
            f"{counted(found['tasks'], 'task')} cost at least {OUTLIER_TIMES} times the median "
            f"of {usual}.",
            "Look for loops and very large results, and set a limit on steps or cost.",
            round(found["tokens"]),
            found["cost"],
            task_ids=found["task_ids"],
        )
