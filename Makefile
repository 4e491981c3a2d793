PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FOLDERS := app runtime actors learner replay monitor agents core
PIP := PYTHONWARNINGS=ignore $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
EDITABLE := --config-settings editable_mode=strict --editable

.PHONY: train test test-slow bench gpu lint install tools

train: install
	$(BIN)/joyride train pong --steps 1500k --stop-at-score 18 $(ARGS)

test: lint tools
	$(BIN)/pytest -q -n 2

test-slow: install tools
	$(BIN)/pytest -q -n 2 -m slow

bench: install
	$(PIP) --no-build-isolation $(EDITABLE) '.[benchmarks]'
	$(BIN)/python -m benchmarks.versus $(ARGS)

# Installs nothing: $(PYTHON) needs torch, numpy, pydantic, psutil, tomli-w, zstandard and pytest.
gpu:
	@$(PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no GPU here")'
	rm -rf build/bare && mkdir -p build/bare/joyride && cp -r core agents learner build/bare/joyride
	PYTHONPATH=build/bare $(PYTHON) -m pytest -q --noconftest -m '' tests/learner/test_cuda.py
	PYTHONPATH=build/bare $(PYTHON) -m benchmarks.learner $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: install
	sh tests/install-tools.sh $(VENV)/tools

# The editable install links file by file, so it is redone when the list of files changes.
install: $(VENV)/installed
	@files="$$(pwd; find $(FOLDERS) -type f -not -name '*.pyc' | sort)"; \
	if [ ! -d build ] || [ "$$files" != "$$(cat $(VENV)/linked 2>/dev/null)" ]; then \
		$(PIP) --no-deps --no-build-isolation $(EDITABLE) . && echo "$$files" > $(VENV)/linked; \
	fi
	@$(BIN)/python -c 'import joyride.agents.sparse_kernels, joyride.actors.resizing_kernel'  # compiles them, unless they are cached

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Joyride needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing Joyride and its dependencies into $(VENV); the first time takes a few minutes."
	$(PIP) --upgrade pip
	$(PIP) $(EDITABLE) '.[dev]'
	touch $@
