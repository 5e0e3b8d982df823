PYTHON ?= python3
VENV ?= .venv
TESTS ?= tests
# Empty it to leave the emulated sample out of `make sweep`.
EMULATE ?= $(filter tests,$(TESTS))

BIN := $(VENV)/bin
PROJECTS := pyproject.toml $(wildcard plugins/*/pyproject.toml)
PIP_INSTALL := $(BIN)/python -m pip install --disable-pip-version-check
# Each core gets one test process, so BLAS needs no threads of its own.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist worksteal

.PHONY: demo test sweep lint peers

demo: $(VENV)/demo.group
	@$(BIN)/python examples/demo.py

test: $(VENV)/test.group
	$(PYTEST) $(PYTEST_FLAGS) $(TESTS)

sweep: $(VENV)/test.group
	$(PYTEST) -m sweep $(PYTEST_FLAGS) $(TESTS)
	$(if $(EMULATE),PIP=$(abspath $(BIN))/pip tests/aarch64/run $(VENV)/aarch64)

lint: $(VENV)/test.group
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PyTorch and the other large peers. Tests that need one skip without it.
peers: $(VENV)/peers.group

$(VENV)/armpy.installed: $(PROJECTS)
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --quiet "pip>=25.1"
	$(PIP_INSTALL) -e . -e plugins/armpy_ref -e "plugins/armpy_cl[pocl]"
	@touch $@

# A dependency group of pyproject.toml.
$(VENV)/%.group: $(VENV)/armpy.installed
	$(PIP_INSTALL) --group $*
	@touch $@
