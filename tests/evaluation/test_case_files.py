import json
import re
import subprocess
import sys

import openpyxl
import pytest

import agentreach as ar
from tests.agents import agent_of, call, column, with_settings

SLOW = "(a|aa)+$"
CLEAN = "id,request,contains,calls,tags,max_steps\n7,请问 1042?,shipped,look,a;b,3\n"
EXPECTED = {
    "id": "7",
    "version": 1,
    "request": "请问 1042?",
    "tags": ["a", "b"],
    "expect": {"contains": ["shipped"], "calls": [{"tool": "look"}], "max_steps": 3},
}
YAML = """- ID: 7
  Request: 请问 1042?
  tags: [a, b]
  recorded:
  expect: {contains: shipped, calls: look, max steps: 3}
"""


def load(ws, name, text):
    (ws.path / "cases" / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [case.to_json() for case in ws.cases(name)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", CLEAN),
        ("c.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        (
            "c.csv",
            "My cases\n\nID;Input;Contains;Calls;Tags;Max Steps;Notes\n;;\n"
            "7;请问 1042?;shipped;look;a,b;3;x",
        ),
        ("c.tsv", CLEAN.replace(",", "\t")),
        ("c.yaml", "\ufeff" + YAML.replace("\n", "\r\n")),
        ("c.jsonl", f"\ufeff\r\n{json.dumps(EXPECTED)}\r\n\r\n"),
        ("c.json", json.dumps([EXPECTED], indent="\t")),
        ("c.json", json.dumps(EXPECTED)),
        ("c.yaml", YAML.replace("[a, b]", "a, b  # 2 tags")),
        ("c.csv", CLEAN.replace("a;b,3", "a，b,3,seen").replace("steps", "steps,Remarks")),
    ],
)
def test_files_as_people_save_them_give_the_same_case(ws, name, text):
    assert load(ws, name, text) == [EXPECTED]


def test_an_excel_sheet_gives_the_same_case(ws):
    book = openpyxl.Workbook()
    for row in (
        ["Cases"],
        [],
        CLEAN.split()[0].split(","),
        [7, "请问 1042?", "shipped", "look", "a;b", 3],
    ):
        book.active.append(row)
    book.save(ws.path / "cases/c.xlsx")
    assert [case.to_json() for case in ws.cases("c")] == [EXPECTED]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (
            "c.yaml",
            "- id: a\n  request: x\n  expect:\n    contain: y",
            "line 4.*did you mean 'contains'",
        ),
        ("c.yaml", "- id: a\n  request: x\n- id: b", "line 3: request: Field required"),
        ("c.yaml", "- id: a\n  request: [x", "line 3"),
        ("c.yaml", "- id: a\n  request: x\n  request: y", "line 3.*twice"),
        ("c.yaml", "- {id: a, request: x}\n- {id: a, request: y}", "2 cases have the id 'a'"),
        ("c.yaml", "- {id: a, request: x, version: 2}", "version"),
        ("c.yaml", "- {id: a, request: x, expect: {matches: '('}}", "not a regular expression"),
        ("c.yaml", "- {id: a, request: x, expect: {json_schema: {type: 3}}}", "not a JSON Schema"),
        ("c.yaml", "- !!python/object/apply:os.getcwd []", "line 1"),
        pytest.param("c.yaml", "[" * 100_000, "nest", id="deep"),
        pytest.param(
            "c.yaml",
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases",
            id="alias bomb",
        ),
        ("c.yaml", "- id: 订".encode("gbk"), "UTF-8"),
        ("c.yaml", "\ufeff- id: 订单😀\n  request: Where is order #1042?", "line 2: # starts a"),
        ("c.yaml", "- id: a\n  request: Note: hi", "line 2.*quotes around text that holds a colon"),
        ("c.yaml", "- id: a\n\trequest: hi", "line 2.*not tabs"),
        ("c.yaml", "- id:\xa0a\n  request: hi", "line 2.*no-break"),
        ("c.yaml", "- {id: a, request: 1.10}", "quotes around a decimal"),
        ("c.yaml", "- {id: !!bool a}", "line 1: put quotes"),
        ("c.yaml", "- &a {<<: *a}", "inside what it stands for"),
        ("c.yaml", "- {newer: 1, version: 2}", "newer agentreach"),
        ("c.yaml", "- {id: a, request: x, expect: {max_steps: true}}", "takes a number"),
        ("c.yaml", "- {id: a, request: x, expect: {matches: 'a{99999999999}'}}", "too large"),
        ("c.yaml", "{id: a, request: x, expect: {json_schema: {$schema: []}}}", "must be text"),
        ("c.yaml", "expect: {calls: {tool: t, args: {n: {$gt: '1,200'}}}}", "plain number"),
        pytest.param(
            "c.yaml", f"- [&a {'订' * 100_000}{', *a' * 2000}]", "aliases", id="long alias"
        ),
        pytest.param("c.json", "[" * 100_000, "nested", id="deep json"),
        ("c.json", '[{"id": "a", "request": "x", "request": "y"}]', "'request' is given twice"),
        ("c.json", '[{"id": "a", "request": "x"}, {"id": "b"}]', "entry 2: request"),
        ("c.csv", "request,contains\nx,#REF!", "line 2, column contains.*broken formula"),
        ("c.csv", "request,max_steps\nx,1.000", "digits alone"),
        ("c.jsonl", '{"id": "a", "request": "x"}\n{"id": ', "line 2, column 8"),
        ("c.csv", "id,request,contians\n1,x,y", "line 2.*did you mean 'contains'"),
        ("c.csv", "id,request,recorded\n1,x,{oops", "line 2, column recorded"),
    ],
)
def test_a_malformed_file_is_named_with_its_place_and_problem(ws, name, text, words):
    with pytest.raises(ar.BadInput, match=f"{name}.*{words}"):
        load(ws, name, text)


