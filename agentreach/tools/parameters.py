"""A tool's JSON Schema, and the check of a model's arguments against it."""

import inspect
import math
from annotationlib import ForwardRef
from collections.abc import Callable
from typing import Annotated, Any, NewType, Protocol, TypeAliasType, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema

from agentreach.process.signatures import signature_of
from agentreach.protocol.canonical import plain
from agentreach.protocol.documents import describe
from agentreach.protocol.errors import BadInput
from agentreach.tools.declaration import ToolContext


class InvalidArguments(Exception):
    """Says what is wrong in words that a model can act on."""


class Parameters(Protocol):
    schema: dict[str, Any]
    context_name: str | None
    """The parameter that takes the `ToolContext`, if any."""

    def validate(self, args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The function's keyword arguments, and the same as plain JSON with defaults filled in."""


def schema_defaults(schema: dict[str, Any]) -> dict[str, Any]:
    fields = schema.get("properties", {}).items()
    return {name: field["default"] for name, field in fields if "default" in field}


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every token is paid for on every turn."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class SignatureParameters:
    """From the function's signature. A lone pydantic model parameter gives its own fields."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.context_name: str | None = None
        try:
            parameters = self._for_the_model(function)
            hint: Any = _unaliased(parameters[0].annotation) if len(parameters) == 1 else None
            whole = hasattr(hint, "model_json_schema")
            self._whole = parameters[0].name if whole else None
            self._model: Any = hint if whole else _model_of(name, parameters)
            self.schema = plain(self._model.model_json_schema(schema_generator=_Untitled))
        except (PydanticUserError, NameError, ImportError) as error:
            problem = str(error).splitlines()[0]
            raise BadInput(f"{name}: its parameters have no JSON Schema: {problem}") from error
        self.schema.pop("title", None)
        self.schema.setdefault("additionalProperties", False)
        self._defaults = schema_defaults(self.schema)
        self._names = [(parameter.name, f"field_{n}") for n, parameter in enumerate(parameters)]
        self._extra = None if self._model.model_config.get("extra") else "forbid"

    def _for_the_model(self, function: Callable[..., Any]) -> list[inspect.Parameter]:
        parameters = []
        for parameter in _resolved_signature(function).parameters.values():
            if _is_context(parameter.annotation):
                self.context_name = parameter.name
            else:
                parameters.append(parameter)
        return parameters

    def validate(self, args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            valid = self._model.model_validate(args, extra=self._extra)
        except ValidationError as error:
            raise InvalidArguments(describe(error, most=10)) from None
        except Exception as error:
            raise InvalidArguments(f"{type(error).__name__}: {error}") from None
        given = valid.model_dump(by_alias=True, exclude_unset=True, warnings=False)
        _refuse_disguised_numbers(args, given)
        if self._whole:
            keywords = {self._whole: valid}
        else:
            keywords = {name: getattr(valid, field) for name, field in self._names}
        return keywords, self._defaults | _with_hidden_values(args, plain(given), given)


def _resolved_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError, ImportError:
        # The return type needs no schema, so it alone may be unknown here.
        signature = signature_of(function)
        if any(isinstance(p.annotation, str | ForwardRef) for p in signature.parameters.values()):
            raise
        return signature


def _unaliased(hint: Any) -> Any:
    """What a `type` statement or a `NewType` stands for."""
    if isinstance(hint, NewType):
        return _unaliased(hint.__supertype__)
    return _unaliased(hint.__value__) if isinstance(hint, TypeAliasType) else hint


def _is_context(hint: Any) -> bool:
    hint = _unaliased(hint)
    if get_origin(hint) is Annotated:
        return _is_context(get_args(hint)[0])
    return (
        any(map(_is_context, get_args(hint))) if get_origin(hint) is Union else hint is ToolContext
    )


def _model_of(name: str, parameters: list[inspect.Parameter]) -> type[BaseModel]:
    # Aliases let a parameter have any name, such as `schema` or `_id`.
    fields: dict[str, Any] = {
        f"field_{n}": (
            Annotated[Any if p.annotation is p.empty else p.annotation, Field(alias=p.name)],
            ... if p.default is p.empty else p.default,
        )
        for n, p in enumerate(parameters)
    }
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


def _with_hidden_values(sent: Any, shown: Any, valid: Any) -> Any:
    """Pydantic masks secrets and drops excluded fields, but calls that differ in them differ."""
    if isinstance(sent, dict) and isinstance(valid, dict) and valid.keys() == shown.keys():
        return sent | {
            key: _with_hidden_values(sent.get(key), shown[key], valid[key]) for key in valid
        }
    if isinstance(sent, list) and isinstance(valid, list) and len(sent) == len(valid):
        return list(map(_with_hidden_values, sent, shown, valid, strict=False))
    return sent if hasattr(valid, "get_secret_value") else shown


def _refuse_disguised_numbers(sent: Any, valid: Any, place: str = "") -> None:
    """NaN slips under every approval threshold, and `true` is not an amount."""
    if isinstance(valid, dict):
        for key, item in valid.items():
            inner = sent.get(key) if isinstance(sent, dict) else None
            _refuse_disguised_numbers(inner, item, f"{place}{key}.")
    elif isinstance(valid, list | tuple) and isinstance(sent, list):
        for index, (inner, item) in enumerate(zip(sent, valid, strict=False)):
            _refuse_disguised_numbers(inner, item, f"{place}{index}.")
    elif type(valid) in (int, float) and (
        isinstance(sent, bool) or (type(valid) is float and not math.isfinite(valid))
    ):
        raise InvalidArguments(f"{place[:-1]}: Input should be a finite number")
