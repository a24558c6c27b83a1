# Python 3.11 gets TensorFlow 2.15, which TPUs run Estimator on. A later one gets the newest.
PYTHON ?= $(shell python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
GETS_TF_2_15 := $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 12))'
# The tests of a file share trained models, so each file stays in one process.
PYTEST_ARGS ?= --numprocesses 2 --dist loadfile
FOLDERS := data optimizers model_fns pipeline launch
PEERS := .venv-peers
BENCH_DATA ?= ../shared/data

.PHONY: demo test lint docs bench

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-for-tests
	$(BIN)/python -m pytest -m '$(MARKS)' $(PYTEST_ARGS)

# mypy and import-linter cannot follow setup.py's mapping of folders, so they are shown the folders
# under their package name.
lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/seqsmith && cp pyproject.toml build/typed/
	for folder in $(FOLDERS); do ln -s ../../../$$folder build/typed/seqsmith/; done
	cd build/typed && $(abspath $(BIN))/mypy -p seqsmith
	cd build/typed && $(abspath $(BIN))/lint-imports --no-cache

docs: $(VENV)/installed
	$(BIN)/python docs/write_settings.py

bench: $(VENV)/installed $(PEERS)/installed
	$(PIP) -e '.[estimator,onnx]'
	$(BIN)/python benchmarks/speed/run.py --data $(BENCH_DATA) --peers $(PEERS)/bin/python $(BENCH_ARGS)

$(PEERS)/installed: Makefile
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet torch==2.13.0 transformers ctranslate2 sentencepiece \
	  onnx onnxruntime
	touch $@

$(VENV)/installed: setup.py
	$(PYTHON) -m venv $(VENV)
	$(PIP) -e '.[estimator]'
	touch $@

# The programs that the tests run import mock, natsort, six and tensorflow-text. pip chooses the
# tensorflow-text that fits the installed TensorFlow, which is pinned for that.
# tensor2tensor is the oracle for Adafactor. Its own requirements no longer install.
# Some package indexes refuse libtpu. The TPU compiler's tests then skip, and say so.
$(VENV)/installed-for-tests: $(VENV)/installed Makefile
	$(PIP) -e '.[test,onnx,parquet,xlsx]' mock natsort six
	if $(GETS_TF_2_15); then $(PIP) tensorflow-probability==0.23.0 && \
	  $(PIP) --no-deps tensor2tensor tensorflow-addons 'typeguard<3' tf-slim \
	    'tensorflow-text==2.15.*' tensorflow-hub==0.15.0; \
	else $(PIP) tensorflow-text "$$($(BIN)/python -m pip freeze | grep '^tensorflow==')"; fi
	if ! $(BIN)/python -m pip index versions libtpu >/dev/null 2>&1; then \
	  touch $(VENV)/libtpu-is-not-offered; \
	elif [ "$$(uname -sm)" = "Linux x86_64" ]; then \
	  SEQSMITH_CACHE_DIR=$(VENV)/cache $(BIN)/seqsmith tpu check --install_compiler; fi
	touch $@
