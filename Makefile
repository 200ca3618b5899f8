# Each target builds the virtual environment that it needs. Python 3.11+ is required, and
# `test`, `lint` and `generate` also need Node 20+.
PYTHON ?= python3
VENV ?= .venv
SEEDS ?= 200
EFFORT ?= 10
SOAK_SECONDS ?= 180
TESTS ?= tests

# Without cached bytecode, each process that a test starts would compile the whole package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: mcp-conformance demo install test coverage hooks lint generate check-generated bench simulate fuzz soak

demo: $(VENV)/installed-base
	$(VENV)/bin/zupflow demo

install: $(VENV)/installed-dev node_modules/installed

test: install
	PYTHONHASHSEED=0 $(VENV)/bin/pytest -q -n auto --maxprocesses 8 --dist worksteal

coverage: install
	$(VENV)/bin/coverage erase
	PYTHONHASHSEED=0 $(VENV)/bin/coverage run -m pytest -q -n auto --maxprocesses 8 $(TESTS)
	$(VENV)/bin/coverage combine -q
	$(VENV)/bin/coverage html -q
	$(VENV)/bin/coverage report

hooks: $(VENV)/installed-dev
	$(VENV)/bin/pre-commit install

lint: install check-generated
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo
	npm run --silent lint

generate: install
	$(VENV)/bin/python -m tests.client.route_table
	PYTHON=$(VENV)/bin/python node scripts/generate.mjs

check-generated: install
	PYTHON=$(VENV)/bin/python node scripts/generate.mjs --check

bench: $(VENV)/installed-bench
	$(VENV)/bin/python -m bench $(ONLY)

simulate: $(VENV)/installed-base
	$(VENV)/bin/python -m tests.simulation --seeds $(SEEDS)

fuzz: $(VENV)/installed-dev
	ZUPFLOW_TEST_FUZZ=$(EFFORT) $(VENV)/bin/pytest -q -n auto --timeout 3600 \
		tests/bad_input tests/limits tests/flows/test_answers.py tests/flows/test_templates.py

soak: $(VENV)/installed-dev
	$(VENV)/bin/python -m tests.soak.soak --seconds $(SOAK_SECONDS)

# The official suite needs Node 22. Where the machine's is older, micromamba fetches one.
MCP_SUITE = $(abspath $(VENV))/mcp-suite
mcp-conformance: export PATH := $(MCP_SUITE)/node/bin:$(PATH)
mcp-conformance: $(VENV)/installed-base
	node -e 'process.exit(+(parseInt(process.versions.node) < 22))' || \
		micromamba create -q -y -p $(MCP_SUITE)/node -c conda-forge nodejs=22
	npm install --silent --prefix $(MCP_SUITE) @modelcontextprotocol/conformance@0.2.0-alpha.12
	$(VENV)/bin/python -m tests.mcp_conformance.run $(MCP_SUITE)/node_modules/.bin/conformance $(ONLY)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -c constraints.txt -e '.$(if $(filter base,$*),,[$*])'
	@touch $@

node_modules/installed: package-lock.json
	npm ci --no-audit --no-fund --loglevel=error
	@touch $@
