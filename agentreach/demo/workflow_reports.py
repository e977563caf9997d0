"""Analyse a region's sales, write a report, make slides. The figures and models are synthetic."""

import json
from statistics import fmean
from typing import Any

import agentreach as ar

SALES = {
    "north": [120, 124, 131, 135, 142, 150],
    "south": [98, 95, 97, 91, 88, 86],
    "east": [60, 66, 71, 80, 86, 95],
    "west": [140, 138, 141, 143, 140, 144],
    "central": [75, 78, 80, 79, 84, 88],
    "islands": [12, 31],
}
FULL_HISTORY = 6

SCHEMAS: dict[str, dict[str, Any]] = {
    "sales-question": {"region": {"type": "string", "minLength": 1}},
    "sales-analysis": {
        "region": {"type": "string"},
        "growth": {"type": "number", "description": "From the first half to the second."},
        "confidence": {"type": "number", "minimum": 0, "maximum": 1},
    },
    "sales-report": {"title": {"type": "string"}, "body": {"type": "string"}},
    "sales-slides": {"slides": {"type": "array", "items": {"type": "string"}, "minItems": 1}},
}
"""The fields of each contract. All are required."""


@ar.tool(effect="read")
def monthly_sales(region: str) -> list[int]:
    """A region's sales, month by month."""
    return SALES.get(region, [])


def _analyse(messages: list[ar.Message]) -> str | ar.ToolCall:
    asked = json.loads(messages[1].text)
    if messages[-1].role != "tool":
        return ar.ToolCall("monthly_sales", {"region": asked["region"]})
    sales = json.loads(messages[-1].text)["data"]
    half = len(sales) // 2
    growth = round(fmean(sales[half:]) / fmean(sales[:half]) - 1, 3) if half else 0
    # Staged: about the south it uses the wrong name for a field, until it is told so.
    name = "certainty" if asked["region"] == "south" and "handoff" not in asked else "confidence"
    sure = round(0.9 * len(sales) / FULL_HISTORY, 2)
    return json.dumps({"region": asked["region"], "growth": growth, name: sure})


def _write(messages: list[ar.Message]) -> str:
    found = json.loads(messages[1].text)
    # Staged: about the east it never manages JSON.
    if found["region"] == "east":
        return "Certainly! Here is your report on the east."
    body = f"Sales in the {found['region']} moved by {found['growth']:+.1%}. We are watching them."
    return json.dumps({"title": f"Sales in the {found['region']}", "body": body})


class PlainReport:
    side_effect_free = True

    def execute(self, state_data: dict[str, Any]) -> dict[str, Any]:
        return {"title": state_data["region"].title(), "body": f"{state_data['growth']:+.1%}."}


class SlideMaker:
    side_effect_free = True

    def execute(self, state_data: dict[str, Any]) -> dict[str, Any]:
        return {"slides": [state_data["title"], *state_data["body"].split(". ")]}


def confident(data: dict[str, Any]) -> bool:
    return bool(data["confidence"] >= 0.7)


def growing(data: dict[str, Any]) -> bool:
    return bool(data["growth"] > 0)


REVIEW_INBOX: list[str] = []


def tell_a_reviewer(state_data: dict[str, Any]) -> None:
    REVIEW_INBOX.append(state_data["handoff"]["task_id"])


analyst = ar.Agent("analyst", ar.FunctionModel(_analyse), "Analyse the sales.", [monthly_sales])
writer = ar.Agent("writer", ar.FunctionModel(_write), "Write a short report on the analysis.")

flow = ar.Workflow(
    "demo-report",
    [
        ar.State(
            "WAITING_FOR_ANALYSIS",
            analyst,
            takes="sales-question.v1",
            gives="sales-analysis.v1",
            retries=2,
            then={"GENERATING_REPORT": confident},
        ),
        ar.State(
            "GENERATING_REPORT",
            writer,
            takes="sales-analysis.v1",
            gives="sales-report.v1",
            retries=1,
            fallback=PlainReport(),
        ),
        ar.State("CREATING_SLIDES", SlideMaker(), takes="sales-report.v1", gives="sales-slides.v1"),
        ar.State("AWAITING_HUMAN_REVIEW", on_enter=tell_a_reviewer),
    ],
    version="1",
)

candidate = flow.with_state(
    "GENERATING_REPORT", then={"CREATING_SLIDES": growing, "DONE": None}
).but(version="2", previous=[flow])
"""Makes slides only where sales grow."""
