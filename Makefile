# make demo [MAP=file.fits] [OUT=folder]   install, then find the filaments of a simulated map or MAP
# make lab                                 install, then open the notebooks in JupyterLab
# make test                                install, then run the tests
# make test-full                           the same, with the slow ones
# make lint                                ruff on all code and notebooks, mypy on the source
# make lock                                pin the newest allowed versions

PYTHON ?= python$(shell cat .python-version)
OUT ?= runs/demo
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c requirements.lock
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# File names reach the shell as variables, so that no character in them is interpreted.
export SKYSIFT_MAP := $(value MAP)
export SKYSIFT_OUT := $(value OUT)
unexport MAP OUT

.PHONY: demo lab test test-full lint lock

demo: .venv/installed
	@$(BIN)/skysift run segmentation "map_path=$$SKYSIFT_MAP" "output_dir=$$SKYSIFT_OUT"

lab: .venv/installed
	$(BIN)/skysift lab

test: .venv/installed-for-tests
	$(PYTEST) -m "not slow"

test-full: .venv/installed-for-tests
	$(PYTEST)

lint: .venv/installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lock:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet -e '.[test]'
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/installed-for-tests: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) -e '.[test]'
	@touch $@ .venv/installed
