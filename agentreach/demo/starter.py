"""Lay out a new workspace. A file that is already there is never touched."""

from pathlib import Path

from agentreach.process.files import write_text
from agentreach.views.notebooks import packaged_notebooks
from agentreach.workspace import Workspace
from agentreach.workspace.schemas import schema_files

FILES = Path(__file__).parent / "files"


def init(ws: Workspace) -> dict[str, list[str] | str]:
    starter = FILES / "starter"
    sources = [path for path in sorted(starter.rglob("*.*")) if path.suffix in (".py", ".yaml")]
    files = {path.relative_to(starter).as_posix(): _text(path) for path in sources}
    files |= notebook_files()
    files |= {f"schemas/{name}": text for name, text in schema_files().items()}
    files[".gitignore"] = "/traces/\n/reports/\n__pycache__/\n.ipynb_checkpoints/\n"
    written = write_missing(ws, files)
    return {
        "written": written,
        "kept": [name for name in files if name not in written],
        "next": 'agentreach run agent:support "Where is order 1042?"',
    }


def notebook_files() -> dict[str, str]:
    notebooks = sorted(packaged_notebooks().glob("*.ipynb"))
    return {f"notebooks/{path.name}": _text(path) for path in notebooks}


def write_missing(ws: Workspace, files: dict[str, str]) -> list[str]:
    missing = [name for name in files if not (ws.path / name).exists()]
    for name in missing:
        write_text(ws.path / name, files[name])
    return missing


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
