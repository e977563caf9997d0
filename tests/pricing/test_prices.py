from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from pytest import approx

from agentreach.pricing import Price, PriceList
from agentreach.protocol.messages import Usage


@pytest.mark.parametrize(
    "model", ["gpt-4.1", "o3", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat", "gpt-5.4"]
)
@pytest.mark.parametrize("when", ["2025-05-01T12:00", "2025-05-01T20:00", "2026-03-01T00:29:59"])
@pytest.mark.parametrize("sent", [5000, 200_000, 200_001, 300_000])
def test_list_prices_agree_with_genai_prices_by_time_and_length(model, when, sent):
    time = datetime.fromisoformat(when).replace(tzinfo=UTC)
    usage = genai_prices.Usage(input_tokens=sent, output_tokens=70, cache_read_tokens=1000)
    listed = genai_prices.calc_price(usage, model, genai_request_timestamp=time)
    rates = PriceList().rates(model, input_tokens=sent, time=time.timestamp())
    assert rates.cost(Usage(sent, 70, 1000)) == approx(float(listed.total_price))
    assert rates.version == f"genai-prices {genai_prices.__version__}"


def test_listed_prices_change_only_on_whole_minutes():
    conditions = [
        conditional.constraint
        for provider in providers
        for model in provider.models
        if isinstance(model.prices, list)
        for conditional in model.prices
    ]
    times = [c.start_time for c in conditions if hasattr(c, "start_time")]
    times += [c.end_time for c in conditions if hasattr(c, "end_time")]
    assert times and all(time.second == 0 for time in times)


@pytest.mark.parametrize(
    "name",
    ["anthropic:claude-sonnet-4-5", "Claude-Sonnet-4-5", "anthropic/claude-sonnet-4.5",
     "global.anthropic.claude-sonnet-4-5-20250929-v1:0"],
)  # fmt: skip
def test_a_model_is_found_under_the_names_that_gateways_give_it(name):
    assert PriceList().rates(name, time=1.78e9).input == 3


def test_an_unknown_model_or_count_has_no_price():
    assert PriceList().rates("unheard-of", None, time=None) is None
    assert PriceList().rates("gpt-4.1", time=None).cost(Usage(10, None)) is None


def test_own_prices_win_with_or_without_the_api_in_the_name():
    prices = PriceList(
        {"openai:GPT-4.1": Price(input=1, output=2), "local": Price(input=0, output=0)}
    )
    assert prices.rates("gpt-4.1", time=None).cost(Usage(10**6, 10**6, 500)) == 3
    assert prices.rates("a.gguf", "openai:local", time=None).cost(Usage(10, 10)) == 0
