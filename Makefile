VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN = $(VENV)/Scripts
else
PYTHON ?= python3
BIN = $(VENV)/bin
endif

.PHONY: test demo

test: $(VENV)/has-test
	"$(BIN)/ruff" check .
	"$(BIN)/lint-imports"
	"$(BIN)/mypy"
	"$(BIN)/pytest" -q -n auto

demo: $(VENV)/has-demo
	"$(BIN)/python" demos/digits.py --conv

$(VENV)/has-%: pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --editable ".[$*]"
	"$(BIN)/python" -c "open('$@', 'w').close()"
