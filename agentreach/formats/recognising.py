"""Tell each record's format from its content, and read it."""

from collections.abc import Iterator

from agentreach.formats import conversations, tau
from agentreach.formats.records import Record, reading
from agentreach.formats.runs import Run
from agentreach.protocol.errors import BadInput

KNOWN = "tau-bench, tau2-bench, and OpenAI or Anthropic messages"

_READERS = (
    (tau.is_tau, tau.read_tau),
    (tau.is_tau2, tau.read_tau2),
    (conversations.is_conversation, conversations.read_conversation),
)


def read_record(record: Record) -> Iterator[Run]:
    place, value = record
    with reading(place):
        for recognises, read in _READERS:
            if isinstance(value, dict) and recognises(value):
                for run in read(value):
                    run.place = f"{place}, {run.place}" if run.place else place
                    yield run
                return
        raise BadInput(f"is not in a known format. These can be imported: {KNOWN}")
