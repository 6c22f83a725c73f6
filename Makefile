PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/pytest -q

.PHONY: demo test lint test-tools test-agents test-guest bench soak

demo: $(READY)
	@$(BIN)/python examples/demo/demo.py

test: $(READY)
	$(PYTEST) -n auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The kinds that `make test` skips. docs/internals.md says what each needs.
test-tools: $(READY)
	$(PYTEST) -n 2 -m tools

test-agents: $(READY)
	tools/with-mock-model install
	$(PYTEST) -n 2 -m agents

test-guest: $(READY)
	tools/systemd-vm build
	$(PYTEST) -m guest

bench: $(READY)
	$(BIN)/python bench/all.py

soak: $(READY)
	$(BIN)/python bench/soak.py

$(READY): pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loopguard needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -e '.[dev]'
	@touch $@
