"""Models behind OpenAI's and Anthropic's APIs, and the servers that imitate them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

lazy from anthropic import transform_schema

from agentreach.dialects import Dialect, Wire, anthropic, openai_chat, openai_responses
from agentreach.dialects.calls import safe_name
from agentreach.dialects.parts import error_in
from agentreach.models import Model
from agentreach.models.failures import ProviderError, reported_failure
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply, ToolDefinition

# It needs asyncio, a third of the time that it would take to import and define an agent.
lazy from agentreach.models.clients import client_for, load_sdk

# The SDKs insist on a key, and a local server ignores it.
_NO_KEY = "none"
_CONNECT_SECONDS = 10.0
_ANTHROPIC_MAX_TOKENS = 8192
# Anthropic asks that a reply which may take over ten minutes be streamed.
_LONGEST_UNSTREAMED = 21_000


@dataclass(frozen=True)
class ProviderModel:
    """Holds only settings, so one object serves any thread, event loop or forked process."""

    model: str
    """The provider's name for it, such as `gpt-4.1`."""
    _: KW_ONLY
    base_url: str | None = None
    """Another server. It is sent a key only if `api_key_env` names one."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the key."""
    temperature: float | None = None
    max_tokens: int | None = None
    """The most output tokens in one reply, reasoning included."""
    timeout: float = 600.0
    """Seconds to wait for the reply, or for the next piece of a stream."""
    extra_body: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Merged into every request. None removes a field."""

    prefix: ClassVar[str]
    dialect: ClassVar[Dialect]
    _package: ClassVar[str]
    _path: ClassVar[str]
    _home: ClassVar[str]
    _streaming: ClassVar[Wire] = {"stream": True}

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise BadInput(f"{self.name!r} names no model after the colon")
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            raise BadInput("api_key_env is the name of an environment variable, not the key itself")

    @property
    def name(self) -> str:
        return f"{self.prefix}:{self.model}"

    async def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolDefinition] = (),
        *,
        output_schema: dict[str, Any] | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Reply:
        url = self._url()
        key = self._key(url)
        sdk = await load_sdk(self._package)
        client = await client_for((self._package, url, key), lambda: self._client(sdk, url, key))
        names = _real_names(tools)
        messages, tools = _with_safe_names(messages, tools)
        body = {"model": self.model, "temperature": self.temperature}
        body |= self._write(messages, tools, output_schema) | (self._streaming if on_text else {})
        reply = self._read(await self._send(sdk, client, _merged(body, self.extra_body), on_text))
        for call in reply.message.tool_calls:
            call.name = names.get(call.name, call.name)
        return reply

    def _write(
        self, messages: Sequence[Message], tools: Sequence[ToolDefinition], schema: Wire | None
    ) -> Wire:
        raise NotImplementedError

    def _url(self) -> str:
        variable = f"{self._package.upper()}_BASE_URL"
        url = (self.base_url or os.environ.get(variable) or self._home).strip()
        if not re.match(r"https?://[^/]", url, re.IGNORECASE):
            source = "base_url" if self.base_url else variable
            raise BadInput(f"{source} must begin with http:// or https://")
        return url

    def _key(self, url: str) -> str:
        usual = f"{self._package.upper()}_API_KEY"
        at_home = _host(url) == _host(self._home)
        if self.base_url and not (self.api_key_env or at_home):
            return _NO_KEY
        variable = self.api_key_env or usual
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise BadInput(f"{variable} holds characters that no key has; copy the key again")
            return key
        if self.api_key_env or at_home:
            raise BadInput(f"{self.name} needs a key: set the environment variable {variable}")
        return _NO_KEY

    def _client(self, sdk: Any, url: str, key: str) -> Any:
        kind = sdk.AsyncOpenAI if self._package == "openai" else sdk.AsyncAnthropic
        # The SDK's own HTTP client would close itself on whichever loop collects it.
        http_client = sdk.DefaultAsyncHttpxClient()
        return kind(api_key=key, base_url=url, max_retries=0, http_client=http_client)

    async def _send(
        self, sdk: Any, client: Any, body: Wire, on_text: Callable[[str], None] | None
    ) -> Any:
        """Post plain dictionaries: the typed methods walk the whole history on every call."""
        timeout = sdk.Timeout(self.timeout, connect=min(self.timeout, _CONNECT_SECONDS))
        request = {"body": body, "cast_to": object, "options": {"timeout": timeout}}
        if not body.get("stream"):
            return await client.post(self._path, **request)
        stream = self.dialect.start_stream()
        events = await client.post(
            self._path, **request, stream=True, stream_cls=sdk.AsyncStream[object]
        )
        async with events:
            if "event-stream" not in events.response.headers.get("content-type", "event-stream"):
                return await self._unstreamed(events.response, on_text)
            try:
                async for event in events:
                    if (text := stream.add(event)) and on_text:
                        on_text(text)
            except sdk.APIError as error:
                if isinstance(error, sdk.APIConnectionError):
                    raise
                raise reported_failure(error.body) from None
        if not (stream.finished or stream.body().get("error")):
            raise ConnectionError(f"the reply of {self.name} broke off before its end")
        return stream.body()

    async def _unstreamed(self, response: Any, on_text: Callable[[str], None] | None) -> Any:
        """Some servers ignore `stream`, and others answer it with a plain error."""
        await response.aread()
        body = response.json() if "json" in response.headers["content-type"] else response.text
        if on_text and (text := self._read(body).message.text):
            on_text(text)
        return body

    def _read(self, body: Any) -> Reply:
        try:
            if not isinstance(body, dict):
                raise BadInput("it is not a JSON object")
            if error := error_in(body):
                raise reported_failure(error)
            return self.dialect.read_reply(body)
        except BadInput as error:
            where = _host(self._url())
            raise ProviderError(
                f"{where} did not answer as the {self.dialect.NAME} API does ({error}); "
                f"check the base URL. It sent: {str(body)[:200]}"
            ) from None


class OpenAIChatModel(ProviderModel):
    """`openai:NAME`: Chat Completions, at OpenAI or at any compatible server."""

    prefix = "openai"
    dialect: ClassVar[Dialect] = openai_chat
    _package, _path, _home = "openai", "/chat/completions", "https://api.openai.com/v1"
    _streaming = {"stream": True, "stream_options": {"include_usage": True}}

    def _write(
        self, messages: Sequence[Message], tools: Sequence[ToolDefinition], schema: Wire | None
    ) -> Wire:
        if schema is not None and self.model.startswith("deepseek-") and ":" not in self.model:
            # DeepSeek takes no schema on this API, only a promise of JSON.
            body = openai_chat.write_request(_asking_for(schema, messages), tools)
            body["response_format"] = {"type": "json_object"}
        else:
            body = openai_chat.write_request(messages, tools, schema)
        # OpenAI's reasoning models reject the old name, and other servers ignore the new one.
        at_openai = _host(self._url()).endswith((".openai.com", ".azure.com"))
        new_name = at_openai or re.match(r"gpt-\d|o\d", self.model)
        return body | {"max_completion_tokens" if new_name else "max_tokens": self.max_tokens}


class OpenAIResponsesModel(ProviderModel):
    """`openai-responses:NAME`: the Responses API, with nothing stored at the provider."""

    prefix = "openai-responses"
    dialect: ClassVar[Dialect] = openai_responses
    _package, _path, _home = "openai", "/responses", "https://api.openai.com/v1"

    def _write(
        self, messages: Sequence[Message], tools: Sequence[ToolDefinition], schema: Wire | None
    ) -> Wire:
        body = openai_responses.write_request(messages, tools, schema)
        if re.match(r"(ft:)?gpt-[34]", self.model):
            # These models do not reason, and refuse to be asked for their reasoning.
            del body["include"]
        return body | {"max_output_tokens": self.max_tokens}


class AnthropicModel(ProviderModel):
    """`anthropic:NAME`: the Messages API."""

    prefix = "anthropic"
    dialect: ClassVar[Dialect] = anthropic
    _package, _path, _home = "anthropic", "/v1/messages", "https://api.anthropic.com"

    def _write(
        self, messages: Sequence[Message], tools: Sequence[ToolDefinition], schema: Wire | None
    ) -> Wire:
        enforced = None if schema is None else _enforceable(schema)
        if schema is not None and enforced is None:
            messages = _asking_for(schema, messages)
        limit = self.max_tokens or _ANTHROPIC_MAX_TOKENS
        body = anthropic.write_request(messages, tools, enforced) | {"max_tokens": limit}
        return body | (self._streaming if limit > _LONGEST_UNSTREAMED else {})


_KINDS = {kind.prefix: kind for kind in (OpenAIChatModel, OpenAIResponsesModel, AnthropicModel)}


def model_named(name: str) -> Model:
    prefix, colon, model = name.partition(":")
    if not colon or (kind := _KINDS.get(prefix.strip().lower())) is None:
        raise BadInput(
            f"{name!r} is not a model's name. Write openai:NAME, openai-responses:NAME or "
            "anthropic:NAME; for a compatible server, openai:NAME with OPENAI_BASE_URL set"
        )
    return kind(model.strip())


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


def _asking_for(schema: Wire, messages: Sequence[Message]) -> list[Message]:
    return [Message("system", f"Answer in JSON of this schema: {dump_json(schema)}"), *messages]


def _enforceable(schema: Wire) -> Wire | None:
    """The schema as Anthropic takes it, if it can. It would force a mapping to be empty."""
    try:
        enforced = transform_schema(schema)
    except ValueError:
        return None
    return None if '"properties":{}' in dump_json(enforced) else enforced


def _merged(body: Wire, extra: Mapping[str, Any]) -> Wire:
    for key, value in plain(extra).items():
        both_objects = isinstance(value, dict) and isinstance(body.get(key), dict)
        body[key] = body[key] | value if both_objects else value
    return {key: value for key, value in body.items() if value is not None}


def _real_names(tools: Sequence[ToolDefinition]) -> dict[str, str]:
    """The tools whose names some provider would refuse, by the names that they are sent under."""
    names = {safe_name(tool.name): tool.name for tool in tools}
    for tool in tools:
        if (other := names[safe_name(tool.name)]) != tool.name:
            raise BadInput(f"a model cannot tell the tools {tool.name!r} and {other!r} apart")
    return {safe: real for safe, real in names.items() if safe != real}


def _with_safe_names(
    messages: Sequence[Message], tools: Sequence[ToolDefinition]
) -> tuple[list[Message], list[ToolDefinition]]:
    def renamed(message: Message) -> Message:
        calls = [replace(call, name=safe_name(call.name)) for call in message.tool_calls]
        return replace(message, tool_calls=calls, tool=message.tool and safe_name(message.tool))

    sent = [renamed(m) if m.tool_calls or m.tool else m for m in messages]
    return sent, [replace(tool, name=safe_name(tool.name)) for tool in tools]
