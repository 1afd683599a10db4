PYTHON ?= python3
PYTHON_FOR_WEFE ?= python3.12
DEVICE ?= cuda
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --no-compile
# The installer compiles nothing. Without cached bytecode, every subprocess would compile torch and Prefect.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-gpu lint bench bench-gpu

demo: .venv/installed
	$(BIN)/fairbios demo --out out/demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-gpu: .venv/installed-dev
	HF_HUB_OFFLINE=1 $(BIN)/pytest -ra --continue-on-collection-errors --device=$(DEVICE) \
		$(or $(ONLY:%=tests/gpu/test_%.py),tests/gpu tests/models)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench .venv/wefe/installed-bench .venv/lm-eval/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

bench-gpu: .venv/installed-bench
	$(BIN)/python -m benchmarks.gpu --device=$(DEVICE) $(ONLY)

# WEFE needs NumPy 1, which ends at Python 3.12, so it has an environment of its own.
.venv/wefe/installed-bench: | $(BIN)/python
	$(PYTHON_FOR_WEFE) -m venv .venv/wefe
	.venv/wefe/bin/pip install --quiet wefe==1.0.1
	touch $@

# lm-evaluation-harness imports the same torch, but its dependencies stay out of the other timings.
.venv/lm-eval/installed-bench: | .venv/installed-bench
	$(BIN)/python -m venv .venv/lm-eval
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' \
		> "$$(echo .venv/lm-eval/lib/python*/site-packages)/shared.pth"
	.venv/lm-eval/bin/pip install --quiet "lm-eval[hf]==0.4.13"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
