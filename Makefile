PYTHON ?= python3
BIN := .venv/bin
GUEST := build/guest
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint test-slow test-soak test-guest docs lock

demo: .venv/installed
	$(BIN)/hallservo demo

test: lint
	$(BIN)/pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: .venv/installed
	$(BIN)/pytest -q -m slow

test-soak: .venv/installed
	$(BIN)/pytest -q -s -m soak

docs: .venv/installed
	$(BIN)/python -m tools.reference

# Needs root, and the Debian packages in .ci/packages. ARGS go to the guest's pytest.
test-guest: $(GUEST)/built
	tests/guest/image/run.sh $(GUEST) $(ARGS)

$(GUEST)/built: requirements.lock tests/guest/image/build.sh | .venv/installed
	tests/guest/image/build.sh $(GUEST)

# Needs uv. Add UPGRADE=--upgrade to move the pins.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate $(UPGRADE) \
		--extra bench --group dev pyproject.toml -o requirements.lock

.venv/installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
