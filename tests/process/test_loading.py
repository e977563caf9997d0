"""Loading `module:attribute`."""

import os
import py_compile
from pathlib import Path

from agentreach.process.loading import load_object


def test_an_edit_of_the_same_size_within_the_same_second_is_loaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited_agent.py").write_text("prompt = 'old'")
    os.utime(file, (1000.1, 1000.1))
    cached = py_compile.compile(file, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    os.utime(Path(cached), (1000.2, 1000.2))
    file.write_text("prompt = 'new'")
    os.utime(file, (1000.3, 1000.3))
    assert load_object("edited_agent:prompt", tmp_path) == "new"
