"""Start JupyterLab on a workspace."""

from collections.abc import Sequence
from pathlib import Path

lazy from jupyterlab.labapp import LabApp

# By default JupyterLab asks the internet for news, updates and extensions.
_OFFLINE = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def serve(workspace: Path, notebook: str, options: Sequence[str]) -> None:
    """Returns when the server stops. It listens on loopback and wants a token, as Jupyter does."""
    place = [
        f"--ServerApp.root_dir={workspace}",
        f"--LabApp.default_url=/lab/tree/notebooks/{notebook}.ipynb",
    ]
    LabApp.launch_instance([*place, *_OFFLINE, *options])  # type: ignore[no-untyped-call]
