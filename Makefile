PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint bench gpu study install-check

demo: $(VENV)/.package
	$(BIN)/jaxppc demo

test: $(VENV)/.tools
	$(PYTEST) -m 'not slow'

# The studies of error rates, the long examples, and runs on several processes.
test-slow: $(VENV)/.tools
	$(PYTEST) -m slow

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.tools
	$(BIN)/python benchmarks/suite.py
	$(BIN)/python benchmarks/first_call.py
	$(BIN)/python benchmarks/km.py
	$(BIN)/python benchmarks/visits.py
	$(BIN)/python benchmarks/histories.py
	$(BIN)/python benchmarks/ode.py
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/tables.py
	$(BIN)/python benchmarks/massive.py

# It installs nothing, so it takes the Python on the path unless an environment has been made. CuPy needs room too.
gpu:
	PYTHONPATH=. XLA_PYTHON_CLIENT_PREALLOCATE=false $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu.py $(GPU)

study: $(VENV)/.tools
	$(BIN)/python benchmarks/event_study.py
	$(BIN)/python benchmarks/kinds_study.py
	$(BIN)/python benchmarks/visit_study.py
	$(BIN)/python benchmarks/refit_study.py

# Run the demo outside the checkout, installed from a wheel and then from the last commit.
install-check:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PYTHON) -m venv "$$work/env"; cd "$$work"; \
	env/bin/pip wheel -q --no-deps "$(CURDIR)"; \
	for source in jaxppc-*.whl "git+file://$(CURDIR)"; do \
		env/bin/pip install -q "$$source"; env/bin/jaxppc demo | tail -n 1; \
		test -s jaxppc-demo.html; rm jaxppc-demo.html; env/bin/pip uninstall -qy jaxppc; \
	done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[test,lint]'
	touch $@ $(VENV)/.package
