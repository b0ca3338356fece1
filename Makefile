PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: test demo

test: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/pytest -q

demo: $(VENV)/has-demo
	$(BIN)/python demos/digits.py

$(VENV)/has-%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
