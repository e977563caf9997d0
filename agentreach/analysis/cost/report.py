"""The ledger of a batch or a period."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from agentreach.analysis.cost import totals
from agentreach.analysis.cost.advice import Advice, advise
from agentreach.analysis.cost.contexts import Sample, read_sample, readable_share
from agentreach.analysis.cost.fields import Field, read_fields
from agentreach.analysis.cost.selection import Selection
from agentreach.analysis.cost.tables import Table, spent, tokens
from agentreach.analysis.cost.totals import Entry
from agentreach.analysis.cost.what_if import (
    WhatIf,
    cost_with_model,
    find_fields,
    find_schemas,
    only_uses,
)
from agentreach.analysis.result import Result
from agentreach.analysis.wording import counted, dollars, percent
from agentreach.pricing import PriceList
from agentreach.process.progress import waiting
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Usage
from agentreach.tracing.store import Row, TraceStore

_AMOUNTS = {"input_tokens": "Input tokens", "output_tokens": "Output tokens", "cost_usd": "Cost"}
_COUNTS = {"tasks": "Tasks", "model_calls": "Model calls"}
_SPEND_NAMES = {"retry": "retry (failed attempts)", "reused": "reused (paid for earlier)"}
_TOTALS = (
    *("tasks", "model_calls", "input_tokens", "cached_input_tokens", "output_tokens", "cost_usd"),
    *("known_cost_usd", "unpriced_calls", "unpriced_models", "estimated", "estimated_calls"),
    *("price_versions", "synthetic", "spend", "notes"),
)


@dataclass(frozen=True, repr=False)
class Cost(Result):
    """Totals and sources are read at once; breakdowns, fields and advice when first asked for."""

    html_view = "cost.cost_html"

    selection: Selection
    tasks: int
    model_calls: int
    input_tokens: int
    cached_input_tokens: int | None
    output_tokens: int
    cost_usd: float | None
    """Unknown if any decision has no cost."""
    known_cost_usd: float | None
    unpriced_calls: int
    unpriced_models: list[str]
    estimated: bool
    """Some of the tokens are estimates, because a decision reported no usage."""
    estimated_calls: int
    price_versions: list[str]
    synthetic: bool
    sources: list[Entry]
    spend: list[Row]
    """Live, shadow, replay, summariser, router, judge, retry and reused, where there is any."""
    _store: TraceStore = field(compare=False)
    _prices: PriceList = field(compare=False)

    def by(self, dimension: str) -> Table:
        """By source, tool, field, spend, task, case, model, user, tag, day, agent or batch."""
        tables = {
            "source": self._by_source,
            "tool": self._by_tool,
            "field": self._by_field,
            "spend": self._by_spend,
        }
        if dimension in tables:
            return tables[dimension]()
        if dimension not in totals.DIMENSIONS:
            known = [*tables, *totals.DIMENSIONS]
            raise BadInput(
                f"cannot break the cost down by {dimension!r}; {suggest(dimension, known)}"
            )
        rows = totals.read_groups(self._store, self.selection, dimension)
        counts = {"model_calls": "Model calls"} if dimension == "task" else _COUNTS
        return Table(f"By {dimension}", rows, {dimension: dimension.title()} | counts | _AMOUNTS)

    def _by_source(self) -> Table:
        rows = [
            asdict(entry)
            | {"name": entry.name, "share": entry.input_tokens / (self.input_tokens or 1)}
            for entry in self.sources
        ]
        columns = {"name": "Source", "input_tokens": "Input tokens", "share": "Of input"}
        columns |= {"first_sent_tokens": "First sent", "resent_tokens": "Re-sent"}
        return Table("By source", rows, columns | _AMOUNTS)

    def _by_tool(self) -> Table:
        columns = {"tool": "Tool", "schema_tokens": "In schema", "call_tokens": "In calls"}
        columns |= {"result_tokens": "In results"} | _AMOUNTS
        rows = totals.group_by_tool(self.sources)
        return Table("By tool", rows, columns, if_empty="No tool was offered or called.")

    def _by_field(self) -> Table:
        rows = [asdict(found) | {"estimated": self.estimated} for found in self.fields]
        columns = {"tool": "Tool", "path": "Field", "input_tokens": "Input tokens"}
        columns |= {"share": "Of its results", "cost_usd": "Cost", "results": "Results"}
        columns |= {"used_in": "Repeated from", "used": "Used"}
        return Table("By field", rows, columns, 2, "No tool result with JSON fields was sent.")

    def _by_spend(self) -> Table:
        rows = [row | {"name": _SPEND_NAMES.get(row["kind"], row["kind"])} for row in self.spend]
        columns = {"name": "Spend"} | _COUNTS | _AMOUNTS | {"counted": "In the total"}
        return Table("By kind of spend", rows, columns)

    @cached_property
    def _sample(self) -> Sample:
        share = readable_share(self.model_calls, self.sources)
        return read_sample(self._store, self.selection, self.tasks, share)

    @cached_property
    def fields(self) -> list[Field]:
        """Every field of each tool's results, heaviest first."""
        with waiting("Weighing the fields"):
            return read_fields(self._sample, self.sources)

    @cached_property
    def advice(self) -> Advice:
        with self._store.connect():
            tips = advise(self._store, self.selection, self.sources, self.fields, self._sample)
        notes = ["Tips overlap, so their amounts do not add up." if tips else "Nothing stands out."]
        if self.cost_usd is None and self.known_cost_usd:
            notes.append("Dollars cover only the model calls that have a cost.")
        return Advice(tips, self.estimated, notes + self._sampling_notes)

    @property
    def _sampling_notes(self) -> list[str]:
        read, all_tasks = self._sample.tasks, self._sample.of_tasks
        return [f"Scaled up from {read:,} of {all_tasks:,} tasks."] if read < all_tasks else []

    def what_if(
        self,
        *,
        drop_fields: Mapping[str, Sequence[str]] | None = None,
        drop_tools: Sequence[str] = (),
        model: str | None = None,
    ) -> WhatIf:
        """The saving from leaving fields out of results, not offering tools, or another model.

        With nothing named, it drops the fields that the advice finds unused.
        """
        paths = {tool: _as_list(own) for tool, own in (drop_fields or {}).items() if own}
        tools = _as_list(drop_tools)
        if not (paths or tools or model):
            paths = {t.tool or "": t.fields for t in self.advice.tips if t.kind == "unused_fields"}
        dropped: list[Field | Entry] = [*find_schemas(tools, self.sources)]
        dropped += find_fields(paths, self.fields) if paths else []
        less = Usage(
            sum(part.input_tokens for part in dropped),
            0,
            sum(part.cached_input_tokens for part in dropped),
        )
        notes = []
        before, after = self.cost_usd, None
        is_same = model and before is not None and only_uses(self._store, self.selection, model)
        if is_same:
            notes.append("These calls already used that model, so naming it changes nothing.")
        if model and not is_same:
            after = cost_with_model(self._store, self.selection, self._prices, model, less)
            notes.append("It takes today's prices, with the same token counts and cache hits.")
        elif before is not None:
            after = before - sum(part.cost_usd or 0 for part in dropped)
        saved = None if before is None or after is None else before - after
        notes += (self._sampling_notes if paths else []) + self._estimate_notes
        return WhatIf(
            *(self.selection, paths, tools, model, self.input_tokens, less.input_tokens or 0),
            *(before, after, saved, self.estimated, notes),
        )

    def statement(self, by: Sequence[str] = (), *, advice: bool | None = None) -> Statement:
        """The ledger with some breakdowns, and by default the advice where that is quick."""
        tables = {dimension: self.by(dimension) for dimension in by}
        put_off = advice is None and readable_share(self.model_calls, self.sources) < 1
        shown = None if put_off or advice is False else self.advice
        return Statement(self, tables, shown, "Add --advice to see what to do." * put_off)

    def chart(self) -> Any:
        """The input of each source, first sent and re-sent, as a plotly figure."""
        return self._draw("cost_charts.source_chart")

    @property
    def _estimate_notes(self) -> list[str]:
        calls = f"{self.estimated_calls:,} of {counted(self.model_calls, 'model call')}"
        note = f"~ marks estimates from the text in the trace: {calls} reported no usage."
        return [note] if self.estimated else []

    @property
    def notes(self) -> list[str]:
        """What is estimated or unknown, and how to get it."""
        notes = self._estimate_notes
        if self.synthetic:
            notes.append("A synthetic stand-in answered, not a real model.")
        if self.unpriced_models:
            notes.append(
                f"No price is known for {', '.join(self.unpriced_models)}. Add it to `prices` in "
                "agentreach.yaml, then run `agentreach reprice`."
            )
        elif self.unpriced_calls:
            notes.append(f"The cost of {counted(self.unpriced_calls, 'model call')} is unknown.")
        if any(entry.source == "unattributed" for entry in self.sources):
            notes.append(
                "Unattributed tokens were billed but are not in the trace: often the instructions "
                "and tool schemas, or reasoning."
            )
        if (
            self.cached_input_tokens is None
            and "recorded" in self.price_versions
            and any(e.cached_input_tokens for e in self.sources)
        ):
            notes.append("Recorded costs below the list price are read as cache hits.")
        notes += [
            f"Reused answers would have cost {dollars(row['notional_cost_usd'])}."
            for row in self.spend
            if row["notional_cost_usd"]
        ]
        return notes

    @property
    def figures(self) -> list[tuple[str, str, str]]:
        """The headline figures, each as its name, its value and a remark."""
        sent = self.input_tokens or 1
        resent = f"{percent(sum(entry.resent_tokens for entry in self.sources) / sent)} re-sent"
        cached = self.cached_input_tokens
        hits = "" if cached is None else f", {percent(cached / sent)} cached"
        each = f"{dollars(self.cost_usd / self.tasks)} a task" if self.cost_usd else ""
        return [
            ("Cost", spent(self.cost_usd, self.known_cost_usd), each),
            ("Tasks", f"{self.tasks:,}", counted(self.model_calls, "model call")),
            ("Input tokens", tokens(self.input_tokens, self.estimated), resent + hits),
            ("Output tokens", tokens(self.output_tokens, self.estimated), ""),
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "batch": self.selection.batch,
            "selection": self.selection.to_json(),
            **{name: getattr(self, name) for name in _TOTALS},
            "sources": self._records(),
        }

    def _records(self) -> list[Row]:
        return [asdict(entry) for entry in self.sources]

    def __str__(self) -> str:
        head = [f"Cost of {self.selection}"]
        head += [f"{name}: {value}" + (more and f" ({more})") for name, value, more in self.figures]
        tables = ["source", "spend"] if len(self.spend) > 1 or not self.sources else ["source"]
        blocks = ["\n".join(head), *(str(self.by(name)) for name in tables), "\n".join(self.notes)]
        return "\n\n".join(filter(None, blocks))


