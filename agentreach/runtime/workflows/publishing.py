"""Published versions of a contract never change. `schemas/published.lock` remembers them."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from agentreach.process.files import write_text
from agentreach.protocol.documents import Document, validate
from agentreach.protocol.errors import BadInput
from agentreach.protocol.shown import Ruling
from agentreach.runtime.workflows.compatibility import misfits
from agentreach.runtime.workflows.contracts import (
    Catalogue,
    Contract,
    catalogue_of,
    read_json_object,
)
from agentreach.runtime.workflows.schema_docs import markdown

LOCK = "published.lock"

Standing = Literal["published", "new", "generated", "edited", "removed", "invalid"]
_REFUSED = ("edited", "removed", "invalid")


class _Lock(Document):
    version: Literal[1] = 1
    published: dict[str, str]
    """The fingerprint of each $id."""


@dataclass(frozen=True)
class SchemaFinding:
    schema: str
    status: Standing
    detail: str = ""
    previous: str | None = None
    compatible: bool | None = None
    """With `previous`, in both directions."""
    breaks_old_writers: list[str] = field(default_factory=list)
    breaks_old_readers: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.schema}: {self.status}" + (f"; {self.detail}" if self.detail else "")]
        if self.status == "new":
            lines += [f"  old data could fail: {way}" for way in self.breaks_old_writers]
            lines += [f"  new data could fail: {way}" for way in self.breaks_old_readers]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class SchemaCheck(Ruling):
    findings: list[SchemaFinding]

    @property
    def ok(self) -> bool:
        return not any(finding.status in _REFUSED for finding in self.findings)

    @property
    def exit_code(self) -> int:
        return 0 if self.ok else 1

    def _records(self) -> list[dict[str, Any]]:
        return [asdict(finding) for finding in self.findings]

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "schemas": self._records()}

    def __str__(self) -> str:
        lines = list(map(str, self.findings)) or ["There are no schemas in schemas/."]
        if self.ok and any(finding.status == "new" for finding in self.findings):
            lines.append("`agentreach schemas publish` freezes the new ones.")
        return "\n".join(lines)


class Schemas:
    """The contracts in a workspace's `schemas/`."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._lock = workspace / "schemas" / LOCK

    def check(self) -> SchemaCheck:
        """Refuse edits to published versions, and say whether each new one is compatible."""
        catalogue, published = catalogue_of(self._workspace), self._published()
        findings = [_finding(contract, published) for contract in catalogue.contracts]
        findings += [
            SchemaFinding(name, "invalid", why) for name, why in catalogue.problems.items()
        ]
        advice = f"restore it, or retire it by deleting its line in {LOCK}"
        gone = published.keys() - {contract.id for contract in catalogue.contracts}
        return SchemaCheck(findings + [SchemaFinding(id, "removed", advice) for id in sorted(gone)])

    def publish(self) -> SchemaCheck:
        """Freeze every new version. Nothing is published while the check fails."""
        if not (check := self.check()).ok:
            return check
        contracts = catalogue_of(self._workspace).contracts
        published = {c.id: c.fingerprint for c in contracts if not c.is_generated}
        text = _Lock(published=published).model_dump_json(indent=2)
        write_text(self._lock, f"{text}\n")
        return self.check()

    def docs(self, path: str | Path | None = None) -> Path:
        """Write every schema's fields as Markdown, by default to `schemas/README.md`."""
        catalogue = catalogue_of(self._workspace)
        for problem in catalogue.problems.values():
            raise BadInput(problem)
        text = markdown(catalogue.contracts)
        target = Path(path) if path else catalogue.folder / "README.md"
        if target.exists() and text.partition("\n")[0].encode() not in target.read_bytes():
            raise BadInput(f"{target} was not written by `schemas docs`; name another file")
        write_text(target, text)
        return target

    def _published(self) -> dict[str, str]:
        if not self._lock.exists():
            return {}
        return validate(_Lock, read_json_object(self._lock), str(self._lock)).published


def _finding(contract: Contract, published: dict[str, str]) -> SchemaFinding:
    try:
        _ = contract.fields
    except BadInput as error:
        return SchemaFinding(contract.label, "invalid", str(error))
    if contract.is_generated:
        return SchemaFinding(contract.label, "generated")
    if published.get(contract.id, contract.fingerprint) != contract.fingerprint:
        advice = f"a published version never changes. Restore {contract.file.name}, and add another"
        return SchemaFinding(contract.label, "edited", advice)
    status: Standing = "published" if contract.id in published else "new"
    if (previous := _previous(contract, contract.catalogue)) is None:
        return SchemaFinding(contract.label, status)
    try:
        backward, forward = misfits(previous, contract), misfits(contract, previous)
    except BadInput as error:
        return SchemaFinding(contract.label, status, f"not compared with {previous.label}: {error}")
    compatible = not (backward or forward)
    detail = f"{'' if compatible else 'not '}compatible with {previous.label}"
    return SchemaFinding(
        contract.label, status, detail, previous.label, compatible, backward, forward
    )


def _previous(contract: Contract, catalogue: Catalogue) -> Contract | None:
    family = [other for other in catalogue.contracts if other.name == contract.name]
    return dict(zip(family[1:], family, strict=False)).get(contract)
