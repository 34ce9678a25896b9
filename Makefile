# Every target sets up what it needs. To pick an interpreter: make run PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PACKAGES := compiler database migrations service tuner
# A file's tests share their servers, so each file stays in one process.
SIDE_BY_SIDE := --numprocesses 2 --dist loadfile --no-loadscope-reorder

LOCK := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
  --no-annotate --custom-compile-command "make lock"

.PHONY: run test quick installs packages lock lint bench docs .typing

run: .venv/.dev
	@ORT_DISABLE_TELEMETRY=1 $(BIN)/python examples/minilm.py

test: .venv/.dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) $(ARGS)

quick: .venv/.dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not slow" $(ARGS)

installs: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 tests/installs $(ARGS)

packages: .venv/.bench
	$(BIN)/python -m pytest tests/packages $(ARGS)

# Keeps the versions that still fit pyproject.toml. For the newest: make lock ARGS=--upgrade
lock: .venv/.dev
	$(LOCK) --extra dev --output-file requirements/dev.txt $(ARGS)
	$(LOCK) --constraint requirements/dev.txt --output-file requirements/image.txt $(ARGS)

lint: .venv/.dev .typing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .typing && ../$(BIN)/mypy --config-file ../pyproject.toml -p tunewell
	cd .typing && ../$(BIN)/lint-imports ../pyproject.toml --no-cache
	$(BIN)/mkdocs build --strict --quiet

bench: .venv/.bench
	@$(BIN)/python -m benchmarks $(ARGS)

# Writes the generated parts of the manual, and builds it into build/manual.
docs: .venv/.dev
	$(BIN)/python -m tools.docs
	$(BIN)/mkdocs build --strict --quiet

# The package as a wheel lays it out. Checkers and editors do not follow setuptools' package-dir.
.typing:
	@rm -rf .typing/tunewell
	@mkdir -p .typing/tunewell
	@cd .typing/tunewell && ln -s ../../tunewell/* $(addprefix ../../,$(PACKAGES)) .

.venv/.dev: pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "Tunewell needs Python 3.11 or newer, and $(PYTHON) is %d.%d. " % sys.version_info[:2] + \
	  "Name a newer one: make $(MAKECMDGOALS) PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) install --requirement requirements/dev.txt --editable .
	@touch $@

# OpenVINO depends on a package that reports its use, and runs without it.
.venv/.bench: .venv/.dev
	$(PIP) install --editable ".[bench]"
	$(PIP) uninstall --yes openvino-telemetry
	@touch $@
