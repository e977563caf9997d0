import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentreach as ar
from agentreach.runtime.workflows.compatibility import misfits
from agentreach.runtime.workflows.contracts import Catalogue
from agentreach.workspace.schemas import schema_files
from tests.runtime.workflows.flows import LEAD, REVIEW, giving, saying, write_schema

NUMBER, TEXT = {"type": "number"}, {"type": "string"}


def test_a_breach_on_the_way_out_is_retried_and_the_model_is_told_why(ws):
    write_schema(ws, "analysis.v1", {"confidence": NUMBER | {"maximum": 1}})
    agent = saying({"confidence": 90}, '```json\n{"confidence": 0.9}\n```')
    task = ws.run(ar.Workflow("w", [ar.State("A", agent, gives="analysis.v1", retries=1)]), "go")
    assert task.output["confidence"] == 0.9
    instructions, request = agent.model.asked[1]
    assert '"maximum":1' in instructions.text
    assert "$.confidence: must have maximum 1" in request.text


@pytest.mark.parametrize(
    "agent",
    [
        giving(confidence=float("nan")),
        giving(confidence=True),
        giving(),
        lambda data: None,
        lambda data: [1],
        saying("Sure!"),
        saying('{"confidence": NaN}'),
        saying(""),
    ],
)
def test_what_does_not_fit_is_a_protocol_violation_and_is_not_handed_on(ws, agent):
    write_schema(ws, "analysis.v1", {"confidence": NUMBER | {"minimum": 0}})
    task = ws.run(ar.Workflow("w", [ar.State("A", agent, gives="analysis.v1")]), "go")
    assert (task.state, task.error_code) == (REVIEW, "ERR_PROTOCOL_VIOLATION")
    assert ws.tasks.details(task.id)["data"] == {"request": "go"}


@pytest.mark.parametrize("returned", [None, {"confidence": "high"}])
def test_a_write_that_took_effect_is_not_made_again_for_its_bad_output(ws, returned):
    write_schema(ws, "analysis.v1", {"confidence": NUMBER})
    sent = []

    def send(request):
        sent.append(1)
        return returned

    for agent in (send, ar.tool(effect="write", repeatable=True)(send)):
        sent.clear()
        state = ar.State("A", agent, gives="analysis.v1", retries=2, fallback=send)
        task = ws.run(ar.Workflow("w", [state]), "go")
        assert (task.state, task.error_code, sent) == (REVIEW, "ERR_PROTOCOL_VIOLATION", [1])
    sent.clear()
    ws.run(ar.Workflow("w", [state.but(agent=send, side_effect_free=True)]), "go")
    assert len(sent) == 4


def test_a_breach_on_the_way_in_never_reaches_the_agent_nor_repeats_the_value(ws):
    write_schema(ws, "order.v1", {"amount": NUMBER})
    agent = saying("done")
    flow = ar.Workflow("w", [ar.State("A", agent, takes="order.v1", retries=3)])
    task = ws.run(flow, {"amount": "Mei Chen"})
    assert (task.error_code, agent.model.asked) == ("ERR_PROTOCOL_VIOLATION", [])
    assert task.error == 'the input of A breaks order.v1: $.amount: must have type "number"'


def test_a_closed_contract_is_handed_only_its_own_fields(ws):
    write_schema(ws, "order.v1", {"amount": NUMBER}, additionalProperties=False)
    agent = saying("done")
    task = ws.run(ar.Workflow("w", [ar.State("A", agent, takes="order.v1")]), {"amount": 1, "x": 2})
    assert (agent.model.asked[0][-1].text, task.output["x"]) == ('{"amount":1}', 2)


@pytest.fixture
def renamed(ws):
    row = {"type": "object", "additionalProperties": False}
    for version, top, inner in (("v1", "score", "ok"), ("v2", "confidence", "passed")):
        was = (lambda name: {"x-renamed-from": name}) if version == "v2" else (lambda name: {})
        rows = {
            "type": "array",
            "items": row | {"properties": {inner: was("ok")}, "required": [inner]},
        }
        write_schema(
            ws, f"analysis.{version}", {top: was("score"), "rows": rows}, additionalProperties=False
        )
    return ws


