"""Real files give the figures that were worked out from them independently."""

import json
from collections import Counter

import pytest

import agentreach as ar
from agentreach.tracing.reading import read_batch

IMPORTED = (
    "tau-bench tau2-bench otlp- jaeger- tempo- flat-spans any-agent langfuse- langsmith- mlflow- "
    "inspect- openai-chat-jsonl anthropic-messages-jsonl"
)
# The total that these state leaves out a call, whose span has its cost.
WRONG_TOTALS = ("tr-640f5750", "tr-6c852575")


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "data/expected.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def figures(expected):
    return {
        name: entry["figures"]
        for name, entry in expected["files"].items()
        if entry["format"].startswith(tuple(IMPORTED.split()))
    }


@pytest.fixture(scope="module")
def public(shared, figures, tmp_path_factory):
    """A workspace with a batch for each file, and what each import said."""
    ws = ar.Workspace(tmp_path_factory.mktemp("public"))
    return ws, {name: ws.import_traces(shared / "data" / name, name) for name in figures}


def only_task(ws, part):
    (row,) = ws.traces.rows("SELECT batch FROM tasks WHERE contains(batch, ?)", [part])
    return next(read_batch(ws.traces, row["batch"]))


def test_totals_match_in_every_file(public, figures):
    ws, _ = public
    rows = ws.traces.rows(
        """SELECT batch, count(*) AS trajectories, count(DISTINCT case_id) AS tasks,
            count(*) FILTER (passed) AS passed, sum(model_calls) AS model_calls,
            sum(tool_calls) AS tool_calls, sum(input_tokens) AS input_tokens,
            sum(output_tokens) AS output_tokens, sum(cached_input_tokens) AS cached_input_tokens,
            sum(cost_usd) AS cost_usd,
            sum((attributes ->> 'user_input_tokens')::INT) AS user_input_tokens
        FROM tasks GROUP BY batch"""
    )
    assert {row["batch"] for row in rows} == {n for n, f in figures.items() if f["trajectories"]}
    assert len(rows) > 60
    for row in rows:
        wanted = {name: value for name, value in figures[row["batch"]].items() if name in row}
        if wanted.get("cost_usd") == 0:
            wanted["cost_usd"] = None
        assert {name: row[name] for name in wanted} == pytest.approx(wanted), row["batch"]


def test_a_stated_total_that_is_not_the_sum_of_the_calls_is_kept_and_reported(public, figures):
    ws, receipts = public
    warned = [name for name, receipt in receipts.items() if "total cost" in str(receipt)]
    assert [name.rpartition("/")[2][:11] for name in warned] == list(WRONG_TOTALS)
    for name in warned:
        task = only_task(ws, name).task
        assert task["attributes"]["summed_cost_usd"] > 1.05 * figures[name]["cost_usd"]


def test_a_failed_tau2_task_says_which_checks_did_not_hold(public):
    sql = "SELECT detail FROM scores WHERE batch LIKE '%airline50_gpt-4o%' AND NOT passed"
    details = [row["detail"] for row in public[0].traces.rows(sql)]
    assert len(details) == 27
    assert all("database" in detail or "never told" in detail for detail in details)


def test_tasks_that_cannot_be_replayed_are_not_promoted(public):
    ws, receipts = public
    stuck = [name for name, got in receipts.items() if got.tasks and not got.replayable]
    assert stuck
    for name in stuck:
        with pytest.raises(ar.BadInput, match="no task can become a case"):
            ws.promote(name)


def test_tools_have_their_names(public, figures):
    counts = {name: Counter() for name in figures}
    for row in public[0].traces.rows("SELECT batch, tool FROM tool_calls"):
        counts[row["batch"]][row["tool"]] += 1
    for name, found in counts.items():
        wanted = figures[name].get("tool_calls_by_name", found)
        # Some of the expected names are those of spans, such as `running tool: NAME`.
        assert found == {tool.split()[-1]: count for tool, count in wanted.items()}, name


def test_published_pass_rates_and_costs_come_out(public):
    ws, _ = public
    tau = ws.summary("tau-bench/gpt-4o-airline.json.gz").to_json()
    assert [round(rate, 3) for rate in tau["pass_hat_k"].values()] == [0.42, 0.273, 0.22, 0.2]
    tau2 = ws.summary("tau2-bench/airline50_claude-sonnet-4-5.json.gz").to_json()
    assert (tau2["pass_rate"], round(tau2["cost_usd"] / 50, 4)) == (0.72, 0.2889)


def test_contexts_repeat_as_often_as_they_should(public, figures):
    for name in (name for name in figures if "distinct_contexts" in figures[name]):
        (row,) = public[0].traces.rows(
            """SELECT count(DISTINCT (case_id, history_hash)) AS n
            FROM decisions JOIN tasks USING (batch, task_id) WHERE batch = ?""",
            [name],
        )
        assert row["n"] == figures[name]["distinct_contexts"]


