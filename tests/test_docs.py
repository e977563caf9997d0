"""The docs' examples run, their links hold, and what is generated is current.

A page runs in a fresh folder: its `python` blocks in one process, and the `$ ` lines of its
`console` blocks as commands, all in order. Comments in the page steer this:

    <!-- demo -->            start from the demo's workspace
    <!-- data -->            the public traces are under data/
    <!-- file: NAME -->      write the next block to a file
    <!-- not run: WHY -->    skip the next block
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import agentreach as ar
from docs.generate import generated_files
from tests.agents import agent_of, call
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (file|not run): (.*?) -->\s*)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)

RUNNER = """
import json, pathlib, subprocess, sys
scope = {"__name__": "__main__"}
for kind, name, text in json.load(sys.stdin):
    if kind == "file":
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_text(text, encoding="utf-8")
    elif kind == "python":
        exec(compile(text, name, "exec"), scope)
    else:
        done = subprocess.run(text, shell=True, capture_output=True, text=True)
        if done.returncode not in (0, 1, 3) or "Traceback" in done.stderr:
            sys.exit(f"{text}\\nexited with {done.returncode}: {done.stderr}")
"""


def steps_of(page):
    for mark, name, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if mark == "file":
            yield "file", name, text
        elif not mark and language == "python":
            yield "python", page.name, text
        elif not mark and language == "console":
            for line in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.MULTILINE):
                yield "command", page.name, line


@pytest.mark.parametrize("page", [p for p in PAGES if any(steps_of(p))], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, request):
    text, folder = page.read_text(encoding="utf-8"), tmp_path / "page"
    if "<!-- demo -->" in text:
        shutil.copytree(request.getfixturevalue("demo_folder"), folder)
    folder.mkdir(exist_ok=True)
    if "<!-- data -->" in text:
        (folder / "data").symlink_to(request.getfixturevalue("shared") / "data")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=json.dumps(list(steps_of(page))),
        cwd=folder,
        env=os.environ | {"PATH": path, "PLOTLY_RENDERER": "json"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-3000:]


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def links_of(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        yield ((page.parent / target).resolve() if target else page), anchor


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_and_anchor_leads_somewhere():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert {page.resolve() for page in pages} <= {target for target, _ in links_of(readme)}


def test_the_api_reference_has_every_root_name():
    assert {f"ar{name.lower()}" for name in ar.__all__} <= anchors_of(
        ROOT / "docs/reference/api.md"
    )


def test_schemas_and_the_reference_are_current():
    files = generated_files().items()
    stale = [path.name for path, text in files if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run `make generated`"


def test_real_events_and_cases_fit_the_published_schemas(ws):
    agent = agent_of([ar.tool(effect="write", name="pay")(lambda n: n)], call("pay", n=1))
    ws.run(agent, "go")
    lines = next(ws.traces.inbox.glob("*.jsonl")).read_text(encoding="utf-8").splitlines()
    found = {"event": map(json.loads, lines), "case": [c.to_json() for c in ws.promote("live")]}
    for name, values in found.items():
        schema = json.loads((ROOT / f"schemas/{name}.v1.json").read_text(encoding="utf-8"))
        validator = jsonschema.Draft202012Validator(schema)
        assert [error.message for value in values for error in validator.iter_errors(value)] == []
        assert not validator.is_valid({"kind": "task", "id": "x"})
