# The quick tests at both ends of the ranges in pyproject.toml. Each end has an environment of its
# own, of about 7 GB on Linux, where PyTorch comes with CUDA.

WORKERS ?= 2

.PHONY: test-lowest test-newest

test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest

# Without --upgrade, uv keeps what is installed, and misses a new release or a lowered bound.
test-lowest test-newest: test-%: | .venv-%/bin/uv
	.venv-$*/bin/uv pip install --python .venv-$*/bin/python --upgrade --resolution $(RESOLUTION) -e '.[dev]'
	.venv-$*/bin/pytest -n $(WORKERS) --dist worksteal --quick

.venv-lowest/bin/uv .venv-newest/bin/uv: .venv-%/bin/uv:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check uv
