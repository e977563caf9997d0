"""Follow one thread's context from decision to decision, and size everything in it.

The growth in reported input between two decisions measures what was added in between.
Estimates only share that growth out, or stand in where nothing was reported.
"""

from collections.abc import Mapping, Sequence

from agentreach.tracing.ledger.parts import (
    MESSAGE_FRAME,
    Line,
    Part,
    Step,
    output_parts,
    resize,
    size_of,
    visible_parts,
)

LEAST_GROWTH = 0.15
"""Below this share of what the new messages should add, older content must have been trimmed."""


class Context:
    """After `advance`, `tokens` is exactly the decision's reported input, if it has one."""

    def __init__(self, steps: Sequence[Step], definition_tokens: Mapping[str, int]) -> None:
        self.settled: list[Part] = []
        """Parts that have left the context, with all that they were charged."""
        self.outputs = {step.position: output_parts(step) for step in steps if step.purpose}
        self._steps = {step.position: step for step in steps}
        self._definitions = definition_tokens
        self._preamble, self._history = Line(self.settled), Line(self.settled)
        self._hashes: tuple[str | None, str | None] | None = None
        self._scale = 1.0
        """Real tokens for each estimated one, in the instructions and schemas."""
        self._calibrated = False
        self._lengths: dict[int, int] = {}
        """For each message in the history, in order: how many parts there are up to its end."""
        self._trimmed = 0
        """Tokens at the start of the history that the usage shows to be no longer sent."""
        self._fleeting: list[int] = []
        self._fleeting_tokens = 0
        self._guessed_from: int | None = None
        """The first part that was sized while no usage was reported."""
        self._sizes: dict[str, list[int]] = {}
        self._sent: set[int | str | None] = set()

    @property
    def tokens(self) -> int:
        return self._preamble.tokens + self._history.tokens - self._trimmed

    def advance(self, decision: Step, counted: bool = True) -> None:
        """Become the context of a decision. First sendings are noted only if it is `counted`."""
        reported = decision.input_tokens
        if reported is not None and self._guessed_from is not None:
            self._cut(self._guessed_from)
            self._guessed_from = None
        steps = self._return_to(decision.parent)
        messages = [self._parts_of(step) for step in steps]
        parts = [part for message in messages for part in message]
        if reported is None:
            self._set_preamble(decision, counted)
            if self._guessed_from is None:
                self._guessed_from = len(self._history.parts)
            for part in parts:
                part.tokens *= not part.fleeting
        elif not self._calibrated or not (self._lengths or any(map(self._was_sent, steps))):
            self._calibrate(decision, reported, parts, counted)
        else:
            self._set_preamble(decision, counted)
            if surplus := self._measure(parts, reported):
                first = surplus * counted
                self._push(Part("unattributed", None, None, surplus, fleeting=True, first=first))
        for step, message in zip(steps, messages, strict=True):
            self._add(step, message, counted, measured=reported is not None)

    def charge(self, length: int, sends: int, hits: int, price: float) -> None:
        """Charge the first `length` tokens of the context."""
        in_history = length - self._preamble.tokens
        self._preamble.charge(min(length, self._preamble.tokens), sends, hits, price)
        if in_history > 0:
            self._history.charge(self._trimmed + in_history, sends, hits, price)
            if self._trimmed:
                self._history.charge(self._trimmed, -sends, -hits, -price)

    def close(self) -> list[Part]:
        """Every part that was charged."""
        self._history.cut(0)
        self._preamble.cut(0)
        return self.settled

    def _return_to(self, position: int) -> list[Step]:
        """Cut the history back to what it shares with the way to `position`; return the rest."""
        steps = []
        while position not in self._lengths and (step := self._steps.get(position)):
            steps.append(step)
            position = step.parent if step.parent < position else -1
        if (length := self._lengths.get(position, 0)) < len(self._history.parts):
            self._cut(length)
        return steps[::-1]

    def _cut(self, length: int) -> None:
        while self._lengths and next(reversed(self._lengths.values())) > length:
            self._lengths.popitem()
        while self._fleeting and self._fleeting[-1] >= length:
            self._fleeting_tokens -= self._history.parts[self._fleeting.pop()].tokens
        self._history.cut(length)
        self._trimmed = min(self._trimmed, self._history.tokens)
        if self._guessed_from is not None:
            self._guessed_from = min(self._guessed_from, length)

    def _was_sent(self, step: Step) -> bool:
        return bool(step.copied) or step.position in self._sent

    def _parts_of(self, step: Step) -> list[Part]:
        if step.purpose:
            firm = step.output_tokens is not None
            parts = [
                Part(
                    "assistant" if part.fleeting else part.source,
                    *(part.tool, part.position, part.tokens, firm, part.fleeting),
                )
                for part in self.outputs[step.position]
            ]
        else:
            parts = visible_parts(step)
        parts[-1].tokens += MESSAGE_FRAME
        if self._was_sent(step) and (sizes := self._sizes.get(step.message_id)):
            for part, tokens in zip(reversed(parts), reversed(sizes), strict=False):
                part.tokens, part.firm = tokens, True
        return parts

    def _add(self, step: Step, parts: list[Part], counted: bool, measured: bool) -> None:
        is_new = counted and not self._was_sent(step)
        for part in parts:
            part.first = part.tokens * is_new
            self._push(part)
        self._lengths[step.position] = len(self._history.parts)
        self._sent.add(step.position)
        if measured:
            self._sizes[step.message_id] = [part.tokens for part in parts if not part.fleeting]

    def _push(self, part: Part) -> None:
        if part.fleeting and part.tokens:
            self._fleeting.append(len(self._history.parts))
            self._fleeting_tokens += part.tokens
        self._history.push(part)

    def _known_preamble(self, decision: Step) -> list[Part]:
        """In the order of providers' caches: the schemas, then the instructions."""
        parts = []
        if (tokens := self._definitions.get(decision.tools_hash or "")) is not None:
            parts.append(Part("tool_schema", decision.tools_hash, None, tokens))
        if (tokens := self._definitions.get(decision.instructions_hash or "")) is not None:
            parts.append(Part("instructions", None, None, tokens))
        return parts

    def _set_preamble(self, decision: Step, counted: bool) -> None:
        hashes = (decision.tools_hash, decision.instructions_hash)
        if hashes == self._hashes:
            return
        parts = self._known_preamble(decision)
        for part in parts:
            part.tokens = round(part.tokens * self._scale)
        unknown = size_of([p for p in self._preamble.parts if p.source == "unattributed"])
        if self._hashes and hashes.count(None) != self._hashes.count(None):
            # The trace began or ceased to show something that was there all along.
            unknown = max(self._preamble.tokens - size_of(parts), 0)
        self._replace_preamble(decision, parts, unknown, counted)

    def _replace_preamble(self, step: Step, parts: list[Part], unknown: int, counted: bool) -> None:
        self._hashes = (step.tools_hash, step.instructions_hash)
        self._preamble.cut(0)
        if unknown:
            parts.append(Part("unattributed", None, None, unknown))
        for part in parts:
            name = step.instructions_hash if part.source == "instructions" else part.tool
            part.first = part.tokens * (counted and name not in self._sent)
            self._sent.add(name)
            self._preamble.push(part)

    def _calibrate(self, decision: Step, reported: int, parts: list[Part], counted: bool) -> None:
        """With no earlier input to compare with, estimates share out the whole of it."""
        preamble = self._known_preamble(decision)
        for part in parts:
            part.tokens *= not part.fleeting
        shown = preamble + parts
        expected = size_of(shown)
        explains_all = len(preamble) == 2 and 0 < expected >= reported / 2
        explained = reported if explains_all else min(expected, reported)
        resize(shown, explained)
        self._scale = explained / expected if expected else 1.0
        self._calibrated, self._trimmed = True, self._history.tokens
        self._replace_preamble(decision, preamble, reported - explained, counted)

    def _measure(self, parts: list[Part], reported: int) -> int:
        """Size the new parts by the growth in input. Return the tokens that they cannot explain."""
        shown = [part for part in parts if not part.fleeting]
        expected = size_of(shown)
        if self._fleeting or len(shown) < len(parts):
            self._settle_reasoning(parts, reported - self.tokens - expected, expected)
        growth = reported - self.tokens - (size_of(parts) - expected)
        if growth < LEAST_GROWTH * expected:
            self._trim(parts, reported)
            return 0
        loose = [part for part in shown if not part.firm]
        guess = size_of(loose)
        left = growth - (expected - guess)
        # A trace often holds less of a result than the model saw, but seldom less of a turn.
        if left > 3 * guess + 100 and not any(part.source == "tool_result" for part in loose):
            return left - guess
        if loose and left >= LEAST_GROWTH * guess:
            resize(loose, left)
        else:
            resize(shown, growth)
        return 0 if shown else growth

    def _settle_reasoning(self, parts: list[Part], excess: int, expected: int) -> None:
        """Keep, leave out or forget reasoning: whichever brings the growth nearest to expected."""
        reasoning = [part for part in parts if part.fleeting]
        if size_of(reasoning) <= min(2 * excess, excess + expected / 2):
            return
        for part in reasoning:
            part.tokens = 0
        new_turn = any(part.source == "user" for part in parts)
        if -2 * excess > self._fleeting_tokens > 0 and (new_turn or -2 * excess > expected):
            self._forget_fleeting()

    def _forget_fleeting(self) -> None:
        start = self._fleeting[0]
        later = self._history.parts[start:]
        self._history.cut(start)
        for part in later:
            tokens = 0 if part.fleeting else part.tokens
            self._history.push(Part(part.source, part.tool, part.position, tokens))
        self._fleeting, self._fleeting_tokens = [], 0
        self._trimmed = min(self._trimmed, self._history.tokens)

    def _trim(self, parts: list[Part], reported: int) -> None:
        """The input shrank and the trace does not say how, so the oldest content is taken off."""
        excess = self.tokens + size_of(parts) - reported
        trimmed = min(excess, self._history.tokens - self._trimmed)
        self._trimmed += trimmed
        if excess > trimmed:
            preamble = [Part(p.source, p.tool, None, p.tokens) for p in self._preamble.parts]
            resize(preamble + parts, reported)
            self._preamble.cut(0)
            for part in preamble:
                self._preamble.push(part)
