VENV ?= .venv
BIN := $(VENV)/bin
GPU_PYTHON := $(or $(PYTHON),$(wildcard $(BIN)/python),python3)
PYTHON ?= python3
PIP := PYTHONWARNINGS=ignore $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The checkout is the package, whatever its folder is called. This links it as $site/joyride, for one command.
AS_PACKAGE := site=$$(mktemp -d) && trap 'rm -rf "$$site"' EXIT && ln -s "$$PWD" "$$site/joyride"
LINT := $(BIN)/ruff check && $(BIN)/ruff format --check && $(BIN)/lint-imports && \
    $(AS_PACKAGE) && MYPYPATH="$$site" $(BIN)/mypy --package joyride
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: train test test-slow bench baselines gpu lint install install-base tools bytecode
.NOTPARALLEL:

train: install-base
	$(BIN)/joyride train pong --config examples/pong.toml $(ARGS)

# Lint runs beside the tests, which often wait for other processes.
test: tools bytecode
	($(LINT)) & $(PYTEST); tested=$$?; wait $$! && exit $$tested

test-slow: tools bytecode
	$(PIP) envpool  # too large for the dev extra
	sh tests/install-tools.sh $(VENV)/tools slow
	$(PYTEST) -m slow

bench: install
	$(PIP) --no-build-isolation --editable '.[benchmarks]'
	$(PIP) --no-deps rl-games==1.6.5  # it asks for an old psutil, and works with the new
	$(BIN)/python -m benchmarks.peers.versus $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.peers.calls)

# For a machine with a GPU. Run it again to resume. It leaves out r2d2, whose budget is 10 billion steps.
baselines: PRESETS = ppo,a2c,ppo-lstm,pqn,dqn,rainbow,qr-dqn,iqn,der,btr,impala,apex
baselines: OUT = runs/atari5
baselines: REPORT = $(BIN)/joyride report "$(OUT)" --published --human
baselines: install-base
	$(BIN)/joyride sweep atari5 --preset $(PRESETS) --seeds 1-3 --out "$(OUT)" $(ARGS); status=$$?; \
	if [ $$status -le 1 ] && [ -z "$(filter --dry-run,$(ARGS))" ]; then \
	    $(REPORT) --out "$(OUT)/training.html" && $(REPORT) --out "$(OUT)/evaluation.html" --score evaluation || exit; \
	fi; exit $$status

# Installs nothing, so that it works offline: its Python needs pytest and Joyride's dependencies, but not Joyride.
gpu:
	@$(AS_PACKAGE) && PYTHONPATH="$$site$${PYTHONPATH:+:$$PYTHONPATH}" $(GPU_PYTHON) -m benchmarks.gpu $(ARGS)

lint: install
	$(LINT)

tools: install
	sh tests/install-tools.sh $(VENV)/tools

# Where Python is told to keep no bytecode, each process that a test starts would compile Joyride anew.
bytecode: install
	@$(BIN)/python -m compileall -q *.py $(dir $(wildcard */__init__.py))

install: $(VENV)/installed install-base

# Only what training needs.
install-base: $(VENV)/installed-base
	@$(BIN)/python -m joyride.runtime.compile_kernels

$(VENV)/installed-base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Joyride needs Python 3.11 to 3.14: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing Joyride and its dependencies into $(VENV); the first time takes a few minutes."
	$(PIP) --upgrade pip setuptools
	$(PIP) --no-build-isolation --editable .
	touch $@

$(VENV)/installed: $(VENV)/installed-base
	@echo "Installing the extras and the development tools."
	$(PIP) --editable '.[dev]'
	touch $@
