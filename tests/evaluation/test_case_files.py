import json
import subprocess
import sys

import openpyxl
import pytest

import agentreach as ar
from tests.agents import agent_of, column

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
        ("c.jsonl", '{"id": "a", "request": "x"}\n{"id": ', "line 2, column 8"),
        ("c.csv", "id,request,contians\n1,x,y", "line 2.*did you mean 'contains'"),
        ("c.csv", "id,request,recorded\n1,x,{oops", "line 2, column recorded"),
    ],
)
def test_a_malformed_file_is_named_with_its_place_and_problem(ws, name, text, words):
    with pytest.raises(ar.BadInput, match=f"{name}.*{words}"):
        load(ws, name, text)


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
