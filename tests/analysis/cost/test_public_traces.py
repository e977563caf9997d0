import pytest
from pytest import approx

import agentreach as ar
from agentreach.tracing.ledger.charges import charge_thread
from agentreach.tracing.ledger.parts import Step
from agentreach.tracing.reading import read_batch

FILES = (
    "airline50_gpt-4o",
    "retail_default_gpt-4.1",
    "airline_default_gpt-4.1",
    "airline_default_gpt-4.1-finetuned",
    "airline50_claude-sonnet-4-5",
)
O200K_COUNTS = [
    ("airline50_gpt-4o", "get_reservation_details", 183_119),
    ("airline50_gpt-4o", "search_onestop_flight", 113_199),
    ("retail_default_gpt-4.1", "get_order_details", 272_105),
    ("retail_default_gpt-4.1", "get_product_details", 131_272),
]


@pytest.fixture(scope="module")
def public(shared, tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("public"))
    for name in FILES:
        ws.import_traces(shared / "data" / "tau2-bench" / f"{name}.json.gz", batch=name)
    return ws


@pytest.mark.parametrize(("batch", "tool", "tokens"), O200K_COUNTS)
def test_tokens_carried_agree_with_a_tokenizer(public, batch, tool, tokens):
    carried = {row["tool"]: row["result_tokens"] for row in public.cost(batch).by("tool")}
    assert carried[tool] == approx(tokens, rel=0.08)


@pytest.mark.parametrize(("batch", "tool", "tokens"), O200K_COUNTS)
def test_so_do_estimates_when_the_usage_is_taken_away(public, batch, tool, tokens):
    carried = 0
    for trace in read_batch(public.traces, batch):
        steps = [Step.of(step)._replace(input_tokens=None) for step in trace.steps]
        parts, _ = charge_thread(steps, {}, range(len(steps)))
        carried += sum(p.charged for p in parts if (p.source, p.tool) == ("tool_result", tool))
    assert carried == approx(tokens, rel=0.08)


def test_results_are_a_small_share_counted_once_and_a_fifth_as_billed(public):
    cost = public.cost("airline50_gpt-4o")
    results = [entry for entry in cost.sources if entry.source == "tool_result"]
    assert sum(e.first_sent_tokens for e in results) / cost.input_tokens == approx(0.037, abs=0.002)
    assert sum(e.input_tokens for e in results) / cost.input_tokens == approx(0.21, abs=0.005)


@pytest.mark.parametrize("batch", FILES)
def test_the_sources_add_up_to_what_was_reported(public, batch):
    sources = public.cost(batch).sources
    (reported,) = public.traces.rows(
        "SELECT sum(input_tokens) AS input, sum(output_tokens) AS output, sum(cost_usd) AS cost "
        "FROM decisions WHERE batch = ?",
        [batch],
    )
    assert sum(entry.input_tokens for entry in sources) == reported["input"]
    assert sum(entry.output_tokens for entry in sources) == reported["output"]
    assert sum(entry.cost_usd or 0 for entry in sources) == approx(reported["cost"] or 0)


def test_a_recorded_cost_wins_over_list_prices_and_a_recorded_zero_is_unknown(public):
    cost = public.cost("airline_default_gpt-4.1")
    assert cost.cost_usd == approx(0.78, abs=0.005)
    assert (2 * cost.input_tokens + 8 * cost.output_tokens) / 1e6 == approx(2.12, abs=0.005)
    assert cost.what_if(model="gpt-4.1").saved_usd == approx(0, abs=0.001)
    assert public.cost("airline_default_gpt-4.1-finetuned").cost_usd is None


def test_a_run_billed_at_the_full_price_is_told_to_use_the_cache(public):
    cost = public.cost("airline50_claude-sonnet-4-5")
    assert cost.advice[0].kind == "cache" and cost.advice[0].cost_usd > cost.cost_usd / 2
    assert {row["schema_tokens"] for row in cost.by("tool")} == {None}


def test_the_waterfall_between_two_models_adds_up(public):
    change = public.cost_change("airline50_gpt-4o", "airline50_claude-sonnet-4-5")
    moves = {move.name: move.amount for move in change.waterfall}
    assert sum(moves.values()) == approx(change.candidate.cost_usd - change.baseline.cost_usd)
    assert moves["traffic"] == moves["task mix"] == 0 < moves["price"]
