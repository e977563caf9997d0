"""Share each decision's cost among the parts of its context and its reply."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from agentreach.pricing import MILLION
from agentreach.tracing.ledger.context import Context
from agentreach.tracing.ledger.parts import Part, Step, size_of

USUAL_RATIOS = (1.0, 0.25, 1.25, 4.0)
"""Input, cache read, cache write and output. They split a recorded cost that has no price."""


class Bill(NamedTuple):
    """One decision's tokens, and the dollars a token that add up to exactly its cost."""

    decision: Step
    output: list[Part]
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    written_tokens: int
    input_price: float
    cached_price: float
    write_price: float
    output_price: float


def charge_thread(
    steps: Sequence[Step], definition_tokens: Mapping[str, int], positions: Container[int]
) -> tuple[list[Part], list[Bill]]:
    """The input parts and the bills of the decisions at `positions`. Others only measure."""
    context = Context(steps, definition_tokens)
    bills = []
    for step in steps:
        if not step.purpose:
            continue
        counted = step.position in positions
        # A report of no input at all says nothing about the context.
        if step.input_tokens != 0:
            context.advance(step, counted)
        if counted:
            sent = 0 if step.input_tokens == 0 else context.tokens
            bills.append(_bill(step, sent, context.outputs[step.position]))
            _charge(context, bills[-1])
    return context.close(), bills


def _charge(context: Context, bill: Bill) -> None:
    """A cache covers a prefix: first what was read from it, then what was written to it."""
    price = bill.input_price
    context.charge(bill.input_tokens, 1, 0, price)
    if bill.written_tokens:
        context.charge(bill.cached_tokens + bill.written_tokens, 0, 0, bill.write_price - price)
        price = bill.write_price
    if bill.cached_tokens:
        context.charge(bill.cached_tokens, 0, 1, bill.cached_price - price)


def _bill(step: Step, sent: int, output: list[Part]) -> Bill:
    answered = size_of(output)
    read = min(step.cached_input_tokens or 0, sent)
    written = min(step.cache_write_tokens or 0, sent - read)
    if not step.cost_usd:
        return Bill(step, output, sent, answered, read, written, 0.0, 0.0, 0.0, 0.0)
    fresh, cached, write, out = USUAL_RATIOS
    if step.input_price and step.output_price is not None:
        fresh, out = step.input_price, step.output_price
        cached = fresh if step.cached_input_price is None else step.cached_input_price
        write = fresh if step.cache_write_price is None else step.cache_write_price
        if step.cached_input_tokens is None and cached < fresh:
            # A recorded cost below the list price tells how much came from the cache.
            discount = sent * fresh + answered * out - step.cost_usd * MILLION
            implied = round(discount / (fresh - cached))
            read = implied if 0 < implied <= sent - written else 0
    listed = (sent - read - written) * fresh + read * cached + written * write + answered * out
    scale = step.cost_usd / listed if listed else 0.0
    prices = (fresh * scale, cached * scale, write * scale, out * scale)
    return Bill(step, output, sent, answered, read, written, *prices)
