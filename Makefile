PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# The extras are compiled as they are first imported, which is a small part of them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all quick-tests install lint format

demo: .venv/.base
	$(BIN)/impasto demo

test: .venv/.dev
	$(MAKE) -j 2 lint quick-tests

quick-tests: .venv/.dev
	$(BIN)/pytest -n 2 -m 'not slow'

test-all: lint
	$(BIN)/pytest -n 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

install: .venv/.all

# Torch goes first, so that nothing else chooses its build.
.venv/.base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("impasto needs Python 3.11 or later. Try: make PYTHON=python3.11 ...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) -e .
	touch $@

.venv/.dev .venv/.all: .venv/.%: .venv/.base
	$(PIP) --no-compile -e '.[$*]'
	touch $@
