"""What a model call costs. An unknown price is None, never zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import time as now
from typing import Annotated, Any

from pydantic import Field
lazy import genai_prices

from agentreach.protocol.documents import Document
from agentreach.protocol.messages import Usage

MILLION = 1_000_000
OWN_PRICES = "agentreach.yaml"
_TIER_KEYS = ("service_tier", "processing", "speed")
"""What genai-prices calls a tier, which depends on the provider."""

Dollars = Annotated[float, Field(ge=0, le=1e12)]


class Price(Document):
    """Dollars a million tokens."""

    input: Dollars
    """Dollars a million tokens."""
    output: Dollars
    """Dollars a million tokens."""
    cached_input: Dollars | None = None
    """Defaults to `input`."""
    cache_write: Dollars | None = None
    """Defaults to `input`."""
    cache_write_1h: Dollars | None = None
    """Without it, the cost of a call that writes to a one-hour cache is unknown."""


@dataclass(frozen=True, slots=True)
class Rates:
    """The dollars a million tokens that applied to one call."""

    input: float
    cached_input: float
    cache_write: float
    output: float
    version: str
    cache_write_1h: float | None = None

    def write_rate(self, usage: Usage) -> float:
        """The mean over the call's cache writes, some of which may be kept for an hour."""
        if not (
            usage.cache_write_1h_tokens
            and usage.cache_write_tokens
            and self.cache_write_1h is not None
        ):
            return self.cache_write
        share = min(usage.cache_write_1h_tokens / usage.cache_write_tokens, 1)
        return share * self.cache_write_1h + (1 - share) * self.cache_write

    def cost(self, usage: Usage) -> float | None:
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        read, written = usage.cached_input_tokens or 0, usage.cache_write_tokens or 0
        fresh = usage.input_tokens - read - written
        # More cached tokens than input tokens: one of the counts is wrong, and nothing says which.
        if fresh < 0 or (usage.cache_write_1h_tokens and self.cache_write_1h is None):
            return None
        return (
            fresh * self.input
            + read * self.cached_input
            + written * self.write_rate(usage)
            + usage.output_tokens * self.output
        ) / MILLION


class PriceList:
    """The user's own prices, and genai-prices' offline list behind them."""

    def __init__(self, overrides: Mapping[str, Price] | None = None) -> None:
        named = {
            name.lower(): _rates(
                price.input,
                price.cached_input,
                price.cache_write,
                price.output,
                OWN_PRICES,
                price.cache_write_1h,
            )
            for name, price in (overrides or {}).items()
        }
        # A reply or an import names the model without the API that the user wrote before it.
        self._overrides = {_without_api(name): rates for name, rates in named.items()} | named

    def own_rates(self, model: str | None) -> Rates | None:
        name = (model or "").lower()
        return self._overrides.get(name) or self._overrides.get(_without_api(name))

    def rates(
        self,
        *models: str | None,
        input_tokens: int = 0,
        time: float | None,
        tier: str | None = None,
    ) -> Rates | None:
        """The rates for a model that goes by any of these names, at `time` (None is now)."""
        for model in models if self._overrides else ():
            if rates := self.own_rates(model):
                return rates
        minute = int(now() if time is None else time) // 60
        for model in models:
            if model and (tiers := _listed_tiers(model, minute, tier)):
                # A long request pays the higher rate on all of its tokens.
                return next(rates for start, rates in tiers if max(input_tokens, 0) > start)
        return None


def is_same_model(one: str, other: str) -> bool:
    """Whether two names, such as an alias and a dated version, are one model on the price list."""
    one, other = _without_api(one.lower()), _without_api(other.lower())
    return one == other or (_find_listed(one) or one) == _find_listed(other)


def _without_api(name: str) -> str:
    api, _, model = name.partition(":")
    return model if api in ("openai", "openai-responses", "anthropic") else name


def _rates(
    fresh: float,
    read: float | None,
    written: float | None,
    output: float,
    version: str,
    written_1h: float | None,
) -> Rates:
    return Rates(
        fresh,
        fresh if read is None else read,
        fresh if written is None else written,
        output,
        version,
        written_1h,
    )


@lru_cache(maxsize=1024)
def _find_listed(name: str) -> Any:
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
def _listed_tiers(model: str, minute: int, service_tier: str | None) -> list[tuple[int, Rates]]:
    """The rates above each length of input, longest first. Prices change on whole minutes."""
    if not (listed := _find_listed(_without_api(model.lower()))):
        return []
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)
    context = dict.fromkeys(_TIER_KEYS, service_tier) if service_tier else {}
    # The list answers with the standard price for a tier that it lacks.
    if context and not any(
        variant.when.items() <= context.items()
        and (variant.constraint is None or variant.constraint.active(time))
        for variant in listed.price_variants or ()
    ):
        return []
    prices = vars(listed.get_prices(time, context))
    names = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
    units = [prices.get(f"{unit}_mtok") for unit in names]
    if units[0] is None or units[-1] is None:
        return []
    starts = {-1, *(tier.start for price in units for tier in getattr(price, "tiers", ()))}
    version = f"genai-prices {genai_prices.__version__}"
    tiers = []
    for start in sorted(starts, reverse=True):
        fresh, read, written, written_1h, output = (_price_above(start, price) for price in units)
        tiers.append((start, _rates(fresh, read, written, output, version, written_1h)))
    return tiers


def _price_above(start: int, price: Any) -> Any:
    if hasattr(price, "tiers"):
        reached = [tier.price for tier in price.tiers if start >= tier.start]
        price = reached[-1] if reached else price.base
    return None if price is None else float(price)
