PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-cuda lint

install: $(VENV)/.installed-dev

# torch goes first, so that a CPU build which pip can find is not passed over for a far larger one.
$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$$(grep '^torch==' constraints.txt)"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The demo needs neither the test tools nor FAISS, which has no wheel for some systems.
demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -rsfE --numprocesses auto --maxprocesses 4 --dist loadfile

test-cuda: install
	TEST_CUDA=1 $(BIN)/pytest --quiet tests/test_cuda.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