@pytest.mark.parametrize("value", [0, False, None, "", 0.5])
@pytest.mark.parametrize(("gives", "takes"), [("v1", "v2"), ("v2", "v1")])
def test_a_renamed_field_is_written_under_both_names(renamed, value, gives, takes):
    top, inner = ("score", "ok") if gives == "v1" else ("confidence", "passed")
    first = ar.State(
        "A", giving(**{top: value, "rows": [{inner: value}]}), gives=f"analysis.{gives}"
    )
    task = renamed.run(ar.Workflow("w", [first, ar.State("B", takes=f"analysis.{takes}")]), {})
    both = {"score": value, "confidence": value, "rows": [{"ok": value, "passed": value}]}
    assert json.dumps(task.output, sort_keys=True) == json.dumps(both, sort_keys=True)


def test_a_change_under_one_name_reaches_the_other_and_two_that_differ_are_a_breach(renamed):
    def lower(state_data):
        return state_data | {"confidence": False}

    states = [
        ar.State("A", lower, takes="analysis.v1"),
        ar.State("B", giving(score=1, confidence=2)),
    ]
    flow = ar.Workflow("w", states)
    task = renamed.run(flow, {"score": 0, "rows": []})
    assert renamed.tasks.details(task.id)["data"]["score"] is False
    assert task.error == "confidence and score are one field, but differ"
    renamed.tasks.move(task.id, "DONE", by=LEAD, reason="by hand", data={"score": 7})
    assert renamed.resume(flow, task.id).output["confidence"] == 7


def test_a_contract_may_refer_to_another_but_to_nothing_outside_the_folder(ws):
    write_schema(ws, "money.v1", {"cents": {"type": "integer"}})
    write_schema(ws, "order.v1", {"total": {"$ref": "urn:test:money:v1"}})
    write_schema(ws, "stray.v1", {"total": {"$ref": "urn:test:nowhere:v1"}})
    state = ar.State("A", takes="order.v1")
    assert "total.cents" in ws.run(ar.Workflow("w", [state]), {"total": {"cents": 0.5}}).error
    with pytest.raises(ar.BadInput, match=r"stray\.v1\.json: the \$ref 'urn:test:nowhere:v1'"):
        ws.run(ar.Workflow("w", [state.but(takes="stray.v1")]), "go")
    with pytest.raises(ar.BadInput, match=r"did you mean 'order\.v1'"):
        ws.run(ar.Workflow("w", [state.but(takes="order.v2")]), "go")


def test_check_refuses_an_edit_to_a_published_version_but_not_a_new_layout(ws, cli):
    write_schema(ws, "order.v1", {"amount": NUMBER})
    assert cli(ws.path, "schemas", "publish").code == 0
    file = ws.path / "schemas" / "order.v1.json"
    laid_out = json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True)
    file.write_text(laid_out, encoding="utf-8-sig", newline="\r\n")
    assert ws.schemas.check().ok
    write_schema(ws, "order.v1", {"amount": TEXT})
    refused = cli(ws.path, "schemas", "check", "--json")
    assert (refused.code, refused.json["schemas"][0]["status"]) == (1, "edited")
    assert not ws.schemas.publish().ok
    file.unlink()
    assert [finding.status for finding in ws.schemas.check().findings] == ["removed"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"$id": "urn:a:v1",}', "line 1, column"),
        ('{"$id": "urn:test:order"}', "ends in a version"),
        ('{"$id": "urn:a:v1", "type": "text"}', "not a JSON Schema"),
        ('{"$id": "urn:a:v1", "$schema": "http://json-schema.org/draft-07/schema#"}', "2020-12"),
        ('{"$id": "urn:a:v1", "$ref": "#"}', "leads back to itself"),
        ("[" * 100_000, "a.json"),
        ("[]", "one JSON object"),
    ],
    ids=range(7),
)
def test_check_names_a_broken_file(ws, text, problem):
    (ws.path / "schemas" / "a.json").write_text(text)
    (finding,) = ws.schemas.check().findings
    assert finding.status == "invalid"
    assert problem in finding.detail


