"""Every notebook runs by plain papermill, whatever the workspace holds."""

import os
import shutil
import subprocess
import sys

import nbformat
import pytest

import agentreach as ar
from agentreach.views.notebooks import packaged_notebooks

NOTEBOOKS = sorted(packaged_notebooks().glob("*.ipynb"))
# This one makes its own tasks, so nothing is ever missing.
SELF_SUFFICIENT = {"workflow"}


@pytest.fixture(scope="module")
def native(demo_folder, tmp_path_factory):
    return shutil.copytree(demo_folder, tmp_path_factory.mktemp("native") / "ws")


@pytest.fixture(scope="module")
def imported(shared, tmp_path_factory):
    """The baseline has tokens, costs and times. The candidate has none of them."""
    ws = ar.Workspace(tmp_path_factory.mktemp("imported"))
    ws.import_traces(shared / "data/tau2-bench/airline50_gpt-4o.json.gz", batch="baseline")
    ws.import_traces(shared / "data/tau-bench/gpt-4o-airline.json.gz", batch="candidate")
    return ws.path


@pytest.fixture
def absent(tmp_path):
    return tmp_path / "new"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_and_takes_the_three_parameters(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    (parameters,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    exec(parameters.source, defaults := {})
    assert {"workspace", "baseline", "candidate"} <= defaults.keys()


@pytest.mark.parametrize("data", ["native", "imported", "absent"])
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, data, request, tmp_path):
    given = {"workspace": request.getfixturevalue(data)}
    given |= {"baseline": "baseline", "candidate": "candidate"}
    options = [word for name, value in given.items() for word in ("-p", name, str(value))]
    done = subprocess.run(
        [sys.executable, "-m", "papermill", path, "out.ipynb", *options],
        cwd=tmp_path,
        env=os.environ | {"JUPYTER_DATA_DIR": str(tmp_path), "IPYTHONDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    cells = nbformat.read(tmp_path / "out.ipynb", 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    # IPython prints the error of a result that cannot draw itself, and goes on.
    assert [output for output in outputs if output.output_type == "error"] == []
    html = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert 'class="ar ' in html
    if path.stem not in SELF_SUFFICIENT:
        assert ("This workspace has no batch" in html) == (data == "absent")


def test_loading_nbformat_quickly_leaves_jsonschema_able_to_check_an_iri():
    code = """
import sys
from agentreach.views.kernel import load_nbformat
load_nbformat()
import jsonschema
assert "rfc3987_syntax" not in sys.modules
conforms = jsonschema.FormatChecker().conforms
assert conforms("https://example.invalid/a", "iri") and not conforms("no iri", "iri")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
