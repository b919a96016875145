PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streamrec needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	$(BIN)/streamrec demo --seconds 0 >/dev/null  # Compiles the kernels, so that the first start is quick.
	touch $@

demo: install
	$(BIN)/streamrec demo

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Quix Streams pins other versions of some libraries, so it gets an environment of its own.
.venv/quix: install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --python $@/bin/python quixstreams==3.28.1

bench: .venv/quix
	$(BIN)/python -m benchmarks.speed $(ARGS)
