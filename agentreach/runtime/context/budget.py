"""How much of its history and its tools' results an agent sends to its model."""

from dataclasses import dataclass
from functools import cached_property

from agentreach.models import Model, resolve_model
from agentreach.protocol.errors import BadInput
from agentreach.runtime.options import require

SMALLEST_PAGE = 400


@dataclass(frozen=True)
class Budget:
    """How much an agent sends its model.

    Sizes are estimated tokens, so that a replay with any model cuts at the same places.
    """

    request_tokens: int = 32_000
    """A soft limit on one request. Above it, the history is compacted."""
    whole_tokens: int = 500
    """A smaller result is never cut."""
    result_tokens: int = 2_000
    """A larger result is reduced, summarised or paged."""
    summariser: str | Model | None = None
    """A cheap model. Without one, no model ever summarises."""

    def __post_init__(self) -> None:
        for size in ("request_tokens", "whole_tokens", "result_tokens"):
            require("a number", "a budget", **{size: getattr(self, size)})
        if not (0 <= self.whole_tokens <= self.result_tokens >= SMALLEST_PAGE):
            raise BadInput(
                f"a budget's result_tokens must be at least {SMALLEST_PAGE} and its whole_tokens, "
                f"not {self.result_tokens!r} beside {self.whole_tokens!r}"
            )
        if not self.request_tokens > 0:
            raise BadInput(f"request_tokens must be above 0, not {self.request_tokens!r}")
        _ = self.summarising_model

    @cached_property
    def summarising_model(self) -> Model | None:
        return None if self.summariser is None else resolve_model(self.summariser)


DEFAULT_BUDGET = Budget()


def surely_under(characters: int, tokens: int) -> bool:
    """No text is estimated at 1.3 tokens a character, so most texts need no estimate."""
    return 1.3 * characters < tokens
