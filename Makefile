# Each target sets up what it needs in $(VENV).
PYTHON ?= python3.15
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench stress gpu

demo: $(VENV)/with-core
	@$(BIN)/jaxcount demo

test: $(VENV)/with-test
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/with-bench
	$(BIN)/python bench/speed.py $(ARGS)

stress: $(VENV)/with-core
	$(BIN)/python bench/stress.py $(ARGS)

# On a machine with an NVIDIA GPU. CUDA=12 is for older drivers. The tests send even the smallest fit to it.
CUDA ?= 13
gpu: $(VENV)/with-test $(VENV)/with-cuda$(CUDA)
	$(BIN)/python bench/gpu.py
	XLA_FLAGS= XLA_PYTHON_CLIENT_PREALLOCATE=false JAX_DEFAULT_DEVICE=gpu $(BIN)/pytest -q -n 8 --dist worksteal -m "" \
		$(patsubst %,tests/test_%.py,reference hard statuses covariance more_families own_family pure)

$(BIN)/pip:
	@command -v $(PYTHON) >/dev/null || { echo "jaxcount needs Python 3.15 or later: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".$(if $(filter core,$*),,[$*])"
	@touch $@
