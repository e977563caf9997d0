"""Each provider's message format, translated once, between plain dictionaries and the protocol.

`openai_chat`, `openai_responses` and `anthropic` each fit `Dialect`. None imports an SDK.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from agentreach.protocol.messages import Message, Reply, ToolDefinition, Usage

Wire = dict[str, Any]


class Stream(Protocol):
    """Puts a streamed reply together."""

    finished: bool
    """The provider said that the reply is over."""

    def add(self, event: Wire) -> str:
        """Take the next event, and return the text that it adds to the answer."""

    def body(self) -> Wire:
        """What has arrived, in the shape of a reply that was not streamed."""


class Dialect(Protocol):
    """Readers raise `BadInput` for what is not of their format. Writers never change a message."""

    NAME: str
    """The dialect's key in `Message.provider_data`. No other dialect reads what is under it."""

    def read_request(self, body: Wire) -> list[Message]:
        """The request's messages, with its instructions first as a system message."""

    def read_messages(self, wire: Any) -> list[Message]: ...

    def read_tools(self, wire: Any) -> list[ToolDefinition]: ...

    def read_usage(self, wire: Any) -> Usage: ...

    def read_reply(self, body: Wire) -> Reply: ...

    def write_request(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolDefinition] = (),
        output_schema: Wire | None = None,
    ) -> Wire:
        """The request's body, without the model and its settings."""

    def start_stream(self) -> Stream: ...
