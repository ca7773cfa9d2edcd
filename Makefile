PYTHON ?= python3
BIN := .venv/bin
# Container images often set this. Each test process would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-history test-fast test test-slow test-all test-lowest lint chaos bench

demo: .venv/demo-installed
	$(BIN)/pcdc-async demo

demo-history: .venv/dev-installed
	$(BIN)/pcdc-history demo

# The tests that need no server and no daemon.
test-fast: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 -m 'not server and not slow' $(ARGS)

# Every feature, on MySQL 8.4. Most tests wait on a server or a daemon, so more of them than there
# are cores can run at once.
test: .venv/dev-installed
	$(BIN)/pytest --numprocesses 6 --dist worksteal -m 'not slow' $(ARGS)

# What `test` leaves out: other servers, clusters, chaos, packaging and a Django shop.
test-slow: .venv/dev-installed .venv/test-slow-installed
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m slow $(ARGS)

test-all: test test-slow

# Each dependency at the lowest version that pyproject.toml allows, on tests that use all of them.
LOWEST := .venv/lowest
LOWEST_TESTS := tests/test_encoding.py tests/core/test_config.py tests/core/test_imports.py \
	tests/handlers/test_webhook.py tests/handlers/test_redis_stream.py tests/handlers/test_kafka.py \
	tests/handlers/test_end_to_end.py::test_mysql_with_members_that_the_server_cannot_name \
	tests/operations/test_http.py::test_a_healthy_daemon_is_ready_and_counts \
	tests/operations/test_http.py::test_a_failing_handler_is_a_stall_and_its_rows_stay_private \
	tests/history/test_handler.py tests/history/test_http.py \
	tests/destinations/test_postgres.py::test_values_arrive_in_native_types \
	tests/destinations/test_parquet_conformance.py::TestDaemonsOnAFolder::test_every_type_of_column

test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '[A-Za-z-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/bounds.txt --editable '.[all]' \
		duckdb hypothesis pytest pytest-asyncio pytest-timeout pytest-xdist
	$(LOWEST)/bin/pytest --numprocesses 2 $(LOWEST_TESTS) $(ARGS)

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
