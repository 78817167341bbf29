PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Numba does not notice when a kernel's callee changes, so each state of the source has its own cache.
export NUMBA_CACHE_DIR ?= $(VENV)/kernels/$(firstword $(shell find src -name '*.py' -exec cat {} + | cksum))

.PHONY: demo test lint site

demo: $(VENV)/has-base
ifdef MOVIE
	$(BIN)/planted track "$(MOVIE)" -o out
else
	$(BIN)/planted demo -o demo
endif

test: $(VENV)/has-dev
	$(BIN)/pytest -q -n 2 --dist loadscope

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: $(VENV)/has-dev
	$(BIN)/mkdocs build --strict

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/has-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
