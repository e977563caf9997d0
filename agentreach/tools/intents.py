"""The record of a task's writes: each attempt is announced before it happens, then settled."""

import time
from dataclasses import dataclass
from typing import Any

from agentreach.state.holders import Holders
from agentreach.state.journal import WRITE_PREFIX, Journal
from agentreach.tools.results import Result

_INTENT, _RETURNED, _SETTLED = (f"{WRITE_PREFIX}{name}:" for name in ("intent", "back", "settled"))


@dataclass(slots=True)
class Intent:
    """One attempt at one write, with real values. It is leased to its holder until it returns."""

    journal: Journal
    number: int
    step: str
    tool: str
    args: dict[str, Any]
    idempotency_key: str | None
    holder: str
    time: float

    @property
    def outcome(self) -> dict[str, Any] | None:
        """Whether it `happened`, and its `result` or error. None while that is unknown."""
        outcome: dict[str, Any] | None = self.journal.latest(f"{_SETTLED}{self.number}")
        return outcome

    def settle(self, result: Result | None, by: str = "tool", *, flush: bool = False) -> bool:
        """Say what the attempt came to; None if it may be sent again. The first word stands."""
        happened = result is not None and result.code is None
        outcome = {"happened": happened, "result": result and result.text, "by": by}
        return self.journal.offer(f"{_SETTLED}{self.number}", outcome, flush=flush)

    def give_up(self, *, stopped: bool = True) -> None:
        """The attempt has ended here without an answer, which releases its lease.

        A coroutine that was cut short has not surely `stopped`: it may have left a thread behind.
        """
        self.journal.offer(f"{_RETURNED}{self.number}", {"stopped": stopped})

    def is_in_flight(self, holders: Holders, *, or_may_be: bool = False) -> bool:
        returned = self.journal.latest(f"{_RETURNED}{self.number}")
        ended = self.outcome or (returned and (returned["stopped"] or not or_may_be))
        return not ended and holders.is_alive(self.holder)


def intents_of(journal: Journal) -> list[Intent]:
    """In the order that they were announced."""
    found = journal.starting(_INTENT).items()
    intents = [Intent(journal, int(number), **fields) for number, fields in found]
    return sorted(intents, key=lambda intent: intent.number)


def announce(journal: Journal, number: int, *, flush: bool, **fields: Any) -> Intent:
    """One atomic, fenced insert: of any number of racing workers, one gets past this."""
    fields["time"] = time.time()
    journal.put(f"{_INTENT}{number}", fields, flush=flush)
    return Intent(journal, number, **fields)
