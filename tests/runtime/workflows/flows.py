"""Small pieces of workflows for tests."""

import json

import agentreach as ar

LEAD = ar.User("lead")
REVIEW = "AWAITING_HUMAN_REVIEW"


def giving(**output):
    """A function with no side effects that returns these fields."""

    def give(state_data):
        return dict(output)

    give.side_effect_free = True
    return give


def saying(*answers, name="speaker", **options):
    """An agent that gives these answers in turn, across attempts. It keeps what it was asked."""
    left, asked = list(answers), []

    def answer(messages):
        asked.append(messages)
        said = left.pop(0) if len(left) > 1 else left[0]
        return json.dumps(said) if isinstance(said, dict) else said

    model = ar.FunctionModel(answer)
    model.asked = asked
    return ar.Agent(name, model, **options)


def write_schema(ws, label, properties, required=None, **more):
    name, version = label.split(".", 1)
    schema = {"$id": f"urn:test:{name}:{version}", "type": "object", "properties": properties}
    schema |= {"required": list(properties) if required is None else required, **more}
    (ws.path / "schemas" / f"{label}.json").write_text(json.dumps(schema), encoding="utf-8")


def notes(ws, topic):
    rows = ws.traces.rows("SELECT facts FROM notes WHERE topic = ? ORDER BY time", [topic])
    return [json.loads(row["facts"]) for row in rows]


def path(ws, task):
    return [move["to"] for move in ws.task_path(task.id).moves]


def confident(data):
    return data["confidence"] >= 0.7
