"""The folders, settings and shared parts of a workspace."""

import os
from functools import cached_property
from pathlib import Path
from typing import Self

lazy import pandas as pd

from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Redactor, load_key
from agentreach.process.files import private_folder
from agentreach.protocol.errors import BadInput
from agentreach.tracing.recorder import recorder_for
from agentreach.workspace.settings import read_settings
lazy from agentreach.tracing.store import Parameters, TraceStore

FOLDERS = ("traces", "cases", "schemas", "notebooks", "reports")


class WorkspaceBase:
    def __init__(self, path: str | os.PathLike[str] = ".") -> None:
        """Open the workspace in a folder, creating what is missing."""
        self.path = Path(path).expanduser().resolve()
        self.private = self.path / ".agentreach"
        self.settings = read_settings(self.path)
        self.prices = PriceList(self.settings.prices)
        self.recorder = recorder_for(self.path / "traces")
        try:
            for name in FOLDERS:
                (self.path / name).mkdir(parents=True, exist_ok=True)
            private_folder(self.private)
        except OSError as error:
            # A read-only copy of a workspace can still be read.
            if not (self.path / "traces").is_dir():
                raise BadInput(
                    f"cannot make a workspace in {self.path}: {error.strerror}"
                ) from None

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """Another process opens the same folder."""
        return type(self), (self.path,)

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor(load_key(self.private), self.settings.privacy)

    @cached_property
    def traces(self) -> TraceStore:
        return TraceStore(self.path / "traces")

    def sql(self, query: str, parameters: Parameters = None) -> pd.DataFrame:
        """Query the trace tables. `parameters` fill `?` or `$name` placeholders."""
        with self.traces.asking(query, parameters) as result:
            return result.df()
