PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo install test test-gpu lint docs golden bench up down

demo: install
	$(BIN)/optbench run examples/demo.yaml

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder -ra

test-gpu: .venv/installed-dev
	$(BIN)/pytest -m gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python docs/make_reference.py > docs/reference.md

golden: .venv/installed-dev
	$(BIN)/python -m tests.golden

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.training --device $(DEVICE)

up: .env
	docker compose up --build --detach --wait
	@echo "Make the first token with: docker compose exec api optbench token create YOUR_NAME --admin"

down:
	docker compose --profile gpu down

.env:
	@umask 077; $(PYTHON) -c 'import secrets; [print(f"{name}_PASSWORD={secrets.token_hex(24)}") for name in ("POSTGRES", "REDIS")]' > $@.new
	@mv $@.new $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
