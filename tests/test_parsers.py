"""Whatever a file holds, it is read or refused with its name, and nothing else is raised."""

import io
import json
import zipfile
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.evaluation.case_sets import load_cases
from agentreach.evaluation.checks import Attempt, CallMade, check
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.documents import dump_yaml
from agentreach.protocol.errors import BadInput
from agentreach.runtime.graphs.references import Condition, fill, references_in
from agentreach.runtime.graphs.slots import Slot
from agentreach.runtime.workflows.compatibility import misfits
from agentreach.runtime.workflows.contracts import Catalogue
from agentreach.runtime.workflows.schema_docs import markdown
from agentreach.workspace.settings import read_settings
from tests.damage import ODD, damaged, spliced

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

CASE = {
    "id": "a",
    "version": 1,
    "request": ["Hi", {"role": "user", "text": "Order 7?", "clock": 1.5}],
    "user": {"id": "ann", "roles": ["lead"]},
    "tags": ["critical"],
    "recorded": [{"tool": "look", "args": {"n": 7}, "error": {"message": "no"}, "clock": 2}],
    "expect": {
        "contains": ["shipped"],
        "matches": ["ship+ed"],
        "json_schema": {"$schema": "x", "$ref": "#/$defs/a", "$defs": {"a": {"pattern": "a"}}},
        "calls": [{"tool": "look", "args": {"n": {"$gt": 1, "$in": [7]}, "s": {"$regex": "a"}}}],
        "paths": [["look"]],
        "max_steps": 3,
    },
}
SETTINGS = {
    "version": 1,
    "prices": {"m": {"input": 1, "output": 2.5}},
    "privacy": {"patterns": {"code": "X\\d+"}, "fields": ["pin"]},
    "tools": {"pay": {"timeout": 5, "roles": ["lead"], "approve_above": {"amount": 100}}},
    "domains": {"order": {"read": "anyone", "write": ["lead"]}},
    "retries": {"waits": [0.1]},
    "diff": {"ignore_patterns": ["\\d+"], "tolerances": {"total": 0.5}},
    "rollout": {"stage": "shadow", "internal_users": ["ann"]},
}
CONTRACT = {
    "type": "object",
    "properties": {
        "total": {"type": "number", "minimum": 0, "x-renamed-from": "sum", "description": "Net"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "state": {"enum": ["open", "paid"]},
    },
    "required": ["total"],
    "additionalProperties": False,
    "$defs": {"line": {"anyOf": [{"type": "string", "pattern": "^a"}, {"$ref": "#"}]}},
}
SHEET = 'id,request,calls,max_steps,recorded\na,"Hi, you",look,3,"[{""tool"": ""look""}]"\n'
MARKS = [*"[]{}:,;-#&*!|>?'\"\n\t\r\0\\", "- ", ": ", "&a ", "*a ", "<<: ", "---\n", "!!bool "]


def cases_in(folder, name, content):
    """No cases, if the file is refused."""
    (folder / name).write_bytes(content)
    try:
        return load_cases(name, folder)
    except BadInput as error:
        assert name in str(error)
        return []


@given(damaged(CASE), st.sampled_from(["shipped", '"a"', "1e999"]), ODD)
def test_a_case_with_any_values_is_refused_or_can_be_scored_and_saved(tmp_path, given, said, arg):
    for case in cases_in(tmp_path, "c.json", json.dumps(given).encode()):
        made = CallMade("look", {"n": arg, "s": arg}, "ok", "", False, True)
        list(check(Attempt(case, said, [said], [made], 1, None), case.expect))
        assert list(cases_in(tmp_path, "d.yaml", dump_yaml(case.to_json()).encode())) == [case]


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.yaml", dump_yaml([CASE])), ("c.jsonl", dump_json(CASE)), ("c.csv", SHEET)],
    ids=["yaml", "jsonl", "csv"],
)
@given(data=st.data())
def test_any_slip_in_a_case_file_is_read_or_refused(tmp_path, name, text, data):
    cases = cases_in(tmp_path, name, data.draw(spliced(text, MARKS)).encode())
    assert all(case.id and case.turns for case in cases)


