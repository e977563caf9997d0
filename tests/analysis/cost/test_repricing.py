from pytest import approx


def set_price(ws, dollars):
    text = f"prices:\n  qwen: {{input: {dollars}, output: {2 * dollars}}}\n"
    (ws.path / "agentreach.yaml").write_text(text)


def test_a_price_added_or_corrected_later_reaches_every_table(ws, talk, cli):
    talk().user().decide(1000, 100, model="qwen")
    assert ws.cost("b").cost_usd is None
    set_price(ws, 1)
    assert cli(ws.path, "reprice", "--json").json == {"decisions": 1, "unpriced_models": []}
    assert ws.cost("b").cost_usd == approx(0.0012)
    set_price(ws, 2)
    assert [ws.reprice().decisions, ws.reprice().decisions] == [1, 0]
    cost = ws.cost("b")
    assert sum(entry.cost_usd for entry in cost.sources) == approx(0.0024)
    assert cost.price_versions == ["agentreach.yaml"]
    assert ws.traces.rows("SELECT cost_usd FROM tasks") == [{"cost_usd": approx(0.0024)}]


def test_recorded_costs_other_models_and_other_batches_stay(ws, talk):
    talk().user().decide(1000, 100, model="qwen", cost=0.5)
    talk().user().decide(1000, 100, model="mine")
    talk("other").user().decide(1000, 100, model="qwen")
    set_price(ws, 1)
    ws.reprice("b")
    assert (ws.cost("b").cost_usd, ws.cost("other").cost_usd) == (approx(0.5045), None)


def test_the_name_asked_for_prices_only_the_one_model_that_answered_it(ws, talk):
    talk(model="openai:qwen").user().decide(1000, 100, model="qwen-q4.gguf")
    task = talk("mixed", model="openai:qwen").user().decide(1000, 100, model="qwen")
    task.user().decide(1200, 100, model="fallback").on("sub").user().decide(10, 1, model="helper")
    set_price(ws, 1)
    assert ws.reprice().unpriced_models == ["fallback", "helper"]
    assert ws.cost("b").cost_usd == approx(0.0012)
