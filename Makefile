PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/pytest -q

.PHONY: demo test test-quick lint test-tools test-agents test-mac test-pythons test-guest bench soak

demo: $(READY)
	@$(BIN)/python examples/demo/demo.py

test: $(READY)
	$(PYTEST) -n auto --maxprocesses 4

# The tests that start no process. tests/conftest.py finds out which they are.
test-quick: $(READY)
	$(PYTEST) -n auto --maxprocesses 4 --quick -rfE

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

# The loop's tests without what a Mac lacks. `make test-mac MAC_TESTS=tests` runs all of `make test` so.
MAC_TESTS ?= tests/contain tests/supervisor/test_kills.py tests/supervisor/test_loop.py
test-mac: $(READY)
	$(BIN)/python tests/mac/like_a_mac.py python -m pytest -q -n auto --maxprocesses 4 $(MAC_TESTS)

# Other builds of Python, each with an installed copy.
test-pythons:
	tools/with-mock-model install
	tools/test-installed $(or $(NEWEST_PYTHON),$(error set NEWEST_PYTHON to a Python's path)) wheel \
		-n 2 -m 'agents or not tools' tests/examples/test_demo.py tests/contain -k 'not read_only_agents'
	tools/test-installed $(or $(OLDER_PYTHON),$(error set OLDER_PYTHON to a Python's path)) git \
		-n 2 -m agents tests/contain/test_any_python.py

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
