"""Start real `agentreach worker` processes, each in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

import agentreach as ar


class Fleet:
    """Every folder gets the same `files`, and nothing else is shared but the environment."""

    def __init__(self, root: Path, files: dict[str, str]) -> None:
        self._root = root
        self.files = files
        self.workers: dict[str, subprocess.Popen[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for worker in self.workers.values():
            with worker:
                worker.kill()

    def folder(self, name: str) -> Path:
        (folder := self._root / name).mkdir(exist_ok=True)
        for file, text in self.files.items():
            (folder / file).write_text(text, encoding="utf-8")
        return folder

    def workspace(self, name: str) -> ar.Workspace:
        return ar.Workspace(self.folder(name))

    def start(self, name: str, *options: Any, **environment: str) -> subprocess.Popen[str]:
        self.workers[name] = subprocess.Popen(
            [sys.executable, "-m", "agentreach", "worker", "--json", *map(str, options)],
            cwd=self.folder(name),
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self.workers[name]
