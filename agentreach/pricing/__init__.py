"""What a model call costs. An unknown price is None, never zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from pydantic import NonNegativeFloat

from agentreach.protocol.documents import Document
from agentreach.protocol.messages import Usage

MILLION = 1_000_000


class Price(Document):
    """Dollars a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    """Defaults to `input`."""
    cache_write: NonNegativeFloat | None = None
    """Defaults to `input`."""


@dataclass(frozen=True, slots=True)
class Rates:
    """The dollars a million tokens that applied to one call."""

    input: float
    cached_input: float
    cache_write: float
    output: float
    version: str

    def cost(self, usage: Usage) -> float | None:
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        read, written = usage.cached_input_tokens or 0, usage.cache_write_tokens or 0
        fresh = max(usage.input_tokens - read - written, 0)
        return (
            fresh * self.input
            + read * self.cached_input
            + written * self.cache_write
            + usage.output_tokens * self.output
        ) / MILLION


class PriceList:
    """The user's own prices, and genai-prices' offline list behind them."""

    def __init__(self, overrides: Mapping[str, Price] | None = None) -> None:
        self._overrides = {
            name.lower(): _rates(
                price.input, price.cached_input, price.cache_write, price.output, "agentreach.yaml"
            )
            for name, price in (overrides or {}).items()
        }

    def rates(self, *models: str | None, input_tokens: int = 0, time: float | None) -> Rates | None:
        """The rates for a model that goes by any of these names, at `time` (None is now)."""
        names = [model.lower() for model in models if model]
        for name in names:
            for spelling in (name, _without_api(name)):
                if spelling in self._overrides:
                    return self._overrides[spelling]
        for name in names:
            if listed := _find_listed(_without_api(name)):
                return _listed_rates(listed, input_tokens, time)
        return None


def _without_api(name: str) -> str:
    api, _, model = name.partition(":")
    return model if api in ("openai", "openai-responses", "anthropic") else name


def _rates(
    fresh: float, read: float | None, written: float | None, output: float, version: str
) -> Rates:
    return Rates(
        fresh,
        fresh if read is None else read,
        fresh if written is None else written,
        output,
        version,
    )


@lru_cache(maxsize=1024)
def _find_listed(name: str) -> Any:
    import genai_prices

    provider, _, model = name.rpartition("/")
    # Gateways prefix the name with a provider, as in `azure/gpt-4o`.
    for provider_id in (provider, None) if provider else (None,):
        try:
            return genai_prices.calc_price(
                genai_prices.Usage(), model, provider_id=provider_id
            ).model
        except LookupError:
            continue
    return None


def _listed_rates(listed: Any, input_tokens: int, time: float | None) -> Rates | None:
    import genai_prices

    when = datetime.now(UTC) if time is None else datetime.fromtimestamp(time, UTC)
    prices = vars(listed.get_prices(when))

    def rate(name: str) -> float | None:
        price: Any = prices.get(name)
        if hasattr(price, "tiers"):
            # A long request pays the higher rate on all of its tokens.
            reached = [tier.price for tier in price.tiers if input_tokens > tier.start]
            price = reached[-1] if reached else price.base
        return None if price is None else float(price)

    fresh, output = rate("input_mtok"), rate("output_mtok")
    if fresh is None or output is None:
        return None
    version = f"genai-prices {genai_prices.__version__}"
    return _rates(fresh, rate("cache_read_mtok"), rate("cache_write_mtok"), output, version)
