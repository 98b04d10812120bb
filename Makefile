PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt
# Each worker keeps to neighbouring tests, so that few fixtures are built twice.
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

# Packages are compiled as they are first imported, which is a small part of them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: programs demo gpu-check test test-all quick-tests install lint format

# The GAN downloads its critic. Where it cannot, it exits with 2, and diffusion needs no network.
demo: .venv/.base
	$(BIN)/impasto demo gan || { test $$? = 2 && echo "Running the demo that needs no network." && $(BIN)/impasto demo; }

test:
	$(MAKE) -j 2 .venv/.dev programs
	$(MAKE) -j 2 lint quick-tests

quick-tests: .venv/.dev
	$(PYTEST) --quick

test-all: lint programs
	$(PYTEST)

gpu-check: .venv/.dev
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

# The tests of the web page and of sound skip without these. Only root can install them unasked.
programs:
	@{ which chromium-headless-shell chromium chromium-browser google-chrome | grep -q . && which fluidsynth >/dev/null; } \
	|| { apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium-headless-shell fonts-dejavu-core fluidsynth timgm6mb-soundfont; } >/dev/null 2>&1 \
	|| echo "Chromium and FluidSynth could not be installed. The tests that need one that is missing will skip."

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
.venv/.torch: constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("impasto needs Python 3.11 or later. Try: make PYTHON=python3.11 ...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --no-deps torch
	touch $@

.venv/.base: pyproject.toml .venv/.torch
	$(PIP) -e .
	touch $@

# The extras bring over a hundred packages, which uv installs in a fraction of pip's time.
.venv/.dev .venv/.all: .venv/.%: pyproject.toml .venv/.torch
	$(PIP) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[$*]'
	@# The tests compare standard FID with this. It stands aside, as torchvision would pin another torch.
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target .venv/fidelity 'torch-fidelity>=0.4'
	touch $@

include versions.mk
