"""The history that an agent's model sees, kept within its budget."""

import time
from dataclasses import asdict, replace
from math import inf
from typing import Any

from agentreach.protocol.events import StepEvent
from agentreach.protocol.messages import Message
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.context.budget import Budget, surely_under
from agentreach.runtime.context.compaction import (
    SUMMARY_SHARE,
    Entry,
    Plan,
    digest_of,
    plan_for,
    size_of,
    summary_message,
)
from agentreach.runtime.context.shelf import Shelf
from agentreach.runtime.context.summaries import summarise
from agentreach.runtime.decisions import revisit
from agentreach.runtime.run import Run, step_id
from agentreach.tools.declaration import READ_PAGE
from agentreach.tools.gateway import Tools
from agentreach.tracing.ledger.parts import IMAGE_TOKENS, MESSAGE_FRAME
from agentreach.tracing.transcript import Preamble, Transcript, message_of

SUMMARY_FRAME_TOKENS = 100


class Window:
    def __init__(
        self, run: Run, transcript: Transcript, budget: Budget | None, tools: Tools
    ) -> None:
        self._run, self._transcript, self._budget = run, transcript, budget
        self.shelf = Shelf(run, budget, tools)
        self._entries: list[Entry] = []
        self._characters = 0
        """At least as many as the history holds."""
        self._sized = self._tokens = 0
        """How many entries have been estimated, and what they came to."""
        self._next_expiry = inf
        self._resumed = bool(run.journal.entries)
        self._lifetimes: dict[str, float] = {}
        for name, tool in tools.items() if budget else ():
            contract = run.gateway.contract(tool)
            if contract.fresh_for and contract.effect == "read":
                self._lifetimes[name] = contract.fresh_for
            # Offering the pager later would break the cache, and here it is likely to be needed.
            self.shelf.is_open |= bool(contract.fields or contract.most_items)
        self.shelf.is_timed = bool(self._lifetimes)

    def add(self, event: StepEvent, message: Message | None = None) -> None:
        step: Any = event
        entry = Entry(message or message_of(event), step.get("whole"))
        if self._lifetimes:
            entry.expires = self._expiry_of(step)
            self._next_expiry = min(self._next_expiry, entry.expires or inf)
        if entry.whole:
            self.shelf.keep(entry.whole, entry.message.tool, entry.expires)
        self._append(event, entry)

    async def tidy(self, preamble: Preamble) -> None:
        """Call before each decision."""
        budget = self._budget
        is_due = budget and (self.shelf.now > self._next_expiry or self._is_over(budget, preamble))
        if not (is_due or self._resumed):
            return
        run, thread, position = self._run, self._transcript.thread, self._transcript.next_position
        place = step_id(thread, position)
        if saved := run.journal.get(f"compaction:{place}"):
            await revisit(run, f"{place}/summary")
            self._apply(Plan(**saved), place)
        elif budget and is_due and not run.has_step(thread, position):
            limit = budget.request_tokens
            plan = plan_for(self._entries, self.shelf.now, _tokens_of(preamble), limit)
            if plan.summarised:
                plan.summary = await self._summary(plan, budget, place)
            if plan != Plan():
                run.save(f"compaction:{place}", asdict(plan))
                self._apply(plan, place)

    def _append(self, event: StepEvent, entry: Entry) -> None:
        message = entry.message
        self._transcript.add(event, message)
        self._entries.append(entry)
        self._characters += len(message.text) + MESSAGE_FRAME + IMAGE_TOKENS * len(message.images)
        for call in message.tool_calls:
            self._characters += len(call.name) + 2 * len(call.broken_args or str(call.args)) + 8

    def _expiry_of(self, step: Any) -> float | None:
        shelf = self.shelf
        shelf.now = max(shelf.now, step.get("clock", 0.0))
        if step["role"] != "tool" or step.get("status") != "ok":
            return None
        if step.get("tool") == READ_PAGE:
            return shelf.expiry_of_page(step["args"])
        lifetime = self._lifetimes.get(step.get("tool"))
        return lifetime and float(step.get("clock", shelf.now) + lifetime)

    def _is_over(self, budget: Budget, preamble: Preamble) -> bool:
        fixed = len(preamble.instructions) + len(preamble.tools_json)
        if surely_under(self._characters + fixed, budget.request_tokens):
            return False
        self._tokens += size_of(self._entries[self._sized :])
        self._sized = len(self._entries)
        return self._tokens + _tokens_of(preamble) > budget.request_tokens

    async def _summary(self, plan: Plan, budget: Budget, place: str) -> str:
        archive = plan.archive(self._entries)
        tokens = int(SUMMARY_SHARE * budget.request_tokens) - SUMMARY_FRAME_TOKENS
        summary = await summarise(self._run, f"{place}/summary", budget, archive, tokens)
        return summary_message(archive, len(plan.summarised), summary or digest_of(archive, tokens))

    def _apply(self, plan: Plan, place: str) -> None:
        """What comes before the first change stays as it is. The rest is copied to a new branch."""
        before, after = self._entries, plan.applied_to(self._entries)
        for entry in (before[index] for index in plan.dropped):
            self.shelf.keep(entry.whole or entry.message.text, entry.message.tool, entry.expires)
        if plan.summarised:
            self.shelf.keep(plan.archive(before))
        unchanged = min(plan.stale + plan.dropped + plan.summarised)
        self._transcript.rewind(unchanged)
        self._entries = after[:unchanged]
        for entry in after[unchanged:]:
            # Signed reasoning is bound to the history before it.
            entry.message = replace(entry.message, provider_data=None)
            event = self._transcript.message(entry.message, time.time())
            event["copied"] = True
            self._append(event, entry)
            self._run.tell(event)
        self._sized = self._tokens = 0
        self._next_expiry = min((entry.expires or inf for entry in after), default=inf)
        self._run.queue_note(
            "compacted",
            place,
            note_id=f"compacted:{place}",
            stale_results=len(plan.stale),
            dropped_results=len(plan.dropped),
            summarised_messages=len(plan.summarised),
            tokens_before=size_of(before),
            tokens_after=size_of(after),
        )


def _tokens_of(preamble: Preamble) -> int:
    return estimate_tokens(preamble.instructions) + estimate_tokens(preamble.tools_json)
