# Each target first installs what it needs in .venv. Nothing needs root.
#
#   make demo                                    AlexNet's first layer, end to end
#   make sim MODEL=model.onnx ARGS="--sim icarus --input x.npy"
#   make setup EXTRAS=tflite,soc                 without EXTRAS, everything
#   make test ARGS="-k golden"

MODEL = alexnet-conv1
ARGS =
JOBS = 2
EXTRAS = dev
# Any Python 3 with venv. It installs uv, which makes .venv with the version in .python-version.
PYTHON ?= python3

PYTHON_VERSION := $(strip $(file < .python-version))
BIN = .venv/bin
BOOTSTRAP = $(CURDIR)/.bootstrap
UV = "$(BOOTSTRAP)/bin/uv"
BASE = .venv/.installed-base
DEV = .venv/.installed-dev
MODEL_READER = $(if $(filter %.tflite,$(MODEL)),.venv/.installed-tflite,$(BASE))

.PHONY: demo sim compare verilog test test-long release-check prove mutate coverage bench
.PHONY: lint format setup clean
.NOTPARALLEL:

demo: sim compare verilog

sim: $(MODEL_READER)
	$(BIN)/systolix verify "$(MODEL)" $(ARGS)

compare: $(MODEL_READER)
	$(BIN)/systolix compare "$(MODEL)" $(ARGS)

verilog: $(BASE)
	$(BIN)/systolix verilog -o build/verilog $(ARGS)

test: $(DEV)
	$(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

test-long: $(DEV)
	$(BIN)/pytest -n $(JOBS) --dist worksteal -m long $(ARGS)

# Fails if the routed figures in the manual were measured on other Verilog than today's.
release-check: $(DEV)
	$(BIN)/pytest -m release $(ARGS)

prove: $(DEV)
	$(BIN)/pytest -n $(JOBS) -m "" tests/formal $(ARGS)

mutate: $(DEV)
	PYTHONPATH=tests $(BIN)/python -m mutation.mutate --jobs $(JOBS) $(ARGS)

coverage: $(DEV)
	PYTHONPATH=tests $(BIN)/python -m mutation.coverage $(ARGS)

# Bytecode as an install has it, one thread, and the BLAS kernel that numpy itself would choose.
bench: $(DEV)
	$(BIN)/python -m compileall -q model hw sim
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 \
		PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(DEV)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

setup: .venv/.installed-$(or $(EXTRAS),base)

clean:
	rm -rf build dist .mypy_cache .pytest_cache .ruff_cache .import_linter_cache .hypothesis

# The stem lists extras of pyproject.toml, or is `base` for none.
.venv/.installed-%: pyproject.toml .venv/pyvenv.cfg | .bootstrap/bin/uv
	@echo "Installing Systolix ($*) in .venv"
	@$(UV) pip install --quiet --python .venv --editable ".$(filter-out [base],[$*])"
	@touch $@

# A .venv that is broken, or of another Python version, is always out of date.
ifeq ($(filter $(PYTHON_VERSION).%,$(shell $(BIN)/python --version 2>/dev/null)),)
.PHONY: .venv/pyvenv.cfg
endif

FIND_PYTHON = PATH="$(BOOTSTRAP)/python/bin:$(BOOTSTRAP)/bin:$$PATH" \
	$(UV) python find --no-project --resolve-links $(PYTHON_VERSION)

.venv/pyvenv.cfg: | .bootstrap/bin/uv
	@$(FIND_PYTHON) >/dev/null 2>&1 || $(MAKE) --no-print-directory .bootstrap/python
	@rm -rf .venv
	@$(UV) venv --quiet --seed --no-project --python "$$($(FIND_PYTHON))" .venv

# conda-forge's build has the shared library that cocotb loads.
.PHONY: .bootstrap/python
.bootstrap/python:
	@echo "Python $(PYTHON_VERSION) is not on PATH: installing it from conda-forge in $@"
	@$(UV) pip install --quiet --python .bootstrap py-rattler
	@cd .bootstrap && rm -rf python && bin/python ../sim/systolix_sim/simulators/fetch.py \
		"$$PWD/python" "python $(PYTHON_VERSION).* *_cp$(subst .,,$(PYTHON_VERSION))" \
		&& rm -rf index downloads

# Run outside the checkout, where pyenv would obey .python-version even if it lacks that version.
.bootstrap/bin/uv:
	@cd / && $(if $(findstring /,$(PYTHON)),"$(abspath $(PYTHON))",$(PYTHON)) -m venv "$(BOOTSTRAP)"
	@.bootstrap/bin/python -m pip install --quiet --disable-pip-version-check uv
