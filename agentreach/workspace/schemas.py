"""The JSON Schemas of the files that agentreach reads and writes, generated from the code."""

import json
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from agentreach.evaluation.cases import CASE_VERSION, Case
from agentreach.protocol.events import EVENT_VERSION, Event
from agentreach.workspace.settings import Settings


def schema_files() -> dict[str, str]:
    """Each schema's text, by its file name in `schemas/`."""
    events: TypeAdapter[Any] = TypeAdapter(Event, config=ConfigDict(use_attribute_docstrings=True))
    schemas = {
        ("event", EVENT_VERSION): events.json_schema(),
        ("case", CASE_VERSION): Case.model_json_schema(),
        ("settings", 1): Settings.model_json_schema(),
    }
    return {
        f"{name}.v{version}.json": _text(schema, f"urn:agentreach:{name}:v{version}")
        for (name, version), schema in schemas.items()
    }


def _text(schema: dict[str, Any], id: str) -> str:
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "$id": id}
    return json.dumps(heading | schema, indent=2, ensure_ascii=False) + "\n"