def test_pairs_of_files_compare_as_they_should(public, expected):
    renamed = {
        "tasks_in_common": "cases_in_common",
        "common_contexts_with_different_action": "changed_decisions",
    }
    for comparison in expected["comparisons"]:
        wanted = {renamed.get(k, k): v for k, v in comparison.items() if k not in ("a", "b")}
        found = public[0].diff(comparison["a"], comparison["b"]).to_json()
        assert {name: found[name] for name in wanted} == wanted, comparison["b"]


def test_the_simulated_users_own_calls_are_notes_and_not_in_the_agents_context(public, figures):
    name = "tau2-bench/telecom_gpt-4o.json.gz"
    traces = list(read_batch(public[0].traces, name))
    assert sum(len(trace.notes) for trace in traces) == figures[name]["user_tool_calls"]
    assert not [s for t in traces for s in t.steps if s["role"] == "user" and not s["text"]]


def test_without_a_user_the_ticket_is_the_request_and_in_the_instructions(public):
    trace = next(read_batch(public[0].traces, "tau2-bench/telecom_no-user_gpt-4.1.json.gz"))
    context = trace.context(trace.decisions[0])
    assert trace.task["request"] in context.instructions and "555-123" not in context.instructions
    assert (context.tools, context.history) == (None, [])


def test_every_decision_has_its_messages_unless_the_import_says_otherwise(public):
    ws, receipts = public
    lacking = [name for name, receipt in receipts.items() if receipt.lacking["messages"]]
    assert [name[:15] for name in lacking] == ["langfuse/agno-2", "langfuse/claude"]
    assert not ws.traces.rows(
        """FROM decisions WHERE (text = '' AND tool_calls IS NULL)
            OR (context_messages = 0 AND NOT contains(batch, 'no-user'))"""
    )


@pytest.mark.parametrize(
    ("part", "instructions", "request_text", "tool", "result"),
    [
        ("helm.json", "# Helm AI Agent", "list all Helm", "helm_list_releases", "NAME"),
        ("tempo_export", "# Helm AI Agent", "list all helm", "helm_list_releases", "NAME"),
        ("adk_live", "You are a math", "What is 15", "calculator", '{"result":"555"}'),
        ("genai_live.otlp", "You are a coord", "Look up", "ask_research_specialist", "The cur"),
        ("openinference_live", "You are a coord", "What is 42", "ask_math_specialist", "First"),
        ("openai-agents-2025", "You are a helpful", "What's the", "get_weather", "The weather"),
        ("google-adk", "Always greet", "hi", "say_hello", '{"greeting"'),
        ("tr-f082801e", "You are a research", "How many years", "knowledge_lookup", "{"),
        ("langfuse/c685b7eb", "You are a research", "Which city", "knowledge_lookup", "{"),
        ("top_customers", "You are a SQL", "Who are the top", "get_database_schema", "==="),
        ("browser", "", "Use the web browser", "web_browser_go", "[132] link"),
        ("deduplication", "", "Guess the number", "bash", "bin"),
    ],
)
def test_a_context_is_recovered_whole(public, part, instructions, request_text, tool, result):
    trace = only_task(public[0], part)
    context = trace.context(trace.decisions[1])
    user, asked, answered, *_ = context.history
    assert context.instructions.startswith(instructions)
    assert tool in [definition.name for definition in context.tools]
    assert user.text.startswith(request_text) and trace.task["request"].startswith(request_text)
    assert (asked.tool_calls[0].name, answered.tool) == (tool, tool)
    assert answered.text.startswith(result)
    assert "message" not in [step["kind"] for step in trace.history(trace.decisions[1])[1:]]


def test_sub_agents_and_graph_nodes_have_threads(public):
    def threads(part):
        return {step["thread"] for step in only_task(public[0], part).decisions}

    assert threads("genai_live.otlp") == {"", "math_specialist", "research_specialist"}
    assert threads("tr-f082801e") == {"", "classifier", "analyst", "reviewer", "writer"}


def test_a_tool_that_langfuse_did_not_type_counts_on_request(ws, shared):
    path = shared / "data/langfuse/langgraph-python-2025-08-22.trace.json"
    assert "its run was not traced" in str(ws.import_traces(path, "strict"))
    asked = ws.import_traces(path, "asked", tools_from_messages=True)
    assert (asked.tool_calls, asked.replayable) == (1, 1)


def test_other_formats_get_the_list_of_known_ones(ws, shared, expected, figures):
    for name in expected["files"].keys() - figures.keys():
        with pytest.raises(ar.BadInput, match=r"not in a known format.*Langfuse"):
            ws.import_traces(shared / "data" / name, "other")
