"""A case: the user's turns, the recorded tool results, and what counts as passing."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from agentreach.evaluation.expectations import AnyText, Expectations, OneOrMore, Text
from agentreach.protocol.canonical import plain
from agentreach.protocol.documents import Document, Listed, suggest
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.messages import Message, ToolCall
from agentreach.protocol.users import ANONYMOUS, User
from agentreach.runtime.assignment import turns_of
from agentreach.tools.results import Result

CASE_VERSION = 1

Seconds = Annotated[float, Field(ge=-1e10, le=1e10)]


def _short_for(model: Any, key: str) -> BeforeValidator:
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str | int | float) else value,
        json_schema_input_type=model | str,
    )


class Turn(Document):
    """Text alone is short for a turn of the user's."""

    text: AnyText = ""
    role: Literal["user", "assistant", "system"] = "user"
    """An assistant's turn is earlier history: the agent is not asked for it."""
    images: list[str] = []
    clock: Seconds | None = None
    """Seconds from the task's start until it was said. Results go stale by this clock."""


class CaseUser(Document):
    id: Text = ANONYMOUS.id
    roles: Listed[list[Text]] = []


class RecordedError(Document):
    message: str
    code: str = ErrorCode.ERR_EXECUTION_FAILED.name

    @field_validator("code")
    @classmethod
    def _is_known(cls, code: str) -> str:
        if code not in ErrorCode.__members__:
            raise ValueError(f"unknown code; {suggest(code, list(ErrorCode.__members__))}")
        return code


class RecordedCall(Document):
    """Equal calls are answered in the order of their entries."""

    tool: Text
    args: dict[str, Any] = {}
    result: Any = None
    """What the tool returned."""
    error: Annotated[RecordedError, _short_for(RecordedError, "message")] | None = None
    missing: list[str] | None = None
    """What a partial result lacks."""
    text: str | None = None
    """The exact text for the model, in place of the usual `{status, data, error}`."""
    thread: str = ""
    """The node or sub-agent that made the call. Equal calls of other threads are not its own."""
    clock: Seconds | None = None
    """Seconds from the task's start until the result arrived."""

    def to_pair(self) -> tuple[ToolCall, Result]:
        result = Result(plain(self.result), missing=self.missing, verbatim=self.text)
        result.thread, result.clock = self.thread, self.clock
        if self.error:
            result.code, result.error = ErrorCode[self.error.code], self.error.message
        return ToolCall(self.tool, plain(self.args)), result


class Case(Document):
    """A request to replay, with the tool results to answer from and what counts as passing."""

    version: Literal[1] = 1
    """The version of this format."""
    id: Text
    """Pairs the case's tasks across batches."""
    request: OneOrMore[Annotated[Turn, _short_for(Turn, "text")]]
    """One turn or several."""
    user: Annotated[CaseUser, _short_for(CaseUser, "id")] | None = None
    tags: Listed[list[Text]] = []
    """`critical` makes a break of this case block a release."""
    recorded: list[RecordedCall] = []
    expect: Expectations = Field(default_factory=Expectations)
    source_task: str | None = None
    """The task that it was promoted from."""

    @field_validator("tags")
    @classmethod
    def _spell_known_tags(cls, tags: list[str]) -> list[str]:
        """Spreadsheets capitalise a cell's first word."""
        known = ("critical", "simple", "complex")
        return [word if (word := tag.strip().lower()) in known else tag for tag in tags]

    @field_validator("request")
    @classmethod
    def _ends_with_the_user(cls, turns: list[Turn]) -> list[Turn]:
        turns_of(_messages(turns))
        return turns

    @property
    def turns(self) -> list[Message]:
        return _messages(self.request)

    @property
    def end_user(self) -> User:
        return User(self.user.id, self.user.roles) if self.user else ANONYMOUS

    def to_json(self) -> dict[str, Any]:
        """The case as it is written to a file: no defaults, and the short forms."""
        fields = plain(self.model_dump(exclude_defaults=True))
        turns = [turn["text"] if list(turn) == ["text"] else turn for turn in fields["request"]]
        fields["request"] = turns[0] if len(turns) == 1 else turns
        return {"id": self.id, "version": CASE_VERSION, **fields}


def _messages(turns: list[Turn]) -> list[Message]:
    return [Message(turn.role, turn.text, images=turn.images) for turn in turns]
