# Every target does its own set-up. For another torch build:
#   make install TORCH="torch torchvision --index-url <the index of that build>"
PYTHON ?= python3
TORCH ?=
BIN := .venv/bin

.PHONY: demo test lint install

demo: .venv/installed
	$(BIN)/llava-probe run demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

.venv/installed: pyproject.toml $(if $(TORCH),FORCE)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(TORCH),$(BIN)/pip install --force-reinstall $(TORCH))
	$(BIN)/pip install --editable '.[dev]'
	touch $@

FORCE:
