PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
WITH_SLURM ?= $(or $(TSR_SHARED),../shared)/slurm/with-slurm

.PHONY: setup demo test test-slow test-cluster test-install lint faults bench server-load

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,onnx,postgres,slurm,tensorboard]'
	touch $@

demo: setup
	$(BIN)/tsr train experiment=demo
	@echo
	@echo "To compare the trials in a browser: $(BIN)/tsr ui"

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: setup
	$(BIN)/pytest --numprocesses 2 -m slow

# As root, with the Debian packages that .ci/run installs.
test-cluster: setup
	$(WITH_SLURM) $(BIN)/pytest tests/test_cluster.py

# A wheel in a new environment. With FROM=git+file://..., that in its place.
test-install: setup
	TSR_INSTALL=$(or $(FROM),wheel) $(BIN)/pytest tests/test_install.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: setup
	$(BIN)/python benchmarks/faults.py --kills 30
	$(BIN)/python benchmarks/faults.py --kills 30 --stepwise
	$(BIN)/python benchmarks/faults.py --kills 30 --extend

bench: setup
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/callbacks.py
	$(BIN)/python benchmarks/stores.py

server-load: setup
	$(WITH_SLURM) $(BIN)/python benchmarks/server_load.py
