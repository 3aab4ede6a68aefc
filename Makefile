# Needs Python 3.11+ and make. Each target installs what it uses into .venv.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet

.PHONY: run test lint bench setup

run: .venv/runtime.stamp
	exec $(BIN)/sessync daemon $(ARGS)

test: setup
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.stamp
	$(BIN)/python -m bench $(ARGS)

# After this, `make lint test` needs no network.
setup: .venv/dev.stamp .venv/wheelhouse.stamp $(if $(shell command -v npm),.venv/typescript.stamp)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"sessync needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable .
	@touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable '.[dev]'
	@touch $@

# The packaging tests install from here: the runtime dependencies and the build backend.
.venv/wheelhouse.stamp: pyproject.toml | $(BIN)/pip
	rm -rf .venv/wheelhouse
	$(PIP) wheel --wheel-dir .venv/wheelhouse . hatchling
	rm .venv/wheelhouse/sessync-*.whl
	@touch $@

# The TypeScript client's compiler, and the SDK that it is tested with. Without npm those tests skip.
.venv/typescript.stamp: clients/typescript/package.json | $(BIN)/pip
	cd clients/typescript && npm install --no-audit --no-fund --loglevel=error
	@touch $@
