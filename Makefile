PYTHON ?= python3
BIN := .venv/bin
WITH_SLURM ?= $(or $(TSR_SHARED),../shared)/slurm/with-slurm
LOWEST := build/lowest
NEWEST := build/newest
TEST_TOOLS := grimp hypothesis jupyter_client pytest pytest-xdist
# Between them, these use every dependency.
WIDE_TESTS := tests/test_export.py tests/test_folder.py tests/test_output.py tests/test_photos.py \
	tests/test_label_check.py tests/test_reports.py tests/test_slurm_limits.py \
	tests/test_statistics.py::test_scores_of_a_worked_example \
	tests/test_runs.py::test_reproduce_is_exact \
	tests/test_lightning.py::test_loggers_the_profiler_and_callbacks_metrics_outlast_a_kill \
	tests/test_losses.py::test_a_search_follows_a_metric_for_which_lower_is_better \
	tests/test_api.py::test_a_script_without_a_main_guard_trains_again_and_again \
	tests/test_models.py::test_preprocessing_whole_arrays_equals_albumentations \
	tests/test_gtsrb.py::test_every_layout_gives_the_same_images_and_labels \
	tests/test_sweeps.py::test_a_search_prunes_and_tests_only_its_best_trial \
	tests/test_sweeps.py::test_failing_trials_are_reported_and_the_others_go_on \
	tests/test_mistakes.py::test_a_wrong_tracking_uri_is_named_without_its_password
# These use the most of torch.
TORCH_TESTS := tests/test_models.py tests/test_training.py tests/test_saliency.py tests/test_export.py \
	tests/test_runs.py::test_reproduce_is_exact tests/test_last_epoch.py \
	tests/test_lightning.py::test_training_on_from_the_last_epoch_gives_the_longer_run

.PHONY: setup demo test test-slow test-cluster test-install test-lowest test-timm lint faults bench server-load

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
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

# The lowest version that pyproject.toml allows of each dependency, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) tests/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/constraints.txt \
		--editable '.[onnx,postgres,slurm,tensorboard]' $(TEST_TOOLS)
	$(LOWEST)/bin/pytest --numprocesses 2 --dist loadfile -m "not slow" $(WIDE_TESTS)

# timm, with the newest torch that pyproject.toml allows, and the torchvision that goes with it.
$(NEWEST)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(NEWEST)
	grep -v '^torch==' constraints.txt > $(NEWEST)/constraints.txt
	$(NEWEST)/bin/pip install --quiet --no-compile --constraint $(NEWEST)/constraints.txt \
		--editable '.[onnx,postgres,slurm,tensorboard,timm]' $(TEST_TOOLS)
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
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/callbacks.py
	$(BIN)/python benchmarks/stores.py

server-load: setup
	$(WITH_SLURM) $(BIN)/python benchmarks/server_load.py
