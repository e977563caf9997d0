"""Find notebooks and run them."""

import os
import re
from pathlib import Path
from typing import Any

lazy import nbformat
lazy import papermill
lazy from nbformat import NotebookNode

from agentreach.process.progress import waiting
from agentreach.protocol.documents import read_text, suggest
from agentreach.protocol.errors import AgentreachError, BadInput
from agentreach.views.kernel import load_nbformat, own_kernel


class NotebookFailed(AgentreachError):
    """A cell raised, or the kernel died. The notebook is kept as far as it ran."""

    def __init__(self, message: str, notebook: Path) -> None:
        super().__init__(f"{message}\nThe executed notebook is {notebook}")
        self.notebook = notebook


def packaged_notebooks() -> Path:
    """The folder of the notebooks that come with agentreach: in the package, or beside it."""
    package = Path(__file__).parent.parent
    installed = package / "notebooks"
    return installed if installed.is_dir() else package.parent / "notebooks"


def find_notebook(workspace: Path, name: str | os.PathLike[str]) -> Path:
    """A path to a notebook, or the name of one of the workspace's or else of the packaged ones."""
    folders = (workspace / "notebooks", packaged_notebooks())
    file = Path(name) if Path(name).suffix == ".ipynb" else Path(f"{name}.ipynb")
    places = [file, workspace / file] if file == Path(name) else []
    for path in [*places, *(folder / file for folder in folders)]:
        if path.is_file():
            return path.resolve()
    known = sorted({path.stem for folder in folders for path in folder.glob("*.ipynb")})
    raise BadInput(f"no notebook {str(name)!r}; {suggest(str(name), known)}")


def check_notebook(workspace: Path, name: str | os.PathLike[str]) -> Path:
    """As `find_notebook`, for a caller that has costly work to do before running it."""
    _read(path := find_notebook(workspace, name))
    return path


def execute(source: Path, target: Path, parameters: dict[str, Any], folder: Path) -> NotebookNode:
    """Run a notebook with papermill in this interpreter's kernel, working in `folder`."""
    with waiting(f"Running {source.name}"), own_kernel(folder) as kernel:
        # Imported here, so that these seconds pass while the kernel starts.
        load_nbformat()
        notebook = _read(source)
        try:
            executed: NotebookNode = papermill.execute_notebook(
                notebook,
                # Papermill reads braces in a path as placeholders.
                str(target).replace("{", "{{").replace("}", "}}"),
                parameters,
                kernel_name="python3",
                language="python",
                progress_bar=False,
                request_save_on_cell_execute=False,
                km=kernel,
            )
        except papermill.PapermillExecutionError as error:
            raise NotebookFailed(_name_cell(source, notebook, error), target) from None
        except RuntimeError as error:
            raise NotebookFailed(f"{source}: the kernel was lost: {error}", target) from None
    return executed


def _read(path: Path) -> NotebookNode:
    load_nbformat()
    text = read_text(path)
    try:
        notebook: NotebookNode = nbformat.reads(text, 4)  # type: ignore[no-untyped-call]
        nbformat.validate(notebook)
    # For a damaged file nbformat raises anything, even a bare AssertionError.
    except Exception as error:
        reason = str(error).partition("\n")[0] or "its format is damaged"
        raise BadInput(f"{path}: is not a notebook: {reason}") from None
    return notebook


def _name_cell(source: Path, notebook: NotebookNode, error: Any) -> str:
    sources = [cell.source for cell in notebook.cells]
    cell = f"cell {sources.index(error.source) + 1}" if error.source in sources else "a cell"
    first_line = error.source.strip().partition("\n")[0]
    reason = re.sub(r"\x1b\[[\d;]*m", "", error.evalue)
    return f"{source}, {cell} ({first_line}): {error.ename}: {reason}"
