PYTHON ?= python3
BIN := .venv/bin
# Written in syntax that any Python can parse.
CHECK_VERSION := import sys; sys.version_info >= (3, 15) or sys.exit( \
  "tallygram requires Python 3.15 or later, but %s is %s. Run: make PYTHON=/path/to/python3.15 %s" \
  % (sys.executable, sys.version.split()[0], "$(MAKECMDGOALS)"))

.PHONY: demo test lint docs

demo: .venv/.installed
	$(BIN)/tallygram demo

test: .venv/.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable ".[lint]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	$(BIN)/zensical build --clean --strict

# An existing .venv is replaced only if it is incomplete or its Python is too old.
.venv/.installed: pyproject.toml
	@test -x $(BIN)/pip && $(BIN)/python -c '$(CHECK_VERSION)' 2>/dev/null || \
	  { $(PYTHON) -c '$(CHECK_VERSION)' && $(PYTHON) -m venv --clear .venv; }
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@
