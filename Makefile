PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# cython-lint and auditwheel run other tools by name.
export PATH := $(BIN):$(PATH)
KERNEL_SOURCES := $(wildcard pgmfast/_kernels/*.pyx pgmfast/_kernels/*.pxd csrc/*.h)

.PHONY: demo test test-variants lint bench reference wheel test-wheel sanitize clean

demo: $(VENV)/built
	$(BIN)/python -m pgmfast.demo

test: $(VENV)/built
	$(BIN)/python -m pytest -q -n auto --dist loadfile

# `test` runs the fastest instruction set; this runs the kernels' tests on each of the others.
test-variants: $(VENV)/built
	set -e; for isa in $$($(BIN)/python -c 'from pgmfast._kernels import AVAILABLE; print(*AVAILABLE[:-1])'); do \
	    echo "== $$isa"; PGMFAST_ISA=$$isa $(BIN)/python -m pytest -q -n auto --dist loadfile -m kernel; \
	done

lint: $(VENV)/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint pgmfast/_kernels/*.pyx pgmfast/_kernels/*.pxd
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/built
	$(BIN)/pip install -q --group bench
	rm -rf benchmarks/results
	$(BIN)/python -m pytest benchmarks -q -s --benchmark-quiet
	$(BIN)/python benchmarks/report.py

reference: $(VENV)/built
	$(BIN)/python docs/make_reference.py

wheel: $(VENV)/built
	$(BIN)/pip install -q --group release
	rm -rf dist
	$(BIN)/python -m build
	$(BIN)/auditwheel repair dist/*.whl --wheel-dir dist/portable

test-wheel: wheel
	UV=$(BIN)/uv bash .ci/test-wheel dist/portable/*.whl

sanitize: $(VENV)/built
	PYTHON=$(BIN)/python bash .ci/sanitize

clean:
	rm -rf $(VENV) build dist pgmfast/_kernels/isa pgmfast/_kernels/*.so *.egg-info

$(VENV)/built: $(VENV)/installed setup.py $(KERNEL_SOURCES)
	$(BIN)/python setup.py -q build_ext --inplace
	touch $@

# The kernels are left to the rule above, which rebuilds only those that changed.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/pip install -q --group dev
	PGMFAST_KERNELS=cpu $(BIN)/pip install -q --no-build-isolation -e ".[plot,networkx,dask]"
	touch $@
