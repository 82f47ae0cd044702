PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint faults bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/tsr train experiment=demo
	@echo
	@echo "To compare the trials in a browser: $(BIN)/tsr ui"

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: setup
	$(BIN)/python benchmarks/faults.py --kills 30

bench: setup
	$(BIN)/python benchmarks/speed.py
