# Every target installs what it needs. docs/development.md says more.
PYTHON ?= python3
BIN := .venv/bin
PINS := tests/pins/dev.txt
INSTALL := $(BIN)/uv pip install -q -p $(BIN)/python -c $(PINS) -e .
SCRIPTS := .ci/run tests/install tests/suite tests/pins/update $(addprefix tests/cluster/,as-user can-host test-cluster with-cluster)
POSIX_SCRIPTS := $(shell find framework job-template images pipelines -name '*.sh')

# Without bytecode, each of the suite's many processes would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lint-python lint-shell install soak bench

demo: .venv/demo.installed
	PATH="$(CURDIR)/$(BIN):$$PATH" jobcube run pipelines/quickstart.yaml

test: .venv/dev.installed
	$(MAKE) -j2 lint-python install
	$(MAKE) lint-shell
	tests/cluster/with-cluster tests/suite

lint: lint-python lint-shell

lint-python: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	for launcher in job-template/*/launcher.py; do \
	  MYPYPATH=framework/jobcube/runtime $(BIN)/mypy "$$(dirname $$launcher)" || exit; done

lint-shell:
ifneq ($(shell command -v shellcheck),)
	shellcheck $(SCRIPTS)
	shellcheck --shell sh --severity warning --exclude SC1007 $(POSIX_SCRIPTS)
else
	@echo "Skipped shellcheck: it is not installed."
endif

install: .venv/dev.installed
	tests/install

soak: install
	tests/cluster/with-cluster $(BIN)/pytest -m soak --timeout 0

bench: install
	tests/install peers
	tests/cluster/with-cluster $(BIN)/python -m tests.benchmarks $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c $(PINS) uv

.venv/demo.installed: pyproject.toml $(PINS) | $(BIN)/uv
	$(INSTALL) scikit-learn
	touch $@

.venv/dev.installed: pyproject.toml $(PINS) | $(BIN)/uv
	$(INSTALL) -r pyproject.toml --extra all --group dev
	touch $@
