"""Parameters that are given as a JSON Schema, as an MCP server's are."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

lazy from jsonschema import Draft202012Validator, validators
lazy from referencing import Registry

from agentreach.protocol.canonical import plain
from agentreach.tools.parameters import InvalidArguments, schema_defaults

MOST_PROBLEMS = 10


class SchemaParameters:
    def __init__(self, schema: dict[str, Any], context_name: str | None = None) -> None:
        self.context_name = context_name
        self.schema: dict[str, Any] = {"type": "object", **plain(schema)}
        # Providers want the properties listed, and each as an object.
        self.schema["properties"] = {
            name: field if isinstance(field, dict) else {} if field else {"not": {}}
            for name, field in (self.schema.get("properties") or {}).items()
        }
        self._defaults = schema_defaults(self.schema)

    def validate(self, args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            errors = list(islice(self._validator.iter_errors(args), MOST_PROBLEMS))
        except Exception as error:
            problem = str(error).partition("\n")[0][:200]
            raise InvalidArguments(f"the tool's own schema cannot be used ({problem})") from None
        if errors:
            raise InvalidArguments("; ".join(map(_describe, errors)))
        return args, self._defaults | args

    @cached_property
    def _validator(self) -> Any:
        kind = validators.validator_for(self.schema, Draft202012Validator)
        strict_pattern = kind.VALIDATORS["pattern"]

        def pattern(*arguments: Any) -> Iterator[Any]:
            # Python lacks some of JavaScript's syntax, such as \p{L}. The server checks those.
            with suppress(re.error):
                yield from strict_pattern(*arguments)

        # With an empty registry, a `$ref` to another host is never fetched.
        return validators.extend(kind, {"pattern": pattern})(self.schema, registry=Registry())  # type: ignore[no-untyped-call]


def _describe(error: Any) -> str:
    place = ".".join(map(str, error.absolute_path))
    message = error.message if len(error.message) < 300 else f"...{error.message[-300:]}"
    return f"{place}: {message}" if place else message
