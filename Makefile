PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench

demo: .venv/.models
	$(BIN)/acledbias demo

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For a part of it: make bench ONLY="statistics storage"
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/.models: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[models,servers]"
	touch $@

.venv/.dev: .venv/.models
	$(INSTALL) ".[dev,ray]"
	touch $@

.venv/.bench: .venv/.models
	$(INSTALL) ".[bench]"
	touch $@
