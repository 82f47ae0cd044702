PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
WITH_SLURM ?= $(or $(TSR_SHARED),../shared)/slurm/with-slurm
NEWEST := build/newest
# These use the most of torch.
TORCH_TESTS := tests/test_models.py tests/test_training.py tests/test_saliency.py tests/test_export.py \
	tests/test_runs.py::test_reproduce_is_exact tests/test_last_epoch.py

.PHONY: setup demo test test-slow test-cluster test-install test-timm lint faults bench server-load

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

# timm, with the newest torch that pyproject.toml allows, and the torchvision and CUDA libraries that go with it.
$(NEWEST)/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear $(NEWEST)
	grep -Ev '^(torch==|triton==|cuda-|nvidia-)' constraints.txt > $(NEWEST)/constraints.txt
	$(NEWEST)/bin/python -m pip install --quiet --constraint $(NEWEST)/constraints.txt \
		--editable '.[onnx,postgres,slurm,tensorboard,timm]' grimp hypothesis pytest pytest-xdist
	touch $@

# It downloads resnet18.a1_in1k from the Hugging Face hub.
test-timm: $(NEWEST)/installed
	$(NEWEST)/bin/python -c 'import timm, torch; print("timm", timm.__version__, "torch", torch.__version__)'
	TSR_HUB=1 $(NEWEST)/bin/pytest --numprocesses 2 --dist loadfile -m "not slow" tests/backbones $(TORCH_TESTS)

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
	$(BIN)/python benchmarks/sharing.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/callbacks.py
	$(BIN)/python benchmarks/stores.py

server-load: setup
	$(WITH_SLURM) $(BIN)/python benchmarks/server_load.py
