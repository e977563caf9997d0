"""Check plain values against JSON Schemas (2020-12). Nothing is ever fetched."""

import json
from functools import lru_cache
from itertools import islice
from typing import Any

# It takes most of a second to import beside JupyterLab.
lazy from jsonschema import Draft202012Validator, SchemaError
lazy from jsonschema.validators import validator_for
lazy from referencing import Registry

from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.errors import BadInput


@lru_cache(maxsize=512)
def _validator(schema_json: str) -> Any:
    return validator_of(json.loads(schema_json))


def validator_of(schema: dict[str, Any], registry: Any = None) -> Any:
    """A `$ref` can lead only to the schemas in `registry`."""
    dialect = validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise BadInput(f"not a JSON Schema: at {error.json_path}, {error.message}") from None
    return dialect(schema, registry=Registry() if registry is None else registry)


def check_schema(schema: dict[str, Any]) -> None:
    _validator(canonical_json(schema))


def breaches(schema: dict[str, Any], value: Any, most: int = 5) -> list[str]:
    """How `value` fails the schema; nothing if it fits."""
    errors = islice(_validator(canonical_json(schema)).iter_errors(value), most)
    return [f"{error.json_path}: {error.message}" for error in errors]
