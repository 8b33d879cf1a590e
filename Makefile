PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
CONDA := .tools/conda

export PATH := $(CURDIR)/$(CONDA)/bin:$(PATH)

.PHONY: install develop wheel programs demo test lint bench docs

install: .venv/.synced

# The tests also need Spark and the peers, which take minutes to install.
develop: .venv/.developed

# What the tests of the stores, flows/ and infra/ run. Without these they skip.
programs: $(CONDA)/.installed $(CONDA)/bin/azurite-blob

demo: install
	@$(BIN)/dnb demo

test: develop
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: develop
	$(BIN)/python -m benchmarks

docs: install
	$(BIN)/python docs/write_python_reference.py

wheel: | $(UV)
	$(UV) build --quiet --wheel --clear --python .tools/bin/python

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/.synced: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --python .tools/bin/python --no-dev --inexact
	touch $@

.venv/.developed: pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --python .tools/bin/python --all-extras
	touch $@

$(CONDA)/.installed:
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches these from conda-forge." >&2; exit 1; }
	rm -rf $(CONDA)
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(CONDA)" --override-channels --channel conda-forge \
		seaweedfs=4.18 docker-compose=5 kustomize=5
	touch $@

$(CONDA)/bin/azurite-blob: | $(CONDA)/.installed
	micromamba install --yes --quiet --prefix "$(CURDIR)/$(CONDA)" --override-channels --channel conda-forge nodejs=22
	$(CONDA)/bin/npm install --global --prefix "$(CURDIR)/$(CONDA)" --ignore-scripts --no-audit --no-fund azurite@3.37.0
