PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: install demo test test-minimum lint benchmark benchmark-check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Each dependency at the minimum version that pyproject.toml declares.
.venv-minimum/installed: pyproject.toml
	$(PYTHON) -m venv .venv-minimum
	sed -nE '/^dependencies/,/^]/s/^ +"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' $< > .venv-minimum/constraints.txt
	.venv-minimum/bin/pip install --quiet --constraint .venv-minimum/constraints.txt --editable '.[dev]'
	touch $@

# The peers' requirements clash with those of Ray's launcher.
.venv-peers/installed: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable '.[peers]'
	touch $@

demo: .venv/installed
	$(BIN)/python train.py model=deep_res2 data=line trainer.max_epochs=10 hydra.run.dir=outputs/demo/saliency
	$(BIN)/python recall.py hydra.run.dir=outputs/demo/recall
	@echo "Open outputs/demo/saliency/report.html and outputs/demo/recall/report.html"

test: .venv/installed-dev
	$(BIN)/$(PYTEST)

test-minimum: .venv-minimum/installed
	.venv-minimum/bin/$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv-peers/installed
	.venv-peers/bin/python -m benchmarks $(SUITES)

benchmark-check: .venv-peers/installed
	.venv-peers/bin/python -m benchmarks.check
