# Each target sets up what it needs. PYTHON is 3.15 or newer.
PYTHON ?= python3
BIN := .venv/bin
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: help demo test test-recordings lint bench programs clean

help:
	@echo "make demo                      a simulated plant, in which a fault becomes an alarm"
	@echo "make test [ARGS='-k name']     the tests, against real servers"
	@echo "make test-recordings DATA=DIR  the tests that need the public recordings"
	@echo "make lint                      ruff and mypy"
	@echo "make bench [BENCH='wide ...']  speed beside the peers (20 minutes), or other benchmarks"
	@echo "make bench BENCH=all DATA=DIR  every benchmark (some hours)"
	@echo "make clean                     remove what these targets set up"

demo: .venv/.demo
	@$(BIN)/ocsvm-monitor demo $(ARGS)

test: .venv/.dev programs
	$(BIN)/pytest -n auto --maxprocesses 8 $(ARGS)

test-recordings: .venv/.dev programs
	OCSVM_DATA="$(DATA)" $(BIN)/pytest -n auto --maxprocesses 8 tests/recordings $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict ocsvm_monitor

BENCH ?= $(if $(DATA),all,live solver replay web)
ALL_BENCHMARKS := $(basename $(notdir $(shell grep -l '^if __name__' bench/*.py)))
SELECTED_BENCHMARKS := $(patsubst all,$(ALL_BENCHMARKS),$(BENCH))

# Only the comparison of detectors needs the large peer libraries, and only with the recordings.
bench: .venv/.$(if $(and $(DATA),$(filter detectors,$(SELECTED_BENCHMARKS))),peers,bench) programs
	@[ -z "$(filter-out $(ALL_BENCHMARKS),$(SELECTED_BENCHMARKS))" ] || { echo "BENCH is all, or any of: $(ALL_BENCHMARKS)" >&2; exit 2; }
	@failed=; skipped=; for name in $(SELECTED_BENCHMARKS); do \
		echo "== $$name"; set --; \
		if grep -q '"--data"' bench/$$name.py; then \
			[ -n "$(DATA)" ] || { skipped="$$skipped $$name"; continue; }; \
			set -- --data "$(DATA)"; \
		fi; \
		$(BIN)/python -m bench.$$name "$$@" $(ARGS) || failed="$$failed $$name"; \
	done; \
	[ -z "$$skipped" ] || echo "Not run, for lack of the public recordings (DATA=DIR):$$skipped"; \
	[ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

programs:
	@sh .ci/programs

# The target is pip, since a `venv` that fails halfway still creates bin/python.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
		{ echo "Python 3.15 or newer is needed: make PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.demo .venv/.dev .venv/.bench .venv/.peers: .venv/.%: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv; this takes a minute, once."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

clean:
	rm -rf .venv .tools .mypy_cache .pytest_cache .ruff_cache build dist
