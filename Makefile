# Each target sets up what it needs in .venv. Options: make demo ARGS="--duration 20"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
COMPILE := $(BIN)/python -c 'import sonomesh.api'

.PHONY: demo test lint reference

demo: $(VENV)/.installed
	@$(BIN)/sonomesh demo $(ARGS)

# Three workers suit even two cores, as the live tests mostly wait for real time.
test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

reference: .venv/.installed
	$(BIN)/python docs/make_reference.py

# pip comes last in a new environment, so a half-made one is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "sonomesh needs Python 3.11 or later, and $(PYTHON) is not: name one, as in make demo PYTHON=python3.12." >&2; \
	  exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing sonomesh in $(VENV); the first time takes a minute." >&2
	@$(INSTALL) --editable .
	@$(COMPILE)
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing sonomesh and its test tools in $(VENV); the first time takes a minute." >&2
	@$(INSTALL) --editable '.[dev]'
	@$(COMPILE)
	@touch $@ $(VENV)/.installed
