"""One `chat()` interface for every model."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply, ToolDefinition
lazy from agentreach.models.providers import model_named


class Model(Protocol):
    @property
    def name(self) -> str:
        """Such as `openai:gpt-4.1`."""

    async def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolDefinition] = (),
        *,
        output_schema: dict[str, Any] | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Reply:
        """Send one request. The engine retries, so this must not.

        With `output_schema`, ask for text that is JSON of that shape. With `on_text`, stream.
        """


def resolve_model(model: str | Model) -> Model:
    """The model that a name such as `openai:gpt-4.1` stands for. No request is sent."""
    if not isinstance(model, str):
        if not (hasattr(model, "chat") and hasattr(model, "name")):
            raise BadInput(
                "a model is a name such as 'openai:gpt-4.1', an ar.FunctionModel(function), "
                "or an object with `name` and `chat()`"
            )
        return model
    return model_named(model)
