"""What a provider's reply costs, from its body to the ledger and back from an export."""

import genai_prices
import pytest
from pytest import approx

import agentreach as ar
from tests.formats.synthetic import write_lines


def gpt(sent=1000, received=100, cached=0, **body):
    usage = {
        "prompt_tokens": sent,
        "completion_tokens": received,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    return {"model": "gpt-4.1", "choices": [{"message": {"content": "Hi"}}], "usage": usage, **body}


def claude(**usage):
    usage = {"input_tokens": 1000, "output_tokens": 100, **usage}
    body = {"type": "message", "stop_reason": "end_turn", "model": "claude-sonnet-4-5"}
    return body | {"content": [{"type": "text", "text": "Hi"}], "usage": usage}


def load(ws, tmp_path, response):
    record = {"messages": [{"role": "user", "content": "Hello"}], "response": response}
    ws.import_traces(write_lines(tmp_path / "log.jsonl", [record]), "b")


HOUR = claude(cache_creation_input_tokens=3000, cache_creation={"ephemeral_1h_input_tokens": 2000})
PRIORITY = genai_prices.calc_price(
    genai_prices.Usage(input_tokens=1000, output_tokens=100),
    "gpt-4.1",
    price_context={"service_tier": "priority"},
)


@pytest.mark.parametrize(
    ("response", "dollars"),
    [
        (HOUR, approx((1000 * 3 + 1000 * 3.75 + 2000 * 6 + 100 * 15) / 1e6)),
        (claude(service_tier="batch"), approx(0.0045 / 2)),
        (gpt(service_tier="default"), approx(0.0028)),
        (gpt(service_tier="priority"), approx(float(PRIORITY.total_price))),
        (gpt(service_tier="scale"), None),
        (gpt(0, 0), None),
        (gpt(cached=5000), None),
    ],
)
def test_a_reply_costs_what_is_billed_or_is_unknown(ws, tmp_path, response, dollars):
    load(ws, tmp_path, response)
    assert ws.reprice().decisions == 0
    ws.export("b", tmp_path / "out.jsonl")
    ws.import_traces(tmp_path / "out.jsonl", "copy")
    assert [ws.cost(batch).cost_usd for batch in ("b", "copy")] == [dollars, dollars]


def test_an_own_price_for_the_hour_applies_afterwards(ws, tmp_path):
    load(ws, tmp_path, HOUR)
    prices = "prices: {claude-sonnet-4-5: {input: 1, output: 0, cache_write_1h: 10}}"
    (ws.path / "agentreach.yaml").write_text(prices)
    ws.reprice()
    assert ar.Workspace(ws.path).cost("b").cost_usd == approx(0.022)


def test_the_same_model_by_another_name_saves_nothing(ws, tmp_path):
    load(ws, tmp_path, HOUR)
    assert "Saving: none" in str(ws.cost("b").what_if(model="claude-sonnet-4-5-20250929"))
    assert ws.cost("b").what_if(model="gpt-4.1-mini").saved_usd > 0
