"""What a model call costs. An unknown price is None, never zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import time as now
from typing import Any

from pydantic import NonNegativeFloat

from agentreach.protocol.documents import Document
from agentreach.protocol.messages import Usage

MILLION = 1_000_000
OWN_PRICES = "agentreach.yaml"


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
        named = {
            name.lower(): _rates(
                price.input, price.cached_input, price.cache_write, price.output, OWN_PRICES
            )
            for name, price in (overrides or {}).items()
        }
        # A reply or an import names the model without the API that the user wrote before it.
        self._overrides = {_without_api(name): rates for name, rates in named.items()} | named

    def own_rates(self, model: str | None) -> Rates | None:
        name = (model or "").lower()
        return self._overrides.get(name) or self._overrides.get(_without_api(name))

    def rates(self, *models: str | None, input_tokens: int = 0, time: float | None) -> Rates | None:
        """The rates for a model that goes by any of these names, at `time` (None is now)."""
        for model in models if self._overrides else ():
            if rates := self.own_rates(model):
                return rates
        minute = int(now() if time is None else time) // 60
        for model in models:
            if model and (tiers := _listed_tiers(model, minute)):
                # A long request pays the higher rate on all of its tokens.
                return next(rates for start, rates in tiers if max(input_tokens, 0) > start)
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
    if "anthropic." in model:
        provider = "aws"
    for provider_id in (provider, None) if provider else (None,):
        try:
            return genai_prices.calc_price(
                genai_prices.Usage(), model, provider_id=provider_id
            ).model
        except LookupError:
            continue
    return None


@lru_cache(maxsize=1024)
def _listed_tiers(model: str, minute: int) -> list[tuple[int, Rates]]:
    """The rates above each length of input, longest first. Prices change on whole minutes."""
    if not (listed := _find_listed(_without_api(model.lower()))):
        return []
    import genai_prices

    prices = vars(listed.get_prices(datetime(1970, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)))
    units = [
        prices.get(f"{unit}_mtok") for unit in ("input", "cache_read", "cache_write", "output")
    ]
    if units[0] is None or units[-1] is None:
        return []
    starts = {-1, *(tier.start for price in units for tier in getattr(price, "tiers", ()))}
    version = f"genai-prices {genai_prices.__version__}"
    tiers = []
    for start in sorted(starts, reverse=True):
        fresh, read, written, output = (_price_above(start, price) for price in units)
        tiers.append((start, _rates(fresh, read, written, output, version)))
    return tiers


def _price_above(start: int, price: Any) -> Any:
    if hasattr(price, "tiers"):
        reached = [tier.price for tier in price.tiers if start >= tier.start]
        price = reached[-1] if reached else price.base
    return None if price is None else float(price)
