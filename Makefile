PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint generate bench gpu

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

# Needs no network, so it uses PYTHON as it is: with the cuda extra, pytest-xdist and PyTorch.
# cuda-bindings asks the driver for newer entry points, and the sanitizer would count each refusal.
gpu:
	$(PYTHON) -m pytest -q -n 8 -m "not slow" --gpu tests/test_cuda_device.py tests/test_cuda_kernels.py
	compute-sanitizer --error-exitcode 1 --report-api-errors no $(PYTHON) -m pytest -q -m "not slow" --gpu \
	  tests/test_cuda_kernels.py -k "outside_the_matrix or padded_channels or views or known_answers"
	$(PYTHON) -m benchmarks.gpu
