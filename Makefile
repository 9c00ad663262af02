PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
FOLDERS := gateware firmware lab analysis targets campaigns
PYTEST := $(BIN)/python -m pytest -n auto --dist loadfile

.PHONY: demo test test-slow lint types

demo: $(VENV)/.installed
	$(BIN)/sidelab spa

test: $(VENV)/.installed
	$(PYTEST)

test-slow: $(VENV)/.installed
	$(PYTEST) -m slow

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow setup.py's mapping of folders to packages, so it gets one made of links.
types: $(VENV)/.installed
	mkdir -p build/types/sidelab
	for folder in $(FOLDERS); do ln -sfn $(CURDIR)/$$folder build/types/sidelab/$$folder; done
	cd build/types && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml -p sidelab

$(VENV)/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
