"""Sets of cases, and the files in `cases/` that hold them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, overload

from filelock import FileLock
lazy import pandas as pd

from agentreach.evaluation.cases import Case
from agentreach.process.files import write_text
from agentreach.protocol.canonical import digest, dump_json
from agentreach.protocol.documents import (
    dump_yaml,
    read_json,
    read_json_lines,
    read_text,
    read_yaml,
    suggest,
    validate,
)
from agentreach.protocol.errors import BadInput
from agentreach.protocol.sheets import SHEET_SUFFIXES
from agentreach.protocol.shown import Shown
lazy from agentreach.evaluation.sheets import read_case_sheet

WRITABLE = (".yaml", ".yml", ".jsonl")
SUFFIXES = (*WRITABLE, ".json", *SHEET_SUFFIXES)
LONGEST_NAME = 60
"""Of a file, in characters, which can take four of its 255 bytes each."""

Cases = str | os.PathLike[str] | Iterable[Case | dict[str, Any]]


class CaseSet(Shown, Sequence[Case]):
    html_view = "objects.case_set"

    def __init__(
        self, cases: Iterable[Case], path: Path | None = None, remarks: Sequence[str] = ()
    ) -> None:
        self._cases = list(cases)
        self.path = path
        self.remarks = list(remarks)
        """What `promote` left out or left open."""
        for id, count in Counter(case.id for case in self._cases).items():
            if count > 1:
                raise BadInput(f"{path or 'the case set'}: {count} cases have the id {id!r}")

    @overload
    def __getitem__(self, index: int) -> Case: ...
    @overload
    def __getitem__(self, index: slice) -> CaseSet: ...
    def __getitem__(self, index: int | slice) -> Case | CaseSet:
        return CaseSet(self._cases[index]) if isinstance(index, slice) else self._cases[index]

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases)

    def __len__(self) -> int:
        return len(self._cases)

    def tagged(self, *tags: str) -> CaseSet:
        """The cases that have any of these tags."""
        return CaseSet(case for case in self if set(tags) & set(case.tags))

    def to_json(self) -> dict[str, Any]:
        return {"cases": len(self), "path": self.path and str(self.path), "remarks": self.remarks}

    def to_frame(self) -> pd.DataFrame:
        rows = [
            (case.id, _opening(case), case.tags, len(case.recorded), _checks(case)) for case in self
        ]
        return pd.DataFrame(
            rows, columns=["case_id", "request", "tags", "recorded_calls", "checks"]
        )

    def __repr__(self) -> str:
        heading = f"{len(self):,} case{'' if len(self) == 1 else 's'}"
        return "\n".join([heading + (f" in {self.path}" if self.path else ""), *self.remarks])


def _opening(case: Case) -> str:
    return next(turn.text for turn in case.request if turn.role == "user")


def _checks(case: Case) -> list[str]:
    return list(case.expect.model_dump(exclude_defaults=True))


def load_cases(cases: Cases, folder: Path) -> CaseSet:
    """From a name in `folder`, a file, a folder of files, or the cases themselves."""
    if isinstance(cases, CaseSet):
        return cases
    if not isinstance(cases, str | os.PathLike):
        return CaseSet(validate(Case, case, f"case {n}") for n, case in enumerate(cases, start=1))
    path = _locate(Path(cases), folder)
    files = case_files(path) if path.is_dir() else [path]
    return CaseSet((case for file in files for case in _read(file)), path)


def case_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        # Not editors' backups, Jupyter's checkpoints or Excel's lock files.
        and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    )


def _locate(given: Path, folder: Path) -> Path:
    written = file_for(str(given), folder)
    # A set's name may be one that no file can have.
    with suppress(OSError):
        named = [path for suffix in SUFFIXES if (path := folder / f"{given}{suffix}").is_file()]
        if len(named) > 1:
            raise BadInput(f"both {named[0]} and {named[1]} exist; name the file that you mean")
        for path in (*named, given, folder / given, folder.parent / given):
            if path.exists():
                return path
    if written.exists():
        return written
    known = [path.stem for path in case_files(folder)]
    raise BadInput(f"no case set {str(given)!r} in {folder}; {suggest(given.stem, known)}")


def _read(path: Path) -> Iterable[Case]:
    suffix = path.suffix.lower()
    if suffix == ".jsonl":
        return read_json_lines(path, Case)
    if suffix == ".json":
        return read_json(path, Case)
    if suffix in (".yaml", ".yml"):
        return read_yaml(path, Case, many=True)
    if suffix not in SUFFIXES:
        raise BadInput(f"{path}: a case file's name ends in one of {', '.join(SUFFIXES)}")
    return read_case_sheet(path)


def file_for(name: str, folder: Path) -> Path:
    """Where the case set called `name` is written."""
    safe = re.sub(r"[^\w.\-]+", "_", name).lstrip(".") or "cases"
    if len(safe) > LONGEST_NAME:
        safe = f"{safe[: LONGEST_NAME // 2]}-{digest(safe)}{Path(safe).suffix[:6]}"
    # Windows keeps these names for devices, whatever follows the dot.
    safe = re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", safe)
    if Path(safe).suffix in WRITABLE:
        return folder / safe
    existing = (path for suffix in WRITABLE if (path := folder / f"{safe}{suffix}").exists())
    return next(existing, folder / f"{safe}.yaml")


def add_cases(path: Path, cases: Sequence[Case], lock: Path) -> tuple[list[Case], int]:
    """Append the cases whose ids the file lacks, so that edits and comments in it survive.

    Returns all of the file's cases, and how many are new.
    """
    with FileLock(lock):
        kept, text = (list(_read(path)), read_text(path)) if path.exists() else ([], "")
        ids = {case.id for case in kept}
        if new := [case for case in cases if case.id not in ids]:
            text = text.rstrip("\n") + "\n" if text.strip() else ""
            if path.suffix == ".jsonl":
                text += "".join(f"{dump_json(case.to_json())}\n" for case in new)
            else:
                text += "---\n" if text else ""
                text += "".join(dump_yaml([case.to_json()]) for case in new)
            write_text(path, text)
    return kept + new, len(new)
