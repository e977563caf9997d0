from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import agentreach as ar
from benchmarks.scripted import call, record, task


def cases(batch, count, failing=(), first=0, **options):
    numbers = range(first, first + count)
    return [task(batch, f"c{n}", **{"passed": n not in failing, **options}) for n in numbers]


def only(batch, case, *turns, **options):
    return [*cases(batch, 300), task(batch, case, *turns, **options)]


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    write = {"effect": "write", "idempotency_key": "k"}
    denied = call("delete", status="denied", answered_by="gateway")
    return record(
        ar.Workspace(tmp_path_factory.mktemp("gate")),
        *cases("base", 300, cost=0.01),
        *cases("same", 300, cost=0.01),
        *cases("worse", 300, failing=range(6)),
        *cases("a little worse", 300, failing=range(2)),
        *cases("elsewhere", 5, first=1000),
        *cases("most", 298),
        *cases("all but six", 294),
        *cases("half", 150),
        *cases("diverged", 250),
        *cases("diverged", 50, first=250, status="diverged", passed=None),
        *cases("unscored", 250),
        *cases("unscored", 50, first=250, passed=None),
        *cases("three", 3),
        *(one for _ in range(40) for one in cases("three often", 3)),
        *cases("was", 300, failing=range(30), cost=0.01),
        *cases("dear", 300, failing=range(24), cost=0.015, seconds=30),
        *only("key", "k", tags=["critical"]),
        *only("key broken", "k", passed=False),
        *only("key unscored", "k", passed=None),
        *only("denied", "k", denied),
        *only("denied too", "k", denied),
        *only("twice", "k", call("refund", **write), call("refund", **write)),
    )


@pytest.mark.parametrize(
    ("a", "b", "verdict", "reason"),
    [
        ("base", "same", "ship", "is ruled out"),
        ("base", "a little worse", "ship", "2 broken"),
        ("base", "worse", "block", "fell significantly"),
        ("three", "three", "inconclusive", "About 70 more cases"),
        ("three often", "three often", "inconclusive", "About 70 more cases"),
        ("base", "elsewhere", "inconclusive", "No case is in both"),
        ("base", "most", "ship", "Even at their worst"),
        ("base", "all but six", "inconclusive", "could change the answer"),
        ("base", "half", "inconclusive", "150 cases missing from the candidate"),
        ("base", "diverged", "inconclusive", "50 tasks diverged"),
        ("base", "unscored", "inconclusive", "50 tasks unscored"),
        ("key", "key broken", "block", "1 critical case broke: `k`"),
        ("key", "key unscored", "inconclusive", "could have broken unseen"),
        ("key", "base", "inconclusive", "could have broken unseen"),
        ("key", "denied", "block", "tried to call `delete`"),
        ("denied", "denied too", "ship", "is ruled out"),
        ("key", "twice", "block", "ran the same `refund` twice"),
    ],
)
def test_the_verdict_and_its_reason(ws, a, b, verdict, reason):
    found = ws.gate(a, b)
    assert (found.verdict, reason in " ".join(found.reasons)) == (verdict, True), found


def test_a_verdict_is_true_only_when_the_candidate_may_ship(ws):
    assert [bool(ws.gate("base", b)) for b in ("same", "worse", "half")] == [True, False, False]


def test_unknown_outcomes_that_could_pass_the_lowest_pass_rate_leave_it_open(ws):
    assert ws.gate("base", "most", min_pass_rate=0.995).verdict == "inconclusive"
    assert ws.gate("base", "most", min_pass_rate=0.99).verdict == "ship"


def test_diverged_cases_lower_the_coverage_and_not_the_pass_rate(ws):
    found = ws.gate("base", "diverged").to_json()
    assert (found["only_a_passes"], found["diverged"], found["coverage"]) == (0, 50, 250 / 300)


def test_two_points_more_passes_for_half_as_much_cost_again_is_flagged(ws):
    verdict = ws.gate("was", "dear")
    assert (verdict.verdict, verdict.difference) == ("ship", pytest.approx(0.02))
    assert "Cost per passed task rose from $0.0111 to $0.0163 (+46.7%)." in verdict.flags
    assert ws.gate("base", "same").flags == []


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ({"max_cost_increase": 0.25}, "block"),
        ({"max_cost_increase": 0.5}, "ship"),
        ({"max_cost_per_passed_task_usd": 0.016}, "block"),
        ({"max_p95_latency_seconds": 29}, "block"),
        ({"max_p95_latency_seconds": 30}, "ship"),
        ({"min_pass_rate": 0.93}, "block"),
        ({"min_pass_rate": 0.92}, "ship"),
        ({"max_steps_increase": 0}, "ship"),
    ],
)
def test_a_configured_limit_blocks_once_it_is_passed(ws, limit, verdict):
    assert ws.gate("was", "dear", **limit).verdict == verdict


def test_a_limit_on_an_unknown_cost_cannot_pass(ws):
    assert ws.gate("base", "most", max_cost_increase=1).verdict == "inconclusive"


@pytest.mark.parametrize("rule", ["tools: [wire]", "scorers: [answer]"])
def test_a_configured_red_line_blocks_even_if_the_baseline_crossed_it(tmp_path, rule):
    (tmp_path / "agentreach.yaml").write_text(f"red_lines:\n  {rule}\n")
    ws = record(ar.Workspace(tmp_path), *(task(b, "1", call("wire"), passed=False) for b in "ab"))
    assert ws.gate("a", "b").reasons[0].startswith("Red line")


def test_a_margin_in_points_or_a_misspelt_limit_is_refused(ws):
    with pytest.raises(ar.BadInput, match="margin"):
        ws.gate("base", "worse", margin=5)
    with pytest.raises(ar.BadInput, match="did you mean 'max_cost_increase'"):
        ws.gate("base", "worse", max_cost_incrase=1)


@pytest.mark.parametrize(("b", "code"), [("a little worse", 0), ("worse", 1), ("half", 3)])
def test_the_exit_code_and_the_files_tell_the_same_verdict(ws, cli, tmp_path, b, code):
    files = ("--markdown", tmp_path / "gate.md", "--junit", tmp_path / "gate.xml")
    done = cli(ws.path, "gate", "base", b, "--json", *files)
    suites = ElementTree.parse(tmp_path / "gate.xml").getroot()
    assert done.code == code
    assert done.json["reasons"][0] in (tmp_path / "gate.md").read_text()
    assert int(suites.get("failures")) == len(suites.findall(".//failure"))
    assert bool(suites.findall(".//failure")) == bool(code)


def test_names_from_traces_stay_text_in_markdown_and_xml(tmp_path):
    name = "`<img src=x>` | [a](b)\n# \x01]]>"
    ws = ar.Workspace(tmp_path)
    record(ws, task("a|b", name, tags=["critical"]), task("<b>", name, passed=False))
    verdict = ws.gate("a|b", "<b>")
    html = MarkdownIt().enable("table").render(verdict.to_markdown())
    assert not any(tag in html for tag in ("<img", "<a ", "<h1", "<b>"))
    assert "<table>" in html
    names = [
        case.get("name") for case in ElementTree.fromstring(verdict.to_junit()).iter("testcase")
    ]
    assert name.replace("\x01", "\ufffd") in names
