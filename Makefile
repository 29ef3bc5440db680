PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test conformance lint bench

demo: .venv/.core
	$(BIN)/python examples/force_field.py

test: .venv/.test
	$(BIN)/python -m pytest -n auto

conformance: .venv/.test
	$(BIN)/python tests/array_api/run.py

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@
