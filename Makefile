PYTHON ?= python$(shell cat .python-version)
DEVICE ?= cuda
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint docs benchmark gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

RUN := demo-$(shell date +%Y%m%d-%H%M%S)
SHAPES := --classes desk table --limit 20 --protocols dropping

# Every desk of the training set carries a tiny blob. The demo finds it, traces it and removes it.
demo: $(INSTALLED)
	$(BIN)/python -m train fit --config tutorial --run $(RUN)-before
	$(BIN)/python -m explain --ckpt runs/$(RUN)-before/checkpoints/last.ckpt $(SHAPES) \
		--training_data --out results/$(RUN)/a
	$(BIN)/python -m train fit --config tutorial --run $(RUN)-after \
		--data.augmentation.shortcuts results/$(RUN)/a/findings.json
	$(BIN)/python -m explain --ckpt runs/$(RUN)-before/checkpoints/last.ckpt \
		runs/$(RUN)-after/checkpoints/last.ckpt $(SHAPES) --out results/$(RUN)

# Each worker takes one core; the tests of threading raise that themselves.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal --quiet

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

lint: $(INSTALLED) node_modules/.package-lock.json
	npm run --silent lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu --device $(DEVICE) $(if $(DATA),--root $(DATA))
