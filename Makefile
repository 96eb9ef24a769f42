# Every target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cuda
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet -c constraints.txt
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-device test-all lint docs peers gpu-check

demo: $(VENV)/.installed
	OMP_NUM_THREADS=1 $(BIN)/torchrun --standalone --nproc_per_node=2 tools/run_net.py --cfg configs/demo.yaml

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

# The rest take long, or start launchers, servers, compilers or installs.
test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

# On a second device that keeps CUDA's rules, and needs only g++.
test-device: $(VENV)/.dev
	$(PYTEST) --device gpu -m device tests/devices

test-all: test test-slow test-device

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual as a site, in output/site. A broken link fails it.
docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# OWN_PYTHON=python runs it in an environment that has the dev extra already, and installs nothing.
gpu-check: $(if $(OWN_PYTHON),,$(VENV)/.dev)
	$(or $(OWN_PYTHON),$(BIN)/python) benchmarks/gpu_check.py --device $(DEVICE)

# DIRECT, fastMRI and SigPy, as oracles for the tests and the benchmarks. DIRECT publishes wheels for Python 3.12 only.
peers: $(VENV)/.dev
	$(PIP) omegaconf einops pandas requests SimpleITK sigpy
	test -d .peers/fastmri || $(PIP) --no-deps --only-binary=:all: --python-version 3.12 --ignore-requires-python \
		--target .peers direct-recon==2.2.0 fastmri==0.3.0

$(VENV)/.installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -e .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(PIP) -e ".[dev]"
	touch $@
