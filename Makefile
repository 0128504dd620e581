PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
LOWEST := .venv/lowest
TRAIN := $(BIN)/stalwart train ppo Acrobot-v1 eval.every=0

.PHONY: demo test lint install lock test-lowest

demo: $(INSTALLED)
	$(TRAIN) --out $(DEMO)/plain 2>/dev/null & \
	$(TRAIN) robust.eps=0.2 robust.scale=std --out $(DEMO)/robust && wait $$!
	$(BIN)/stalwart audit $(DEMO)/plain $(DEMO)/robust --eps 0.05 0.1 0.2 0.4 --scale std \
		--out $(DEMO)/audit.html

test: lint
	$(BIN)/pytest -n 2

# Every direct dependency at its lower bound. TESTS narrows it, as in TESTS=tests/cli.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --extra all \
		-r pyproject.toml -e .
	$(BIN)/uv pip freeze --quiet --python $(LOWEST) --exclude-editable > $(LOWEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --group test -c $(LOWEST)/versions.txt
	$(LOWEST)/bin/pytest -n 2 $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# uv lives inside the environment, so that Python and make are all that a clone needs.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.lock -e .
	touch $@

# Without the cuda extra, which is gigabytes, and which no test needs.
lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra all --group dev \
		--no-annotate --custom-compile-command "make lock" pyproject.toml -o requirements.lock
