"""The HTML of diffs: groups of changes, and each case with its first split."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from agentreach.analysis import wording as say
from agentreach.analysis.diff.cases import NO_SPLIT, CaseDiff
from agentreach.analysis.diff.changes import Change
from agentreach.analysis.diff.comparison import Diff
from agentreach.analysis.diff.evidence import Evidence
from agentreach.analysis.diff.groups import Group, most_telling
from agentreach.analysis.pairing import Outcome
from agentreach.views.html import (
    Content,
    Markup,
    Tone,
    badge,
    card,
    details,
    joined,
    notice,
    prose,
    remark,
    table,
    tag,
    tiles,
)
from agentreach.views.summary import stand_in

GROUPS_SHOWN = 8
MOST_GROUPS = 100
CASES_AT_A_GLANCE = 10
# With plotly's 4.7 MB and all else, a report stays under 10 MB however many cases flip.
BYTES_IN_FULL = 1_800_000
BYTES_IN_BRIEF = 2_300_000

_TONES: dict[str, Tone] = {"broken": "bad", "fixed": "good", "diverged": "warn"}


def diff(result: Diff) -> Markup:
    if not result.cases:
        return card(f"{result.b} against {result.a}", notice(result.overview))
    missing = result.pairing.counts["missing"]
    return card(
        f"What {result.b} does differently from {result.a}",
        _counts(result),
        remark(" ".join(result.overview[1:])),
        remark(f"{missing:,} more cases are in one batch only.") if missing else None,
        stand_in(result.pairing.synthetic),
        [tag("h4", "What was changed"), map(_evidence, result.edits)] if result.edits else None,
        _groups("Where cases first split", result.groups, first_splits=True),
        _groups("Over the whole task", result.habits, first_splits=False),
        _last_calls(result),
        _volatile(result),
        _flipped(result),
    )


def _counts(result: Diff) -> Markup:
    counts = result.pairing.counts
    meanings: dict[Outcome, str] = {
        "broken": "passed before, fail now",
        "fixed": "failed before, pass now",
        "both pass": "",
        "both fail": "",
        "diverged": "made a call that is not recorded",
        "unscored": "have no outcome",
    }
    return tiles(*((o.capitalize(), f"{counts[o]:,}", m) for o, m in meanings.items() if counts[o]))


def _groups(title: str, groups: Sequence[Group], first_splits: bool, once: bool = False) -> Content:
    def listing(some: Sequence[Group]) -> Markup:
        header = ["The candidate", "Cases", "Broken", "Fixed", "Change in steps"]
        with_causes = first_splits and len(causes) > 1
        return table(header, (_group_row(group, with_causes) for group in some))

    if not groups:
        return None
    causes = {why for group in groups for why in group.causes}
    shown = most_telling(groups, GROUPS_SHOWN)
    rest = [group for group in groups[:MOST_GROUPS] if not any(group is g for g in shown)]
    more = f"{len(rest):,} more of {len(groups):,} groups"
    note = "Each case is in one row." if first_splits or once else "A case can be in several rows."
    if first_splits and len(causes) == 1:
        note += f" The cause in all: {min(causes)}."
    return [
        tag("h4", title),
        remark(f"The most harmful first. {note}"),
        listing(shown),
        details(more, listing(rest)) if rest else None,
    ]


def _last_calls(result: Diff) -> Content:
    """Only where conversations part so early that their first splits have little in common."""
    if 2 * result.contexts_in_common > result.cases_in_common:
        return None
    return _groups("By the last tool call", result.last_calls, first_splits=False, once=True)


def _group_row(group: Group, with_causes: bool) -> list[Content]:
    counted = len(group.causes) > 1
    causes = "; ".join(f"{why} ({n:,})" if counted else why for why, n in group.causes.items())
    broken = f"{group.broken:,}" + f" ({group.critical_broken:,} critical)" * bool(
        group.critical_broken
    )
    diverged = group.outcomes["diverged"]
    return [
        [
            prose(group.what),
            [" ", badge(f"{diverged:,} diverged", "warn")] if diverged else None,
            tag("div.quiet", f"Cause: {causes}") if with_causes else None,
        ],
        f"{len(group.cases):,}",
        badge(broken, "bad") if group.broken else "0",
        badge(f"{group.fixed:,}", "good") if group.fixed else "0",
        f"{group.steps_change:+z.1f}".replace("+0.0", "0"),
    ]


def _volatile(result: Diff) -> Content:
    if not result.volatile_fields:
        return None
    rows = (
        (
            tag("code", field.name),
            " → ".join(field.example),
            f"{field.differed:,} of {field.compared:,}",
        )
        for field in result.volatile_fields[:20]
    )
    return [
        tag("h4", "Volatile fields"),
        table(("Field", "For example", "Differed in"), rows, text_columns=2),
        remark(
            prose(
                "They make equal contexts look different. To ignore them, add to `agentreach.yaml`:"
            )
        ),
        tag("pre", result.proposed_rules),
    ]


def _flipped(result: Diff) -> Iterator[Content]:
    cases = [case for case in result.cases.at_hand if case.outcome in _TONES]
    explained = result.edits
    written = fitting(cases, lambda case: _folded(case, explained), BYTES_IN_FULL)
    written += fitting(cases[len(written) :], _brief, BYTES_IN_BRIEF)
    if written:
        yield remark("Open a case to see the decision where it first went another way.")
    for outcome, some in groupby(zip(cases, written, strict=False), lambda pair: pair[0].outcome):
        entries = [markup for _, markup in some]
        yield tag("h4", f"{outcome.capitalize()} cases ({result.pairing.counts[outcome]:,})")
        yield with_rest_folded(entries)
    if left := sum(n for o, n in result.pairing.counts.items() if o in _TONES) - len(written):
        yield remark(prose(f"{left:,} more are left out for size: see `diff.to_frame()`."))


def fitting[Item](
    items: Sequence[Item], write: Callable[[Item], Markup], budget: int
) -> list[Markup]:
    """The HTML of as many of the first items as fit in `budget` bytes."""
    written = []
    for markup in map(write, items):
        if (budget := budget - len(markup.encode())) < 0:
            break
        written.append(markup)
    return written


def with_rest_folded(entries: Sequence[Markup]) -> Content:
    first, rest = entries[:CASES_AT_A_GLANCE], entries[CASES_AT_A_GLANCE:]
    return [
        first,
        tag("details.rest", tag("summary", f"{len(rest):,} more"), rest) if rest else None,
    ]


def _place(change: Change) -> str:
    place = f"decision {change.decision_b or change.decision_a}"
    return f"{place} of {change.thread}" if change.thread else place


def case_title(case: CaseDiff) -> Content:
    split = case.first_split
    return [
        [badge("critical", "bad"), " "] if case.paired.standing.critical else None,
        tag("b", f"Case {say.shortened(case.case_id, 32)}:"),
        " ",
        [prose(split.what), tag("span.quiet", f" at {_place(split)}")] if split else "no split",
    ]


def _brief(case: CaseDiff) -> Markup:
    title = tag("b", say.shortened(case.case_id, 70))
    if not (split := case.first_split):
        return details(title, NO_SPLIT)
    a, b = (say.shortened(deed or "nothing", 60) for deed in (split.a, split.b))
    return details(title, f"At {_place(split)}: {a} → {b}")


def _folded(case: CaseDiff, explained: Sequence[Evidence] = ()) -> Markup:
    return details(case_title(case), _story(case, explained))


def _story(case: CaseDiff, explained: Sequence[Evidence]) -> Iterator[Content]:
    """The request, the first split, and how each side went on. `explained` is shown elsewhere."""
    yield tag("p", tag("q", case.request)) if case.request else None
    yield _split(case.first_split, explained) if case.first_split else remark(NO_SPLIT)
    if case.tools_a != case.tools_b:
        yield _sides("All tools called", *marked(_path(case.tools_a), _path(case.tools_b)))
    for side, scorer, detail in case.checks[:4]:
        why = f": {detail}" if detail else ""
        yield tag("p", f"The {side} did not pass ", tag("code", scorer), why)
    tallies = "The baseline passed {} of {}, the candidate {} of {}. "
    tally_a, tally_b = case.paired.standing.tallies
    repeated = len(case.paired.a) + len(case.paired.b) > 2
    yield remark(
        tallies.format(*tally_a, *tally_b) if repeated else None,
        f"Case {case.case_id}, tasks {case.a.task_id} and {case.b.task_id}",
    )


def _path(tools: Sequence[str]) -> str:
    runs = [(tool, len(list(run))) for tool, run in groupby(tools)]
    return say.shortened(" → ".join(f"{t} ×{n}" if n > 1 else t for t, n in runs) or "none", 900)


def _split(change: Change, explained: Sequence[Evidence]) -> Iterator[Content]:
    deeds = marked(change.a or "(no decision)", change.b or "(no decision)")
    yield _sides(_place(change).capitalize(), *deeds)
    yield cause(change, explained)


def cause(change: Change, explained: Sequence[Evidence] = ()) -> Iterator[Content]:
    """Why a decision went another way, with all that differed in the two contexts."""
    yield (tag("p", tag("code", str(argument))) for argument in change.arguments[:6])
    yield tag("p", "Cause: ", tag("b", change.why))
    shown = [_evidence(evidence) for evidence in change.evidence if evidence not in explained]
    yield shown[:1]
    yield details("What else differed", shown[1:]) if shown[1:] else None


def _sides(caption: str, a: Content, b: Content) -> Markup:
    return tag(
        "div.sides",
        tag("div", tag("div.quiet", f"{caption}, baseline"), tag("pre", a)),
        tag("div", tag("div.quiet", f"{caption}, candidate"), tag("pre", b)),
    )


def _evidence(evidence: Evidence) -> Content:
    caption = evidence.where.replace("`", "")
    caption = caption[0].upper() + caption[1:]
    sides = (marked(a or "(nothing)", b or "(nothing)") for a, b in evidence.excerpts)
    first, *rest = sides
    return [
        _sides(caption, *first),
        (tag("div.sides", tag("pre", a), tag("pre", b)) for a, b in rest),
    ]


def marked(a: str, b: str) -> tuple[Markup, Markup]:
    """Both texts, with the words that only one of them has highlighted."""
    words_a, words_b = (re.findall(r"\w+\s*|\W\s*", text) for text in (a, b))
    matcher = SequenceMatcher(None, words_a, words_b, autojunk=False)
    if matcher.ratio() < 0.4:
        return joined(a), joined(b)
    left: list[Content] = []
    right: list[Content] = []
    for kind, i, j, k, m in matcher.get_opcodes():
        old, new = "".join(words_a[i:j]), "".join(words_b[k:m])
        left.append(old if kind == "equal" or not old else tag("del", old))
        right.append(new if kind == "equal" or not new else tag("ins", new))
    return joined(left), joined(right)


def outcome_of(result: CaseDiff) -> Markup:
    return badge(result.outcome, _TONES.get(result.outcome, "plain"))


def case(result: CaseDiff) -> Markup:
    rows = (
        (change.decision_a, change.decision_b, change.a, change.b, change.why)
        for change in result.changes[1:]
    )
    header = ("Decision", "Now", "Baseline", "Candidate", "Cause")
    later = table(header, rows, text_columns=5)
    return card(
        [outcome_of(result), " ", case_title(result)],
        _story(result, ()),
        details("The later changes", later) if result.changes[1:] else None,
    )


def group(result: Group) -> Markup:
    written = fitting(result.cases, _folded, BYTES_IN_FULL)
    left = len(result.cases) - len(written)
    return card(
        prose(str(result)),
        with_rest_folded(written),
        remark(prose(f"{left:,} more are left out for size: see `to_frame()`.")) if left else None,
    )