@pytest.mark.parametrize(
    ("properties", "required", "old_data_fits", "new_data_fits"),
    [
        ({"amount": NUMBER | {"description": "In euros."}}, None, True, True),
        ({"amount": NUMBER, "note": TEXT}, ["amount"], True, True),
        ({"total": NUMBER | {"x-renamed-from": "amount"}}, None, True, True),
        ({"total": TEXT | {"x-renamed-from": "amount"}}, None, False, False),
        ({"total": NUMBER}, None, False, False),
        ({"amount": NUMBER, "note": TEXT}, None, False, True),
        ({"amount": NUMBER}, [], True, False),
        ({"amount": {"type": "integer"}}, None, False, True),
        ({"amount": NUMBER | {"minimum": 0}}, None, False, True),
        ({"amount": {"anyOf": [NUMBER, {"type": "null"}]}}, None, True, False),
        ({"amount": {"enum": [1, 2]}}, None, False, True),
        ({"amount": NUMBER | {"multipleOf": 5}}, None, False, True),
    ],
)
def test_check_says_whether_a_new_version_is_compatible(
    ws, properties, required, old_data_fits, new_data_fits
):
    write_schema(ws, "order.v9", {"amount": NUMBER})
    write_schema(ws, "order.v10", properties, required)
    new = ws.schemas.check().findings[-1]
    assert (new.previous, new.compatible) == ("order.v9", old_data_fits and new_data_fits)
    assert (not new.breaks_old_writers, not new.breaks_old_readers) == (
        old_data_fits,
        new_data_fits,
    )


VALUES = [None, True, -1, 0, 1, 1.5, "", "ab", [], [0], ["a"], {}, {"a": 0}, {"a": ""}, {"b": 1}]
SCHEMAS = st.recursive(
    st.fixed_dictionaries(
        {},
        optional={
            "type": st.sampled_from(["integer", "number", "string", ["null", "string"], "object"]),
            "minimum": st.integers(-1, 1),
            "exclusiveMinimum": st.integers(-1, 1),
            "maxLength": st.integers(0, 2),
        },
    )
    | st.fixed_dictionaries({"enum": st.lists(st.sampled_from(VALUES), min_size=1, max_size=2)}),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"items": inner}),
        st.fixed_dictionaries({"anyOf": st.lists(inner, min_size=1, max_size=2)}),
        st.fixed_dictionaries(
            {
                "properties": st.fixed_dictionaries({"a": inner}),
                "additionalProperties": st.just(False),
            },
            optional={"required": st.just(["a"])},
        ),
    ),
    max_leaves=3,
)


@given(SCHEMAS, SCHEMAS)
def test_what_is_called_compatible_really_fits(tmp_path_factory, one, other):
    folder = tmp_path_factory.mktemp("schemas")
    for version, schema in enumerate((one, other)):
        (folder / f"{version}.json").write_text(json.dumps(schema | {"$id": f"urn:a:v{version}"}))
    old, new = Catalogue(folder, ["0.json", "1.json"]).contracts
    for given_, wanted in ((old, new), (new, old)):
        if not misfits(given_, wanted):
            assert not [v for v in VALUES if not given_.breaches(v) and wanted.breaches(v)]


def test_a_contract_that_contains_itself_can_be_compared(ws):
    for label, kind in (("tree.v1", NUMBER), ("tree.v2", TEXT)):
        write_schema(
            ws, label, {"value": kind, "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}
        )
    assert ws.schemas.check().findings[-1].compatible is False


def test_check_and_docs_cope_with_agentreachs_own_schemas(ws):
    for name, text in schema_files().items():
        (ws.path / "schemas" / name).write_text(text, encoding="utf-8")
    write_schema(ws, "order.v1", {"note": TEXT | {"description": "a | b\n<script>"}})
    statuses = {finding.schema: finding.status for finding in ws.schemas.publish().findings}
    assert statuses.pop("order.v1") == "published"
    assert set(statuses.values()) == {"generated"}
    page = ws.schemas.docs().read_text(encoding="utf-8")
    assert r"| note | string | yes |  | a \| b \<script> |" in page
    assert "| task_id | string | yes |" in page
    assert ws.schemas.docs().read_text(encoding="utf-8") == page


def test_docs_never_overwrites_a_page_that_someone_wrote(ws):
    (ws.path / "schemas" / "README.md").write_text("Mine.")
    with pytest.raises(ar.BadInput, match="name another file"):
        ws.schemas.docs()
