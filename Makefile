PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lab check generated

demo: .venv/.all  ## Run the main job and write a report under reports/
	$(BIN)/agentreach demo

test: .venv/.dev
	$(BIN)/pytest -n auto --dist loadfile

lab: .venv/.all
	$(BIN)/agentreach lab

check: .venv/.dev  ## Style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --no-warn-unused-ignores
	$(BIN)/lint-imports

generated: .venv/.dev  ## Rewrite schemas/ and docs/reference/ from the code
	$(BIN)/python -m docs.generate

.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
