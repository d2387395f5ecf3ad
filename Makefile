PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint generate bench pycuda gpu

# Each set of extras is installed once, and again when pyproject.toml changes.
.venv/with-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out nothing,$*),[$*])"
	touch $@

# With no C compiler, the demo brings its own.
demo: .venv/with-$(shell for c in $(firstword $(CC)) gcc clang; do command -v $$c >/dev/null && echo nothing && exit; done; echo cc)
	$(BIN)/kgen generate
	$(BIN)/python examples/demo.py

generate: .venv/with-nothing
	$(BIN)/kgen generate

test: .venv/with-dev
	$(BIN)/pytest -q -n auto $(ARGS)

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/kgen generate --check

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

# The CUDA tests need PyCUDA, which this builds without a CUDA toolkit.
pycuda: .venv/with-pycuda

.venv/with-pycuda: | .venv/with-dev
	.ci/install-pycuda
	touch $@

# Needs no network, so it uses PYTHON as it is, and the wheels in the folder WHEELS for what that lacks.
gpu:
	$(if $(WHEELS),$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target .cache/wheels $(WHEELS)/*.whl)
	PYTHONPATH=$(if $(WHEELS),$(CURDIR)/.cache/wheels:)$$PYTHONPATH $(PYTHON) -m benchmarks.gpu $(ARGS)
