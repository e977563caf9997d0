"""Find notebooks and run them."""

from pathlib import Path


def packaged_notebooks() -> Path:
    """The folder of the notebooks that come with agentreach: in the package, or beside it."""
    package = Path(__file__).parent.parent
    installed = package / "notebooks"
    return installed if installed.is_dir() else package.parent / "notebooks"
