# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
FUZZ_FIRST ?= 1000
FUZZ_COUNT ?= 20000
PLATFORMS = windows arm newest

.PHONY: demo test lint notebooks fuzz fuzz-loops reference bench models $(PLATFORMS:%=test-%)

demo: $(VENV)/notebooks.installed
	MPLBACKEND=Agg $(BIN)/python notebooks/digits.py

test: $(VENV)/dev.installed
	$(BIN)/pytest -q -n 2 --dist loadfile

# What each platform tests: emulation is slow, so Arm gets the least. docs/platforms.md says what they need.
CPU = tests/tidu/_backends/cpu
TESTS_arm = $(addprefix $(CPU)/,elements/test_exact_operations.py elements/test_approximations.py runtime \
  routines/test_fourier.py routines/test_sorting.py routines/test_lapack.py routines/test_matmul.py) \
  tests/tidu/_backends/test_fuzzing.py tests/tidu/_compiler/jit/test_jit.py
TESTS_windows = $(CPU) tests/tidu/_backends/test_fuzzing.py tests/tidu/_compiler tests/tidu/_commands \
  tests/tidu/_tracing/follow tests/programs/test_programs.py
TESTS_newest = $(TESTS_windows) tests/tidu/_backends/stablehlo tests/tidu/_tracing/surface tests/tidu/testing/test_check.py

$(PLATFORMS:%=test-%): test-%: build/%/python
	$< -m pytest -q -n 2 --dist loadfile $(TESTS_$*)

$(PLATFORMS:%=build/%/python): build/%/python: scripts/set_up_%.sh pyproject.toml
	rm -rf $(@D)
	$< "$(abspath $(@D))" . joblib mpmath pandas pytest pytest-xdist

lint: $(VENV)/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(VENV)/notebooks.installed
	mkdir -p build/notebooks
	for notebook in notebooks/*.py; do \
	  PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupytext --quiet --to ipynb --set-kernel python3 --execute \
	    --output "build/notebooks/$$(basename $$notebook .py).ipynb" $$notebook || exit 1; \
	done

fuzz: $(VENV)/dev.installed
	TIDU_VERIFY_IR=1 TIDU_CACHE_DIR=build/fuzz-cache $(BIN)/python -m tests.tidu._backends.fuzzing $(FUZZ_FIRST) $(FUZZ_COUNT)

fuzz-loops: $(VENV)/dev.installed
	$(BIN)/python -m tests.tidu._transforms.staging.small_programs $(FUZZ_FIRST) $(FUZZ_COUNT)
	TIDU_VERIFY_IR=1 TIDU_CACHE_DIR=build/fuzz-cache $(BIN)/python -m tests.tidu._transforms.staging.fuzzing $(FUZZ_FIRST) $(FUZZ_COUNT)

reference: $(VENV)/dev.installed
	$(BIN)/python -m tests.public_surface

bench: $(VENV)/bench.installed
	$(BIN)/python benchmarks/compare.py --chart docs/performance.svg

models: $(VENV)/bench.installed
	$(BIN)/python benchmarks/models.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