@dataclass(frozen=True)
class Statement:
    cost: Cost
    tables: dict[str, Table]
    advice: Advice | None
    hint: str

    def to_json(self) -> dict[str, Any]:
        tables = {f"by_{dimension}": table.to_json() for dimension, table in self.tables.items()}
        advice = {} if self.advice is None else {"advice": self.advice.to_json()}
        return self.cost.to_json() | tables | advice

    def __str__(self) -> str:
        blocks = [self.cost, *self.tables.values(), self.advice, self.hint or None]
        return "\n\n".join(str(block) for block in blocks if block is not None)


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def read_cost(store: TraceStore, prices: PriceList, selection: Selection) -> Cost:
    with store.connect():
        if selection.batch is not None:
            store.require_batch(selection.batch)
        figures = totals.read_totals(store, selection)
        spend = totals.read_spend(store, selection)
        if not (figures["tasks"] or spend):
            raise BadInput(f"no task in {store.folder} matches: {selection}")
        if not figures["model_calls"] and {row["kind"] for row in spend} & {
            "reused",
            "shadow",
            "replay",
        }:
            figures.update(cost_usd=0.0, known_cost_usd=0.0)
        sources = totals.read_entries(store, selection)
    return Cost(selection, **figures, sources=sources, spend=spend, _store=store, _prices=prices)
