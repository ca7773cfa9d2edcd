PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo demo-history test lint chaos bench

demo: .venv/demo-installed
	$(BIN)/pcdc-async demo

demo-history: .venv/dev-installed
	$(BIN)/pcdc-history demo

# Most tests wait on a server or a daemon, so more of them than there are cores can run at once.
test: .venv/dev-installed
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

# The type checker and the import rules see the packages under their installed names.
lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/packages && ln -sfn ../../plugins .venv/packages/pcdc_plugins
	MYPYPATH=.venv/packages $(BIN)/mypy -p pcdc_async -p pcdc_plugins
	PYTHONPATH=.venv/packages $(BIN)/lint-imports

chaos: .venv/dev-installed
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/dev-installed
	$(BIN)/python -m tests.benchmarks $(ARGS)

.venv/%-installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