@pytest.fixture(scope="module")
def workbook():
    book = openpyxl.Workbook()
    for row in (["id", "request", "tags"], [1, "Hi", "a"], [2, "Yo"]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


@given(data=st.data())
def test_a_damaged_workbook_is_read_or_refused(tmp_path, workbook, data):
    part = data.draw(st.sampled_from([name for name in workbook if "theme" not in name]))
    parts = workbook | {part: data.draw(spliced(workbook[part], [*'<>"/9Z-', "999999"]))}
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    assert len(cases_in(tmp_path, "c.xlsx", saved.getvalue())) <= 2


@given(damaged(SETTINGS).map(json.dumps) | spliced(dump_yaml(SETTINGS), MARKS))
def test_any_settings_are_read_or_refused(tmp_path, text):
    (tmp_path / "agentreach.yaml").write_text(text, encoding="utf-8")
    try:
        prices = read_settings(tmp_path).prices.values()
    except BadInput as error:
        assert "agentreach.yaml" in str(error)
    else:
        assert all(0 <= price.input <= 1e12 for price in prices)


def versions(folder, *schemas):
    for number, schema in enumerate(schemas):
        text = json.dumps({**schema, "$id": f"urn:shop:order:v{number}"})
        (folder / f"{number}.json").write_text(text, encoding="utf-8")
    catalogue = Catalogue(folder, [f"{number}.json" for number in range(len(schemas))])
    return [catalogue.get(f"{number}.json") for number in range(len(schemas))]


@given(damaged(CONTRACT).filter(lambda schema: isinstance(schema, dict)), ODD)
def test_any_contract_is_refused_or_can_be_compared_documented_and_applied(tmp_path, schema, odd):
    try:
        old, new = versions(tmp_path, CONTRACT, schema)
    except BadInput as error:
        assert "1.json" in str(error)
        return
    assert "order" in markdown([old, new])
    for value in ({"total": odd}, {"total": 1, "lines": [odd]}, {"total": 1, "state": odd}):
        fits_old, fits_new = not old.breaches(value), not new.breaches(value)
        assert fits_new or not fits_old or misfits(old, new)
        if "state" not in value and "lines" not in value:
            assert fits_old or not fits_new or misfits(new, old)


def doubling(keyword):
    """40 definitions, each of which uses the next twice."""
    uses = ([{"$ref": f"#/$defs/{n + 1}"} for _ in range(2)] for n in range(40))
    return {
        "$ref": "#/$defs/0",
        "$defs": {str(n): keyword(use) for n, use in enumerate(uses)} | {"40": {"type": "null"}},
    }


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (doubling(lambda uses: {"allOf": uses}), "too many"),
        (doubling(lambda uses: {"properties": dict(zip("ab", uses, strict=True))}), "too many"),
        (doubling(lambda uses: {"items": uses[0], "additionalProperties": uses[1]}), "too many"),
        ({"allOf": [{"$ref": "#"}]}, "leads back to itself"),
        ({"not": {"$ref": "#"}}, "leads back to itself"),
        ({"$ref": "#/title", "title": "Order"}, "not a JSON Schema"),
        ({"pattern": "a{99999999999999999999}"}, "too large"),
        (json.loads('{"items":' * 200 + "{}" + "}" * 200), "more than 100 levels"),
    ],
)
def test_a_contract_that_would_never_end_is_refused(tmp_path, schema, words):
    with pytest.raises(BadInput, match=words):
        misfits(*versions(tmp_path, schema, schema))


@given(spliced("not order.lines.0? in ['a', -1.5]", [*"()[]{}'\\\0.?-+*j,", "9" * 5000, "(" * 500]))
def test_any_condition_is_refused_or_can_be_decided(ws, text):
    with suppress(BadInput):
        condition = Condition.parse(text)
        with suppress(LookupError):
            assert condition.holds(lambda _: {"lines": ["a"]}, ws.redactor.vault()) in (True, False)


@given(spliced("{a.b?} and {{a}} or {a.list.0}", [*"{}.?-٣²", "9" * 5000]))
def test_a_template_reads_the_references_that_it_lists(template):
    read = []

    def reading(reference):
        read.append(reference)
        with suppress(LookupError):
            return reference.read(lambda _: {"list": [1]})

    fill(template, reading)
    assert read == list(references_in(template))


@given(st.sampled_from([str, int, float, bool, list[int]]), ODD)
def test_a_slot_takes_a_value_of_its_type_or_says_why_not(ws, kind, value):
    vault = ws.redactor.vault()
    with suppress(ValueError):
        taken = vault.restore(Slot("n", type=kind).accept(value, vault))
        assert isinstance(taken, {float: int | float, list[int]: list}.get(kind, kind))
        assert kind is bool or not isinstance(value, bool)
