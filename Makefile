PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
EXTRAS := dev,atari,graphs,logs,onnx,target,tensorboard,video
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

# Compiling all that is installed would take a minute, so Python keeps the bytecode of what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lint check check-oldest test pytest bench docs

demo: .venv/.installed
	$(BIN)/distill student --teacher pretrained:Reacher-v5 --kl ts --out $(DEMO)-ts
	$(BIN)/distill student --teacher pretrained:Reacher-v5 --kl st --out $(DEMO)-st
	$(BIN)/distill curves $(DEMO)-ts $(DEMO)-st

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(PYTEST) -m "not slow"

# mypy uses one core, so the tests start beside it.
test: .venv/.installed-dev
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: .venv/.installed-dev
	$(PYTEST)

# The quick tests, on the lowest version that pyproject.toml allows of each dependency.
check-oldest:
	$(PYTHON) -m venv .venv-oldest
	grep -oE '"[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"//; s/\[.*\]//; s/>=/==/' > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/constraints.txt --editable '.[$(EXTRAS)]'
	.venv-oldest/bin/pytest --numprocesses auto --dist worksteal -m "not slow"

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks

docs: .venv/.installed
	$(BIN)/python -m distill.cli.reference

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "distill needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$(EXTRAS)]'
	@touch $@ .venv/.installed
