PYTHON ?= python3
BIN := .venv/bin
# Tests and benchmarks start many processes, and each would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE
BENCHMARKS := compare approved anatomy wide served history model_call tokens previews receipts joining first_use resumes writes adapters inbox crm shop sql cli server console workers

.PHONY: install demo lint test test-postgres-18 test-real soak mutants bench bench-all lock

install: .venv/installed

.venv/installed: requirements/dev.txt
.venv-bench/installed: requirements/bench.txt
.venv/installed .venv-bench/installed:
	test -x $(@D)/bin/uv || { $(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet uv; }
	$(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D) --requirement $< --editable .
	touch $@

demo: install
	$(BIN)/signoff demo $$(test -t 0 || echo --yes)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest --numprocesses auto --dist worksteal -ra

# Not in the checkout: under root the server runs as another user, who may not be able to read that.
POSTGRES_18 ?= $(or $(TMPDIR),/tmp)/signoff-tests-$(shell id -u)/postgres-18
ON_POSTGRES_18 := tests/persistence/postgres tests/gate/sandbox tests/gate/changes \
	tests/persistence/test_released_formats.py tests/persistence/test_kept_releases.py \
	--ignore tests/persistence/postgres/test_overlapping_writers.py

test-postgres-18: install
	@if ! test -x $(POSTGRES_18)/bin/initdb && ! command -v micromamba >/dev/null; then \
		echo "Not run: PostgreSQL 18 is installed with micromamba, which is missing."; test "$$CI" != true; exit; \
	fi; set -x; \
	mkdir -p -m 755 $(dir $(POSTGRES_18)) && test -O $(dir $(POSTGRES_18)) || exit; \
	test -x $(POSTGRES_18)/bin/initdb || \
		micromamba create --quiet --yes --prefix $(POSTGRES_18) --override-channels -c conda-forge postgresql=18 || exit; \
	SIGNOFF_TEST_POSTGRES=$(POSTGRES_18)/bin $(BIN)/pytest --numprocesses auto --dist worksteal -ra -k postgres $(ON_POSTGRES_18)

test-real: install
	PATH="$(abspath $(BIN)):$$PATH" tests/real/serve.sh $(BIN)/pytest -m real tests/real

soak: install
	$(BIN)/python -m tests.guarantee.soak
	$(BIN)/python -m tests.workers.soak

mutants: install
	$(BIN)/python -m tests.guarantee.mutants

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.compare

bench-all: .venv-bench/installed
	for name in $(BENCHMARKS); do .venv-bench/bin/python -m benchmarks.$$name || exit; done

lock: install
	for group in dev bench; do \
		$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --group $$group --universal --python-version 3.11 \
			--no-header --no-annotate --output-file requirements/$$group.txt || exit; \
	done
