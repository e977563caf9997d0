"""A verdict as Markdown for a pull request, and as JUnit XML for a CI server."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree as xml

from agentreach.analysis import wording as say
from agentreach.analysis.pairing import Pairing, Standing
from agentreach.analysis.verdict import Verdict

MOST_CASES = 30
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def markdown(verdict: Verdict) -> str:
    """Names from traces appear only as code, where they cannot link, mention or format."""
    pairing = verdict.pairing
    (_, a, b, change), *rows = verdict.lines()
    a, b = say.named(a), say.named(b)
    blocks = [
        f"## {verdict.verdict.capitalize()}: {b} against {a}",
        _bullets(verdict.reasons),
        _bullets(f"**Also weigh:** {remark}" for remark in verdict.other_findings),
        _bullets(f"In its favour: {reason}" for reason in verdict.in_favour),
        "\n".join(map(_row, [("", a, b, change), ("---", *["--:"] * 3), *rows])),
        *(_cases(pairing, outcome) for outcome in ("broken", "diverged", "fixed")),
        f"> {say.SYNTHETIC}" if pairing.synthetic else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _cases(pairing: Pairing, outcome: str) -> str:
    critical = pairing.ids(lambda case: case.outcome == outcome and case.critical)
    chosen = critical + pairing.ids(lambda case: case.outcome == outcome and not case.critical)
    if not chosen:
        return ""
    first = enumerate(chosen[:MOST_CASES])
    lines = [say.named(id) + " (critical)" * (n < len(critical)) for n, id in first]
    lines += [f"and {len(chosen) - MOST_CASES:,} more"] if chosen[MOST_CASES:] else []
    return (
        f"<details><summary>{len(chosen):,} {outcome}</summary>\n\n{_bullets(lines)}\n\n</details>"
    )


def junit(verdict: Verdict) -> str:
    """Something fails exactly when the verdict is not to ship."""
    rules = [
        (rule, None if decision == "ship" else "failure", f"{decision}: {reason}")
        for rule, decision, reason in verdict.findings
    ]
    standings = verdict.pairing.standings
    results = {standing: _case_result(standing, verdict) for standing in standings}
    ordered = sorted((not s.tasks_a, id, results[s]) for s, ids in standings.items() for id in ids)
    cases = [(id, *result) for _, id, result in ordered]
    root = xml.Element("testsuites", name=verdict.headline)
    root.extend([_suite("agentreach.gate", rules), _suite("agentreach.cases", cases)])
    for count in ("tests", "failures", "errors", "skipped"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    xml.indent(root)
    text = xml.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_IN_XML.sub(chr(0xFFFD), text)}\n'


def _case_result(case: Standing, verdict: Verdict) -> tuple[str | None, str]:
    message = (
        f"{case.outcome}: the baseline passed {case.passed_a} of {case.scored_a}, "
        f"the candidate {case.passed_b} of {case.scored_b}"
    )
    if case.outcome == "broken" and verdict.verdict != "ship":
        return "failure", message
    return None if case.outcome in ("both pass", "fixed") else "skipped", message


def _suite(name: str, results: Sequence[tuple[str, str | None, str]]) -> xml.Element:
    kinds = [kind for _, kind, _ in results]
    counts = {"failures": kinds.count("failure"), "errors": 0, "skipped": kinds.count("skipped")}
    suite = xml.Element("testsuite", name=name, tests=str(len(results)))
    suite.attrib |= {key: str(count) for key, count in counts.items()}
    for title, kind, message in results:
        test = xml.SubElement(suite, "testcase", classname=name, name=title)
        xml.SubElement(
            test, kind or "system-out", {"message": message} if kind else {}
        ).text = message
    return suite