@pytest.mark.parametrize("name", ["c.json", "c.jsonl"])
def test_json_keeps_its_escapes_and_numbers(ws, name):
    case = {"id": "a", "version": 1, "request": "😀", "recorded": [{"tool": "t", "result": 1e16}]}
    assert load(ws, name, json.dumps(case)) == [case]


def test_a_case_may_build_on_one_that_builds_on_another(ws):
    text = "- &a {id: a, request: x}\n- &b {<<: *a, id: b}\n- {<<: *b, id: c}\n- {<<: *b, id: d}"
    assert [case["id"] for case in load(ws, "c.yaml", text)] == list("abcd")


def test_a_tag_that_means_something_does_so_in_any_letter_case(ws):
    (case,) = load(ws, "c.yaml", "{id: a, request: x, tags: 'Critical, SIMPLE, VIP'}")
    assert case["tags"] == ["critical", "simple", "VIP"]


def test_settings_take_names_without_brackets(ws):
    text = "tools: {pay: {roles: 'lead, boss'}}\ndomains: {order: {read: Anyone, write: [lead]}}\n"
    settings = with_settings(ws, text + "red_lines: {tools: delete}").settings
    assert (settings.tools["pay"].roles, settings.red_lines.tools) == ({"lead", "boss"}, ["delete"])
    assert settings.domains["order"].model_dump() == {"read": "anyone", "write": {"lead"}}
    with pytest.raises(ar.BadInput, match="write `anyone`, or roles in brackets"):
        with_settings(ws, "domains: {order: {read: everyone}}")


@pytest.mark.parametrize("name", ["nul", "my set: 1/2", "订" * 300], ids=["device", "odd", "long"])
def test_a_set_of_any_name_gets_a_file_that_every_system_allows(ws, name):
    ws.run(agent_of([], "ok"), "go")
    assert re.fullmatch(r"(?!nul\.)[\w-]{1,60}\.yaml", ws.promote("live", name=name).path.name)
    assert len(ws.cases(name)) == 1


@pytest.mark.parametrize(
    "expect",
    [{"matches": SLOW}, {"forbidden_calls": {"tool": "look", "args": {"q": {"$regex": SLOW}}}}],
)
def test_a_pattern_that_would_take_years_leaves_its_case_unscored(ws, expect):
    text = "a" * 100 + "!"
    look = ar.tool(effect="read", name="look")(lambda q: 1)
    recorded = [{"tool": "look", "args": {"q": text}}]
    cases = [{"id": "a", "request": "x", "recorded": recorded, "expect": expect}]
    assert ws.replay(agent_of([look], call("look", q=text), text), cases, batch="b").unscored == 1
    assert "takes too long" in column(ws, "select detail from scores")[0]


def test_bad_cases_and_settings_exit_with_2_and_store_nothing(ws, cli):
    cli(ws.path, "init")
    (ws.path / "cases/bad.yaml").write_text("- {id: a, request: x}\n- id: b\n")
    done = cli(ws.path, "replay", "agent:support", "bad", "--batch", "b", "--json")
    assert (done.code, "bad.yaml, line 2" in done.json["error"]) == (2, True)
    (ws.path / "agentreach.yaml").write_text("tools:\n  refund:\n    timeout: soon\n")
    done = cli(ws.path, "run", "agent:support", "hi")
    assert (done.code, "agentreach.yaml, line 3: tools.refund.timeout" in done.err) == (2, True)
    assert column(ws, "select count(*) from tasks") == [0]


@pytest.mark.parametrize("name", ["set.yaml", "set.jsonl"])
def test_promoting_again_keeps_edits_and_adds_only_what_is_new(ws, name):
    ws.run(agent_of([], "ok"), "first")
    path = ws.promote("live", name=name).path
    path.write_text(edited := path.read_text().replace("first", "edited"))
    ws.run(agent_of([], "ok"), "second")
    ws.promote("live", name=name)
    assert path.read_text().startswith(edited)
    assert [case.request[0].text for case in ws.cases(name)] == ["edited", "second"]


def test_the_pytest_plugin_makes_a_test_of_each_case(ws, cli):
    cli(ws.path, "init")
    (ws.path / "cases/more.yaml").write_text(
        "- {id: wrong, request: hi, expect: {contains: goodbye}}\n"
        "- {id: unrecorded, request: order 5, expect: {contains: x}}\n"
        "- {id: unchecked, request: hello}\n"
    )
    command = [sys.executable, "-m", "pytest", "--agentreach-agent", "agent:support", "cases"]
    out = subprocess.run(command, cwd=ws.path, capture_output=True, text=True).stdout
    assert "3 failed, 3 passed" in out
    assert all(words in out for words in ("contains 'goodbye'", "diverged (task", "unscored (task"))
