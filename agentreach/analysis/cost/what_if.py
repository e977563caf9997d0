"""What the same decisions would have cost with less in their context, or at other prices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentreach.analysis.cost.fields import Field, outermost
from agentreach.analysis.cost.selection import Selection
from agentreach.analysis.cost.tables import tokens
from agentreach.analysis.cost.totals import Entry
from agentreach.analysis.result import Result
from agentreach.analysis.wording import dollars, listed, named, percent
from agentreach.pricing import PriceList, is_same_model
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Usage
from agentreach.tracing.store import TraceStore

_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens")
_USAGE_SUMS = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in _USAGE)


@dataclass(frozen=True, repr=False)
class WhatIf(Result):
    """A forecast that assumes the agent decides as it did. Decision replay tests that."""

    html_view = "cost.what_if_html"

    selection: Selection
    drop_fields: dict[str, list[str]]
    drop_tools: list[str]
    model: str | None
    input_tokens: int
    saved_input_tokens: int
    cost_usd: float | None
    new_cost_usd: float | None
    saved_usd: float | None
    estimated: bool
    assumptions: list[str]
    replay: Any = None
    """What decision replay found, once it has checked the decisions."""

    @property
    def exit_code(self) -> int:
        return self.replay.exit_code if self.replay else 0

    @property
    def notes(self) -> list[str]:
        if not self.changes:
            return ["No field stands out as unused. Name fields or tools to drop, or a model."]
        unchecked = "This assumes that the decisions hold, which decision replay can check."
        return [*self.assumptions, str(self.replay or unchecked)]

    def swaps(self, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The batch to ask again, and the options of a decision replay that makes these changes."""
        if self.selection.batch is None:
            raise BadInput("decision replay needs a batch; work out the what-if for one")
        if not self.changes:
            raise BadInput("the what-if changes nothing, so there is nothing to check")
        if self.drop_tools and not options.get("agent"):
            raise BadInput("to check dropping tools, name an agent that lacks them")
        given = {name: value for name, value in options.items() if value is not None}
        return self.selection.batch, {"drop_fields": self.drop_fields, "model": self.model} | given

    def checked_by(self, replay: Any) -> WhatIf:
        return replace(self, replay=replay)

    @property
    def title(self) -> str:
        return f"What if, in {self.selection}"

    @property
    def changes(self) -> list[str]:
        changes = [f"{named(tool)} without {listed(own)}" for tool, own in self.drop_fields.items()]
        changes += [f"{listed(self.drop_tools)} not offered"] if self.drop_tools else []
        return changes + ([f"the model {named(self.model)}"] if self.model else [])

    @property
    def figures(self) -> list[tuple[str, str, str]]:
        """Each figure's name, its value and a remark."""
        after = tokens(self.input_tokens - self.saved_input_tokens, self.estimated)
        saved = self.saved_usd or 0
        share = percent(abs(saved) / self.cost_usd) + " of the bill" if self.cost_usd else ""
        outcome = ("Saving", dollars(self.saved_usd), share)
        if self.saved_usd is not None and abs(saved) < 1e-12:
            outcome = ("Saving", "none", "")
        elif saved < 0:
            outcome = ("Extra cost", dollars(-saved), share)
        return [
            ("Input tokens", after, f"from {tokens(self.input_tokens, self.estimated)}"),
            ("Cost", dollars(self.new_cost_usd), f"from {dollars(self.cost_usd)}"),
            outcome,
        ]

    def to_json(self) -> dict[str, Any]:
        replay = self.replay and self.replay.to_json()
        return vars(self) | {"selection": self.selection.to_json(), "replay": replay}

    def _records(self) -> list[dict[str, Any]]:
        after = self.input_tokens - self.saved_input_tokens
        return [
            {"scenario": "as it ran", "input_tokens": self.input_tokens, "cost_usd": self.cost_usd},
            {"scenario": "what if", "input_tokens": after, "cost_usd": self.new_cost_usd},
        ]

    def __str__(self) -> str:
        lines = [
            f"{name}: {value}" + (remark and f" ({remark})") for name, value, remark in self.figures
        ]
        return "\n".join(
            [self.title, *(f"- {change}" for change in self.changes), *lines, *self.notes]
        )


def find_fields(wanted: Mapping[str, Sequence[str]], fields: list[Field]) -> list[Field]:
    known: dict[str, dict[str, Field]] = {}
    for field in fields:
        known.setdefault(field.tool, {})[field.path] = field
    for tool, paths in wanted.items():
        if tool not in known:
            raise BadInput(f"no result of {tool!r} with fields was sent; {suggest(tool, [*known])}")
        for path in paths:
            if path not in known[tool]:
                raise BadInput(f"{tool} returns no field {path!r}; {suggest(path, [*known[tool]])}")
    return outermost([known[tool][path] for tool in wanted for path in dict.fromkeys(wanted[tool])])


def find_schemas(tools: Sequence[str], entries: list[Entry]) -> list[Entry]:
    schemas = {entry.tool or "": entry for entry in entries if entry.source == "tool_schema"}
    called = {entry.tool for entry in entries if entry.source == "tool_call"}
    for tool in tools:
        if tool not in schemas:
            raise BadInput(f"the traces hold no schema of {tool!r}; {suggest(tool, [*schemas])}")
        if tool in called:
            raise BadInput(f"{tool} was called, so the decisions would not hold without it")
    return [schemas[tool] for tool in dict.fromkeys(tools)]


def only_uses(store: TraceStore, selection: Selection, model: str) -> bool:
    used = selection.rows(store, "SELECT DISTINCT model FROM chosen_bills")
    return all(row["model"] and is_same_model(row["model"], model) for row in used)


def cost_with_model(
    store: TraceStore, selection: Selection, prices: PriceList, model: str, less: Usage
) -> float:
    """The same tokens and cache hits, `less` those dropped, at the model's prices of today."""

    def cost(usage: Usage, context: int = 0) -> float:
        if not (rates := prices.rates(model, input_tokens=context, time=None)):
            raise BadInput(
                f"no price is known for {model!r}; add it to `prices` in agentreach.yaml"
            )
        return rates.cost(usage) or 0.0

    (totals,) = selection.rows(store, f"SELECT {_USAGE_SUMS} FROM chosen_bills")
    total = cost(Usage(**totals)) - cost(less)
    if cost(Usage(**totals), context=10**9) == cost(Usage(**totals)):
        return total
    # Long requests pay a higher rate, from a whole number of thousands of tokens.
    for row in selection.rows(
        store,
        f"""SELECT (input_tokens + 999) // 1000 * 1000 AS context, {_USAGE_SUMS}
        FROM decisions SEMI JOIN chosen_bills AS bill ON decisions.task_id = bill.task_id
            AND decisions.purpose = bill.purpose AND decisions.model IS NOT DISTINCT FROM bill.model
        WHERE input_tokens > 0 AND NOT reused GROUP BY context""",
    ):
        context = row.pop("context")
        total += cost(Usage(**row), context) - cost(Usage(**row))
    return total
