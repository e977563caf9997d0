"""Cut a large result for the model, and keep the whole where the model can page through it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from agentreach.protocol.canonical import digest, dump_json
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.messages import ToolCall, ToolDefinition
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.context.budget import DEFAULT_BUDGET, Budget, surely_under
from agentreach.runtime.context.cutting import first_items, only_fields, pages_of, tokens_of
from agentreach.runtime.context.summaries import summarise
from agentreach.runtime.decisions import revisit
from agentreach.runtime.run import Run
from agentreach.tools.declaration import READ_PAGE, Contract
from agentreach.tools.gateway import Tools
from agentreach.tools.results import Result

PAGER = ToolDefinition(
    READ_PAGE,
    "Read one page of a result that was shortened. Only when you need what is missing.",
    {
        "type": "object",
        "properties": {"result": {"type": "string"}, "page": {"type": "integer"}},
        "required": ["result", "page"],
        "additionalProperties": False,
    },
)
FRAME_TOKENS = 250
"""Left free on a page, for the words about what is missing."""
MOST_NAMED = 120
_BRIEF = "-brief"


def result_id(text: str) -> str:
    """From the content, so that it is the same in a resume, a replay and a fork."""
    return f"r{digest(text)[:8]}"


def how_to_read(id: str, page: int = 1) -> str:
    return f'{READ_PAGE}(result="{id}", page={page})'


def stale_note(tool: str | None) -> Result:
    return Result(missing=[f"this result, which is out of date. If you need it, call {tool} again"])


@dataclass(slots=True)
class _Kept:
    text: str
    tool: str | None
    expires: float | None


class Shelf:
    """Serves one conversation."""

    def __init__(self, run: Run, budget: Budget | None, tools: Tools) -> None:
        self._run, self._budget, self._tools = run, budget, tools
        self._kept: dict[str, _Kept] = {}
        self._pages: dict[str, list[Result]] = {}
        self._room = (budget or DEFAULT_BUDGET).result_tokens - FRAME_TOKENS
        self.now = 0.0
        """The recorded clock: when the latest result or turn of the user's arrived."""
        self.is_timed = False
        """Some results can go stale, so steps must carry the clock."""
        self.is_open = False
        """The model is offered the pager. Until something is cut, that would be wasted tokens."""

    def contract(self, tool: str | None) -> Contract | None:
        declared = self._tools.get(tool or "")
        return self._run.gateway.contract(declared) if declared else None

    def keep(self, text: str, tool: str | None = None, expires: float | None = None) -> None:
        self._kept[result_id(text)] = _Kept(text, tool, expires)
        self.is_open = True

    def expiry_of_page(self, args: dict[str, Any]) -> float | None:
        kept = self._kept.get(str(args.get("result")).removesuffix(_BRIEF))
        return kept.expires if kept else None

    def read(self, call: ToolCall) -> Result:
        id, page = str(call.args.get("result")), str(call.args.get("page"))
        if (kept := self._kept.get(id.removesuffix(_BRIEF))) is None:
            return Result.refusal(ErrorCode.ERR_DATA_INVALID, f"No result is kept as {id!r}.")
        if kept.expires is not None and self.now > kept.expires:
            return replace(stale_note(kept.tool), answered_by="gateway")
        pages = self._paged(id, Result.parse(kept.text), kept.tool)
        if not (page.isdecimal() and len(page) < 10 and 1 <= int(page) <= len(pages)):
            problem = f"{id} has pages 1 to {len(pages)}, not {page}."
            return Result.refusal(ErrorCode.ERR_DATA_INVALID, problem)
        return replace(pages[int(page) - 1], answered_by="gateway")

    async def fit(self, call: ToolCall, text: str, step: str) -> str:
        """What the model is shown of a result."""
        budget = self._budget
        if not budget or call.name == READ_PAGE:
            return text
        contract = self.contract(call.name)
        declared = contract is not None and bool(contract.fields or contract.most_items)
        cut_from = budget.whole_tokens if declared else budget.result_tokens + 1
        if surely_under(len(text), cut_from) or (tokens := estimate_tokens(text)) < cut_from:
            return text
        whole = Result.parse(text)
        if whole.verbatim is not None or whole.code:
            return text
        shown = None
        if contract and declared:
            shown = await self._reduced(call, whole, contract, tokens > budget.result_tokens, step)
        cut = (shown or self._paged(result_id(text), whole, call.name)[0]).text
        return cut if estimate_tokens(cut) < tokens else text

    async def revisit(self, text: str, step: str) -> None:
        """After a resume, count the summary that a finished step may have needed."""
        await revisit(self._run, _summary_thread(step, text))

    async def _reduced(
        self, call: ToolCall, whole: Result, contract: Contract, is_large: bool, step: str
    ) -> Result | None:
        assert self._budget is not None
        text = whole.text
        id = result_id(text)
        brief, fields_left_out = _brief(whole.data, contract)
        data, left_out = brief, fields_left_out
        if is_large and contract.most_items:
            data, items = first_items(brief, contract.most_items)
            left_out = [*left_out, *([_listed(items)] if items else [])]
        if is_large and tokens_of(data) > self._room:
            asked = dump_json({"tool": call.name, "args": call.args, "result": brief})
            thread = _summary_thread(step, text)
            data = await summarise(self._run, thread, self._budget, asked, self._room)
            if data is None:
                return self._paged(id + _BRIEF, whole, call.name)[0] if fields_left_out else None
            left_out = ["the data itself, of which this is a model's summary"]
        if not left_out:
            return whole
        count = len(self._paged(id, whole, call.name))
        return _part_of(whole, data, left_out, f"All of it, in {count} page(s): {how_to_read(id)}")

    def _paged(self, id: str, whole: Result, tool: str | None) -> list[Result]:
        if id not in self._pages:
            data = whole.data if whole.verbatim is None else whole.verbatim
            left_out: list[str] = []
            every_field = ""
            if id.endswith(_BRIEF) and (contract := self.contract(tool)):
                data, left_out = _brief(data, contract)
                every_field = f" With every field: {how_to_read(id.removesuffix(_BRIEF))}"
            pages = pages_of(data, self._room)
            self._pages[id] = []
            for number, page in enumerate(pages, 1):
                more = number < len(pages)
                later = [f"pages {number + 1} to {len(pages)}"] if more else []
                note = f"Page {number} of {len(pages)}."
                note += f" Next: {how_to_read(id, number + 1)}" if more else ""
                self._pages[id].append(_part_of(whole, page, left_out + later, note + every_field))
        return self._pages[id]


def _part_of(whole: Result, data: Any, left_out: list[str], note: str) -> Result:
    missing = [*(whole.missing or ()), *left_out] or None
    note = f"{whole.note} {note}" if whole.note else note
    return Result(data, whole.code, whole.error, missing, note, whole.repeat)


def _brief(data: Any, contract: Contract) -> tuple[Any, list[str]]:
    data, names = only_fields(data, contract.fields or ())
    return data, [f"the fields {_listed(names)}"] if names else []


def _listed(names: Iterable[str]) -> str:
    text = ", ".join(names)
    return text if len(text) <= MOST_NAMED else f"{text[:MOST_NAMED].rpartition(', ')[0]} and more"


def _summary_thread(step: str, text: str) -> str:
    # A read that is made again after a crash may find other data, which needs its own summary.
    return f"{step}/summary of {result_id(text)}"
