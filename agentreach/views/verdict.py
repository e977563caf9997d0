"""The HTML of verdicts and of rollout advice."""

from collections.abc import Sequence

from agentreach.analysis.health import METRICS
from agentreach.analysis.rollout import RolloutStatus
from agentreach.analysis.verdict import Verdict
from agentreach.views.html import Markup, Tone, badge, card, notice, prose, remark, table, tag
from agentreach.views.summary import stand_in

TONES: dict[str, Tone] = {
    "ship": "good",
    "advance": "good",
    "block": "bad",
    "roll back": "bad",
    "inconclusive": "warn",
    "hold": "warn",
}


def _bullets(sentences: Sequence[str]) -> Markup:
    return tag("ul", (tag("li", prose(sentence)) for sentence in sentences))


def banner(decision: str, headline: str, reasons: Sequence[str]) -> Markup:
    return notice(tag("div.figure", headline), _bullets(reasons), tone=TONES[decision])


def verdict(result: Verdict) -> Markup:
    header, *rows = result.lines()
    pairing, others = result.pairing, result.other_findings
    scope = f"Over the {pairing.scored:,} of {pairing.cases:,} cases scored on both sides."
    return card(
        None,
        banner(result.verdict, result.headline, result.reasons),
        notice(tag("strong", "Also weigh"), _bullets(others)) if others else None,
        stand_in(pairing.synthetic),
        table(header, rows),
        (remark(prose(f"In its favour: {reason}")) for reason in result.in_favour),
        remark(scope, " A step is one decision or one tool call.") if pairing.scored else None,
    )


def rollout(result: RolloutStatus) -> Markup:
    checks = (
        (check.name, prose(check.value), check.required, badge(check.advice, TONES[check.advice]))
        for check in result.checks
    )
    arms = (("Live", result.live), ("Candidate", result.candidate))
    return card(
        None,
        banner(result.advice, result.headline, result.reasons),
        table(("Check", "Candidate", "Needs", "Says"), checks, text_columns=4),
        table(
            ("At this stage", "Tasks", *(label for label, _ in METRICS.values())),
            ((arm, f"{metrics.tasks:,}", *metrics.shown()) for arm, metrics in arms),
        ),
    )
