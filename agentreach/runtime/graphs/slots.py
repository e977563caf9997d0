"""A value that a graph takes from the request, or else asks the user for."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from agentreach.privacy.redactor import PSEUDONYM, Vault
from agentreach.protocol.canonical import plain
from agentreach.protocol.errors import BadInput
from agentreach.runtime.options import require

NO_DEFAULT: Any = object()


@dataclass(frozen=True, eq=False)
class Slot:
    """A value that a graph needs from the user."""

    name: str
    question: str = ""
    """What the user is asked. It also tells the model what to look for."""
    _: KW_ONLY
    type: Any = str
    """Any type that pydantic can check, such as `int` or `Literal["low", "high"]`."""
    required: bool = True
    """Settled before any node runs. An optional slot is asked for when a node needs it."""
    default: Any = NO_DEFAULT
    """With one, the user is never asked."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise BadInput(f"a slot's name is one such as order_id, not {self.name!r}")
        require("text", f"slot {self.name}", question=self.question)
        if not self.question:
            object.__setattr__(self, "question", f"What is the {self.name.replace('_', ' ')}?")
        try:
            _ = self.schema
        except PydanticUserError:
            raise BadInput(f"slot {self.name}: {self.type!r} has no JSON Schema") from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.type)

    @cached_property
    def schema(self) -> dict[str, Any]:
        return {**plain(self._adapter.json_schema()), "description": self.question}

    def accept(self, given: Any, vault: Vault) -> Any:
        """A redacted value as the slot's type. Raises `ValueError`, in words for the user."""
        if self.schema.get("type") == "string" and type(given) in (int, float):
            given = str(given)
        if given is None or given == "":
            raise ValueError("No value was given")
        real = vault.restore(given)
        # A replay has only the pseudonym of a value that was good enough when it was recorded.
        if PSEUDONYM.search(str(real)):
            return given
        if isinstance(real, bool) and self.schema.get("type") in ("integer", "number"):
            raise ValueError("Input should be a number")
        try:
            valid = plain(self._adapter.validate_python(real))
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"]) from None
        # `plain` turns NaN and infinity into text.
        if isinstance(valid, str) and self.schema.get("type") == "number":
            raise ValueError("Input should be a finite number")
        return given if valid == real != given else vault.value({self.name: valid}).popitem()[1]
